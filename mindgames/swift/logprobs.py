"""The log-probs of the reply tokens of a micro-batch, computing no more than those need.

Equal rows are read once and logits are made for reply tokens only. In the model families listed here the opening
that all rows share is read once too: the rows are laid end to end behind it, and attention is told who sees what.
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

from mindgames.rl.samples import Row

_FAMILIES = {"llama", "qwen2", "qwen3"}
_ATTENTION = "mindgames_shared_opening"
_LOGIT_ROWS = 1024  # at a time in float32; a Qwen vocabulary makes that 0.6 GB


def can_share_opening(config: Any) -> bool:
    """Whether every layer is plain causal attention, with positions that do not depend on the sequence's length."""
    rope = (getattr(config, "rope_parameters", None) or {}).get("rope_type", "default")
    return (
        config.model_type in _FAMILIES
        and set(getattr(config, "layer_types", None) or ()) <= {"full_attention"}
        and rope in {"default", "linear", "llama3", "yarn"}
    )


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

    def read(self, model: Any, rows: Sequence[Row], device: torch.device) -> torch.Tensor:
        """Float32, one line for each row and one column for each token of the longest reply; 0 past a reply's end."""
        distinct = list({row.key: row for row in rows}.values())
        logits = (self._shared_logits if self._shares else self._plain_logits)(model, distinct, device)
        targets = torch.tensor([token for row in distinct for token in row.tokens.reply], device=device)
        pieces = zip(logits.split(_LOGIT_ROWS), targets.split(_LOGIT_ROWS), strict=True)
        flat = torch.cat([checkpoint(self._logprobs, *piece, use_reentrant=False) for piece in pieces])
        mask = reply_mask(distinct, device)
        line = {row.key: number for number, row in enumerate(distinct)}
        return flat.new_zeros(mask.shape).masked_scatter(mask, flat)[[line[row.key] for row in rows]]

    def _logprobs(self, logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return -cross_entropy(logits.float() / self._temperature, targets, reduction="none")

    def _shared_logits(self, model: Any, rows: Sequence[Row], device: torch.device) -> torch.Tensor:
        # Each row keeps its prompt's last token, whose logits give the reply's first.
        opening = commonprefix([row.tokens.prompt[:-1] for row in rows])
        shared = len(opening)
        rest = padded([row.ids[shared:-1] for row in rows], torch.long, device)
        count, width = rest.shape
        positions = torch.arange(shared + width, device=device)
        wanted = [n * width + place for n, row in enumerate(rows) for place in _reply_places(row)]
        return model(
            input_ids=torch.cat([rest.new_tensor(opening), rest.flatten()])[None],
            position_ids=torch.cat([positions[:shared], positions[shared:].repeat(count)])[None],
            logits_to_keep=rest.new_tensor(wanted),
            use_cache=False,
            shared_opening=(shared, count),
        ).logits[0]

    def _plain_logits(self, model: Any, rows: Sequence[Row], device: torch.device) -> torch.Tensor:
        ids = padded([row.ids[:-1] for row in rows], torch.long, device)
        mask = padded([[1] * (len(row.ids) - 1) for row in rows], torch.long, device)
        first = min(len(row.tokens.prompt) for row in rows) - 1 if self._trims_logits else 0
        trim = {"logits_to_keep": ids.shape[1] - first} if self._trims_logits else {}
        logits = model(input_ids=ids, attention_mask=mask, use_cache=False, **trim).logits
        width = logits.shape[1]
        wanted = [n * width + place - first for n, row in enumerate(rows) for place in _reply_places(row)]
        return logits.flatten(0, 1)[wanted]


def _reply_places(row: Row) -> range:
    """The positions whose logits give the reply."""
    return range(len(row.tokens.prompt) - 1, len(row.ids) - 1)


def padded(lines: Sequence[Sequence[float]], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    return pad_sequence([torch.tensor(line, dtype=dtype) for line in lines], batch_first=True).to(device)


def reply_mask(rows: Sequence[Row], device: torch.device) -> torch.Tensor:
    lengths = [len(row.tokens.reply) for row in rows]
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
    """The opening sees itself; each row sees the opening and itself. Tensors are [1, heads, tokens, head size]."""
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

    (opening_query, row_query), keys, values = split(query), split(key), split(value)
    width = row_query.shape[2]
    rows = scaled_dot_product_attention(
        row_query, behind(*keys), behind(*values), causal_lower_right(width, shared + width), dropout, scale=scaling
    )
    output = rows.transpose(1, 2).flatten(0, 1)[None]
    if shared:
        opening = scaled_dot_product_attention(opening_query, keys[0], values[0], None, dropout, True, scale=scaling)
        output = torch.cat([opening.transpose(1, 2), output], dim=1)
    return output.contiguous(), None


AttentionInterface.register(_ATTENTION, _shared_opening_attention)
