"""Runs a model's code in Monty: a separate interpreter, in a worker process, with no files, network or environment.

Arguments go in and plain values come out. Expected values never enter it.
"""

import atexit
import os
import sys
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from functools import cache
from typing import Any

from mindgames.core import PolicyError
from mindgames.games.code.gaps import is_gap
from mindgames.games.code.rewrite import prelude_source, rewritten

MAX_SECONDS = 10
MAX_PROGRAM_CHARS = 20_000
_MAX_PRINTED = 1_000_000  # bytes
_CLOCK = datetime(2025, 1, 1)
_WORKERS = 32  # far more than the cores, so that programs which spin do not make quick ones queue
_WALL_SECONDS = 600  # only ends a worker that is frozen; the limit that programs meet is on CPU time
_STARTING = threading.Lock()
_CALLS = """
_results = []
for _arguments in _calls:
    _caught_.clear()
    try:
        _results.append([{name}(*_arguments), None, [*_caught_]])
    except Exception as _error_:
        _results.append([None, _note_(_error_), [*_caught_]])
_results
"""


class Outcome(StrEnum):
    PASSED = "passed"
    WRONG = "wrong"
    ERROR = "error"
    TIMEOUT = "timeout"
    MEMORY = "memory"
    UNSUPPORTED = "unsupported"  # Python allows it and the sandbox lacks it


@dataclass(frozen=True, slots=True)
class Result:
    """What one call of the program's function gave."""

    value: Any  # the program can make this anything
    error: str | None  # the one that ended the call
    gap: str | None  # an error of the sandbox's own that the call met, even if the program caught it


@dataclass(frozen=True, slots=True)
class Execution:
    """How each call went, or else why the program stopped."""

    results: list[Result] = field(default_factory=list)
    failure: Outcome | None = None
    message: str = ""


def run(code: str, name: str, calls: Sequence[tuple[Any, ...]], *, seconds: float, megabytes: int) -> Execution:
    """Define the rewritten `code`, and call its function `name` with each tuple. Blocks without holding the GIL."""

    def test(session: Any) -> Execution:
        session.feed_run(f"{code}\n\nNone", inputs={"__name__": "solution"}, print_callback=_discard)
        rows = session.feed_run(_CALLS.format(name=name), inputs={"_calls": list(calls)}, print_callback=_discard)
        return _finished(rows, len(calls), code)

    return _in_a_session(test, code, seconds, megabytes)


def output(program: str, *, seconds: float, megabytes: int) -> str:
    """What a program prints, then the value of its last line or why it stopped. Its values stay in the sandbox."""
    import pydantic_monty as monty

    if len(program) > MAX_PROGRAM_CHARS:
        return f"Error: the program is longer than {MAX_PROGRAM_CHARS:,} characters"
    code, printed = rewritten(program, prints_last_value=True), monty.CollectString()

    def show(session: Any) -> Execution:
        nonlocal printed
        printed = monty.CollectString(_MAX_PRINTED)
        session.feed_run(f"{code}\n\nNone", inputs={"__name__": "__main__"}, print_callback=printed)
        return Execution()

    ended = _in_a_session(show, code, seconds, megabytes)
    if ended.failure is None:
        return printed.output.removesuffix("\n") or "The program printed nothing."
    if ended.failure is Outcome.UNSUPPORTED:
        return f"{printed.output}Error: the sandbox lacks a part of Python that the program uses ({ended.message})"
    if ended.failure is Outcome.ERROR:
        return f"{printed.output}Error: {ended.message}"
    # How far it had come by then depends on the machine.
    return f"Error: {ended.message}{', or printed too much' if ended.failure is Outcome.MEMORY else ''}"


def _in_a_session(work: Callable[[Any], Execution], code: str, seconds: float, megabytes: int) -> Execution:
    """Run `work` in a new session. What stops the program is its failure; a sandbox that cannot start raises."""
    import pydantic_monty as monty

    limits = monty.ResourceLimits(max_feed_duration_secs=seconds, max_memory=megabytes * 2**20)
    # With these fixed, a program that uses `random` or the time does the same whenever it is run.
    os_policy = monty.OSPolicy(sleep="zero", random_start={"seed": 0}, datetime=_CLOCK)
    crash = None
    for _ in range(2):  # a worker that dies once may have been killed from outside; twice, the program did it
        try:
            with _STARTING:
                pool = _pool(os.getpid())
            with pool.checkout(limits=limits, os_policy=os_policy) as session:
                session.feed_run(prelude_source())
                try:
                    return work(session)
                except monty.MontyCrashedError as error:
                    if error.timed_out:
                        return _failed(TimeoutError(), code)
                    crash = error
                except monty.MontyError as error:
                    return _failed(error.exception(), code)
        except (monty.MontyError, OSError, RuntimeError) as error:
            raise PolicyError(f"the code sandbox could not start: {error}") from None
    return Execution(failure=Outcome.UNSUPPORTED, message=f"it crashed the interpreter ({crash})")


@cache
def _pool(process: int) -> Any:
    """This process's pool of workers. A fork cannot use its parent's."""
    import pydantic_monty as monty

    # On CPU time, a busy machine cannot turn a right answer into a timeout. Only Linux offers that clock.
    clock: Any = "cpu" if sys.platform == "linux" else "wall"
    pool = monty.Monty(max_processes=_WORKERS, request_timeout=_WALL_SECONDS, execution_clock=clock).__enter__()
    atexit.register(pool.__exit__, None, None, None)
    return pool


def _discard(stream: str, text: str) -> None:
    """What a program prints is not part of its answer."""


def _finished(rows: Any, count: int, code: str) -> Execution:
    """The results in the test loop's rows. Their shape is checked, since the program could have changed them."""
    results = []
    for row in rows if isinstance(rows, list) else ():
        match row:
            case [value, str() | None as error, list(caught)]:
                gaps = (each[:200] for each in caught if isinstance(each, str) and is_gap(each[:200], code))
                results.append(Result(value, error and error[:200], next(gaps, None)))
    if len(results) != count:
        return Execution(failure=Outcome.ERROR, message="it interfered with the tests")
    return Execution(results)


def _failed(error: BaseException, code: str) -> Execution:
    if isinstance(error, TimeoutError):
        return Execution(failure=Outcome.TIMEOUT, message="it ran out of time")
    if isinstance(error, MemoryError):
        return Execution(failure=Outcome.MEMORY, message="it ran out of memory")
    message = f"{type(error).__name__}: {str(error)[:200]}"
    if is_gap(message, code):
        return Execution(failure=Outcome.UNSUPPORTED, message=message)
    return Execution(failure=Outcome.ERROR, message=f"it raised {message}")
