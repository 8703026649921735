"""Digests of the local files that an evaluation's results depend on. Dates play no part in them."""

import hashlib
import json
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from mindgames.core.identity import short_name
from mindgames.core.registry import game_file
from mindgames.policies.adapters import ADAPTER_CONFIG, BASE_KEY
from mindgames.policies.folders import model_in

# What decides a model's replies. A checkpoint's optimiser state and logs do not, and people delete them.
_MODEL_FILES = ("*.safetensors", "*model*.bin", "*.gguf", "*config.json", "tokenizer*", "*.jinja")
_READ_WHOLE = 64 * 2**20
_BLOCK, _BLOCKS = 4096, 256


def fingerprints(games: Iterable[str], models: Iterable[str]) -> dict[str, str]:
    """By what a refusal calls each. A built-in game has none, and nor has a model on the Hub."""
    found = {}
    for game in sorted(games):
        if file := game_file(game)[0]:
            source = file.read_bytes().replace(b"\r\n", b"\n")
            found[f"the game's file {short_name(game).rpartition(':')[0]}"] = hashlib.sha256(source).hexdigest()
    for model in models:
        for name in filter(None, (own := model_in(model), _base(own))):
            if digest := _model_digest(os.path.expanduser(name)):
                found[f"the model in {model}" if name == own else f"the base model of {model}"] = digest
    return found


def _base(model: str) -> str | None:
    with suppress(OSError, ValueError, KeyError, TypeError):
        return str(json.loads(Path(model, ADAPTER_CONFIG).expanduser().read_bytes())[BASE_KEY])
    return None


def _model_digest(name: str) -> str | None:
    paths = {Path(name)} | {path for each in _MODEL_FILES if os.path.isdir(name) for path in Path(name).glob(each)}
    digest, files = hashlib.sha256(), sorted(filter(os.path.isfile, paths))
    for path in files:
        size = path.stat().st_size
        digest.update(b"%b %d" % (os.fsencode(path.name), size))
        with path.open("rb") as file:
            if size <= _READ_WHOLE:
                digest.update(hashlib.file_digest(file, "sha256").digest())
                continue
            # Training changes a tensor throughout, so a block from each tells, where all would take minutes to read.
            for place in sorted({*range(0, size, size // _BLOCKS), size - _BLOCK, *_tensor_places(file)}):
                digest.update(os.pread(file.fileno(), _BLOCK, place))
    return digest.hexdigest() if files else None


def _tensor_places(file: BinaryIO) -> list[int]:
    """Where each tensor of a safetensors file starts. Any other file has none."""
    length = int.from_bytes(file.read(8), "little")
    with suppress(ValueError, KeyError, TypeError, AttributeError):
        header = json.loads(file.read(length)) if length < _READ_WHOLE else {}
        return [8 + length + abs(each["data_offsets"][0]) for name, each in header.items() if name != "__metadata__"]
    return []
