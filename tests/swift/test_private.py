"""The table in patches.md against the source of this package and of the libraries, which is read and not imported."""

import ast
import hashlib
import os
import re
import subprocess
import sys
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import pytest

PACKAGE = Path(__file__).parents[2] / "mindgames"
DEFINITIONS = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
LOOK_LIKE_PATCHES = {  # these set objects of our own
    "Tetris.by_tools",
    "guests.host",
    "run.on_episode",
    "setattr(method, _MARK)",
    "setattr(node, field)",
    "vars(module)['__builtins__']",
}
parsed = lru_cache(maxsize=1)(ast.parse)


class Row(NamedTuple):
    file: str
    name: str
    set_as: str
    why: str
    digest: str


LINES = Path(__file__).with_name("patches.md").read_text().splitlines()
ROWS = [Row(*(cell.strip(" `") for cell in line.split("|")[1:-1])) for line in LINES if line.startswith("| `")]


def patches(source):
    """Each place that assigns to what another library owns, or that puts a function or a class on any object."""
    nodes = list(ast.walk(ast.parse(source)))
    ours = {node.name for node in nodes if isinstance(node, DEFINITIONS)}
    foreign = {"import_module", "vars(module)"}
    for node in nodes:
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            library = (getattr(node, "module", None) or alias.name).partition(".")[0]
            if library not in sys.stdlib_module_names:
                (ours if library == "mindgames" else foreign).add(alias.asname or alias.name.partition(".")[0])

    def is_code(value):
        if isinstance(value, ast.Call):
            return ast.unparse(value.func) in ("partial", "staticmethod", "classmethod", "property")
        return isinstance(value, ast.Lambda) or ast.unparse(value).partition(".")[0] in ours

    for node in nodes:
        if isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign) and node.value:
            for target in getattr(node, "targets", None) or [node.target]:
                for text in map(ast.unparse, getattr(target, "elts", [target])):
                    is_theirs = (root := re.match(r"(vars\(module\)|\w+)[.\[(]", text)) and root[1] in foreign
                    if is_theirs or (re.fullmatch(r"(?!(self|cls)\.\w+$).+\.\w+", text) and is_code(node.value)):
                        yield text
        elif isinstance(node, ast.Call):
            function = ast.unparse(node.func)
            if re.fullmatch(r"setattr|(mock\.)?patch(\.object)?", function):
                yield f"{function}({', '.join(map(ast.unparse, node.args[:2]))})"
            elif function == "vars(module).update":
                yield function


def private_names(sources):
    """The underscore names of others. One is ours if we define it outside a protocol and use it, never by `super()`."""
    used, defined, read, inherited = set(), set(), set(), set()
    for tree in map(ast.parse, sources):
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
    return {name for name in (used | defined) - (defined & read - inherited) if re.match(r"_[a-z]", name)}


def digest(source, name):
    """Of the lines that define, import or assign a dotted name; of the whole source if there is no name."""
    if name:
        found, lines = [parsed(source)], source.splitlines()
        for part in name.split("."):
            found = [node for scope in found for node in ast.walk(scope) if part in names_bound(node)]
        assert found, f"{name} is gone"
        source = "\n".join(line for node in found for line in lines[node.lineno - 1 : node.end_lineno])
    return hashlib.sha256(source.encode()).hexdigest()[:8]


def names_bound(node):
    if isinstance(node, ast.Assign | ast.AnnAssign):
        return [ast.unparse(each).removeprefix("self.") for each in getattr(node, "targets", None) or [node.target]]
    if isinstance(node, ast.alias):
        return [node.asname or node.name]
    return [node.name] if isinstance(node, DEFINITIONS) else []


def test_the_table_has_every_patch_and_no_other():
    found = {patch for file in PACKAGE.rglob("*.py") for patch in patches(file.read_text())}
    assert found - LOOK_LIKE_PATCHES == {row.set_as for row in ROWS if row.set_as}


def test_the_table_has_every_private_name_that_the_trainer_uses_and_no_other():
    listed = {name for row in ROWS if re.match(r"_[a-z]", name := row.name.rpartition(".")[2])}
    assert private_names(file.read_text() for file in (PACKAGE / "swift").glob("*.py")) == listed


@pytest.mark.parametrize("file", dict.fromkeys(row.file for row in ROWS))
def test_what_is_patched_or_used_has_not_changed(file):
    library, _, inside = file.partition("/")
    if not (spec := find_spec(library)):
        pytest.skip(f"{library} is not installed")
    source = (Path(spec.origin).parent / inside).read_text()
    rows = [row for row in ROWS if row.file == file]
    assert {row.name: digest(source, row.name) for row in rows} == {row.name: row.digest for row in rows}


def test_a_vllm_that_someone_else_started_is_left_alone():
    program = """
import sys
from importlib.metadata import entry_points
entry_points(group="vllm.general_plugins")["mindgames_cpu"].load()()
assert "vllm" not in sys.modules
"""
    variables = {name: value for name, value in os.environ.items() if not name.startswith("MINDGAMES_")}
    subprocess.run([sys.executable, "-c", program], env=variables, check=True)


@pytest.mark.parametrize(
    ("source", "found"),
    [
        ("from vllm import LLM\nLLM.limit = 3", ["LLM.limit"]),
        ("import torch.nn\ntorch.nn.Linear.forward = wrap(torch.nn.Linear.forward)", ["torch.nn.Linear.forward"]),
        ("import_module('vllm').LLM = None", ["import_module('vllm').LLM"]),
        ("def adapt(engine):\n    def step(): ...\n    engine.step = step", ["engine.step"]),
        ("self.model.merge = lambda: None", ["self.model.merge"]),
        ("setattr(engine, 'step', other)", ["setattr(engine, 'step')"]),
        ("args.seed = 3\nself.play = lambda: None", []),
    ],
)
def test_each_way_of_patching_is_found(source, found):
    assert list(patches(source)) == found


def test_a_digest_changes_with_its_own_definition_alone():
    source = "class Engine:\n    def step(self):\n        return 1\n    def stop(self):\n        return 2"
    assert digest(source.replace("2", "3"), "Engine.step") == digest(source, "Engine.step")
    assert digest(source.replace("1", "3"), "Engine.step") != digest(source, "Engine.step")
