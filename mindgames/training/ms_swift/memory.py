"""What each GPU will hold, worked out from the model's config. Only a lower bound refuses; the estimate warns."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, product
from typing import Any, Self

from mindgames.core import InputError
from mindgames.runtime.layout import Mode, nvidia_smi

# The recipe's key for each field of `Load` that advice may change.
KEYS = {
    "micro_batch": "trainer.token_budget",
    "utilization": "server.gpu_memory_utilization",
    "tensor_parallel": "server.tensor_parallel",
    "deepspeed": "deepspeed",
    "tuner": "tuner",
}
_FAMILIES = ("llama", "mistral", "mixtral", "qwen2", "qwen3", "qwen3_moe")
_EXPERT_COUNTS = ("num_experts", "num_local_experts", "n_routed_experts")
_STAGES = {None: 0, "zero0": 0, "zero1": 1, "zero2": 2, "zero3": 3, "zero2_offload": 2, "zero3_offload": 3}
GB = 1e9
_OVERHEAD = 2 * GB  # a process's CUDA context, buffers and fragments
_LOGIT_BYTES = 9  # accelerate makes the logits float32, and their gradient is put together from pieces
_SERVE_UTILIZATION = 0.92  # the default of `vllm serve` 0.23


@dataclass(frozen=True)
class Shape:
    parameters: int
    lora_per_rank: int
    layers: int
    heads: int
    kv_heads: int
    cached: int  # values that the KV cache holds for a token
    hidden: int
    vocabulary: int
    recomputed: int  # values that a layer holds for a token as it is run again
    weight_bytes: int
    exact: bool  # other families are counted as if they were Llama, which is too rough to refuse on

    @classmethod
    def read(cls, config: Mapping[str, Any]) -> Self | None:
        try:
            text = {**config, **(config.get("text_config") or {})}
            return None if text.get("quantization_config") else cls._count(text)
        except (TypeError, ValueError):
            return None

    @classmethod
    def _count(cls, config: Mapping[str, Any]) -> Self:
        def number(key: str, default: int | None = None) -> int:
            value = default if config.get(key) is None else config[key]
            if type(value) is not int or not 0 < value < 2**31:
                raise ValueError(key)
            return value

        family, hidden, vocabulary = config.get("model_type"), number("hidden_size"), number("vocab_size")
        layers, heads, inner = number("num_hidden_layers"), number("num_attention_heads"), number("intermediate_size")
        kv_heads, head = number("num_key_value_heads", heads), number("head_dim", hidden // heads)
        query, key = heads * head, kv_heads * head
        attention = 2 * hidden * (query + key) + (2 * head if family in ("qwen3", "qwen3_moe") else 0)
        attention += query + 2 * key if family == "qwen2" else 0  # biases
        sparse, mixture = 0, 0
        if experts := next((name for name in ("num_experts", "num_local_experts") if config.get(name)), None):
            step, plain = number("decoder_sparse_step", 1), set(config.get("mlp_only_layers") or ())
            sparse = layers // step - sum(0 <= n < layers and (n + 1) % step == 0 for n in plain)
            mixture = number(experts) * hidden * (3 * number("moe_intermediate_size", inner) + 1)
        embeddings = vocabulary * hidden * (1 if config.get("tie_word_embeddings") else 2)
        feed_forward = (layers - sparse) * 3 * hidden * inner + sparse * mixture
        windowed = config.get("sliding_window") and config.get("use_sliding_window", True)
        return cls(
            parameters=embeddings + layers * (attention + 2 * hidden) + feed_forward + hidden,
            # An adapter does not reach experts.
            lora_per_rank=layers * (4 * hidden + 2 * (query + key)) + (layers - sparse) * 3 * (hidden + inner),
            layers=layers,
            heads=heads,
            kv_heads=kv_heads,
            cached=2 * layers * key,
            hidden=hidden,
            vocabulary=vocabulary,
            recomputed=16 * hidden + 6 * inner,
            weight_bytes=4 if (config.get("dtype") or config.get("torch_dtype")) == "float32" else 2,
            exact=family in _FAMILIES and not windowed,
        )

    @property
    def kv_bytes(self) -> int:
        return self.cached * self.weight_bytes


@dataclass(frozen=True, kw_only=True)
class Load:
    """What a run puts on this machine's GPUs. A side with no devices is not checked."""

    mode: Mode
    train: tuple[str, ...] = ()
    serve: tuple[str, ...] = ()
    ranks: int = 1  # trainer processes on all nodes
    tuner: str = "lora"
    lora_rank: int = 8
    deepspeed: str | None = None
    reference: bool = False  # a second, frozen copy of the model
    micro_batch: int = 8192
    reply: int = 0  # the longest, which goes alone if it is past that budget
    context: int
    tensor_parallel: int = 1
    utilization: float = 0.9
    sleeps: bool = False  # colocated vLLM frees its memory while the trainer works
    evaluates: bool = False  # `vllm serve` has all of these GPUs before and after
    weight_bytes: int | None = None

    @property
    def vllm_devices(self) -> tuple[str, ...]:
        return {"server": self.serve, "colocate": self.train}.get(self.mode, ())


@dataclass(frozen=True)
class _Need:
    """Bytes on each GPU of one side. `least` is certain, and is 0 where nothing is."""

    where: str
    parts: dict[str, float]
    least: float
    room: float | None

    @property
    def total(self) -> float:
        return sum(self.parts.values())

    @property
    def tight(self) -> bool:
        return self.room is not None and self.total > self.room

    def __str__(self) -> str:
        room = f" of {self.room / GB:.0f}" if self.room else ""
        parts = ", ".join(f"{name} {size / GB:.1f}" for name, size in self.parts.items() if size >= GB / 20)
        return f"Memory, estimated: {self.total / GB:.0f} GB{room} {self.where} ({parts})"


def is_mixture(config: Mapping[str, Any]) -> bool:
    return any((config.get("text_config") or config).get(name) for name in _EXPERT_COUNTS)


def suits_one_gpu(config: Mapping[str, Any], devices: Sequence[str], context: int | None, share: float) -> bool:
    """Whether a dense model takes at most half of vLLM's `share` of each GPU, and leaves room for a request."""
    shape, sizes = Shape.read(config), gpu_sizes()
    if not (shape and devices) or is_mixture(config) or not sizes.keys() >= set(devices):
        return False
    room, weights = share * min(sizes[name] for name in devices), shape.parameters * shape.weight_bytes
    return max(2 * weights, weights + _OVERHEAD + (context or 0) * shape.kv_bytes) <= room


def gpu_sizes() -> dict[str, int]:
    report = nvidia_smi("--query-gpu=index,memory.total", "--format=csv,noheader,nounits")
    return {index: int(mib) * 2**20 for index, mib in re.findall(r"(?m)^ *(\d+), *([1-9]\d*) *$", report)}


def check_memory(
    shape: Shape | None, load: Load, say: Callable[[str], None], names: Mapping[str, str], *, installed: bool
) -> None:
    """`names` spells the settings that may be advised. Without `installed`, the GPUs may be another machine's."""
    if shape is None:
        return
    shape = replace(shape, weight_bytes=load.weight_bytes or shape.weight_bytes)
    sizes = gpu_sizes()
    if not installed and not sizes.keys() >= {*load.train, *load.serve}:
        sizes = {}
    # CUDA numbers the fastest GPU first and nvidia-smi goes by the bus, so among unlike GPUs a name may be another's.
    identified = len(set(sizes.values())) == 1 or os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
    needs = list(_needs(shape, load, sizes))
    for need in needs:
        say(str(need))
    if not (tight := [need for need in needs if need.tight]):
        return
    advice = _advice(shape, load, sizes, names)
    for need in tight:
        if shape.exact and identified and need.room and need.least > need.room:
            amounts = f"at least {need.least / GB:.1f} GB {need.where}, which has {need.room / GB:.1f}"
            raise InputError(f"this run needs {amounts}; {advice}")
    say(f"Warning: memory may run out {tight[0].where}; if it does, {advice}")


def _needs(shape: Shape, load: Load, sizes: Mapping[str, int]) -> Iterator[_Need]:
    def room(devices: tuple[str, ...], share: float = 1) -> float | None:
        return min((sizes[name] * share for name in devices if name in sizes), default=None)

    vllm = _vllm(shape, load, "in vLLM's share of each GPU", room(load.vllm_devices, load.utilization))
    if load.train:
        yield _trainer(shape, load, room(load.train), vllm)
    if load.vllm_devices:
        yield vllm
    if load.evaluates and load.mode != "transformers":
        halved = replace(shape, weight_bytes=2)  # `vllm serve` casts float32 down
        alone = _vllm(halved, load, "in vLLM's share for evaluation", room(load.serve + load.train, _SERVE_UTILIZATION))
        if alone.tight and not vllm.tight:  # otherwise it tells nothing new
            yield alone


def _vllm(shape: Shape, load: Load, where: str, room: float | None) -> _Need:
    weights = shape.parameters * shape.weight_bytes / load.tensor_parallel
    cache = load.context * shape.kv_bytes / min(load.tensor_parallel, shape.kv_heads)
    return _Need(where, {"weights": weights, "one request": cache, "overhead": _OVERHEAD}, weights + cache, room)


def _trainer(shape: Shape, load: Load, room: float | None, vllm: _Need) -> _Need:
    stage = _STAGES.get(load.deepspeed, 3)
    offloads = load.deepspeed in ("zero2_offload", "zero3_offload")

    def kept(sharded_from: int) -> float:
        return 1 if stage < sharded_from else 0 if offloads else 1 / load.ranks

    frozen = shape.parameters if load.tuner == "lora" else 0
    trained = shape.lora_per_rank * load.lora_rank if frozen else shape.parameters
    frozen_bytes, trained_bytes, adam_bytes = (2, 2, 12) if load.deepspeed else (shape.weight_bytes, 4, 8)
    # Without vLLM, ZeRO-3 gathers the whole model to play.
    weights = (frozen * frozen_bytes + trained * trained_bytes) * (1 if load.mode == "transformers" else kept(3))
    # Passes are summed in float32: in shards from ZeRO-2 on, and below it beside each pass's own gradient.
    # ZeRO-2 sums on the GPU even where it offloads.
    gradient_bytes = 4 * (1 / load.ranks if stage == 2 else kept(2))
    gradient_bytes += trained_bytes if stage < 2 and load.deepspeed else 0
    parts = {
        "weights": weights,
        "gradients and Adam": trained * (gradient_bytes + adam_bytes * kept(1)),
        "reference": shape.parameters * frozen_bytes * kept(3) if load.reference and not frozen else 0,
    }
    # To clip them, ZeRO-1 and 2 copy each gradient to float64. The embedding's is the largest.
    clips = stage in (1, 2) and not (frozen or offloads)
    clipping = 8 * min(shape.vocabulary * shape.hidden, trained / load.ranks) if clips else 0
    least = sum(parts.values()) + clipping
    # The budget only caps a micro-batch, so no activations are certain. Beside each layer's input lie first the
    # logits, where every token may be a reply's, and then one layer that is run again.
    at_once = max(shape.vocabulary * _LOGIT_BYTES, shape.recomputed * frozen_bytes)
    for_a_token = shape.layers * shape.hidden * frozen_bytes + at_once
    parts["activations"] = max(max(load.micro_batch, load.reply) * for_a_token, clipping)
    parts["overhead"] = _OVERHEAD + (2 * shape.parameters * frozen_bytes / shape.layers if stage == 3 else 0)
    if load.mode == "colocate":
        share = vllm.room or vllm.total
        if not load.sleeps:
            parts["vLLM"] = share
            # The trainer can reuse the part of vLLM's share that is scratch space, but vLLM starts only if all is free.
            least = max(least + min(vllm.least, share), weights + share)
        elif share > parts["activations"]:
            parts |= {"activations": 0, "vLLM": share}
    if load.deepspeed not in _STAGES:
        return _Need("on each trainer GPU, taking the DeepSpeed file for ZeRO-3", parts, 0, room)
    return _Need("on each trainer GPU", parts, least, room)


def _advice(shape: Shape, load: Load, sizes: Mapping[str, int], names: Mapping[str, str]) -> str:
    """The fewest changes with which every side's whole estimate fits."""
    gpus = len(load.vllm_devices)
    splits = [n for n in range(1, gpus + 1) if gpus % n == shape.heads % n == 0]
    choices: dict[str, list[Any]] = {  # the least disruptive first
        "micro_batch": [tokens for tokens in (16384, 8192, 4096, 2048) if tokens < load.micro_batch],
        "utilization": sorted((n / 10 for n in range(1, 10)), key=lambda share: abs(share - load.utilization)),
        "tensor_parallel": [n for n in splits if shape.kv_heads % n == 0 or n % shape.kv_heads == 0],
        "deepspeed": ["zero3", "zero2_offload", "zero3_offload"] if load.deepspeed in _STAGES else [],
        "tuner": ["lora"],
    }
    for count in range(1, len(names) + 1):
        for fields in combinations((field for field in choices if field in names), count):
            for values in product(*(choices[field] for field in fields)):
                changes = dict(zip(fields, values, strict=True))
                if not any(need.tight for need in _needs(shape, replace(load, **changes), sizes)):
                    return "set " + " and ".join(f"{names[field]}={value}" for field, value in changes.items())
    return "use more GPUs or a smaller model"
