"""A recipe's keys, for people who look for one."""

import json
from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from mindgames.core import InputError
from mindgames.runs.names import FLAG_KEYS
from mindgames.runs.recipe import DEFAULT_GAME, Recipe


def key_lines(recipe: Recipe) -> Iterator[str]:
    """Each key as `--with` takes it, and under it what it means."""
    for key, value, meaning in _keys(recipe):
        yield f"{key}={value if isinstance(value, str) else json.dumps(to_jsonable_python(value), ensure_ascii=False)}"
        yield f"    {meaning}"


def advice_on_option(name: str) -> str | None:
    """Where a setting goes that was typed as an option."""
    name = name.lower().replace("-", "_")
    if found := _meant_by(FLAG_KEYS.get(name, name)):
        return f"write {' or '.join(f'--with {key}=VALUE' for key in found)}. `mindgames train --keys` lists the keys"
    if "_" in name:
        return f"a game's option is --set {name}=VALUE, and a flag of ms-swift's goes after --, as in -- --{name} VALUE"
    return None


def full_key(name: str) -> str:
    """`credit` as `trainer.credit`. A name that is like no key of the recipe is an option of the game."""
    if name.partition(".")[0] in Recipe.model_fields:
        return name
    if len(found := _meant_by(name)) > 1:
        raise InputError(f"{name} may mean {' or '.join(found)}; name one in full, or options.{name} for a game's")
    if found:
        return found[0]
    return name if "." in name or get_close_matches(name, Recipe.model_fields, cutoff=0.85) else f"options.{name}"


def _meant_by(name: str) -> list[str]:
    keys = [key for key, _, _ in _keys(Recipe.model_validate({"game": DEFAULT_GAME}))]
    found = [key for key in (*keys, "trainer.overlap") if f".{key}".endswith(f".{name}")]
    return [key for key in found if key.count(".") == min(each.count(".") for each in found)]


def _keys(section: BaseModel, prefix: str = "") -> Iterator[tuple[str, Any, str | None]]:
    for name, field in type(section).model_fields.items():
        if isinstance(value := getattr(section, name), BaseModel) and not field.description:
            yield from _keys(value, f"{prefix}{name}.")
        elif name not in ("version", "parent"):
            yield prefix + name, value, field.description
