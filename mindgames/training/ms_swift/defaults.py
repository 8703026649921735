"""A folder trains on with the defaults that it began with, whatever later releases choose."""

from typing import Any

from mindgames.runtime.layout import Layout
from mindgames.swift.limits import unsupported
from mindgames.training.folder import TrainingFolder
from mindgames.training.recipe import Recipe, load_recipe

_FIRST_LEARNING_RATE = 1e-5  # for either tuner


def as_begun(recipe: Recipe, folder: TrainingFolder) -> Recipe:
    """The recipe with the folder's own defaults written out, where it leaves a key to them."""
    if folder.defaults > 1:
        return recipe
    chosen = recipe.chosen()
    first: dict[str, Any] = {"learning_rate": chosen.get("learning_rate", _FIRST_LEARNING_RATE)}
    if recipe.trainer.correct_sampler is None:
        first["trainer"] = {"correct_sampler": False}
    if recipe.sampling.thinking and "max_tokens" not in chosen["sampling"]:
        first["sampling"] = {"max_tokens": load_recipe(folder.recipe).max_tokens}
    return recipe.replace(**first)


def ignored_flags(recipe: Recipe, layout: Layout) -> list[str]:
    """Of a folder that keeps its flags: those that did nothing at first, and would now act or be refused."""
    return [*unsupported(recipe.swift), *["vllm_max_model_len"] * (layout.mode != "colocate")]
