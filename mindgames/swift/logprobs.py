"""The log-probs of the reply tokens of a micro-batch, computing no more than those need.

Equal samples are read once and logits are made for reply tokens only. In the model families listed here the opening
that all samples share is read once too: the samples are laid end to end behind it, and attention is told who sees what.
That is still one call of the whole model with no cache, which gradient checkpointing and ZeRO-3 depend on.
"""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from os.path import commonprefix
from typing import Any

import torch
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import cross_entropy, scaled_dot_product_attention
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint
from transformers import AttentionInterface

from mindgames.rl.samples import Sample

_FAMILIES = {"llama", "qwen2", "qwen3"}
_ATTENTION = "mindgames_shared_opening"
_LOGIT_TOKENS = 1024  # at a time in float32; a Qwen vocabulary makes that 0.6 GB


def can_share_opening(config: Any) -> bool:
    """Whether every layer is plain causal attention, with positions that do not depend on the sequence's length."""
    rope = (getattr(config, "rope_parameters", None) or {}).get("rope_type", "default")
    full_attention = set(getattr(config, "layer_types", None) or ()) <= {"full_attention"}
    return config.model_type in _FAMILIES and full_attention and rope in {"default", "linear", "llama3", "yarn"}


class LogprobReader:
    """Reads micro-batches with one model. `base` is the transformers model inside any PEFT or parallel wrappers."""

    def __init__(self, base: Any, temperature: float) -> None:
        self._config = base.config
        self._temperature = temperature or 1.0  # vLLM leaves the logits of greedy sampling unscaled
        self._shares = can_share_opening(base.config)
        self._trims_logits = "logits_to_keep" in inspect.signature(type(base).forward).parameters

    @contextmanager
    def active(self) -> Iterator[None]:
        """Must hold through the backward pass too, where gradient checkpointing runs the layers again."""
        before = self._config._attn_implementation
        if self._shares:
            self._config._attn_implementation = _ATTENTION
        try:
            yield
        finally:
            self._config._attn_implementation = before

    def read(self, model: Any, samples: Sequence[Sample], device: torch.device) -> torch.Tensor:
        """Float32, a line for each sample and a column for each token of the longest reply; 0 past a reply's end."""
        distinct = list({sample.key: sample for sample in samples}.values())
        logits = (self._shared_logits if self._shares else self._plain_logits)(model, distinct, device)
        targets = torch.tensor([token for sample in distinct for token in sample.tokens.reply], device=device)
        pieces = zip(logits.split(_LOGIT_TOKENS), targets.split(_LOGIT_TOKENS), strict=True)
        flat = torch.cat([checkpoint(self._logprobs, *piece, use_reentrant=False) for piece in pieces])
        mask = reply_mask(distinct, device)
        line = {sample.key: number for number, sample in enumerate(distinct)}
        return flat.new_zeros(mask.shape).masked_scatter(mask, flat)[[line[sample.key] for sample in samples]]

    def _logprobs(self, logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return -cross_entropy(logits.float() / self._temperature, targets, reduction="none")

    def _shared_logits(self, model: Any, samples: Sequence[Sample], device: torch.device) -> torch.Tensor:
        # Each sample keeps its prompt's last token, whose logits give the reply's first.
        opening = commonprefix([sample.tokens.prompt[:-1] for sample in samples])
        shared = len(opening)
        rest = padded([sample.ids[shared:-1] for sample in samples], torch.long, device)
        count, width = rest.shape
        positions = torch.arange(shared + width, device=device)
        wanted = [n * width + place for n, sample in enumerate(samples) for place in _reply_places(sample)]
        return model(
            input_ids=torch.cat([rest.new_tensor(opening), rest.flatten()])[None],
            position_ids=torch.cat([positions[:shared], positions[shared:].repeat(count)])[None],
            logits_to_keep=rest.new_tensor(wanted),
            use_cache=False,
            shared_opening=(shared, count),
        ).logits[0]

    def _plain_logits(self, model: Any, samples: Sequence[Sample], device: torch.device) -> torch.Tensor:
        ids = padded([sample.ids[:-1] for sample in samples], torch.long, device)
        mask = padded([[1] * (len(sample.ids) - 1) for sample in samples], torch.long, device)
        first = min(len(sample.tokens.prompt) for sample in samples) - 1 if self._trims_logits else 0
        trim = {"logits_to_keep": ids.shape[1] - first} if self._trims_logits else {}
        logits = model(input_ids=ids, attention_mask=mask, use_cache=False, **trim).logits
        width = logits.shape[1]
        wanted = [n * width + place - first for n, sample in enumerate(samples) for place in _reply_places(sample)]
        return logits.flatten(0, 1)[wanted]


def _reply_places(sample: Sample) -> range:
    """The positions whose logits give the reply."""
    return range(len(sample.tokens.prompt) - 1, len(sample.ids) - 1)


def padded(lines: Sequence[Sequence[float]], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    return pad_sequence([torch.tensor(line, dtype=dtype) for line in lines], batch_first=True).to(device)


def reply_mask(samples: Sequence[Sample], device: torch.device) -> torch.Tensor:
    lengths = [len(sample.tokens.reply) for sample in samples]
    return torch.arange(max(lengths), device=device) < torch.tensor(lengths, device=device)[:, None]


def _shared_opening_attention(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: None,
    *,
    shared_opening: tuple[int, int],
    scaling: float,
    dropout: float = 0.0,
    **_: Any,
) -> tuple[torch.Tensor, None]:
    """The opening sees itself; each sample sees the opening and itself. Tensors are [1, heads, tokens, head size]."""
    shared, count = shared_opening
    # Under autocast a rotated key can be float32 beside a bfloat16 value, and the fused kernels want one type.
    query, key = query.to(value.dtype), key.to(value.dtype)
    if (repeats := query.shape[1] // key.shape[1]) > 1:
        key, value = key.repeat_interleave(repeats, dim=1), value.repeat_interleave(repeats, dim=1)

    def split(states: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        opening, rest = states.split([shared, states.shape[2] - shared], dim=2)
        return opening, rest[0].unflatten(1, (count, -1)).transpose(0, 1)

    def behind(opening: torch.Tensor, rest: torch.Tensor) -> torch.Tensor:
        return torch.cat([opening.expand(count, -1, -1, -1), rest], dim=2)

    (opening_query, sample_query), keys, values = split(query), split(key), split(value)
    width = sample_query.shape[2]
    samples = scaled_dot_product_attention(
        sample_query, behind(*keys), behind(*values), causal_lower_right(width, shared + width), dropout, scale=scaling
    )
    output = samples.transpose(1, 2).flatten(0, 1)[None]
    if shared:
        opening = scaled_dot_product_attention(opening_query, keys[0], values[0], None, dropout, True, scale=scaling)
        output = torch.cat([opening.transpose(1, 2), output], dim=1)
    return output.contiguous(), None


AttentionInterface.register(_ATTENTION, _shared_opening_attention)
