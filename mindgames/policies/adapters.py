"""LoRA adapters, and which of them an engine can play on the model that it holds. No weights are loaded."""

import json
import re
from contextlib import suppress
from pathlib import Path

from mindgames.core.files import read_json, write_whole

ADAPTER_CONFIG = "adapter_config.json"
BASE_KEY = "base_model_name_or_path"
VOCABULARIES = ("tokenizer.json", "tokenizer.model", "vocab.json")
_IN_HUB_CACHE = re.compile(r"models--([^/]+?)--([^/]+)/snapshots/[^/]+/?$")
_BEYOND_VLLM = ("modules_to_save", "use_dora", "rank_pattern", "alpha_pattern", "trainable_token_indices")


def is_adapter(folder: Path | str) -> bool:
    return Path(folder, ADAPTER_CONFIG).expanduser().is_file()


def fetch_adapter(name: str) -> Path | None:
    """The folder of an adapter on the Hub. For anything else None, and whatever loads it will say what is wrong."""
    with suppress(ImportError, OSError, ValueError):
        from huggingface_hub import hf_hub_download, snapshot_download

        if not Path(name).expanduser().exists() and hf_hub_download(name, ADAPTER_CONFIG):
            return Path(snapshot_download(name, ignore_patterns="*/*"))
    return None


def cached_adapter(name: str) -> Path | None:
    """What `fetch_adapter` has fetched earlier."""
    with suppress(ImportError, ValueError):
        from huggingface_hub import try_to_load_from_cache

        file = None if Path(name).expanduser().exists() else try_to_load_from_cache(name, ADAPTER_CONFIG)
        if isinstance(file, str):
            return Path(file).parent
    return None


def base_of(adapter: Path) -> str:
    return str(read_json(adapter / ADAPTER_CONFIG).get(BASE_KEY))


def name_base(adapter: Path, base: str) -> None:
    """Record `base` as the adapter's base. PEFT records a local folder, which may move and which others lack."""
    if is_adapter(adapter) and base_of(adapter) != base:
        config = read_json(adapter / ADAPTER_CONFIG)
        write_whole(adapter / ADAPTER_CONFIG, json.dumps(config | {BASE_KEY: base}, indent=2))


def has_tokenizer(folder: Path) -> bool:
    return (folder / "tokenizer_config.json").is_file() and any((folder / name).is_file() for name in VOCABULARIES)


def chat_template(folder: Path) -> str | None:
    """The chat template that a model's or an adapter's own files hold."""
    if (file := folder / "chat_template.jinja").is_file():
        return file.read_text(encoding="utf-8")
    config = folder / "tokenizer_config.json"
    template = read_json(config).get("chat_template") if config.is_file() else None
    if isinstance(template, list):  # several, by name
        template = next((each.get("template") for each in template if each.get("name") == "default"), None)
    return template if isinstance(template, str) else None


def same_model(one: str, other: str) -> bool:
    """A trainer records a Hub model by its place in the cache, and a user names it by its id."""
    return _spelt(one) == _spelt(other)


def lies_on(name: str, base: str, max_rank: int) -> bool:
    """Whether `name` is `base` itself, or the folder of a plain LoRA adapter of it that reads the same prompts."""
    folder = Path(name).expanduser()
    if not is_adapter(folder):
        return same_model(name, base)
    config = read_json(folder / ADAPTER_CONFIG)
    is_plain = config.get("peft_type") == "LORA" and config.get("bias", "none") == "none"
    fits = is_plain and not any(map(config.get, _BEYOND_VLLM)) and config.get("r", 0) <= max_rank
    if not (fits and same_model(str(config.get(BASE_KEY)), base)):
        return False
    own = chat_template(folder)
    return own is None or template_of(base) in (None, own)


def template_of(model: str) -> str | None:
    """A model's chat template: empty if it has none, and None for a model of the Hub that has not been fetched yet."""
    if (folder := Path(model).expanduser()).is_dir():
        return chat_template(folder) or ""
    with suppress(ImportError, ValueError):
        from huggingface_hub import try_to_load_from_cache

        if isinstance(cached := try_to_load_from_cache(model, "config.json"), str):
            return chat_template(Path(cached).parent) or ""
    return None


def _spelt(name: str) -> str:
    if cached := _IN_HUB_CACHE.search(name):
        return "/".join(cached.groups())
    folder = Path(name).expanduser()
    return str(folder.resolve()) if folder.is_dir() else name
