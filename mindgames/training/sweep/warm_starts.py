"""Runs that would make the same warm start take it from the first that has."""

import json
import os
import shutil
from typing import Any

from mindgames.core.files import drafting
from mindgames.swift.flags import ADAPTER_FLAGS
from mindgames.training.backend import Backend
from mindgames.training.ms_swift.backend import SwiftBackend
from mindgames.training.ms_swift.commands import MODEL_FLAGS

# Any other key may reach the warm start. So does the seed: seeds that shared one would vary less than runs do.
_LATER: dict[str, Any] = {
    **dict.fromkeys(("steps", "group_size", "groups_per_step", "learning_rate", "schedule", "beta"), True),
    **dict.fromkeys(("trainer", "evaluation", "api", "server", "swift", "wandb", "hub", "stall_minutes"), True),
    **dict.fromkeys(("save_every", "keep_checkpoints", "keep_best", "validation_episodes"), True),
    "sampling": {"temperature", "top_p", "top_k", "stop"},
}
_OF_SWIFT_SFT = dict.fromkeys(("tuner", "lora_rank", "gpus", "deepspeed"), True)


def warm_start_of(run: Backend) -> str | None:
    """Equal for runs that can share one. None if the run has none."""
    recipe = run.recipe
    if not (isinstance(run, SwiftBackend) and recipe.warm_start.steps):
        return None
    values = recipe.model_dump(mode="json", exclude=_LATER | (_OF_SWIFT_SFT if run.imitates else {}))
    shaping = (*MODEL_FLAGS, *(() if run.imitates else ADAPTER_FLAGS))
    flags = {name: recipe.swift[name] for name in shaping if name in recipe.swift}
    levels = recipe.trainer.model_dump(mode="json", include={"curriculum"})  # the small model's words are fitted to all
    return json.dumps([values, flags, levels], sort_keys=True, default=str)


def can_lend(run: Backend) -> bool:
    """Raises `InputError` if the folder holds another run, whose warm start may be another."""
    if not run.folder.warm_start.exists():
        return False
    run.folder.check(run.recipe)
    return True


def take_warm_start(run: Backend, lender: Backend) -> None:
    with run.folder.claimed(run.recipe):
        for source, place in ((lender.folder.base, run.folder.base), (lender.folder.warm_start, run.folder.warm_start)):
            if source.exists() and not place.exists():
                with drafting(place) as draft:
                    shutil.copytree(source, draft, copy_function=_link)


def _link(source: str, place: str) -> None:
    """A link takes no room, and outlives the other folder. Mounted buckets have none."""
    try:
        os.link(source, place)
    except OSError:
        shutil.copy2(source, place)
