"""Training folders of version 1, read as today's and rewritten once. No other module knows how they differ.

Version 1 had an `origin.json` with no kind, or none at all. Its recipe spelt some keys as ms-swift's flags, a trainer
launcher's checkpoints lay at the folder's top, and its model had no manifest.
"""

import os
from pathlib import Path
from typing import Any

from mindgames.core import InputError
from mindgames.core.episode import METRICS_FILE
from mindgames.core.errors import stored
from mindgames.core.files import read_json, sync, write_whole
from mindgames.core.yaml_text import dump_yaml
from mindgames.policies.folders import CHECKPOINTS_FOLDER, MODEL_FOLDER, MODEL_MARKER, marked_checkpoints, step_of
from mindgames.policies.manifest import damage, write_manifest
from mindgames.rl.record import read_steps
from mindgames.runs.names import FOR_GAMES, as_keys, merge
from mindgames.runs.origin import ORIGIN_FILE, Origin
from mindgames.runs.recipe import BATCH_FLAGS, HEADING, RECIPE_FILE, read_yaml
from mindgames.swift.flags import meaning
from mindgames.swift.limits import unsupported

MINT_FILE = "mint.json"


def _manifest(folder: Path) -> dict[str, Any]:
    if not (file := folder / ORIGIN_FILE).is_file():
        return {}
    manifest = read_json(file)
    if not ("defaults" in manifest or (manifest.get("version") == 2 and "kind" in manifest)):
        raise InputError(f"{file} is not one that this release reads; restore it, or use another folder")
    return manifest


def _is_old(folder: Path) -> bool:
    recipe = folder / RECIPE_FILE
    is_headed = recipe.is_file() and recipe.read_bytes().startswith(HEADING.strip().encode())
    return "kind" not in _manifest(folder) and (is_headed or (folder / MINT_FILE).is_file())


def read_origin(folder: Path) -> Origin | None:
    """The folder's manifest, or None if no run has begun there."""
    manifest = _manifest(folder)
    with stored(folder / ORIGIN_FILE):
        if _is_old(folder):
            kind = "mint" if (folder / MINT_FILE).is_file() else "swift"
            return Origin.model_validate({"kind": kind, "datasets": manifest.get("datasets", {})})
        is_begun = "kind" in manifest and (folder / RECIPE_FILE).is_file()
        return Origin.model_validate(manifest) if is_begun else None


def checkpoints_home(folder: Path) -> Path:
    return folder if marked_checkpoints(folder) and _is_old(folder) else folder / CHECKPOINTS_FOLDER


def unmarked_model_step(folder: Path) -> int:
    """A model with no manifest is from the last step on record. 0 if there is none, or if it is damaged."""
    model = folder / MODEL_FOLDER
    if not (model.is_dir() and _is_old(folder)) or damage(model / MODEL_MARKER, required=False):
        return 0
    saved = map(step_of, marked_checkpoints(checkpoints_home(folder)))
    return max([*saved, *(line["step"] for line in read_steps(folder / METRICS_FILE)[-1:])], default=0)


def read_recipe(folder: Path) -> dict[str, Any]:
    """The values of the folder's recipe. Upgrading them a second time changes nothing."""
    if not _is_old(folder):
        return as_keys(read_yaml(folder / RECIPE_FILE))
    if (folder / MINT_FILE).is_file():
        # Its `recipe` may lack the keys that a resume can change.
        state, file = read_json(folder / MINT_FILE), folder / RECIPE_FILE
        return merge(
            {"steps": state.get("step") or 1}, read_yaml(file) if file.is_file() else {}, state.get("recipe", {})
        )
    manifest, values = _manifest(folder), merge({"swift": {}}, read_yaml(folder / RECIPE_FILE))
    flags, home, has_games = values["swift"], checkpoints_home(folder), (folder / METRICS_FILE).exists()
    if episodes := flags.pop("generation_batch_size", None):
        values["groups_per_step"] = max(int(episodes) // values["group_size"], 1)
    flags.pop("warmup_steps" if meaning(flags.get("warmup_ratio")) else "warmup_ratio", None)  # a ratio overwrote steps
    if has_games and manifest.get("keeps_flags", not manifest):  # these were passed on as typed, and did nothing
        for name in (*unsupported(flags), *FOR_GAMES, *BATCH_FLAGS):
            flags.pop(name, None)
    for name in [name for name in flags if has_games and "teacher" in name]:  # games had no teacher for them to set
        del flags[name]
    if values["tuner"] == "lora" and values["beta"]:  # an adapter's reference never moved, and the flag is refused now
        flags.pop("sync_ref_model", None)
    if has_games and manifest.get("defaults", 1) < 3 and (values["dataset"] or values["mix"]):
        flags.setdefault("dataset_shuffle", True)  # which gave the rows the order that the run is part-way through
    if values["tuner"] == "full" and any(folder.glob("**/checkpoint-*/global_step*")):
        values["deepspeed"] = values["deepspeed"] or "zero2"
    if home == folder or _stock_runs(folder):  # a trainer launcher's
        values["merge"] = False
        if not (manifest or (folder / "eval").exists()):
            values["evaluation"]["episodes"] = 0
    return as_keys(values)


def migrate(folder: Path) -> None:
    """Rewrite an old folder, whose lock the caller holds.

    Each step may be repeated, and only the last marks the folder, so a kill loses nothing.
    The checkpoints move oldest first, so the newest is always where `checkpoints_home` looks.
    """
    if not (_is_old(folder) and (origin := read_origin(folder))):
        return
    write_whole(folder / RECIPE_FILE, HEADING + dump_yaml(read_recipe(folder)))
    if not (marker := folder / MODEL_FOLDER / MODEL_MARKER).exists() and (step := unmarked_model_step(folder)):
        write_manifest(marker, {"version": 1, "step": step})
    home, whole = folder / CHECKPOINTS_FOLDER, marked_checkpoints(folder)
    torn = [path for path in folder.glob("checkpoint-*") if path not in whole]
    for link in filter(os.path.islink, folder.glob("*-checkpoint")):  # ms-swift's, to the last and the best
        link.unlink()
    for path in (*_stock_runs(folder), *folder.glob("pool"), *torn, *whole):
        home.mkdir(exist_ok=True)
        path.rename(home / path.name)
        sync(home, folder)
    origin.write(folder)


def _stock_runs(folder: Path) -> list[Path]:
    """ms-swift's own folders, one for each run on a dataset that is not of games."""
    return sorted({path.parent for path in folder.glob("v[0-9]*-*/checkpoint-*")})
