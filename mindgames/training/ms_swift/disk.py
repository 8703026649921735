"""The most that a run will hold on disk at once, worked out from the model's config."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from mindgames.core import InputError
from mindgames.runs.folder import TrainingFolder
from mindgames.runs.recipe import Recipe
from mindgames.training.ms_swift.memory import GB, Shape

SAVE_ROOM = ("save_only_model", "freeze_", "optim", "target_", "use_galore")  # flags with which checkpoints are smaller


@dataclass(frozen=True)
class Saves:
    recipe: Recipe
    latest: int  # checkpoints that are kept
    snapshots: int
    merges: bool
    first_step: int = 0
    saved: int = 0  # checkpoints that are there already


def needs(shape: Shape, saves: Saves) -> dict[str, float]:
    """Bytes at the peak. An old checkpoint goes only once a new one is whole, so for a while there is one more."""
    recipe, whole = saves.recipe, shape.parameters * shape.weight_bytes
    is_lora = recipe.tuner == "lora"
    trained = shape.lora_per_rank * recipe.lora_rank if is_lora else shape.parameters
    weights = trained * (shape.weight_bytes if recipe.deepspeed else 4)
    # Adam has two moments. DeepSpeed also saves float32 weights, and the short ones a second time.
    checkpoint = weights + 8 * trained + (4 * trained + weights if recipe.deepspeed else 0)
    checkpoint += whole if recipe.beta and recipe.swift.get("sync_ref_model") and not is_lora else 0
    to_come = -(-recipe.steps // recipe.save_every) - saves.first_step // recipe.save_every
    return {
        "checkpoints": checkpoint * min(saves.latest + recipe.keep_best + 1, saves.saved + to_come),
        "snapshots": weights * saves.snapshots,
        "warm start": weights if recipe.warm_start.steps else 0,
        "model": weights if is_lora and not saves.merges else whole,
    }


def check_disk(
    shape: Shape, saves: Saves, folder: TrainingFolder, say: Callable[[str], None], *, refuses: bool
) -> None:
    """What the folder holds of those parts is room that the run has already."""
    usage = shutil.disk_usage(next(each for each in (folder.path, *folder.path.parents) if each.is_dir()))
    places = [*folder.checkpoints.glob("checkpoint-*"), folder.checkpoints / "pool", folder.warm_start, folder.sft]
    room, parts = usage.free + sum(map(_size, places)), needs(shape, saves)
    listed = ", ".join(f"{name} {size / GB:.1f}" for name, size in parts.items() if size >= GB / 20)
    if not listed:
        return
    total = sum(parts.values())
    say(f"Disk, estimated: {total / GB:.1f} GB{f' of {room / GB:.0f}' if usage.total else ''} at the peak ({listed})")
    if total <= room or not usage.total:  # a mounted bucket has no size
        return
    shortage = f"this run needs {total / GB:.1f} GB in {folder.path}, which has room for {room / GB:.1f}"
    if refuses:
        raise InputError(f"{shortage}; {_advice(shape, saves, room)}")
    say(f"Warning: {shortage}; {_advice(shape, saves, room)}")


def _advice(shape: Shape, saves: Saves, room: float) -> str:
    fewest = replace(saves, latest=1, recipe=saves.recipe.replace(keep_best=0))
    choices = {
        "keep_checkpoints=1": replace(saves, latest=1),
        "keep_checkpoints=1 and keep_best=0": fewest,
        "tuner=lora": replace(saves, recipe=saves.recipe.replace(tuner="lora")),
    }
    fitting = next((name for name, other in choices.items() if sum(needs(shape, other).values()) <= room), None)
    return f"{f'set {fitting}, ' if fitting else ''}make room, or train in a folder on another disk"


def _size(folder: Path) -> int:
    with suppress(OSError):  # another run may be at work there, which `claimed` will say
        return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
    return 0
