"""What each GPU will hold, worked out from the model's config."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

from mindgames.runs.recipe import Recipe
from mindgames.runtime.layout import Layout, nvidia_smi
from mindgames.swift.flags import meaning
from mindgames.training.ms_swift.other_gpus import planned_size

_FAMILIES = ("llama", "mistral", "mixtral", "qwen2", "qwen3", "qwen3_moe")
_EXPERT_COUNTS = ("num_experts", "num_local_experts", "n_routed_experts")
ZERO_STAGES = {"zero0": 0, "zero1": 1, "zero2": 2, "zero3": 3, "zero2_offload": 2, "zero3_offload": 3}
GB = 1e9
_OVERHEAD = 2 * GB  # a process's CUDA context, buffers and fragments
_LOGIT_BYTES = 9  # accelerate makes the logits float32, and their gradient is put together from pieces
SERVER_MEMORY = 0.9  # vLLM's share of a GPU that it has to itself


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
    def read(cls, config: Mapping[str, Any], dtype: object = None) -> Self | None:
        """`dtype` is the type that a flag asks for, in the place of the model's own."""
        try:
            text = {**config, **(config.get("text_config") or {}), **({"dtype": dtype} if meaning(dtype) else {})}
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
        if experts := next((name for name in _EXPERT_COUNTS if config.get(name)), None):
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
            weight_bytes=4 if meaning(config.get("dtype") or config.get("torch_dtype")) == "float32" else 2,
            exact=family in _FAMILIES and not windowed,
        )


@dataclass(frozen=True)
class Need:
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


def fits_each_gpu(recipe: Recipe, config: Mapping[str, Any], layout: Layout, context: int | None) -> bool:
    """Whether each serving GPU can hold a copy of the model. Copies need no all-reduce after every layer.

    The model must be dense, take at most half of vLLM's share, and leave room for a request.
    """
    shape, sizes = Shape.read(config, recipe.flags.get("torch_dtype")), {} if layout.cpu else gpu_sizes(layout)
    if not (shape and layout.serve) or is_mixture(config) or not sizes.keys() >= set(layout.serve):
        return False
    room = recipe.server.gpu_memory_utilization * min(sizes[name] for name in layout.serve)
    weights = shape.parameters * shape.weight_bytes
    return max(2 * weights, weights + _OVERHEAD + (context or 0) * shape.cached * shape.weight_bytes) <= room


def evaluation_share(recipe: Recipe, layout: Layout) -> float:
    """The share of each GPU that the evaluations' vLLM gets. A colocated run's own share leaves room for a trainer."""
    return recipe.server.gpu_memory_utilization if layout.mode == "server" else SERVER_MEMORY


def tensor_parallel_sizes(gpus: int, heads: int, kv_heads: int) -> list[int]:
    """The tensor parallel sizes that vLLM takes. An unknown count of heads is 0, which suits any."""
    sizes = (size for size in range(1, gpus + 1) if gpus % size == heads % size == 0)
    return [size for size in sizes if kv_heads % size == 0 or size % kv_heads == 0]


def gpu_sizes(layout: Layout) -> dict[str, int]:
    """The bytes of each GPU by name: this machine's, or the layout's in a plan for other GPUs."""
    if size := planned_size():
        return dict.fromkeys(layout.devices, size)
    report = nvidia_smi("--query-gpu=index,memory.total", "--format=csv,noheader,nounits")
    return {index: int(mib) * 2**20 for index, mib in re.findall(r"(?m)^ *(\d+), *([1-9]\d*) *$", report)}


@dataclass(frozen=True)
class Load:
    """What a run puts on this machine's GPUs. A side with no devices is not checked."""

    shape: Shape
    recipe: Recipe
    layout: Layout
    context: int  # the tokens that vLLM keeps room for in each request
    has_conversations: bool = False
    teacher: Shape | None = None  # of one that the trainer loads beside the student, in the student's type
    longest_prompt: int = 0
    is_mixture: bool = False  # of which a server can hold only one copy

    @property
    def vllm_devices(self) -> tuple[str, ...]:
        return {"server": self.layout.serve, "colocate": self.layout.train}.get(self.layout.mode, ())

    def needs(self, sizes: Mapping[str, int]) -> Iterator[Need]:
        def room(devices: tuple[str, ...], share: float = 1) -> float | None:
            return min((sizes[name] * share for name in devices if name in sizes), default=None)

        layout, share = self.layout, self.recipe.server.gpu_memory_utilization
        vllm = self._vllm("in vLLM's share of each GPU", self.shape.weight_bytes, room(self.vllm_devices, share))
        if layout.train:
            yield self._trainer(room(layout.train), vllm)
        if self.vllm_devices:
            yield vllm
        if layout.train and self.recipe.evaluation.episodes and layout.mode != "transformers":
            # `vllm serve` has all of the run's GPUs before and after, and casts float32 down.
            share = evaluation_share(self.recipe, layout)
            alone = self._vllm("in vLLM's share for evaluation", 2, room(layout.devices, share))
            if alone.tight and not vllm.tight:  # otherwise it tells nothing new
                yield alone

    def _vllm(self, where: str, weight_bytes: int, room: float | None) -> Need:
        shape, size = self.shape, self.recipe.server.tensor_parallel
        weights = shape.parameters * weight_bytes / size
        cache = self.context * shape.cached * weight_bytes / min(size, shape.kv_heads)
        return Need(where, {"weights": weights, "one request": cache, "overhead": _OVERHEAD}, weights + cache, room)

    def _trainer(self, room: float | None, vllm: Need) -> Need:
        shape, recipe, mode, ranks = self.shape, self.recipe, self.layout.mode, self.layout.ranks
        stage = ZERO_STAGES.get(recipe.deepspeed or "zero0", 3)
        offloads = recipe.deepspeed in ("zero2_offload", "zero3_offload")

        def kept(sharded_from: int) -> float:
            return 1 if stage < sharded_from else 0 if offloads else 1 / ranks

        frozen = shape.parameters if recipe.tuner == "lora" else 0
        trained = shape.lora_per_rank * recipe.lora_rank if frozen else shape.parameters
        frozen_bytes, trained_bytes, adam_bytes = (2, 2, 12) if recipe.deepspeed else (shape.weight_bytes, 4, 8)
        # Without vLLM, ZeRO-3 gathers the whole model to play.
        weights = (frozen * frozen_bytes + trained * trained_bytes) * (1 if mode == "transformers" else kept(3))
        # Passes are summed in float32: in shards from ZeRO-2 on, and below it beside each pass's own gradient.
        # ZeRO-2 sums on the GPU even where it offloads.
        gradient_bytes = 4 * (1 / ranks if stage == 2 else kept(2))
        gradient_bytes += trained_bytes if stage < 2 and recipe.deepspeed else 0
        parts = {
            "weights": weights,
            "gradients and Adam": trained * (gradient_bytes + adam_bytes * kept(1)),
            "reference": shape.parameters * frozen_bytes * kept(3) if recipe.beta and not frozen else 0,
            "teacher": self.teacher.parameters * frozen_bytes * kept(3) if self.teacher else 0,
        }
        # To clip them, ZeRO-1 and 2 copy each gradient to float64. The embedding's is the largest.
        clips = stage in (1, 2) and not (frozen or offloads)
        clipping = 8 * min(shape.vocabulary * shape.hidden, trained / ranks) if clips else 0
        least = sum(parts.values()) + clipping - (0 if not self.teacher or self.teacher.exact else parts["teacher"])
        # The budget only caps a micro-batch, so no activations are certain. Beside each layer's input lie first the
        # logits, where every token may be a reply's, and then one layer that is run again.
        at_once = max(shape.vocabulary * _LOGIT_BYTES, shape.recomputed * frozen_bytes)
        for_a_token = shape.layers * shape.hidden * frozen_bytes + at_once
        if self.teacher:  # it reads before the student does, and keeps nothing of a layer
            for_a_token = max(for_a_token, self.teacher.recomputed * frozen_bytes)
        # A sample that is past the budget goes alone, and a conversation may be replies from end to end.
        replies = min(recipe.max_length + recipe.max_tokens, self.context) if self.has_conversations else 0
        tokens = max(recipe.trainer.token_budget, recipe.max_tokens, replies)
        parts["activations"] = max(tokens * for_a_token, clipping)
        layer = max(each.parameters / each.layers for each in (shape, self.teacher or shape))
        parts["overhead"] = _OVERHEAD + (2 * layer * frozen_bytes if stage == 3 else 0)
        if mode == "colocate":
            share = vllm.room or vllm.total
            if not meaning(recipe.swift.get("sleep_level")):  # asleep, it frees its memory while the trainer works
                parts["vLLM"] = share
                # The trainer can reuse vLLM's scratch space, but vLLM starts only if all of its share is free.
                least = max(least + min(vllm.least, share), weights + share)
            elif share > parts["activations"]:
                parts |= {"activations": 0, "vLLM": share}
        if recipe.deepspeed not in (None, *ZERO_STAGES):
            return Need("on each trainer GPU, taking the DeepSpeed file for ZeRO-3", parts, 0, room)
        return Need("on each trainer GPU", parts, least, room)
