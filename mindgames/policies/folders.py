"""The models that a folder holds: itself, or those of a training run."""

import re
from pathlib import Path

_MODEL_FILES = ("config.json", "adapter_config.json")
_LAST_FILES = ("mindgames_state.json", "trainer_state.json")  # of a whole checkpoint: ours, or else ms-swift's alone


def is_model(folder: Path) -> bool:
    return any((folder / file).is_file() for file in _MODEL_FILES)


def checkpoints(folder: Path) -> list[Path]:
    """The whole ones, oldest first."""
    home = folder / "checkpoints" if (folder / "checkpoints").is_dir() else folder
    saved = [path for path in home.iterdir() if re.fullmatch("checkpoint-[0-9]+", path.name) and is_model(path)]
    for last in _LAST_FILES:
        if whole := [path for path in saved if (path / last).is_file()]:
            return sorted(whole, key=lambda path: int(path.name.rpartition("-")[2]))
    return []


def model_in(name: str) -> str:
    """A training folder stands for its result, or for its last checkpoint until it has one. Other names stay."""
    folder = Path(name).expanduser()
    if not folder.is_dir() or is_model(folder):
        return name
    found = [folder / "model"] if is_model(folder / "model") else checkpoints(folder)
    return str(found[-1]) if found else name
