"""The models that a folder holds: itself, or those of a training run."""

import re
import shlex
from pathlib import Path

from mindgames.core import InputError
from mindgames.policies.adapters import ADAPTER_CONFIG
from mindgames.policies.manifest import damage

MODEL_FOLDER, CHECKPOINTS_FOLDER = "model", "checkpoints"  # of a training folder
CHECKPOINT_MARKER = "mindgames_state.json"  # a checkpoint's manifest, which is written last
MODEL_MARKER = "mindgames_model.json"  # that of a training folder's model, with the step that it is from
TOKENIZER_FILES = (
    *("tokenizer*", "vocab.*", "merges.txt", "special_tokens_map.json", "added_tokens.json", "chat_template.*"),
    *("*.model", "*.tiktoken", "tokenization_*.py"),
)
SAFETENSORS = "*model*.safetensors"
_MODEL_FILES = ("config.json", ADAPTER_CONFIG)
_LAST_FILES = (CHECKPOINT_MARKER, "trainer_state.json")  # of a whole checkpoint: ours, or else ms-swift's alone


def is_a_path(name: str) -> bool:
    """Whether a model's name can be no id on the Hub."""
    return name.startswith((".", "/", "~")) or name.count("/") > 1


def is_model(folder: Path) -> bool:
    return any((folder / file).is_file() for file in _MODEL_FILES)


def step_of(checkpoint: Path) -> int:
    return int(checkpoint.name.rpartition("-")[2])


def branch_command(checkpoint: Path | None = None) -> str:
    return f"`mindgames train {shlex.quote(str(checkpoint or 'FOLDER/checkpoints/checkpoint-N'))} --out NEW`"


def marked_checkpoints(home: Path, marker: str = CHECKPOINT_MARKER) -> list[Path]:
    """The checkpoints whose save came to its end, with `marker`, oldest first. One may have been damaged since."""
    marked = (file.parent for file in home.glob(f"checkpoint-*/{marker}"))
    return sorted((path for path in marked if re.fullmatch("checkpoint-[0-9]+", path.name)), key=step_of)


def checkpoints(folder: Path) -> dict[Path, str | None]:
    """The models that our trainer or ms-swift's saved in a folder, each with what is wrong with its weights, if any."""
    home = folder / CHECKPOINTS_FOLDER if (folder / CHECKPOINTS_FOLDER).is_dir() else folder
    for marker in _LAST_FILES:
        if found := list(filter(is_model, marked_checkpoints(home, marker))):
            return {path: damage(path / marker, SAFETENSORS) for path in found}
    return {}


def last_checkpoint(home: Path, only: str = "*") -> Path | None:
    """The newest checkpoint that training can resume. `only` is a pattern for the tensor files that must be whole."""
    newest_first = reversed(marked_checkpoints(home))
    return next((path for path in newest_first if not damage(path / CHECKPOINT_MARKER, only)), None)


def last_weights(home: Path) -> Path | None:
    """The newest checkpoint whose weights are whole, even if its optimiser was deleted to make room."""
    return last_checkpoint(home, SAFETENSORS)


def model_in(name: str) -> str:
    """A training folder stands for its result, or for its last checkpoint until it has one. Other names stay."""
    folder = Path(name).expanduser()
    if not folder.is_dir() or is_model(folder):
        return name
    if is_model(folder / MODEL_FOLDER):
        return str(folder / MODEL_FOLDER)
    return next((str(path) for path, harm in reversed(checkpoints(folder).items()) if not harm), name)


def checked_model(name: str) -> str:
    """The folder that `name` stands for, or its id on the Hub. A path that holds no model is refused."""
    folder = Path(model_in(name)).expanduser()
    if folder.is_dir() and not is_model(folder):
        raise InputError(f"{folder} holds no config.json or adapter_config.json, and no checkpoint that has one")
    if not folder.is_dir() and is_a_path(name):
        raise InputError(f"{name}: no such folder")
    return str(folder) if folder.is_dir() else name
