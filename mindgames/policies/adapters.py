"""Which models an engine can play on top of the one that it holds. Only small local files are read."""

import re
from pathlib import Path

from mindgames.core.files import read_json

ADAPTER_CONFIG = "adapter_config.json"
BASE_KEY = "base_model_name_or_path"
_IN_HUB_CACHE = re.compile(r"models--([^/]+?)--([^/]+)/snapshots/[^/]+/?$")
_BEYOND_VLLM = ("modules_to_save", "use_dora", "rank_pattern", "alpha_pattern", "trainable_token_indices")


def same_model(one: str, other: str) -> bool:
    """A trainer records a Hub model by its place in the cache, and a user names it by its id."""
    return _spelt(one) == _spelt(other)


def lies_on(name: str, base: str, max_rank: int) -> bool:
    """Whether `name` is `base` itself, or the folder of a plain LoRA adapter of it."""
    file = Path(name).expanduser() / ADAPTER_CONFIG
    if not file.is_file():
        return same_model(name, base)
    config = read_json(file)
    is_plain = config.get("peft_type") == "LORA" and config.get("bias", "none") == "none"
    fits = is_plain and not any(map(config.get, _BEYOND_VLLM)) and config.get("r", 0) <= max_rank
    return fits and same_model(str(config.get(BASE_KEY)), base)


def _spelt(name: str) -> str:
    if cached := _IN_HUB_CACHE.search(name):
        return "/".join(cached.groups())
    folder = Path(name).expanduser()
    return str(folder.resolve()) if folder.is_dir() else name
