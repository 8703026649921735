"""What `eval` and its kin take from the training folder that a policy's model lies in."""

import json
import os
import shlex
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mindgames.core import Deal, InputError, Seat
from mindgames.core.errors import validate
from mindgames.core.registry import canonical_name

if TYPE_CHECKING:
    from mindgames.training.recipe import Recipe


def as_trained(given: dict[str, Any], seats_others: bool = False) -> tuple[dict[str, Any], list[str]]:
    """With no game named, the model plays what its run measured it on. Returns the options, and any notes."""
    if "recipe" in given:
        if given.keys() & {"game", "dataset"}:
            raise InputError("--recipe says what is played; leave the game and --dataset out")
        return _adopted(_named_recipe(given["recipe"]), given, seats_others)
    names = (Seat(spec).name if Seat(spec).kind == "hf" else spec for spec in given["policy"])
    local = [name for name in names if os.path.isdir(os.path.expanduser(name))]
    if "dataset" in given or not local:
        return given, []
    from mindgames.training.naming import measured_options, recipe_behind

    if "game" not in given:
        recipe = next(filter(None, map(recipe_behind, local)), None)
        return _adopted(recipe, given, seats_others) if recipe else (given, [])
    with suppress(InputError):  # it is only for a remark
        for recipe in filter(None, map(recipe_behind, local)):
            game = canonical_name(given["game"])
            if recipe.game == game and (options := measured_options(recipe, game)).keys() - given["options"]:
                return given, [f"this model was trained on {_as_typed(game, options)}; leave the game out to play that"]
    return given, []


def _named_recipe(name: str) -> "Recipe":
    from mindgames.training.recipe import Recipe, read_yaml

    if not name.startswith("hf:"):
        return validate(Recipe, read_yaml(Path(name).expanduser()), name)
    from mindgames.publishing.hub import fetch_recipe

    return validate(Recipe, read_yaml(fetch_recipe(name.removeprefix("hf:"))), name)


def _adopted(recipe: "Recipe", given: dict[str, Any], seats_others: bool) -> tuple[dict[str, Any], list[str]]:
    from mindgames.evaluation.job import EPISODES, MAX_EPISODES
    from mindgames.rl.seen import asks
    from mindgames.training.naming import measured_options

    given = recipe.evaluation_sampling.model_dump(exclude_defaults=True) | given
    if seats_others and len(given["policy"]) == 1 and recipe.deals():
        deals = recipe.held_out_deals(min(max(given.get("episodes", EPISODES), 1), MAX_EPISODES))
        if not recipe.game or recipe.evaluation.dataset or any(deal.seats for deal in deals):
            moved = [replace(deal, seed=(deal.seed or 0) + given.get("seed", 0)) for deal in deals]
            unseen = list(filter(recipe.seen().allows, moved))
            return given | {"held_out": unseen}, ["playing the training run's held-out deals, at its tables"]
        if asks(deals[0]) and (others := _if_some_are_seen(recipe, given)):
            return given | {"held_out": others}, ["playing only the questions that the training run held out"]
    if not recipe.game:
        return given, []
    options = measured_options(recipe, recipe.game) | given["options"]
    note = f"playing the training run's game, with its sampling: {_as_typed(recipe.game, options)}"
    return given | {"game": recipe.game, "options": options}, [note]


def _if_some_are_seen(recipe: "Recipe", given: dict[str, Any]) -> list[Deal] | None:
    """The deals to play in place of the game's own, if the run may have trained on any of those."""
    from mindgames.datasets.mixes import deals_left
    from mindgames.evaluation.job import EPISODES, MAX_EPISODES
    from mindgames.rl.held_out import of_each_kind
    from mindgames.training.naming import measured_options

    game, first, seen = canonical_name(str(recipe.game)), given.get("seed", 0), recipe.seen()
    kind = Deal(game, first, measured_options(recipe, game) | given["options"])
    left = deals_left(game, first, kind.options)
    count = min(max(given.get("episodes") or left or EPISODES, 1), left or MAX_EPISODES)
    usual = [replace(kind, seed=seed) for seed in range(first, first + count)]
    rows = (deal for deal in seen.rows(kind, first + left) if (deal.seed or 0) >= first) if left else None
    found = of_each_kind(list(islice(rows or seen.avoided(usual), count)), usual)
    return found if found != usual else None


def _as_typed(game: str, options: Mapping[str, Any]) -> str:
    pairs = (f"{name}={value if isinstance(value, str) else json.dumps(value)}" for name, value in options.items())
    return shlex.join([game, *(word for pair in pairs for word in ("--set", pair))])
