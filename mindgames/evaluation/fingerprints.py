"""Digests of the local files that an evaluation's results depend on. Dates play no part in them."""

import hashlib
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from mindgames.core.deal import Deal, some_kinds
from mindgames.core.game_files import neighbours
from mindgames.core.identity import short_name
from mindgames.core.registry import game_file, library_of
from mindgames.policies.adapters import base_of, is_adapter
from mindgames.policies.folders import model_in
from mindgames.policies.manifest import add_to_digest

# What decides a model's replies. A checkpoint's optimiser state and logs do not, and people delete them.
_MODEL_FILES = ("*.safetensors", "*model*.bin", "*.gguf", "*config.json", "tokenizer*", "*.jinja")


def fingerprints(deals: Sequence[Deal], models: Iterable[str]) -> dict[str, str]:
    """The digests, each under the name that a refusal gives it. A built-in game and a model on the Hub have none."""
    found = {}
    plugins = {f"{file}:" for deal in some_kinds(deals) for file in _plugins(deal)}
    for game in sorted({deal.game for deal in deals} | plugins):
        if file := game_file(game)[0]:
            name, file = short_name(game).rpartition(":")[0], file.resolve()
            found[f"the game's file {name}"] = _source_digest(file)
            for each in neighbours(file):
                found[f"the file {each.relative_to(file.parent)} beside {name}"] = _source_digest(each)
    for model in models:
        own = model_in(model)
        for name in [own, base_of(Path(own).expanduser())] if is_adapter(own) else [own]:
            if digest := _model_digest(os.path.expanduser(name)):
                found[f"the model in {model}" if name == own else f"the base model of {model}"] = digest
    return found


def _plugins(deal: Deal) -> Sequence[str]:
    """The files that register an environment of ms-swift's."""
    return deal.make().options.plugin if library_of(deal.game) == "swift" else ()


def _source_digest(file: Path) -> str:
    return hashlib.sha256(file.read_bytes().replace(b"\r\n", b"\n")).hexdigest()


def _model_digest(name: str) -> str | None:
    paths = {Path(name)} | {path for each in _MODEL_FILES if os.path.isdir(name) for path in Path(name).glob(each)}
    digest, files = hashlib.sha256(), sorted(filter(os.path.isfile, paths))
    for path in files:
        add_to_digest(digest, path)
    return digest.hexdigest() if files else None
