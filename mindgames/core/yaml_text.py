"""YAML as people write it: `5e-6` is a number, `2025-01-31` is a name, and a key that comes twice is a mistake."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin

import yaml
from pydantic import BaseModel

from mindgames.core.errors import InputError

_TEXT, _INT, _FLOAT, _NULL = (f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "null"))
_DATE_OR_TIME = re.compile(r"\d+[-_:]\d\d?(\D.*)?", re.DOTALL)  # YAML 1.1 takes 2025_01_31 and 12:30 for integers
_EXPONENT = re.compile(r"[-+]?\d+\.?\d*[eE][-+]?\d+$")


class _Loader(yaml.SafeLoader):
    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        dated = kind is yaml.ScalarNode and _DATE_OR_TIME.fullmatch(value)
        return _TEXT if dated else super().resolve(kind, value, implicit)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        return {str(key): value for key, value in super().construct_mapping(node, deep).items()}

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):  # a few lines of aliases can stand for gigabytes
            raise yaml.MarkedYAMLError(problem="write the value out, not *ALIAS", problem_mark=self.get_mark())
        return super().compose_node(parent, index)


class _Dumper(yaml.SafeDumper):
    """Quotes the text that our loader, or any other, would take for something else."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        # Within single quotes, PyYAML writes U+0085 as it is and reads it back as a space.
        return self.represent_scalar(_TEXT, data, style='"' if "\x85" in data else None)


for _side in (_Loader, _Dumper):
    _side.add_implicit_resolver(_FLOAT, _EXPONENT, "-+0123456789")
_Dumper.add_representer(str, _Dumper.represent_str)


def dump_yaml(values: Mapping[str, Any]) -> str:
    return yaml.dump(values, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def parse_yaml(content: bytes | str, where: object, model: Any = Any) -> Any:
    """`model` is the type that the values are for, which tells a section from a value and a name from a number."""
    try:
        loader = _Loader(content)
        if (document := loader.get_single_node()) is None:
            return None
        _fit(document, model)
        return loader.construct_document(document)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{where}{line}: {error.problem}") from None
    except yaml.YAMLError:
        raise InputError(f"{where}: not text; save it as UTF-8") from None
    except RecursionError:
        raise InputError(f"{where}: nested too deeply") from None
    except ValueError as error:
        raise InputError(f"{where}: {error}") from None


def split_list(value: Any) -> Any:
    """On a command line a list is `a,b`, or is written as in a recipe."""
    if not isinstance(value, str):
        return value
    if value.lstrip().startswith(("[", "{")):
        return parse_yaml(value, "the list")
    return [item.strip() for item in value.split(",") if item.strip()]


def takes_text(model: Any, keys: Sequence[str] = ()) -> bool:
    """Whether the setting that these keys lead to is a name or a path."""
    for key in keys:
        model = _inner(model, key)
    return model in (str, Path)


def _fit(node: yaml.Node, kind: Any) -> None:
    if isinstance(node, yaml.MappingNode):
        names: set[str] = set()
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise yaml.MarkedYAMLError(problem="a key must be a name", problem_mark=key.start_mark)
            if key.value in names:
                raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
            names.add(key.value)
            _fit(value, _inner(kind, key.value))
        node.value = [(key, value) for key, value in node.value if not _is_empty(value, _inner(kind, key.value))]
    elif isinstance(node, yaml.SequenceNode):
        node.value = [item for item in node.value if not _is_empty(item, _inner(kind))]
        for item in node.value:
            _fit(item, _inner(kind))
    elif node.tag in (_INT, _FLOAT) and takes_text(kind):
        node.tag = _TEXT


def _is_empty(node: yaml.Node, kind: Any) -> bool:
    """A section with nothing under it, as when its keys are commented out. A value that is missing stays an error."""
    return node.tag == _NULL and not node.value and (kind is Any or _is_model(kind) or _is_collection(kind))


def _inner(kind: Any, key: str = "") -> Any:
    """The type of a field or of an item. It is None for a field that does not exist."""
    if _is_model(kind):
        inner = getattr(kind.model_fields.get(key.lower()), "annotation", None)
    else:
        inner = get_args(kind)[get_origin(kind) is dict] if _is_collection(kind) else Any
    if get_origin(inner) in (Union, UnionType):
        return next(each for each in get_args(inner) if each is not NoneType)
    return inner


def _is_model(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, BaseModel)


def _is_collection(kind: Any) -> bool:
    return get_origin(kind) in (dict, list, tuple)
