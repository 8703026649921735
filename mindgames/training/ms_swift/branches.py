"""What a branch copies from its parent, and the checks that keep a run from repeating or overwriting another."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from mindgames.core import InputError
from mindgames.core.files import drafting, read_json
from mindgames.policies.adapters import is_adapter, name_base
from mindgames.policies.folders import CHECKPOINT_MARKER, MODEL_MARKER, branch_command, is_model, model_in
from mindgames.runs.folder import WANDB_FILE, TrainingFolder
from mindgames.runs.names import dotted
from mindgames.runs.recipe import Parent, Recipe
from mindgames.swift.flags import ADAPTER_FLAGS, listed, meaning
from mindgames.training.lookup import folder_behind
from mindgames.training.ms_swift import export
from mindgames.training.ms_swift.plan import Plan
from mindgames.training.parents import weights_digest

_OF_ANY_WEIGHTS = ("model", "small_model", "tuner", "swift.model_revision", "swift.new_special_tokens")
_OF_AN_ADAPTER = ("lora_rank", *(f"swift.{name}" for name in ADAPTER_FLAGS))


def check_start(run: Plan) -> None:
    recipe = run.recipe
    if parent := recipe.parent:
        _check_changes(recipe, parent)
        _check_services(recipe)
        own, theirs = recipe.row_files, parent.recipe.row_files
        if own != theirs and (both := set(own) & set(theirs)):
            run.display.warn(f"with other files beside it, the branch begins a new pass over the rows of {min(both)}")
        if run.leads and not run.is_finished:
            _check_sources(run, parent)
    elif run.deals and not run.folder.has_results():
        for name in (recipe.model, *listed(recipe.swift.get("adapters"))):
            _check_trained_model(run, Path(model_in(str(name))).expanduser())


def _check_changes(recipe: Recipe, parent: Parent) -> None:
    if recipe.warm_start.steps or "adapters" in recipe.swift:
        raise InputError("a branch starts from its checkpoint's weights; leave the warm start and --adapters out")
    was, now = (dict(dotted(each.model_dump(mode="json"))) for each in (parent.recipe, recipe))
    fixed = tuple(f"{key}." for key in _OF_ANY_WEIGHTS + (_OF_AN_ADAPTER if recipe.tuner == "lora" else ()))
    for key in (key for key in was | now if f"{key}.".startswith(fixed) and was.get(key) != now.get(key)):
        raise InputError(
            f"{key} was {was.get(key)} for the weights of {parent.checkpoint}, and a branch cannot change it. Leave it"
            " out, or begin a new run with those weights as --model (`mindgames merge` makes an adapter a whole model)"
        )


def _check_services(recipe: Recipe) -> None:
    """Refuse to publish over an ancestor's results. The variables that it ran with may still be set."""
    repo, run_id = (recipe.hub.repo or "").strip().lower(), os.environ.get("WANDB_RUN_ID")
    for each in recipe.ancestors:
        if repo and repo == (each.recipe.hub.repo or "").strip().lower():
            raise InputError(
                f"hub.repo (HF_REPO_ID): {recipe.hub.repo} is where the run of {each.checkpoint} pushes its model;"
                " give the branch another repository, or none"
            )
        folder = folder_behind(str(each.checkpoint)) if run_id and recipe.wandb.project else None
        if folder and (file := folder.path / WANDB_FILE).is_file() and read_json(file).get("id") == run_id:
            raise InputError(f"WANDB_RUN_ID names the W&B run of {folder.path}; unset it, and the branch gets its own")


def _check_sources(run: Plan, parent: Parent) -> None:
    for place, source in run.still_to_copy.items():
        if not (weights_digest(source) == parent.digest if place == run.folder.start else is_model(source)):
            raise InputError(f"the branch has no {place} yet, and {source} is gone or has changed; restore either")


def _check_trained_model(run: Plan, model: Path) -> None:
    """A run that merely loads another's weights has no parent, so only its seed keeps their deals apart."""
    folder = folder_behind(str(model)) if model.is_dir() else None
    is_marked = any((model / marker).is_file() for marker in (CHECKPOINT_MARKER, MODEL_MARKER))
    if not (is_marked or (folder and model.name == folder.start.name)):
        return
    is_checkpoint = folder and (model / CHECKPOINT_MARKER).is_file()
    command = branch_command(model if is_checkpoint else folder.last_weights() if folder else None)
    if folder and _deals_alike(run, folder):
        raise InputError(
            f"{model} was trained with seed {run.recipe.seed}, so this run would repeat its deals. Start a branch with"
            f" {command}, or give another --seed"
        )
    run.display.warn(
        f"{model} is from another run, whose deals or rows this one may repeat or be measured on. A branch avoids"
        f" both: {command}"
    )


def _deals_alike(run: Plan, folder: TrainingFolder) -> bool:
    """Of a line of branches, only the first run draws the seeds that a new run does."""
    with suppress(InputError):  # its rows may be on another machine
        last, games = folder.stored_recipe(), {deal.game for deal in run.deals}
        first = last.ancestors[0].recipe if last.parent else last
        return first.seed == run.recipe.seed and any(deal.game in games for deal in first.deals())
    return False


def take_start(run: Plan, parent: Parent) -> None:
    """Copy all that the branch needs, so that the parent may then be pruned, moved or deleted."""
    folder, base = run.folder, run.first_model_name
    for place, source in run.still_to_copy.items():
        with drafting(place) as draft:
            try:
                if place == folder.base:
                    shutil.copytree(source, draft)
                elif is_adapter(source):
                    export.copy_adapter(source, draft, base)
                else:
                    export.copy_model(source, draft, None if _loads_float32(run) else run.model_dtype)
            finally:  # a parent that is still training may have pruned it meanwhile
                _check_sources(run, parent)
    name_base(folder.start, base)  # the folder may have moved


def _loads_float32(run: Plan) -> bool:
    """Whether the trainer loads float32. If not, it rounds to the nearest, which undoes much of a small update."""
    return meaning(run.grpo_commands()[-1].flags.get("torch_dtype")) == "float32"
