"""Loading a game's file, and the modules beside it that it imports.

Each folder becomes a package, and `sys.path` is left alone. On that path, two games could not each have a `rules.py`,
and a library that looks for an optional module could find one of the user's files.
"""

import ast
import builtins
import hashlib
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from mindgames.core.errors import InputError

_PREFIX = "mindgames_folder_"


@cache
def load_file(path: Path) -> ModuleType:
    name = f"{_package(path.parent)}.{path.stem.replace('.', '-')}"
    spec = spec_from_file_location(name, path, loader=_Loader(name, str(path)))
    if not path.is_file() or spec is None or spec.loader is None:
        raise InputError(f"{path}: no such file")
    module = sys.modules[name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def neighbours(path: Path) -> list[Path]:
    """The files in its folder that a file imports, or that those do. An import inside a method may not have run yet."""
    found, waiting = {path}, [path]
    while waiting:
        for name in set(_imported_names(waiting.pop())) - {"mindgames"}:
            files = {path.with_name(f"{name}.py"), *path.with_name(name).rglob("*.py")}
            waiting += (new := set(filter(Path.is_file, files)) - found)
            found |= new
    return sorted(found - {path})


def _imported_names(path: Path) -> Iterator[str]:
    with suppress(SyntaxError):  # importing the file will say so
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom) and node.module:
                yield node.module.partition(".")[0]
            elif isinstance(node, ast.Import | ast.ImportFrom):
                yield from (alias.name.partition(".")[0] for alias in node.names if alias.name != "*")


@cache
def _package(folder: Path) -> str:
    spec = ModuleSpec(_PREFIX + hashlib.sha256(bytes(folder)).hexdigest()[:12], None)
    spec.submodule_search_locations = [str(folder)]
    sys.modules[spec.name] = module_from_spec(spec)
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
    return spec.name


class _Finder(MetaPathFinder):
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name.startswith(_PREFIX) else None
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.loader.path)
        return spec


_FINDER = _Finder()


class _Loader(SourceFileLoader):
    """Gives a module of such a package an `import` of its own, which its functions use too."""

    def exec_module(self, module: ModuleType) -> None:
        package = self.name.partition(".")[0]
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": partial(_import, package)}
        super().exec_module(module)


def _import(
    package: str, name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] = (), level: int = 0
) -> ModuleType:
    first = name.partition(".")[0]
    if level or not _is_neighbour(package, first):
        return __import__(name, globals, locals, fromlist, level)
    module = __import__(f"{package}.{name}", fromlist=fromlist)
    return module if fromlist else sys.modules[f"{package}.{first}"]


@cache
def _is_neighbour(package: str, name: str) -> bool:
    """An installed module comes first. One in another working directory does not, though `python -m` would find it."""
    (folder,) = sys.modules[package].__path__
    if name == "mindgames" or not PathFinder.find_spec(name, [folder]):  # our checkout is often the working directory
        return False
    if not (usual := find_spec(name)):
        return True
    in_cwd = PathFinder.find_spec(name, [os.getcwd()])
    return folder != os.getcwd() and in_cwd is not None and in_cwd.origin == usual.origin
