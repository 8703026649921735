"""The most that a run will hold on disk at once, worked out from the model's config."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from mindgames.core import InputError
from mindgames.policies.folders import marked_checkpoints
from mindgames.rl.pool import meets_past
from mindgames.runs.recipe import Recipe
from mindgames.swift.flags import meaning
from mindgames.training.ms_swift.memory import GB, Shape
from mindgames.training.ms_swift.plan import Plan
from mindgames.training.ms_swift.preflight import ModelFacts

_SAVE_ROOM = ("save_only_model", "freeze_", "optim", "target_", "use_galore")  # with these, checkpoints are smaller
_CURES: list[dict[str, object]] = [{"keep_checkpoints": 1}, {"keep_checkpoints": 1, "keep_best": 0}, {"tuner": "lora"}]


def needs(shape: Shape, run: Plan, recipe: Recipe) -> dict[str, float]:
    """Bytes at the peak, if the run had this recipe."""
    whole, is_lora = shape.parameters * shape.weight_bytes, recipe.tuner == "lora"
    trained = shape.lora_per_rank * recipe.lora_rank if is_lora else shape.parameters
    weights = trained * (shape.weight_bytes if recipe.deepspeed else 4)
    # Adam has two moments. DeepSpeed also saves float32 weights, and the short ones a second time.
    checkpoint = weights + 8 * trained + (4 * trained + weights if recipe.deepspeed else 0)
    checkpoint += whole if recipe.beta and recipe.swift.get("sync_ref_model") and not is_lora else 0
    kept = recipe.keep_checkpoints + recipe.keep_best + 1  # an old one goes only once a new one is whole
    to_come = -(-recipe.steps // recipe.save_every) - run.folder.step() // recipe.save_every
    return {
        "checkpoints": checkpoint * min(kept, len(marked_checkpoints(run.folder.checkpoints)) + to_come),
        "snapshots": weights * recipe.pool.snapshots if run.deals and meets_past(run.deals, recipe.pool) else 0,
        "warm start": weights if recipe.warm_start.steps or recipe.parent else 0,
        "model": weights if is_lora and not run.merges else whole,
    }


def check_disk(run: Plan, facts: ModelFacts, *, dry_run: bool) -> None:
    """Refuse a run that the disk has no room for. What the folder already holds of the run counts as room."""
    recipe, folder, say = run.recipe, run.folder, run.display.say
    if not (shape := Shape.read(facts.config)):
        if dry_run and not run.small:
            say(f"Disk: not estimated {'for a model of this kind' if facts.config else 'without a config.json'}")
        return
    limit = meaning(recipe.swift.get("save_total_limit", recipe.keep_checkpoints))
    latest = int(limit) if isinstance(limit, float) and limit > 0 else recipe.steps
    recipe = recipe.model_copy(update={"keep_checkpoints": latest})
    disk = next(each for each in (folder.path, *folder.path.parents) if each.is_dir())
    usage = shutil.disk_usage(disk)
    places = [*folder.checkpoints.glob("checkpoint-*"), folder.checkpoints / "pool", run.start, folder.sft]
    room, parts = usage.free + sum(map(_size, places)), needs(shape, run, recipe)
    room = max(0, room - _check_downloads(run, facts, disk))
    listed = ", ".join(f"{name} {size / GB:.1f}" for name, size in parts.items() if size >= GB / 20)
    if not listed:
        return
    total = sum(parts.values())
    say(f"Disk, estimated: {total / GB:.1f} GB{f' of {room / GB:.0f}' if usage.total else ''} at the peak ({listed})")
    if total <= room or not usage.total:  # a mounted bucket has no size
        return
    shortage = f"this run needs {total / GB:.1f} GB in {folder.path}, which has room for {room / GB:.1f}"
    advice = _advice(shape, run, recipe, room)
    is_certain = shape.exact and not any(name.startswith(_SAVE_ROOM) for name in recipe.swift)
    if is_certain and not dry_run:
        raise InputError(f"{shortage}; {advice}")
    say(f"Warning: {shortage}; {advice}")


def _check_downloads(run: Plan, model: ModelFacts, disk: Path) -> int:
    """Estimate the weights that the Hub's cache lacks, and return the bytes that they will take from `disk`."""
    named = {run.first_model: model} | ({run.teacher.model: run.teacher.facts(offline=True)} if run.teacher else {})
    wanted = 0
    for name, facts in named.items():
        shape, is_local = Shape.read(facts.config), os.path.isdir(name) or Path(name) in run.still_to_copy
        if shape and facts.tokenizer_file and not is_local:
            snapshot = facts.tokenizer_file.parent
            here = sum(file.stat().st_size for kind in ("*.safetensors", "*.bin") for file in snapshot.glob(kind))
            wanted += max(0, shape.parameters * shape.weight_bytes - here)
            cache = snapshot.parents[2]
    if wanted < GB / 20:
        return 0
    usage, say = shutil.disk_usage(cache), run.display.say
    say(f"Download, estimated: {wanted / GB:.1f} GB of weights, to {cache}")
    if usage.total and wanted > usage.free:
        say(f"Warning: {cache} has room for {usage.free / GB:.1f} GB; set HF_HOME to a folder that has more")
    return wanted if cache.stat().st_dev == disk.stat().st_dev else 0


def _advice(shape: Shape, run: Plan, recipe: Recipe, room: float) -> str:
    otherwise = "make room, or train in a folder on another disk"
    for cure in _CURES:
        if sum(needs(shape, run, recipe.model_copy(update=cure)).values()) <= room:
            return f"set {' and '.join(f'{key}={value}' for key, value in cure.items())}, {otherwise}"
    return otherwise


def _size(folder: Path) -> int:
    with suppress(OSError):  # another run may be at work there, which `claimed` will say
        return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
    return 0
