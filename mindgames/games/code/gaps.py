"""Where Monty 1.7 is still not Python after `rewrite.py`, so that a program is not blamed for it."""

import builtins
import collections
import functools
import heapq
import itertools
import math
import operator
import re
import string
import sys
import types

ADVICE = (
    "It runs in a sandbox with no files, input or network, which has only part of Python. Import only math, re,"
    " itertools, collections and functools, and define no classes."
)

MODULES = {each.__name__: each for each in (collections, functools, heapq, itertools, math, operator, re, string)}
_FUNCTIONS = {"function": types.FunctionType, "builtin_function_or_method": types.BuiltinFunctionType}
_TYPES = _FUNCTIONS | vars(builtins) | vars(collections) | vars(re)
_MISSING_ATTRIBUTE = re.compile(r"AttributeError: (module )?[\w ]*'(?:\w+\.)?(\w+)'[\w ]* has no attribute '(\w+)'")
_MISSING_NAME = re.compile(r"NameError: name '(?!(?:input|exit|quit)')(\w+)' is not defined")
_MISSING_MODULE = re.compile(r"\w+Error: (?:No module named|cannot import name '(\w+)' from) '(\w+)")
_MONTYS_OWN_WORDS = re.compile(
    r"\b[Mm]onty\b|^TypeError: .*not yet support|typing\._SpecialForm|'function' .* no __dict__"
    r"|(set\.\w+|Pattern\.\w+)\(\) takes exactly one|pow\(\) 2nd argument|instances of 'set' and 'set'"
)
_SPECIAL_METHOD = re.compile(r"def __(?!init__)\w+__")
_CALLS_BACK = re.compile(r"\b(_generator_|map|filter|reduce|setrecursionlimit)\b|key=")  # Monty nests about 12 of these
_TRUTH = re.compile(r"def __(bool|len)__")
_STAND_IN = re.compile(r"_yielded_|OrderedDict")


def is_gap(error: str, program: str) -> bool:
    """Whether an error, as `Type: message`, is the sandbox's: what the program missed exists in CPython."""
    if _MONTYS_OWN_WORDS.search(error):
        return True
    if missing := _MISSING_ATTRIBUTE.match(error):
        is_module, owner, attribute = missing.groups()
        known = MODULES.get(owner) or _TYPES.get(owner)
        return attribute in dir(known) if known else bool(is_module)
    if missing := _MISSING_NAME.match(error):
        return hasattr(builtins, missing[1])
    if missing := _MISSING_MODULE.match(error):
        name, module = missing.groups()
        return name in dir(MODULES[module]) if name and module in MODULES else module in sys.stdlib_module_names
    if error.startswith("RecursionError"):
        return bool(_CALLS_BACK.search(program))
    return error.startswith("TypeError") and bool(_SPECIAL_METHOD.search(program))  # Monty calls few of them


def silent_gap(program: str, ran_to_its_end: bool) -> str | None:
    """What may have made a rewritten program fail with no error of the sandbox's own."""
    if _TRUTH.search(program):
        return "`__bool__` and `__len__` are not called"
    if not ran_to_its_end and _STAND_IN.search(program):
        return "a function with `yield` is run to its end at once, and an OrderedDict is a dict"
    return None
