"""A training folder on a command line: the one that is named, what its model plays, and the default."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from mindgames.core import InputError, make
from mindgames.core.registry import canonical_name, game_file, game_names, library_of
from mindgames.datasets.mixes import standard_mix
from mindgames.training.folder import TrainingFolder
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


def measured_on(model: str) -> dict[str, Any] | None:
    """If a model is a training folder's: that run's one game, its options, and the sampling of its evaluations."""
    path = Path(os.path.abspath(os.path.expanduser(model)))
    homes = [path, path.parent, *([path.parent.parent] if path.parent.name == "checkpoints" else [])]
    folder = next((each for each in map(TrainingFolder, homes) if each.is_ours()), None)
    if not (folder and (recipe := folder.stored_recipe()).game):
        return None
    options = recipe.options | recipe.evaluation.options
    spread = standard_mix(recipe.game, options)[0].options  # `eval` would vary these, where training has the defaults
    options = make(recipe.game, **options).options.model_dump(mode="json", include=set(spread))
    options |= {"system_prompt": recipe.system_prompt} if recipe.system_prompt else {}
    return {"game": recipe.game, "options": options, **recipe.evaluation_sampling.model_dump(exclude_defaults=True)}


def default_folder(source: str | Path | None, recipe: Recipe, suffix: str = "") -> Path:
    """The same for the same command, so that running it again resumes. Another seed than the recipe's gets its own."""
    if is_file_name(source) or source in variant_names():
        name = Path(str(source)).stem
    else:
        game = (recipe.game or "mix").rpartition(":")[2]
        name = re.sub(r"[^\w.-]+", "-", f"{game}-{Path(recipe.model).name}".lower())
    plain, own = Path("output", name + suffix), Path("output", f"{name}{suffix}-seed{recipe.seed}")
    taken = _seed_in(TrainingFolder(plain).recipe)
    if taken is None:
        taken = _seed_in(Path(str(source).strip()).expanduser()) if is_file_name(source) else None
    return plain if recipe.seed == (taken or 0) and not own.exists() else own


def _seed_in(file: Path) -> int | None:
    with suppress(ValueError, TypeError):  # whatever goes on to read the file will say what is wrong with it
        return int(read_yaml(file).get("seed", 0))
    return None
