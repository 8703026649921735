import ast
import inspect
import pkgutil
import re
import runpy
from pathlib import Path

import pytest

from mindgames.swift import private

HOOKS = [(owner, name, parameters) for owner, hooks in private.HOOKS.items() for name, parameters in hooks.items()]


@pytest.mark.slow
@pytest.mark.parametrize(("owner", "name", "parameters"), HOOKS, ids=[name for _, name, _ in HOOKS])
def test_a_hook_is_as_it_was(owner, name, parameters):
    found = pkgutil.resolve_name(owner)
    if parameters is None:
        sources = (
            inspect.getsource(kind) for kind in found.__mro__ if not kind.__module__.startswith(("abc", "built"))
        )
        assert any(re.search(rf"self\.{name}(: .*)? =", source) for source in sources)
    else:
        function = getattr(found, name)
        if function.__module__.startswith("mindgames"):  # replaced by an earlier test, so load the original again
            fresh = runpy.run_module(getattr(found, "__module__", owner))
            function = getattr(fresh[found.__name__], name) if ":" in owner else fresh[name]
        assert [each for each in inspect.signature(function).parameters if each != "self"] == parameters.split()


def test_every_private_name_of_another_package_is_listed():
    """A name is ours if we define it outside a protocol, and use it, but never through `super()`."""
    used, defined, read, inherited = set(), set(), set(), set()
    for file in Path(private.__file__).parent.glob("*.py"):
        tree = ast.parse(file.read_text())
        protocols = [n for n in tree.body if isinstance(n, ast.ClassDef) and "Protocol" in map(ast.unparse, n.bases)]
        for node in (node for top in tree.body if top not in protocols for node in ast.walk(top)):
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                defined.add(node.name)
            elif isinstance(node, ast.Name):
                read.add(node.id)
            elif isinstance(node, ast.alias):
                used.add(node.name)
            elif isinstance(node, ast.Attribute) and (owner := ast.unparse(node.value)) != "os":
                used.add(node.attr)
                if owner == "self" and isinstance(node.ctx, ast.Store):
                    defined.add(node.attr)
                else:
                    (inherited if owner == "super()" else read).add(node.attr)
    foreign = {name for name in (used | defined) - (defined & read - inherited) if re.match(r"_[a-z]", name)}
    assert foreign == {name for _, name, _ in HOOKS if name.startswith("_")}
