"""Rewriting a program so that Monty runs it as Python would. Programs are parsed here, and never run."""

import ast
import builtins
import collections
import inspect
import re
import sys
import textwrap
import threading
import warnings
from functools import cache
from typing import Any

from mindgames.games.code import prelude
from mindgames.games.code.gaps import MODULES

_TYPES = (str, bytes, int, float, list, tuple, dict, set, frozenset)
_OWNERS = (*_TYPES, collections.Counter, collections.deque, re.Pattern, re.Match)
_METHODS = {name for owner in _OWNERS for name, value in vars(owner).items() if inspect.isroutine(value)}
_ADDED = {name for added in prelude.ADDED.values() for name in added}
# Monty limits recursion through an iterator, so a generator that is read whole at once is best left a list.
_READ_WHOLE = {"sum", "min", "max", "sorted", "list", "tuple", "set", "dict", "join", "Counter"}
_KEEP_ORDER = {"min", "max", "sorted", "list", "tuple", "join", "iter", "enumerate", "zip", "map", "filter", "fromkeys"}
_FILE = "<program>"
_PARSING = threading.Lock()  # CPython 3.11 fails when two threads build trees at once (cpython#106905)

warnings.filterwarnings("ignore", module=_FILE)  # such as for "\d" in a model's string


@cache
def prelude_source() -> str:
    """The prelude, in a function that holds on to the built-ins, so that a program's globals cannot change it."""
    source = inspect.getsource(prelude)
    with _PARSING:
        held = ", ".join(f"{name}={name}" for name in sorted(_names(ast.parse(source)) & vars(builtins).keys()))
    names = ", ".join(prelude.BUILTINS | prelude.HELPERS)
    body = textwrap.indent(f"{source}\nreturn (BUILTINS | HELPERS).values()", "    ")
    return f"def _prelude_({held}):\n{body}\n{names} = _prelude_()"


def rewritten(program: str, prints_last_value: bool = False) -> str:
    """The program as Monty should run it. One that does not parse is left for the sandbox to refuse."""
    try:
        with _PARSING:
            tree = _Unannotated().visit(ast.parse(program, _FILE))
            if prints_last_value and tree.body and isinstance(last := tree.body[-1], ast.Expr):
                last.value = _call("lambda value: value is None or print(repr(value))", last.value)
            return ast.unparse(ast.fix_missing_locations(_Rewriter(tree).visit(tree)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return program


class _Unannotated(ast.NodeTransformer):
    """Monty ignores annotations, so what they alone use need not be imported."""

    def generic_visit(self, node: ast.AST) -> ast.AST:
        for field in {"annotation", "returns"}.intersection(node._fields):
            setattr(node, field, getattr(node, field) and ast.Constant(None))
        return super().generic_visit(node)


class _Rewriter(ast.NodeTransformer):
    def __init__(self, tree: ast.AST) -> None:
        self._used = _names(tree)
        self._defined = {node.name for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)}
        self._yields = False  # the function that is being visited does

    def visit_Import(self, node: ast.Import) -> list[ast.stmt]:
        statements: list[ast.stmt] = []
        for alias in node.names:
            name = alias.asname or alias.name.partition(".")[0]
            if alias.name in prelude.MODULES:
                statements += ast.parse(f"{name} = _module_({alias.name!r})").body
            elif self._is_needed(alias.name, name):
                statements.append(ast.Import([alias]))
        return statements or [ast.Pass()]

    def visit_ImportFrom(self, node: ast.ImportFrom) -> list[ast.stmt]:
        statements: list[ast.stmt] = []
        for alias in node.names:
            module, name = node.module or "", alias.asname or alias.name
            if alias.name in prelude.MODULES.get(module, prelude.ADDED["module"]):
                statements += self.visit(ast.parse(f"import {module} as _from_\n{name} = _from_.{alias.name}")).body
            elif self._is_needed(module, name) or (module in MODULES and not hasattr(MODULES[module], alias.name)):
                statements.append(ast.ImportFrom(node.module, [alias], node.level))
        return statements or [ast.Pass()]

    def _is_needed(self, module: str, name: str) -> bool:
        return name in self._used or name in ("*", "_from_") or module.partition(".")[0] not in sys.stdlib_module_names

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        self.generic_visit(node)
        if not isinstance(node.ctx, ast.Load) or not (node.attr in _METHODS or node.attr in _ADDED):
            return node
        call = _expression(f"lambda _owner, /, *_rest, **_named: _owner.{node.attr}(*_rest, **_named)")
        return _call("_attribute_", node.value, ast.Constant(node.attr), call)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        function, name = node.func, getattr(node.func, "id", None) or getattr(node.func, "attr", None)
        if name in self._defined and name not in _ADDED:
            name = None
        if name == "object" and not node.args:
            return _expression("lambda: None")  # equal only to itself
        if name in _READ_WHOLE and node.args and isinstance(first := node.args[0], ast.GeneratorExp):
            node.args[0] = ast.ListComp(first.elt, first.generators)
        if isinstance(function, ast.Attribute) and name not in _ADDED and not _is_a_type(function.value):
            function.value = self.visit(function.value)  # Monty makes this call itself
        else:
            node.func = self.visit(function)
        node.args, node.keywords = list(map(self.visit, node.args)), list(map(self.visit, node.keywords))
        if name in _KEEP_ORDER and (len(node.args) == 1 or name not in ("min", "max", "fromkeys")):
            node.args = [each if isinstance(each, ast.Starred) else _call("_each_", each) for each in node.args]
        return _call("_iter_", node) if name == "finditer" else node

    def _in_order(self, node: Any) -> ast.AST:
        self.generic_visit(node)
        node.iter = _call("_each_", node.iter)
        return node

    visit_For = visit_comprehension = _in_order

    def visit_Starred(self, node: ast.Starred) -> ast.Starred:
        self.generic_visit(node)
        return ast.Starred(_call("_each_", node.value), node.ctx) if isinstance(node.ctx, ast.Load) else node

    def visit_GeneratorExp(self, node: ast.GeneratorExp) -> ast.expr:
        self.generic_visit(node)
        if any(isinstance(each, ast.NamedExpr) for each in ast.walk(node)):  # a lambda would keep the name to itself
            return _call("_iter_", node)
        items: ast.expr | None = None
        for loop in reversed(node.generators):
            once = [ast.comprehension(loop.target, _expression("[_item_]"), loop.ifs, 0)]
            items_of: Any = _expression("lambda _item_: None")
            items_of.body = ast.ListComp(items or node.elt, once)
            if items:
                items_of.body = _call("_generator_", _expression("_iter_"), items_of.body)
            items = _call("_generator_", items_of, loop.iter)
        return items or node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.FunctionDef:
        """A generator function runs to its end at once, and its items are handed out afterwards."""
        outer, self._yields = self._yields, False
        self.generic_visit(node)
        if self._yields:
            frame: Any = ast.parse("_yielded_ = []\nreturn _hand_out_(_yielded_)").body
            for each in _own_returns(node):
                each.value = frame[-1].value
            node.body = [frame[0], *node.body, frame[-1]]
        self._yields = outer
        return node

    def visit_Expr(self, node: ast.Expr) -> ast.Expr:
        self.generic_visit(node)
        if not isinstance(node.value, ast.Yield | ast.YieldFrom):
            return node
        self._yields, value = True, node.value.value or ast.Constant(None)
        items = ast.List([value], ast.Load()) if isinstance(node.value, ast.Yield) else value
        return ast.Expr(_call("_keep_", _expression("_yielded_"), items))

    def visit_Delete(self, node: ast.Delete) -> list[ast.stmt]:
        self.generic_visit(node)
        statements: list[ast.stmt] = []
        for target in node.targets:
            if isinstance(target, ast.Subscript):
                key = target.slice
                if isinstance(key, ast.Slice):
                    key = _call("_slice_", *(part or ast.Constant(None) for part in (key.lower, key.upper, key.step)))
                statements.append(ast.Expr(_call("_delete_", target.value, key)))
            elif not isinstance(target, ast.Name):
                statements.append(ast.Delete([target]))
        return statements or [ast.Pass()]

    def visit_ExceptHandler(self, node: ast.ExceptHandler) -> ast.ExceptHandler:
        """Record what a handler catches, so that it cannot hide a gap in the sandbox."""
        self.generic_visit(node)
        node.type, node.name = node.type or _expression("BaseException"), node.name or "_error_"
        node.body.insert(0, ast.Expr(_expression(f"_note_({node.name})")))
        return node


def _own_returns(node: ast.AST) -> list[ast.Return]:
    inner = [each for each in ast.iter_child_nodes(node) if not isinstance(each, ast.FunctionDef)]
    return [node] if isinstance(node, ast.Return) else [found for each in inner for found in _own_returns(each)]


def _names(tree: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


def _is_a_type(node: ast.expr) -> bool:
    return isinstance(node, ast.Name) and any(node.id == each.__name__ for each in _TYPES)


def _expression(source: str) -> ast.expr:
    return ast.parse(source, mode="eval").body


def _call(function: str, *arguments: ast.expr) -> ast.expr:
    return ast.Call(_expression(function), list(arguments), [])
