"""How the page writes names, values and entries."""

import json
from collections.abc import Iterable

from pydantic import BaseModel
from pydantic_core import to_jsonable_python


def names(each: Iterable[str], prefix: str = "") -> str:
    return ", ".join(f"`{prefix}{name}`" for name in each)


def flags(each: Iterable[str]) -> str:
    return names(each, "--")


def spelt(value: object) -> str:
    """As a user would type it. Empty for a value that stands for "unset"."""
    plain = to_jsonable_python(value)
    if plain in (None, "", [], {}):
        return ""
    if isinstance(plain, list):
        return ",".join(map(spelt, plain))
    if isinstance(plain, float):
        return f"{plain:g}"
    return plain if isinstance(plain, str) else json.dumps(plain)


def description(model: type[BaseModel], name: str) -> str:
    """A subclass that only changes a field's default need not describe it again."""
    for kind in model.__mro__:
        if (field := getattr(kind, "model_fields", {}).get(name)) and field.description:
            return field.description
    raise LookupError(f"{model.__name__}.{name} has no description; give it one, as in Field(description=...)")
