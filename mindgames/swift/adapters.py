"""Frozen LoRA adapters beside the learner's, on the one copy of the model that a sampler holds."""

import random
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache, wraps
from pathlib import Path
from typing import Any

from swift.utils import get_logger

from mindgames.policies.adapters import is_adapter
from mindgames.swift.settings import PluginSettings

_KEPT_IN_MEMORY = 1024  # vLLM must never evict the learner's adapter, which it has no file to load again from
_FIRST_ID = 1 << 29  # far from ms-swift's own, and within 32 bits


@cache
def make_room_for_adapters() -> None:
    """ms-swift 4.6 builds every engine with room for one adapter. With too few slots, adapters only take turns."""
    from swift.infer_engine import GRPOVllmEngine

    build = GRPOVllmEngine.__init__

    @wraps(build)
    def build_with_room(self: Any, *args: Any, **kwargs: Any) -> None:
        if kwargs.get("enable_lora"):
            kwargs["max_loras"] = PluginSettings.read().adapter_slots
            kwargs["engine_kwargs"] = {"max_cpu_loras": _KEPT_IN_MEMORY} | (kwargs.get("engine_kwargs") or {})
            get_logger().info(f"vLLM has room for {kwargs['max_loras']} adapters at once")
        build(self, *args, **kwargs)

    GRPOVllmEngine.__init__ = build_with_room


class FrozenAdapters:
    """The frozen adapters of one trainer. vLLM loads each from its folder when a request first names it."""

    def __init__(self, run: str) -> None:
        self._run = run
        self._requests: dict[str, Any] = {}

    def request(self, model: str) -> Any:
        """vLLM's request for a frozen adapter, or None for the base model itself."""
        from vllm.lora.request import LoRARequest

        folder = Path(model).expanduser().absolute()
        if not is_adapter(folder):
            return None
        # vLLM keys its weights by the id and its prefix cache by the name, so other weights must never reuse either.
        name = f"{self._run}:{folder}"
        request = LoRARequest(name, _FIRST_ID + random.Random(name).getrandbits(29), str(folder))
        return self._requests.setdefault(str(folder), request)

    def release(self, only: Iterable[str] | None = None) -> list[int]:
        """The ids that vLLM is to forget: those of some folders, or all."""
        folders = self._requests.keys() & set(self._requests if only is None else only)
        return [self._requests.pop(folder).lora_int_id for folder in folders]


def can_swap_in(model: Any, name: str) -> bool:
    """Whether a PEFT model can take on the weights of `name`, which lies on the same base."""
    from peft import LoraConfig

    if not is_adapter(name):
        return True
    own, other = model.peft_config["default"], LoraConfig.from_pretrained(str(Path(name).expanduser()))
    return all(getattr(own, key) == getattr(other, key) for key in ("r", "lora_alpha", "use_rslora", "target_modules"))


@contextmanager
def swapped_adapter(model: Any, name: str | None) -> Iterator[None]:
    """For the block, the learner's adapter holds a frozen one's weights, or is switched off for the base model."""
    from peft import get_peft_model_state_dict, load_peft_weights

    if name is None:
        yield
    elif not is_adapter(folder := Path(name).expanduser()):
        with model.disable_adapter():
            yield
    else:
        live = get_peft_model_state_dict(model, save_embedding_layers=False)  # it shares the weights' memory
        own, frozen = {key: weight.clone() for key, weight in live.items()}, load_peft_weights(str(folder), "cpu")
        try:
            for key, weight in live.items():
                weight.copy_(frozen[key])
            yield
        finally:
            for key, weight in live.items():
                weight.copy_(own[key])
