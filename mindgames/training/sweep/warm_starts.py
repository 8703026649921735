"""Runs that would make the same warm start take it from the first that has, and so do branches of one checkpoint."""

import json
import os
import shutil

from mindgames.core.files import drafting
from mindgames.core.reach import Reach
from mindgames.runs.names import dotted
from mindgames.runs.recipe import Recipe
from mindgames.swift.flags import ADAPTER_FLAGS
from mindgames.training.backend import Backend
from mindgames.training.ms_swift.backend import SwiftBackend
from mindgames.training.ms_swift.commands import MODEL_FLAGS

_OF_PLAY = ("sampling.temperature", "sampling.top_p", "sampling.top_k", "sampling.stop", "api.")


def warm_start_of(run: Backend) -> str | None:
    """A key that is equal for runs that can share a warm start, or None if the run has none."""
    recipe = run.recipe
    if recipe.parent:  # the rest decides whether the weights are rounded
        return json.dumps(
            [recipe.parent.digest, recipe.gpus, *map(recipe.swift.get, ("torch_dtype", "use_vllm", "vllm_mode"))]
        )
    if not (isinstance(run, SwiftBackend) and recipe.warm_start.steps):
        return None
    # The seed is among these keys: seeds that shared a warm start would vary less than runs do.
    values = dict(dotted(recipe.model_dump(mode="json")))
    keys = {key for key in values if Recipe.reach(key) == Reach.RUN and not key.startswith(_OF_PLAY)}
    keys |= {key for key in values if key.startswith("trainer.curriculum")}  # the small model's words fit every level
    keys |= {f"swift.{name}" for name in MODEL_FLAGS}
    of_swift_sft = {"tuner", "lora_rank", "gpus", "deepspeed", *(f"swift.{name}" for name in ADAPTER_FLAGS)}
    keys = keys - of_swift_sft if run.imitates else keys | of_swift_sft
    return json.dumps({key: values.get(key) for key in keys}, sort_keys=True)


def take_warm_start(run: Backend, lender: Backend) -> None:
    """Raises `InputError` if the lender's folder holds another run, whose warm start may be another."""
    lender.folder.check(lender.recipe)
    with run.folder.claimed(run.recipe, run.typed):
        for source, place in ((lender.folder.base, run.folder.base), (lender.start, run.start)):
            if source.exists() and not place.exists():
                with drafting(place) as draft:
                    shutil.copytree(source, draft, copy_function=_link)


def _link(source: str, place: str) -> None:
    """A link takes no room, and outlives the other folder. Mounted buckets have none."""
    try:
        os.link(source, place)
    except OSError:
        shutil.copy2(source, place)
