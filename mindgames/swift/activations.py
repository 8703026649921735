"""Gradient checkpointing runs each layer twice. This spares as many layers as the free memory has room for."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import psutil
import torch

_OPTIMISER_BYTES = 12  # for each trained weight: a gradient and Adam's moments, which the first step has yet to make
_LOGIT_BYTES = 10  # accelerate makes the logits float32, and their gradient is put together from pieces


class PassSize(NamedTuple):
    """The size of one forward pass, in tokens."""

    real: int  # the shared opening counts once
    lines: int  # as attention lays the samples out: each behind the opening, and padded to the longest
    replies: int


def layer_bytes(config: Any, size: PassSize, value_bytes: int = 2) -> int:
    """An upper estimate of the bytes that a layer of Llama, Qwen2 or Qwen3 holds until the backward pass."""
    heads = config.num_attention_heads
    attention = heads * (getattr(config, "head_dim", None) or config.hidden_size // heads)
    for_a_token = 14 * config.hidden_size + 7 * attention + 4 * config.intermediate_size
    return (size.real * for_a_token + size.lines * 4 * attention) * value_bytes  # queries, keys, values and output


def is_plain(model: Any) -> bool:
    """Quantised weights, DoRA, dropout and other kinds of adapter hold more than `layer_bytes` says."""
    adapters = getattr(model, "peft_config", {}).values()
    plain = all(each.peft_type == "LORA" and not (each.use_dora or each.lora_dropout) for each in adapters)
    return plain and not getattr(model.config, "quantization_config", None)


def layers_with_room(model: Any, passes: Iterable[PassSize], free: float, share: float) -> int:
    """How many layers' activations fit in a `share` of what is still free once every layer is recomputed."""
    config, value_bytes = model.config, model.dtype.itemsize
    trained = sum(weight.numel() for weight in model.parameters() if weight.requires_grad)

    def room(size: PassSize) -> int:
        layer = layer_bytes(config, size, value_bytes)
        # Each layer's input, the layer that is run again with its gradients, and the logits with theirs.
        usual = size.real * config.num_hidden_layers * config.hidden_size * value_bytes + 2 * layer
        usual += size.replies * config.vocab_size * _LOGIT_BYTES
        return max(int(share * (free - usual - trained * _OPTIMISER_BYTES) / layer), 0)

    return min(map(room, passes))


def free_bytes(device: torch.device, processes: int) -> float:
    """On a CPU the processes have one memory between them."""
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    return psutil.virtual_memory().available / processes if device.type == "cpu" else 0


@contextmanager
def keeping(model: Any, layers: int) -> Iterator[None]:
    """The last layers keep their activations, since those are free again before any other is recomputed."""
    spared = [layer for layer in model.model.layers[::-1][:layers] if layer.gradient_checkpointing]
    try:
        for layer in spared:
            layer.gradient_checkpointing = False
        yield
    finally:
        for layer in spared:
            layer.gradient_checkpointing = True
