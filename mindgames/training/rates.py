"""The learning rate of each step, as a recipe's schedule and warm-up give it."""

import math
from collections.abc import Mapping
from typing import Any

from mindgames.runs.recipe import Recipe

_FACTORS = {
    "constant": lambda done: 1.0,
    "linear": lambda done: 1 - done,
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
}


def rate_at(recipe: Recipe, step: int) -> float:
    """Steps count from 1."""
    asked = recipe.warmup_steps
    warmup, taken = int(asked) if asked >= 1 else math.ceil(asked * recipe.steps), step - 1
    if taken < warmup:
        return recipe.learning_rate * taken / warmup
    return recipe.learning_rate * _FACTORS[recipe.schedule]((taken - warmup) / max(recipe.steps - warmup, 1))


def changed_rate(recipe: Recipe, last: Mapping[str, Any]) -> str | None:
    """What another number of steps does to the rate. `last` is the record of the step that the run goes on from."""
    schedule, step = recipe.swift.get("lr_scheduler_type", recipe.schedule), last["step"]
    if last.get("max_steps", recipe.steps) == recipe.steps or "num_train_epochs" in recipe.swift:
        return None
    if str(schedule).startswith("constant") or not isinstance(rate := last.get("learning_rate"), int | float):
        return None
    is_known = schedule in _FACTORS and "lr_scheduler_kwargs" not in recipe.swift
    coming = f"will be {rate_at(recipe, step + 1):.3g}" if is_known else "jumps to that schedule's"
    return (
        f"The {schedule} schedule now runs over {recipe.steps} steps, not {last['max_steps']}."
        f" The learning rate was {rate:.3g} at step {step}, and {coming} at step {step + 1}"
    )
