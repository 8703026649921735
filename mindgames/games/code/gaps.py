"""Where Monty 1.7 is not Python, so that a program is not blamed for it. Programs are parsed here, and never run."""

import ast
import builtins
import collections
import functools
import itertools
import math
import re
import sys
import threading
import types
import warnings

ADVICE = (
    "It runs in a sandbox with no files, input or network, which has only part of Python. Import only math, re,"
    " itertools, collections (not OrderedDict) and functools (not cmp_to_key). Use no `yield`, `del`, classes or"
    " `str.translate`, no method as a value (`key=d.get`, `map(str.upper, words)`), no function as the replacement in"
    " `re.sub`, and one argument in a set's methods. Generator expressions, `zip`, `enumerate` and `reversed` build"
    " whole lists at once: never pass one to `next`, or count on one stopping early."
)

_MODULES = {module.__name__: module for module in (collections, functools, itertools, math, re)}
_TYPES = {"function": types.FunctionType} | vars(builtins) | vars(collections) | vars(re)
_MISSING_ATTRIBUTE = re.compile(r"(module |type object )?'(?:\w+\.)?(\w+)'(?: object)? has no attribute '(\w+)'")
_MISSING_NAME = re.compile(r"name '(\w+)' is not defined")
_MISSING_MODULE = re.compile(r"(?:No module named|cannot import name '\w+' from) '(\w+)")
_MONTYS_OWN_WORDS = re.compile(
    r"\b[Mm]onty\b|not yet (support|implement)|typing\._SpecialForm|^'function' .* no __dict__"
    r"|(set\.(union|intersection|difference|\w*update)|Pattern\.\w+)\(\) takes exactly one"
)
_SPECIAL_METHOD = re.compile(r"def __(?!init__)\w+__")

# Monty's `map` and `chain` are lazy, so the rest can be built from them.
_LAZY_BUILTINS = """
import itertools as _itertools
def zip(*iterables, strict=False):
    return map(lambda *items: items, *iterables) if iterables else iter([])
def enumerate(iterable, start=0):
    return zip(_itertools.count(start), iterable)
"""
_FILE = "<program>"
_PARSING = threading.Lock()  # CPython 3.11 fails when two threads build trees at once (cpython#106905)

warnings.filterwarnings("ignore", module=_FILE)  # such as for "\d" in a model's string


def is_gap(error: BaseException, program: str) -> bool:
    """Whether the error is the sandbox's: what the program missed exists in CPython."""
    message = str(error)[:200]
    if _MONTYS_OWN_WORDS.search(message):
        return True
    if isinstance(error, AttributeError) and (missing := _MISSING_ATTRIBUTE.match(message)):
        kind, owner, attribute = missing.groups()
        if kind == "module ":
            return owner not in _MODULES or attribute in dir(_MODULES[owner])
        return owner in _TYPES and attribute in dir(_TYPES[owner])
    if isinstance(error, NameError) and (missing := _MISSING_NAME.match(message)):
        return hasattr(builtins, missing[1])
    if isinstance(error, ImportError) and (missing := _MISSING_MODULE.match(message)):
        return missing[1] in sys.stdlib_module_names
    return isinstance(error, TypeError) and bool(_SPECIAL_METHOD.search(program))  # Monty calls few of them


def made_lazy(program: str) -> str | None:
    """The program with iterators that yield on demand, as Python's do. None if it has none that Monty makes lists."""
    lazy = _rewritten(program, _Lazy())
    return _LAZY_BUILTINS + (lazy or program) if lazy or re.search(r"\b(zip|enumerate)\b", program) else None


def unguarded(program: str) -> str | None:
    """The program with handlers that hide nothing. None if it has no handler."""
    return _rewritten(program, _Unguarded())


def _rewritten(program: str, change: ast.NodeTransformer) -> str | None:
    try:
        with _PARSING:
            tree = ast.parse(program, _FILE)
            before, after = ast.unparse(tree), ast.unparse(change.visit(tree))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    return None if after == before else after


class _Lazy(ast.NodeTransformer):
    def visit_GeneratorExp(self, node: ast.GeneratorExp) -> ast.expr:
        self.generic_visit(node)
        items: ast.expr = ast.List([node.elt], ast.Load())
        for loop in reversed(node.generators):
            once = ast.comprehension(loop.target, _expression("[_item]"), loop.ifs, 0)
            items = _joined(_mapped(_joined(ast.ListComp(items, [once])), loop.iter))
        return items

    def visit_Call(self, node: ast.Call) -> ast.expr:
        is_generator = [type(argument) for argument in node.args] == [ast.GeneratorExp]
        self.generic_visit(node)
        name = getattr(node.func, "id", None) or getattr(node.func, "attr", None)
        if name == "extend" and isinstance(node.func, ast.Attribute) and is_generator:
            # An item may depend on those added before it.
            adding = ast.Call(ast.Attribute(node.func.value, "append", ast.Load()), [_expression("_item")], [])
            return _call("list", _mapped(adding, node.args[0]))
        return _call("iter", node) if name in ("reversed", "finditer") else node


class _Unguarded(ast.NodeTransformer):
    def visit_ExceptHandler(self, node: ast.ExceptHandler) -> ast.ExceptHandler:
        node.body = [ast.Raise()]
        return node


def _expression(source: str) -> ast.expr:
    return ast.parse(source, mode="eval").body


def _call(function: str, *arguments: ast.expr) -> ast.expr:
    return ast.Call(_expression(function), list(arguments), [])


def _mapped(body: ast.expr, iterable: ast.expr) -> ast.expr:
    return _call("map", ast.Lambda(ast.arguments([], [ast.arg("_item")], None, [], [], None, []), body), iterable)


def _joined(iterables: ast.expr) -> ast.expr:
    return _call("_itertools.chain.from_iterable", iterables)
