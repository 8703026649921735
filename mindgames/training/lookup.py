"""A training folder on a command line: the one that is named, what its model plays, and the default."""

import os
import re
from pathlib import Path
from typing import Any

from mindgames.core import InputError, make
from mindgames.core.registry import SERVERS, canonical_name, game_file, game_names, library_of
from mindgames.datasets.mixes import standard_mix
from mindgames.policies.folders import CHECKPOINTS_FOLDER, branch_command, is_model
from mindgames.runs.folder import TrainingFolder
from mindgames.runs.recipe import Recipe
from mindgames.training.packaged import SMALL, variant_names


def is_file_name(source: str) -> bool:
    return source.lower().endswith((".yaml", ".yml"))


def named_folder(name: str) -> TrainingFolder | None:
    """The training folder that `name` names, if any. A game's or a recipe's name wins over a folder's."""
    game, path = canonical_name(name).removeprefix(SMALL), Path(name).expanduser()
    if game in game_names() or canonical_name(name) in variant_names() or library_of(game) or game_file(name)[0]:
        return None
    if not os.path.isdir(path):
        if "/" in name and not (is_file_name(name) or ":" in name or name.endswith(".py")):
            raise InputError(f"{name[:200]}: no such folder; name a game, a .yaml file or a training folder")
        return None
    folder = TrainingFolder(path)
    if not (folder.origin or folder.recipe.is_file()):
        run = folder_behind(name) if is_model(path) else None
        cure = f"; to go on from a run's weights, use {branch_command(run.last_weights())}" if run else ""
        raise InputError(f"{name} holds no {folder.recipe.name}, so it is not the folder of one training run{cure}")
    return folder


def folder_behind(model: str) -> TrainingFolder | None:
    """The training folder which `model` is, or whose model, checkpoint or recipe it is."""
    path = Path(os.path.abspath(os.path.expanduser(model)))
    homes = [path, path.parent, *([path.parent.parent] if path.parent.name == CHECKPOINTS_FOLDER else [])]
    return next((each for each in map(TrainingFolder, homes) if each.origin), None)


def recipe_behind(model: str) -> Recipe | None:
    return folder.stored_recipe() if (folder := folder_behind(model)) else None


def measured_options(recipe: Recipe, game: str) -> dict[str, Any]:
    """The options that the run was measured with, including any that `mindgames eval` would otherwise vary."""
    options = recipe.options | recipe.evaluation.options
    options |= {"system_prompt": recipe.system_prompt} if recipe.system_prompt else {}
    return make(game, **options).options.model_dump(mode="json", include=set(standard_mix(game, options)[0].options))


def default_folder(source: str, recipe: Recipe, own_seed: Any, suffix: str = "") -> Path:
    """A run's folder. The same command gets the same one, and so resumes; another seed adds `-seedN`."""
    if is_file_name(source) or source in variant_names():
        name = Path(source).stem
    else:
        game = recipe.game or "mix"
        game = re.sub(":https?:", "", game) if library_of(game) in SERVERS else game.rpartition(":")[2]
        name = re.sub(r"[^\w.-]+", "-", f"{game}-{Path(recipe.model).name}".lower())
    return Path("output", name + suffix + ("" if str(recipe.seed) == str(own_seed or 0) else f"-seed{recipe.seed}"))
