"""A trained model's game, options and sampling, as a command's defaults. What the user typed overrides them."""

import os
import shlex
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mindgames.cli._shared import as_typed
from mindgames.core import Deal, InputError, Seat
from mindgames.core.deal import some_kinds
from mindgames.core.errors import validate
from mindgames.core.identity import same_file
from mindgames.core.registry import canonical_name
from mindgames.datasets.mixes import deals_left
from mindgames.evaluation.options import EPISODES, MAX_EPISODES
from mindgames.rl.seen import asks

if TYPE_CHECKING:
    from mindgames.runs.recipe import Recipe

Given = dict[str, Any]  # a command's arguments, by name


def as_trained(given: Given, seats_others: bool = False) -> tuple[Given, list[str]]:
    """The model plays its run's game with the run's options and sampling. Returns the arguments, and any notes.

    With `seats_others`, a lone policy is asked only held-out questions; and if no game is named, it meets the run's
    opponents and its mix of games.
    """
    if given.get("recipe", "").lower() == "none":
        return given, []
    if "recipe" in given:
        if given.keys() & {"game", "dataset"}:
            raise InputError("--recipe says what is played; leave the game and --dataset out")
        return _whole_run(_named_recipe(given["recipe"]), given["recipe"], given, seats_others)
    names = (Seat(spec).name if Seat(spec).kind == "hf" else spec for spec in given["policy"])
    local = [name for name in names if os.path.isdir(os.path.expanduser(name))]
    if "dataset" in given or not local:
        return given, []
    from mindgames.training.lookup import recipe_behind

    runs = {name: recipe for name in local if (recipe := recipe_behind(name))}
    recipes, game = runs.values(), canonical_name(given.get("game", ""))
    for name, recipe in runs.items():
        if not game or (recipe.dataset and same_file(recipe.game or "", game)):  # an environment needs its rows
            return _whole_run(recipe, name, {key: given[key] for key in given if key != "game"}, seats_others)
    try:
        found = next(((each, options) for each in recipes if (options := _options(each, game)) is not None), None)
    except InputError as error:  # such as a folder from another machine, without its dataset
        return given, [f"the training run's options and sampling are not used, since they cannot be read: {error}"]
    return _one_game(found[0], game, found[1], given, seats_others) if found else (given, [])


def _named_recipe(name: str) -> "Recipe":
    from mindgames.runs.names import as_keys
    from mindgames.runs.recipe import Recipe, read_yaml

    file = Path(name).expanduser()
    if name.startswith("hf:"):
        from mindgames.publishing.hub import fetch_recipe

        file = fetch_recipe(name.removeprefix("hf:"))
    return validate(Recipe, as_keys(read_yaml(file)), name)


def _options(recipe: "Recipe", game: str) -> dict[str, Any] | None:
    """The options on which all of the run's deals of this game agree. None if the run has no such deal."""
    from mindgames.training.lookup import measured_options

    deals = [Deal(recipe.game, options=recipe.options)] if recipe.game else recipe.deals()
    if not (deals := [deal for deal in deals if same_file(deal.game, game)]):
        return None
    recipes = (recipe.model_copy(update={"options": deal.options}) for deal in some_kinds(deals))
    first, *others = (measured_options(each, game) for each in recipes)
    return {name: value for name, value in first.items() if all(other.get(name) == value for other in others)}


def _sampling(recipe: "Recipe") -> Given:
    return recipe.evaluation_sampling.model_dump(exclude_defaults=True)


def _whole_run(recipe: "Recipe", place: str, given: Given, seats_others: bool) -> tuple[Given, list[str]]:
    """The arguments that play all that the run was measured on. `place` is the recipe's file, or the model."""
    from mindgames.training.lookup import folder_behind

    if seats_others and len(given["policy"]) == 1 and recipe.deals():
        if folder := folder_behind(place):
            folder.check_held_out_rows(recipe)
        deals = recipe.held_out_deals(min(max(given.get("episodes", EPISODES), 1), MAX_EPISODES))
        if not recipe.game or recipe.dataset or recipe.evaluation.dataset or any(deal.seats for deal in deals):
            moved = [replace(deal, seed=(deal.seed or 0) + given.get("seed", 0)) for deal in deals]
            unseen = {"held_out": list(filter(recipe.seen().allows, moved))}
            return _sampling(recipe) | given | unseen, ["playing the training run's held-out deals, at its tables"]
    if not recipe.game:
        return _sampling(recipe) | given, []
    return _one_game(recipe, recipe.game, _options(recipe, recipe.game) or {}, given, seats_others)


def _one_game(
    recipe: "Recipe", game: str, options: dict[str, Any], given: Given, seats_others: bool
) -> tuple[Given, list[str]]:
    kind, given = Deal(game, given.get("seed", 0), options | given["options"]), _sampling(recipe) | given
    pairs = (word for name, value in kind.options.items() for word in ("--set", f"{name}={as_typed(value)}"))
    notes = [f"playing the training run's game, with its sampling: {shlex.join([game, *pairs])}"]
    if seats_others and len(given["policy"]) == 1 and asks(kind) and (unseen := _if_some_are_seen(recipe, kind, given)):
        notes.append("playing only the questions that the training run held out")
        return given | {"game": None, "held_out": unseen}, notes
    return given | {"game": game, "options": kind.options}, notes


def _if_some_are_seen(recipe: "Recipe", kind: Deal, given: Given) -> list[Deal] | None:
    """The deals to play in place of the game's own, if the run may have trained on any of those."""
    from mindgames.rl.held_out import of_each_kind

    first, seen = kind.seed or 0, recipe.seen()
    left = deals_left(kind.game, first, kind.options)
    count = min(max(given.get("episodes") or left or EPISODES, 1), left or MAX_EPISODES)
    usual = [replace(kind, seed=seed) for seed in range(first, first + count)]
    rows = (deal for deal in seen.rows(kind, first + left) if (deal.seed or 0) >= first) if left else None
    found = of_each_kind(list(islice(rows or seen.avoided(usual), count)), usual)
    return found if found != usual else None
