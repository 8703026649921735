"""From a checkpoint to a model that holds all that was learnt, in the type that its users will load it in.

GRPO moves most weights by less than half a step of bfloat16, so rounding to the nearest would put them back.
torch is imported only where weights have to be rewritten.
"""

import json
import shutil
import zlib
from pathlib import Path
from typing import Any

from mindgames.core.files import read_json
from mindgames.policies.adapters import base_of, is_adapter, name_base
from mindgames.policies.folders import CHECKPOINT_MARKER, TOKENIZER_FILES
from mindgames.swift.settings import REFERENCE_FILE

SHORT_TYPES = ("bfloat16", "float16")
_INDEX = "model.safetensors.index.json"
_NOT_THE_MODEL = (
    *("optimizer*", "scheduler*", "scaler*", "rng_state*", "trainer_state.json", "training_args.bin", "args.json"),
    *("latest", "zero_to_fp32.py", "README.md", "additional_config.json", CHECKPOINT_MARKER, REFERENCE_FILE),
)


def dtype_of(config: Any) -> str | None:
    return config.get("dtype") or config.get("torch_dtype")


def copy_model(checkpoint: Path, folder: Path, dtype: str | None = None) -> None:
    """The weights, configuration and tokenizer, without the state of training. Float32 is rounded to `dtype`."""
    folder.mkdir()
    config = {} if is_adapter(checkpoint) else read_json(checkpoint / "config.json")
    shortens = dtype in SHORT_TYPES and dtype_of(config) == "float32" and any(checkpoint.glob("model*.safetensors"))
    for file in checkpoint.iterdir():
        if not file.is_file() or any(map(file.match, _NOT_THE_MODEL)):
            continue
        if shortens and file.suffix == ".safetensors":
            _shorten(file, folder / file.name, str(dtype))
        else:
            shutil.copyfile(file, folder / file.name)
    if shortens:
        (folder / "config.json").write_text(json.dumps(_retyped(config, str(dtype)), indent=2), encoding="utf-8")
    if shortens and (folder / _INDEX).exists():
        index = read_json(folder / _INDEX)
        index["metadata"]["total_size"] //= 2
        (folder / _INDEX).write_text(json.dumps(index, indent=2), encoding="utf-8")


def copy_adapter(checkpoint: Path, folder: Path, base: str) -> None:
    """Copy an adapter with the tokenizer that it was trained with, and name `base` as its model."""
    copy_model(checkpoint, folder)
    source = Path(base if Path(base).is_dir() else base_of(checkpoint))
    for file in {file for pattern in TOKENIZER_FILES for file in source.glob(pattern) if file.is_file()}:
        shutil.copyfile(file, folder / file.name)
    name_base(folder, base)


def merge(adapter: str, base: str, folder: Path, dtype: str | None = None) -> None:
    """Merge an adapter into its base. Only one layer at a time is float32, so it needs little further memory."""
    import torch
    from peft import PeftModel
    from peft.tuners.tuners_utils import BaseTunerLayer
    from transformers import AutoModelForImageTextToText, AutoProcessor

    from mindgames.policies.hf import adapters_tokenizer, loader_for

    loader = loader_for(adapter)
    model = loader.from_pretrained(base, dtype=dtype if dtype in SHORT_TYPES else "auto")
    tuned, chance = PeftModel.from_pretrained(model, adapter, torch_device="cpu"), torch.Generator().manual_seed(0)
    for layer in (layer for layer in tuned.modules() if isinstance(layer, BaseTunerLayer)):
        types = {weight: weight.dtype for weight in layer.get_base_layer().parameters()}
        for weight in types:
            weight.data = weight.data.float()
        layer.merge()
        for weight, own in types.items():
            weight.data = rounded(weight.data, own, chance)
    tuned.unload().save_pretrained(folder)
    if loader is AutoModelForImageTextToText:  # vLLM does not start without it, even for text
        AutoProcessor.from_pretrained(base).save_pretrained(folder)
    adapters_tokenizer(adapter, base).save_pretrained(folder)


def rounded(values: Any, dtype: Any, chance: Any) -> Any:
    """Each value goes to one of its two neighbours in `dtype`, with such odds that on average it stays what it was."""
    import torch

    nearest = values.to(dtype)
    error = values - nearest.float()
    other = torch.nextafter(nearest, torch.where(error > 0, torch.inf, -torch.inf).to(dtype))
    odds = error / (other.float() - nearest.float())
    return torch.where(torch.rand(values.shape, generator=chance) < odds, other, nearest)


def _shorten(source: Path, target: Path, dtype: str) -> None:
    import torch
    from safetensors import safe_open
    from safetensors.torch import save_file

    chance, short = torch.Generator().manual_seed(zlib.crc32(source.name.encode())), {}
    with safe_open(source, "pt") as file:
        for name in file.keys():  # noqa: SIM118 (it is no mapping)
            values = file.get_tensor(name)
            short[name] = rounded(values, getattr(torch, dtype), chance) if values.dtype == torch.float32 else values
        save_file(short, target, file.metadata())


def _retyped(config: dict[str, Any], dtype: str) -> dict[str, Any]:
    """A model of several parts has a type in the configuration of each."""
    parts = {key: _retyped(value, dtype) for key, value in config.items() if isinstance(value, dict)}
    return config | parts | dict.fromkeys(config.keys() & {"dtype", "torch_dtype"}, dtype)
