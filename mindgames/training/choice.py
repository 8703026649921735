"""From what a user typed to a recipe, and to the folder that it trains in."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mindgames.core import InputError
from mindgames.runtime.layout import choose_layout
from mindgames.training.ms_swift.plan import RECIPE_KEYS
from mindgames.training.recipe import (
    RECIPES,
    SMALL_MODEL,
    Recipe,
    is_file_name,
    load_recipe,
    merge,
    read_yaml,
    variant_names,
)


def choose_recipe(source: str | Path | None, changes: Mapping[str, Any]) -> Recipe:
    """A file is taken as it is. For a game, the model and the hardware decide which of its recipes fits."""
    if is_file_name(source) or str(source).strip().lower().startswith("small-"):
        recipe = load_recipe(source, **changes)
        if "model" not in recipe.model_fields_set and choose_layout(recipe.gpus).cpu:
            raise InputError(f"{source} names no model, and the default needs a GPU; give --model, or `model: small`")
        return recipe
    model = changes.get("model")
    on_cpu = choose_layout(Recipe.spell_gpus(changes.get("gpus", "auto"))).cpu
    if model == SMALL_MODEL or not (on_cpu and model):
        return load_recipe(source, small=on_cpu or model == SMALL_MODEL, **changes)
    small = load_recipe(source, small=True)
    # A pretrained model needs the rules, which a terse prompt leaves out.
    options = {key: value for key, value in small.options.items() if key != "style"}
    trial = merge(read_yaml(RECIPES / "cpu.yaml"), changes)
    return Recipe(game=small.game, options=options).replace(**trial)


def default_folder(source: str | Path | None, recipe: Recipe) -> Path:
    """The same for the same command, so that running it again resumes."""
    if is_file_name(source) or source in variant_names():
        return Path("output", Path(str(source)).stem)
    name = f"{(recipe.game or 'mix').rpartition(':')[2]}-{Path(recipe.model).name}"
    return Path("output", re.sub(r"[^\w.-]+", "-", name.lower()))


def nested(values: Mapping[str, Any]) -> dict[str, Any]:
    """`{"a.b": 1}` as `{"a": {"b": 1}}`."""
    result: dict[str, Any] = {}
    for key, value in values.items():
        for part in reversed(key.split(".")):
            value = {part: value}
        result = merge(result, value)
    return result


def read_flags(words: Sequence[str]) -> dict[str, Any]:
    """ms-swift's flags by name. A value stays text, since ms-swift knows its type."""
    flags: dict[str, list[str]] = {}
    for word in words:
        if word.startswith("--"):
            name, equals, value = word[2:].partition("=")
            values = flags[name.replace("-", "_")] = [value] if equals else []
        elif flags:
            values.append(word)
        else:
            raise InputError(
                f"unexpected argument {word[:80]!r}; flags for ms-swift go after `--`, as in -- --epsilon 0.3"
            )
    return {name: values if len(values) > 1 else values[0] if values else True for name, values in flags.items()}


def flag_changes(words: Sequence[str]) -> dict[str, Any]:
    """Flags for ms-swift as changes to a recipe. One that the recipe has a key for also reaches the other stages."""
    return as_changes(read_flags(words))


def as_changes(flags: Mapping[str, Any]) -> dict[str, Any]:
    return nested({RECIPE_KEYS.get(name, f"swift.{name}"): value for name, value in flags.items()})
