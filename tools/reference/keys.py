"""The recipe's keys, section by section."""

import re
from collections.abc import Iterator
from typing import Any, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from mindgames.core.reach import Reach
from mindgames.runs.names import NAMES, Names
from mindgames.runs.recipe import DEFAULT_GAME, THINKING_TOKENS, Recipe
from mindgames.runs.sections import MAX_AT_ONCE
from tools.reference.text import description, flags, names, spelt

_MARKS = {Reach.PACE: "†", Reach.NOTHING: "†", Reach.GRPO: "‡", Reach.EVALUATION: "‡"}
_DESCRIBED_AT_THE_TOP = ("game", "options", "seats", "sampling")  # and mean the same within another key
_OBVIOUS = (1, 65_535)  # as the bound of a share, and of a port
_AFTER = {"rotate_seats": "seats", "keep_best": "keep_checkpoints"}
_NOT_FOR_USERS = ("version", "sampling.extra_body")  # the first has one value, and a recipe refuses the second


def parts() -> dict[str, str]:
    # A recipe fills in the defaults of `sampling`, and has those of `warm_start` only if it names that section.
    recipe = Recipe.model_validate({"game": DEFAULT_GAME, "warm_start": {}}).model_copy(update={"game": None})
    sections = {name: value for name, value in recipe if isinstance(value, BaseModel)}
    top = (line for name in _in_order() if name not in sections for line in _entry(Recipe, name, getattr(recipe, name)))
    found = {"top_level": "\n".join(top), "most_at_once": f"{MAX_AT_ONCE:,}", "thinking_tokens": str(THINKING_TOKENS)}
    for section, values in sections.items():
        lines = (line for name, value in values for line in _entry(type(values), name, value, f"{section}."))
        found[section] = "\n".join(lines)
    return found


def _in_order() -> list[str]:
    """The keys that a recipe inherits from the learner would come first, so they are put beside their like."""
    order = list(Recipe.__annotations__)
    for name in reversed([name for name in Recipe.model_fields if name not in order]):
        order.insert(order.index(_AFTER.get(name, "steps")) + 1, name)
    return order


def _entry(model: type[BaseModel], name: str, default: object, section: str = "") -> Iterator[str]:
    key, field = section + name, model.model_fields[name]
    if key in _NOT_FOR_USERS:
        return
    meaning = f"The same keys as `{name}`" if _is_repeated(model, name) else description(model, name)
    line = f"- `{key}`{_MARKS.get(Recipe.reach(key), '')}{_values(field, default, meaning)}: {meaning}."
    if name == "parent" or not (inner := _model_in(field.annotation)):  # only mindgames writes a parent's keys
        yield line + _other_names(key)
        return
    repeated = [each for each in inner.model_fields if _is_repeated(inner, each)]
    yield f"{line} {'Each' if get_origin(field.annotation) is tuple else 'It'} takes {names(repeated)} and these keys:"
    for each, part in inner.model_fields.items():
        if each not in repeated:
            meaning = description(inner, each)
            yield f"  - `{each}`{_values(part, None if part.is_required() else part.default, meaning)}: {meaning}."


def _is_repeated(model: type[BaseModel], name: str) -> bool:
    return model is not Recipe and name in _DESCRIBED_AT_THE_TOP and not model.model_fields[name].description


def _model_in(annotation: Any) -> type[BaseModel] | None:
    """That of `tuple[Share, ...]` or of `Curriculum | None`."""
    return next((each for each in get_args(annotation) if isinstance(each, type) and issubclass(each, BaseModel)), None)


def _values(field: FieldInfo, default: object, meaning: str) -> str:
    """A default that depends on the run is not the field's own, so the description gives it."""
    is_told = re.search(r"\bdefaults?\b", meaning) or isinstance(default, BaseModel)
    shown = [f"`{text}`"] if not is_told and (text := spelt(default)) else []
    shown += [f"max {most:,}" for most in _bounds(field) if most not in _OBVIOUS]
    return f" ({', '.join(shown)})" if shown else ""


def _bounds(kind: Any) -> Iterator[int]:
    """The upper ones, also of a member of a union."""
    if isinstance(kind, FieldInfo):
        yield from (int(getattr(m, name)) for m in kind.metadata for name in ("le", "max_length") if hasattr(m, name))
        kind = kind.annotation
    if get_origin(kind) is not dict:
        yield from (most for part in get_args(kind) for most in _bounds(part))


def _other_names(key: str) -> str:
    flag, *columns = NAMES.get(key, Names())
    variables = dict.fromkeys(" ".join(columns).split())
    spellings = ", ".join(filter(None, [flags(flag.split()), names(variables)]))
    return f" Also {spellings}." if spellings else ""
