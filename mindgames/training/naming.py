"""A training folder on a command line: the one that is named, what its model plays, and the default."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from mindgames.core import InputError, make
from mindgames.core.files import read_json
from mindgames.core.registry import canonical_name, game_file, game_names, library_of
from mindgames.datasets.mixes import standard_mix
from mindgames.policies.folders import CHECKPOINTS_FOLDER
from mindgames.training.folder import MINT_FILE, TrainingFolder
from mindgames.training.recipe import Recipe, is_file_name, read_yaml, variant_names


def named_folder(source: str | None) -> TrainingFolder | None:
    """If `source` is one. The name of a game or of a recipe stays that, even beside a folder of the same name."""
    name = (source or "").strip()
    game, path = canonical_name(name).removeprefix("small-"), Path(name).expanduser()
    if game in game_names() or canonical_name(name) in variant_names() or library_of(game) or game_file(name)[0]:
        return None
    if not (name and os.path.isdir(path)):
        if "/" in name and not (is_file_name(name) or ":" in name or name.endswith(".py")):
            raise InputError(f"{name[:200]}: no such folder; name a game, a .yaml file or a training folder")
        return None
    folder = TrainingFolder(path)
    if not folder.recipe.is_file():
        raise InputError(f"{name} holds no {folder.recipe.name}, so it is not the folder of one training run")
    if any(path.glob("checkpoint-*")) or any(path.glob("v*/checkpoint-*")):
        raise InputError(f"a trainer's launcher made {name}; run that script again, with MAX_STEPS for more steps")
    return folder


def recipe_behind(model: str) -> Recipe | None:
    """That of the training folder which `model` is, or whose model or checkpoint it is."""
    path = Path(os.path.abspath(os.path.expanduser(model)))
    homes = [path, path.parent, *([path.parent.parent] if path.parent.name == CHECKPOINTS_FOLDER else [])]
    return next((each.stored_recipe() for each in map(TrainingFolder, homes) if each.is_ours()), None)


def measured_options(recipe: Recipe, game: str) -> dict[str, Any]:
    """With those spelt out that `mindgames eval` would vary, where training has their defaults."""
    options = recipe.options | recipe.evaluation.options
    options |= {"system_prompt": recipe.system_prompt} if recipe.system_prompt else {}
    return make(game, **options).options.model_dump(mode="json", include=set(standard_mix(game, options)[0].options))


def default_folder(source: str | Path | None, recipe: Recipe, suffix: str = "") -> Path:
    """The same for the same command, so that running it again resumes. Another seed than the recipe's gets its own."""
    if is_file_name(source) or source in variant_names():
        name = Path(str(source)).stem
    else:
        game = (recipe.game or "mix").rpartition(":")[2]
        name = re.sub(r"[^\w.-]+", "-", f"{game}-{Path(recipe.model).name}".lower())
    plain, own = Path("output", name + suffix), Path("output", f"{name}{suffix}-seed{recipe.seed}")
    return plain if recipe.seed == _seed_of(plain, source) and not own.exists() else own


def _seed_of(folder: Path, source: str | Path | None) -> int:
    """That of the run which is in the folder, or else the recipe's own."""
    file = Path(str(source).strip()).expanduser()
    with suppress(ValueError, TypeError, KeyError):  # whatever goes on to read the file will say what is wrong with it
        if (folder / MINT_FILE).is_file():
            return int(read_json(folder / MINT_FILE)["recipe"]["seed"])
        if (stored := TrainingFolder(folder).recipe).is_file() or is_file_name(source):
            return int(read_yaml(stored if stored.is_file() else file)["seed"])
    return 0
