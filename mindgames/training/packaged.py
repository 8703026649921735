"""The recipes that come with the package, and which of them a name stands for."""

import os
from pathlib import Path
from typing import Any

from mindgames.core import Deal, game_class
from mindgames.core.errors import validate
from mindgames.core.registry import SERVERS, canonical_name, game_file, library_of
from mindgames.environments.rows import environment_class
from mindgames.runs.names import Layer, merge
from mindgames.runs.recipe import SMALL_MODEL, Recipe, read_yaml
from mindgames.runs.sections import EXPERT
from mindgames.runtime.layout import choose_layout

RECIPES = Path(__file__).with_name("recipes")
SMALL = "small-"
_TETRIS_BY_TOOLS = 16_384  # tokens. Each result repeats all of the game's actions, as NeMo Gym's does
_FREE_TEXT = ("nemo", "swift")  # libraries whose moves have no form that random play could teach
_LOADER_FLAGS = {"quant_bits", "use_hf", "rope_scaling", "new_special_tokens"}  # which the merge of a warm start lacks


def variant_names() -> list[str]:
    """A game's further recipes for a CPU, such as `small-tetris-large` and `smol-tetris`."""
    return sorted(path.stem for pattern in (f"{SMALL}*-*.yaml", "smol-*.yaml") for path in RECIPES.glob(pattern))


def packaged(name: str, changes: Layer, small: bool | None = None) -> dict[str, Any]:
    """The values that lie under a user's `changes`. With `small` None, the model and the machine choose the recipe."""
    if name in variant_names():
        return read_yaml(RECIPES / f"{name}.yaml")
    game, model = canonical_name(name[len(SMALL) :]), changes.get("model")
    if name.lower().startswith(SMALL) and (":" not in game or library_of(game)):
        return _of_game(game, changes, small=True)
    if small is not None or model == SMALL_MODEL:
        return _of_game(name, changes, small=small is not False)
    on_cpu = choose_layout(Recipe.spell_gpus(changes.get("gpus") or "auto")).cpu
    values = _of_game(name, changes, small=on_cpu)
    if not (on_cpu and model):
        return values
    played = {key: values[key] for key in ("game", "options") if key in values}
    played.get("options", {}).pop("style", None)  # a pretrained model needs the rules, which a terse prompt leaves out
    return played | read_yaml(RECIPES / "cpu.yaml")


def _of_game(name: str, changes: Layer, *, small: bool) -> dict[str, Any]:
    """A game with no recipe of its own gets a general one."""
    # In another library's game, the options decide whether there is an expert.
    played = Deal(name, options=changes.get("options") or {}).make() if library_of(name) else game_class(name)
    prefix = SMALL if small else ""
    own = RECIPES / f"{prefix}{library_of(name) if library_of(name) in SERVERS else name.replace(':', '.')}.yaml"
    values = read_yaml(own if not game_file(name)[0] and own.exists() else RECIPES / f"{prefix}any.yaml")
    values["game"] = name
    if name == "tetris" and not small and (changes.get("options") or {}).get("tool_calls"):
        values["max_length"] = _TETRIS_BY_TOOLS
    if EXPERT not in played.bots and small and library_of(name) not in (None, *_FREE_TEXT):
        values = merge(values, {"warm_start": {"bot": "random"}})
    elif EXPERT not in played.bots and "warm_start" not in changes:
        values = merge(values, {"warm_start": {"steps": 0}})
    if "mix" in changes or ("dataset" in changes and not environment_class(name)):
        values = {key: value for key, value in values.items() if key not in ("game", "options", "seats")}
    if not small:
        recipe = validate(Recipe, merge(values, changes), f"the recipe for {name}")
        if recipe.sampling.thinking:  # a game's own reply limit is for replies with no thought
            values.pop("sampling", None)
        if recipe.swift.get("teacher_model"):  # from whom tied groups learn too
            values.get("trainer", {}).pop("dynamic_sample", None)
        if not _suits_a_warm_start(recipe):
            values.pop("warm_start", None)
    return values


def _suits_a_warm_start(recipe: Recipe) -> bool:
    """A GPU recipe's warm start suits self-play of its own game, with LoRA, on a model that is not the user's own.

    Bare moves would teach a model to drop its thoughts and its notes, and other seats have other conventions.
    """
    is_plain = not (recipe.sampling.thinking or recipe.options.get("notes") or recipe.swift.keys() & _LOADER_FLAGS)
    is_self_play = bool(recipe.game) and not (recipe.seats or recipe.pool.members)
    return is_plain and is_self_play and recipe.tuner == "lora" and not os.path.isdir(os.path.expanduser(recipe.model))
