"""A checkpoint as the parent of a branch: what is put on record of it, and the recipe that the branch inherits."""

import hashlib
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from mindgames.core import InputError
from mindgames.core.errors import stored
from mindgames.core.files import read_json
from mindgames.core.registry import canonical_name
from mindgames.environments.rows import environment_class
from mindgames.policies.adapters import ADAPTER_CONFIG, base_of, is_adapter
from mindgames.policies.folders import CHECKPOINT_MARKER, SAFETENSORS, is_model, marked_checkpoints, step_of
from mindgames.policies.manifest import add_to_digest, damage
from mindgames.runs.folder import TrainingFolder
from mindgames.runs.names import Layer, merge
from mindgames.runs.origin import data_sources
from mindgames.runs.recipe import Parent, Recipe
from mindgames.swift.flags import meaning
from mindgames.training.lookup import folder_behind

_NOT_INHERITED = {"warm_start": {"steps": 0}, "wandb": {"name": None, "artifact_name": None}, "hub": {"repo": None}}
_WHAT_IS_PLAYED = ("game", "options", "seats", "mix", "dataset", "further_datasets")


def is_checkpoint_name(name: str) -> bool:
    return bool(re.fullmatch("checkpoint-[0-9]+", Path(os.path.realpath(os.path.expanduser(name))).name))


def parent_of(name: str, out: Path | None = None) -> Parent:
    """A branch's record outlasts the checkpoint. `out` may be that branch, its sweep, or another run of that sweep."""
    path = Path(name).expanduser()
    path = path if re.fullmatch("checkpoint-[0-9]+", path.name) else path.resolve()
    digest = weights_digest(path)
    if out and digest and (known := _on_record(out)) and known.digest == digest:
        return known.model_copy(update={"checkpoint": path})
    if out and not digest:
        for folder in (out, *sorted(out.glob("*/")), *sorted(out.absolute().parent.glob("*/"))):
            with suppress(InputError, OSError):
                if (known := _on_record(folder)) and os.path.realpath(path) == os.path.realpath(known.checkpoint):
                    return known
    return _read(path, digest)


def _on_record(folder: Path) -> Parent | None:
    return branch.stored_recipe().parent if (branch := TrainingFolder(folder)).is_ours() else None


def weights_digest(checkpoint: Path) -> str | None:
    """A digest of the weights, or None if they are gone or damaged. A branch needs no optimiser."""
    if not is_model(checkpoint) or damage(checkpoint / CHECKPOINT_MARKER, SAFETENSORS):
        return None
    digest, files = hashlib.sha256(), sorted(checkpoint.glob(SAFETENSORS))
    for file in files:
        add_to_digest(digest, file)
    return digest.hexdigest()[:16] if files else None


def _read(checkpoint: Path, digest: str | None) -> Parent:
    folder = _folder_of(checkpoint)
    if not digest:
        problem = damage(checkpoint / CHECKPOINT_MARKER, SAFETENSORS) or "it holds no model in safetensors"
        cause = f"{checkpoint} is not whole, for {problem}" if checkpoint.is_dir() else f"{checkpoint}: no such folder"
        whole = [each.name for each in marked_checkpoints(folder.checkpoints) if weights_digest(each)]
        raise InputError(f"{cause}; a branch can start from {', '.join(whole) or 'no checkpoint of that run'}")
    recipe, used = folder.stored_recipe(), origin.datasets if (origin := folder.origin) else {}
    for key, source in data_sources(recipe).items():
        if key in used and not source.is_on_hub and source.digest() != used[key]:
            raise InputError(
                f"{source.file} has changed since the run in {folder.path} used it, so a branch cannot tell what that"
                " run trained on; restore its rows, and give the branch new ones in another file"
            )
    if is_adapter(checkpoint):  # one that came by --adapters has a rank of its own
        recipe = recipe.replace(lora_rank=read_json(checkpoint / ADAPTER_CONFIG).get("r", recipe.lora_rank))
    state = checkpoint / "trainer_state.json"
    with stored(checkpoint):
        return Parent(
            checkpoint=checkpoint,
            digest=digest,
            step=step_of(checkpoint),
            planned_steps=read_json(state).get("max_steps", 0) if state.is_file() else recipe.steps,
            steps_per_batch=int(meaning(recipe.swift.get("num_iterations")) or 1),
            level=read_json(checkpoint / CHECKPOINT_MARKER).get("curriculum", {}).get("level", 0),
            base=_own_base(checkpoint, folder, recipe.model),
            recipe=recipe,
        )


def _folder_of(checkpoint: Path) -> TrainingFolder:
    folder = folder_behind(str(checkpoint))
    if folder and folder.origin and folder.origin.kind == "mint":
        raise InputError(f"{folder.path} is a run on MinT, whose checkpoints stay on the server and start no branch")
    if folder and folder.checkpoints == Path(os.path.abspath(checkpoint)).parent:
        return folder
    if not checkpoint.is_dir():
        raise InputError(f"{str(checkpoint)[:200]}: no such folder")
    raise InputError(
        f"{checkpoint} is not in the checkpoints/ of a training folder, so it has no recipe for a branch to inherit;"
        " give it to a recipe as --model, with another --seed than it was trained with"
    )


def _own_base(checkpoint: Path, folder: TrainingFolder, model: str) -> str | None:
    """The name of the whole model under an adapter, if the run made that model itself."""
    name = Path(base_of(checkpoint)).name if is_adapter(checkpoint) else None
    return name if name in (folder.base.name, folder.warm_start.name) and name != Path(model).name else None


def inherited(parent: Parent, changes: Layer) -> dict[str, Any]:
    """The values that lie under a branch's `changes`. Whatever names a place for the parent's results is left out."""
    values = merge(parent.recipe.model_dump(mode="json"), _NOT_INHERITED) | {"parent": parent.model_dump(mode="json")}
    for name in ("adapters", "logging_dir"):
        values["swift"].pop(name, None)
    game = canonical_name(str(changes["game"])) if changes.get("game") else None
    # An environment keeps its rows at another address, and takes other rows at its own.
    is_environment = all(environment_class(str(each)) for each in (values["game"], game or values["game"]))
    if changes.get("mix") or (not is_environment and (changes.get("dataset") or game not in (None, values["game"]))):
        values |= {key: changes.get(key, Recipe.model_fields[key].default) for key in _WHAT_IS_PLAYED}
    return values
