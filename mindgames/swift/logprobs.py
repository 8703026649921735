"""The log-probs of the reply tokens of a micro-batch, computing no more than those need.

Equal samples are read once and logits are made for reply tokens only. In the model families listed here the opening
that all samples share is read once too: the samples are laid end to end behind it with no padding, and attention is
told who sees what. That is still one call of the model with no cache, which gradient checkpointing and ZeRO-3 need.
"""

import inspect
import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import cross_entropy, scaled_dot_product_attention
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint
from transformers import AttentionInterface

from mindgames.policies.readers import can_share_opening
from mindgames.rl.samples import Sample, spans_of
from mindgames.swift.activations import PassSize

_ATTENTION = "mindgames_shared_opening"
_LONG_LINE = 3  # times the opening
_LOGIT_TOKENS = 1024  # at a time in float32; a Qwen vocabulary makes that 0.6 GB


class _Layout(NamedTuple):
    """Where the samples lie behind their opening. Attention alone reads them as lines of one width."""

    shared: int
    lines: int
    spread: torch.Tensor | None  # for each place of those lines, its token; None if all are as long
    real: torch.Tensor | None  # for each token, its place


class LogprobReader:
    """Reads micro-batches with one model. `base` is the transformers model inside any PEFT or parallel wrappers."""

    def __init__(self, base: Any, temperature: float) -> None:
        self._config = base.config
        self._temperature = temperature or 1.0  # vLLM leaves the logits of greedy sampling unscaled
        self.shares = can_share_opening(base.config)
        self._trims_logits = "logits_to_keep" in inspect.signature(type(base).forward).parameters

    @contextmanager
    def active(self) -> Iterator[None]:
        """Share the opening in the block. It must cover the backward pass, where checkpointing reruns the layers."""
        before = self._config._attn_implementation
        if self.shares:
            self._config._attn_implementation = _ATTENTION
        try:
            yield
        finally:
            self._config._attn_implementation = before

    def read(self, model: Any, samples: Sequence[Sample], device: torch.device, entropy: bool = False) -> torch.Tensor:
        """The log-probs in float32: a row for each span, padded with 0 to the longest.

        With `entropy` there are two such tables: the log-probs, and the entropies of the model's distributions.
        """
        distinct = list({sample.key: sample for sample in samples}.values())
        logits = (self._shared_logits if self.shares else self._plain_logits)(model, distinct, device)
        targets = _joined([sample.ids[sample.scored + 1] for sample in distinct], device)
        pieces = zip(logits.split(_LOGIT_TOKENS), targets.split(_LOGIT_TOKENS), strict=True)
        flat = torch.cat([checkpoint(self._logprobs, *piece, use_reentrant=False) for piece in pieces])
        mask = reply_mask(distinct, device)
        numbers = itertools.count()
        rows = {sample.key: [next(numbers) for _ in sample.spans] for sample in distinct}
        order = [row for sample in samples for row in rows[sample.key]]
        if not entropy:
            return in_rows(flat, mask)[order]
        entropies = torch.cat([self._entropies(piece) for piece in logits.detach().split(_LOGIT_TOKENS)])
        return torch.stack([in_rows(each, mask)[order] for each in (flat, entropies)])

    def tokens(self, samples: Sequence[Sample]) -> int:
        """How many tokens `read` gives the model, without padding."""
        if self.shares:
            return pass_size(samples).real
        return sum({sample.key: sample.length - 1 for sample in samples}.values())

    def _logprobs(self, logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return -cross_entropy(logits.float() / self._temperature, targets, reduction="none")

    def _entropies(self, logits: torch.Tensor) -> torch.Tensor:
        return torch.special.entr((logits.float() / self._temperature).softmax(-1)).sum(-1)

    def _shared_logits(self, model: Any, samples: Sequence[Sample], device: torch.device) -> torch.Tensor:
        lines = [sample.ids[:-1] for sample in samples]
        shared = _opening(samples)
        lengths = np.array([len(line) - shared for line in lines])
        ends, columns = lengths.cumsum(), np.arange(lengths.max())
        wanted = [sample.scored + start for sample, start in zip(samples, ends - lengths, strict=True)]
        layout = _Layout(shared, len(lines), None, None)
        if lengths.min() < lengths.max():  # a short line repeats its last token, which no earlier one sees
            spread = np.minimum((ends - lengths)[:, None] + columns, ends[:, None] - 1)
            real = np.flatnonzero(columns < lengths[:, None])
            layout = _Layout(shared, len(lines), _joined([spread.ravel()], device), _joined([real], device))
        return model(
            input_ids=_joined([lines[0][:shared], *(line[shared:] for line in lines)], device)[None],
            position_ids=_joined([np.arange(shared), *(shared + columns[:length] for length in lengths)], device)[None],
            logits_to_keep=_joined(wanted, device),
            use_cache=False,
            shared_opening=layout,
        ).logits[0]

    def _plain_logits(self, model: Any, samples: Sequence[Sample], device: torch.device) -> torch.Tensor:
        ids = padded([sample.ids[:-1] for sample in samples], torch.long, device)
        mask = padded([np.ones(sample.length - 1) for sample in samples], torch.long, device)
        scored = [sample.scored for sample in samples]
        columns = np.unique(np.concatenate(scored)) if self._trims_logits else np.arange(ids.shape[1])
        trim = {"logits_to_keep": _joined([columns], device)} if self._trims_logits else {}
        logits = model(input_ids=ids, attention_mask=mask, use_cache=False, **trim).logits
        wanted = [line * len(columns) + columns.searchsorted(own) for line, own in enumerate(scored)]
        return logits.flatten(0, 1)[_joined(wanted, device)]


def pass_size(samples: Sequence[Sample]) -> PassSize:
    """The size of a pass in which the samples share their opening."""
    distinct = list({sample.key: sample for sample in samples}.values())
    shared, lengths = _opening(distinct), [sample.length - 1 for sample in distinct]
    replies = sum(len(span.logprobs) for span in spans_of(distinct))
    return PassSize(sum(lengths) - shared * (len(lengths) - 1), len(lengths) * max(lengths), replies)


def _opening(samples: Sequence[Sample]) -> int:
    """How many tokens all samples share. Each keeps the one before its first span, whose logits it needs."""
    most = min(sample.spans[0].start for sample in samples) - 1
    starts = np.stack([sample.ids[:most] for sample in samples])
    return int(np.append((starts != starts[0]).any(0), True).argmax())


def padded(lines: Sequence[Any], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    return pad_sequence([torch.tensor(np.asarray(line), dtype=dtype) for line in lines], batch_first=True).to(device)


def _joined(lines: Sequence[Any], device: torch.device) -> torch.Tensor:
    return torch.from_numpy(np.concatenate(lines, dtype=np.int64)).to(device)


def reply_mask(samples: Sequence[Sample], device: torch.device) -> torch.Tensor:
    lengths = [len(span.logprobs) for span in spans_of(samples)]
    return torch.arange(max(lengths), device=device) < torch.tensor(lengths, device=device)[:, None]


def in_rows(values: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """Values that lie end to end, in the places of the mask, with 0 elsewhere."""
    return values.new_zeros(mask.shape).masked_scatter(mask, values)


def _shared_opening_attention(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: None,
    *,
    shared_opening: _Layout,
    scaling: float,
    dropout: float = 0.0,
    **_: Any,
) -> tuple[torch.Tensor, None]:
    """The opening sees itself; each sample sees the opening and itself. Tensors are [1, heads, tokens, head size]."""
    shared, count, spread, real = shared_opening
    # Under autocast a rotated key can be float32 beside a bfloat16 value, and the fused kernels want one type.
    query, key = query.to(value.dtype), key.to(value.dtype)
    if (repeats := query.shape[1] // key.shape[1]) > 1:
        key, value = key.repeat_interleave(repeats, dim=1), value.repeat_interleave(repeats, dim=1)

    def split(states: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        opening, rest = states.split([shared, states.shape[2] - shared], dim=2)
        tokens = rest[0].transpose(0, 1)
        lines = tokens if spread is None else tokens.index_select(0, spread)
        return opening, lines.unflatten(0, (count, -1)).transpose(1, 2)

    def behind(opening: torch.Tensor, rest: torch.Tensor) -> torch.Tensor:
        return torch.cat([opening.expand(count, -1, -1, -1), rest], dim=2)

    (opening_query, sample_query), keys, values = split(query), split(key), split(value)
    width = sample_query.shape[2]
    # Long lines take the opening's queries too. That costs little, and spares a mask that a CPU would write out whole.
    queries = behind(opening_query, sample_query) if width > _LONG_LINE * shared else sample_query
    mask = causal_lower_right(queries.shape[2], shared + width)
    samples = scaled_dot_product_attention(queries, behind(*keys), behind(*values), mask, dropout, scale=scaling)
    output = samples[:, :, -width:].transpose(1, 2).flatten(0, 1)
    output = (output if real is None else output.index_select(0, real))[None]
    if shared:
        opening = scaled_dot_product_attention(opening_query, keys[0], values[0], None, dropout, True, scale=scaling)
        output = torch.cat([opening.transpose(1, 2), output], dim=1)
    return output.contiguous(), None


AttentionInterface.register(_ATTENTION, _shared_opening_attention)
