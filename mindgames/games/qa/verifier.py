"""The program of a worker: a line of JSON in, a byte out. It is run by its path, and imports nothing of ours."""

import fcntl
import json
import logging
import os
import re
import resource
import runpy
import signal
import sys
from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import Any

MAX_BYTES = 2**30
_NUMBER = re.compile(r"[-+]?[0-9]*\.?[0-9]+(?:[eE][-+]?[0-9]+|/[0-9]+)?")


def equal(gold: str, answer: str) -> bool:
    return bool(_symbolic()["equal"](gold, answer))


@cache
def _symbolic() -> dict[str, Any]:
    """The names in `symbolic.py`. It is loaded late, so that SymPy comes in under the limits that `main` sets."""
    return runpy.run_path(os.path.join(os.path.dirname(__file__), "symbolic.py"))


def forbid_execution() -> None:
    """SymPy runs text as Python in `sympify`, and the names of symbols in `lambdify`, by which it sums a series."""
    sympy = import_module("sympy")
    import_module("sympy.physics.units")  # `simplify` loads it, and it makes its own names through `sympify`
    parse_expr, lambdify = sympy.parse_expr, sympy.lambdify

    def numbers_only(text: str, *arguments: Any, **settings: Any) -> Any:
        if not _NUMBER.fullmatch(text):
            raise ValueError("no text but a number is run as Python")
        return parse_expr(text, *arguments, **settings)

    def by_substitution(variables: Any, expression: Any, *_: Any, **__: Any) -> Any:
        return sympy.Lambda(variables, expression)

    # Modules that are imported later take these from one that is loaded now.
    for module in [each for name, each in sys.modules.items() if name.partition(".")[0] == "sympy"]:
        for name, original, guarded in (
            ("parse_expr", parse_expr, numbers_only),
            ("lambdify", lambdify, by_substitution),
        ):
            if vars(module).get(name) is original:
                setattr(module, name, guarded)


def main(lifeline: int) -> None:
    # Left to their defaults these end the process, even inside arithmetic that never returns to the interpreter.
    for number in (signal.SIGIO, signal.SIGPROF):
        signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    with suppress(ValueError):  # the limit is lower already
        resource.setrlimit(resource.RLIMIT_AS, (MAX_BYTES, MAX_BYTES))
    verdicts = os.dup(1)
    os.dup2(2, 1)
    logging.disable()
    forbid_execution()
    # A comparison turns every failure into False. This also loads what the first answer would be charged for.
    if not equal(r"\frac{x^2 - 1}{2} + \sin^2 x + \cos^2 x", "0.5 (x^2 + 1)") or equal("11", "4 7"):
        sys.exit("math-verify gets a known case wrong; reinstall the `qa` extra")
    for line in sys.stdin.buffer:
        gold, answer, seconds = json.loads(line)
        signal.setitimer(signal.ITIMER_PROF, seconds)
        verdict = equal(gold, answer)
        signal.setitimer(signal.ITIMER_PROF, 0)
        os.write(verdicts, b"%d" % verdict)


if __name__ == "__main__":
    main(int(sys.argv[1]))
