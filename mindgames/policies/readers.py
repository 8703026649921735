"""Feeding a batch of prompts to a transformers model, and then their replies a token at a time."""

import inspect
import os.path
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain
from typing import Any, Protocol

import numpy as np
import torch
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import pad, scaled_dot_product_attention
from transformers import AttentionInterface

from mindgames.policies.small_llama import Attend, SmallLlama, is_small_llama

_PACKING_FAMILIES = {"llama", "qwen2", "qwen3"}
_ATTENTION = "mindgames_packed_lines"
_WORTH_A_PASS = 8  # tokens of a shared opening that pay for one more call of the model
_SPARE_COLUMNS = 8  # so that the keys and values are not copied for each new token


class Reader(Protocol):
    def start(self, prompts: list[list[int]]) -> torch.Tensor:
        """Read the prompts, and return the logits of each reply's first token."""

    def advance(self, going: list[int], tokens: list[int]) -> torch.Tensor:
        """Keep the `going` rows of the last answer, read a token for each, and return their next logits."""


@contextmanager
def reading(model: Any) -> Iterator[Reader]:
    """The quickest reader that suits the model."""
    config, attention = model.config, model.config._attn_implementation
    full_attention = set(getattr(config, "layer_types", None) or ()) <= {"full_attention"}
    packs = config.model_type in _PACKING_FAMILIES and full_attention and attention in ("sdpa", "eager")
    # Other models may keep a tensor for later, and one made in inference mode could not be trained with.
    with torch.inference_mode() if packs else torch.no_grad():
        yield _PackingReader(model) if packs else _PaddingReader(model)


class _PaddingReader:
    """For any model: prompts padded on the left, and finished rows carried along unread."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.cache: Any = None
        self.mask = torch.empty(0)
        self.live: list[int] = []
        base = model.get_base_model() if hasattr(model, "get_base_model") else model
        self.last_only = {"logits_to_keep": 1} if "logits_to_keep" in inspect.signature(base.forward).parameters else {}

    def start(self, prompts: list[list[int]]) -> torch.Tensor:
        width, device = max(map(len, prompts)), self.model.get_input_embeddings().weight.device
        ids = torch.tensor([[-1] * (width - len(prompt)) + list(prompt) for prompt in prompts], device=device)
        self.live, self.mask = list(range(len(prompts))), (ids >= 0).long()
        return self._forward(ids.clamp(min=0))

    def advance(self, going: list[int], tokens: list[int]) -> torch.Tensor:
        self.live = [self.live[index] for index in going]
        ids = self.mask.new_zeros(len(self.mask), 1)
        ids[self.live, 0] = ids.new_tensor(tokens)
        read = torch.zeros_like(ids)
        read[self.live] = 1
        self.mask = torch.cat([self.mask, read], 1)
        return self._forward(ids)[self.live]

    def _forward(self, ids: torch.Tensor) -> torch.Tensor:
        positions = (self.mask.cumsum(1)[:, -ids.shape[1] :] - 1).clamp(min=0)
        inputs = {"input_ids": ids, "attention_mask": self.mask, "position_ids": positions}
        output = self.model(**inputs, past_key_values=self.cache, use_cache=True, **self.last_only)
        self.cache = output.past_key_values
        return output.logits[:, -1]


class _PackingReader:
    """Reads the common opening once and each distinct prompt once, with no padding, and drops rows as they finish.

    The model is given all new tokens end to end. Only attention sees them as rows, each padded on its right.
    """

    def __init__(self, model: Any) -> None:
        self.device = model.get_input_embeddings().weight.device
        self._logits = SmallLlama(model).logits if is_small_llama(model) else partial(_own_logits, model)
        self.cache: dict[int, list[torch.Tensor]] = {}  # by layer: keys and values, as [rows, columns, heads, size]
        self.filled = np.ones((1, 0), dtype=bool)  # by row and column: whether it holds a token

    def start(self, prompts: list[list[int]]) -> torch.Tensor:
        distinct: dict[tuple[int, ...], int] = {}
        copies = [distinct.setdefault(tuple(prompt), len(distinct)) for prompt in prompts]
        shared = min(len(os.path.commonprefix(list(distinct))), min(map(len, distinct)) - 1)
        if len(distinct) == 1 or shared < _WORTH_A_PASS:
            shared = 0
        if shared:
            self._read([prompts[0][:shared]])
        self._select([0] * len(distinct))
        logits = self._read([prompt[shared:] for prompt in distinct])
        if len(distinct) < len(prompts):
            self._select(copies)
            logits = logits[copies]
        return logits

    def advance(self, going: list[int], tokens: list[int]) -> torch.Tensor:
        if len(going) < len(self.filled):
            self._select(going)
        return self._read([[token] for token in tokens])

    def _select(self, rows: list[int]) -> None:
        self.filled, index = self.filled[rows], torch.tensor(rows, device=self.device)
        for held in self.cache.values():
            held[:] = [each.index_select(0, index.to(each.device)) for each in held]

    def _read(self, lines: Sequence[Sequence[int]]) -> torch.Tensor:
        """Add a line to each row, and return the logits that follow it. Only a line of one token may follow padding."""
        lengths = np.array([len(line) for line in lines])
        self.width, ends = int(lengths.max()), lengths.cumsum()
        is_token = np.arange(self.width) < lengths[:, None]
        ids = self._tensor(np.fromiter(chain.from_iterable(lines), np.int64))
        positions = self._tensor((self.filled.sum(1, keepdims=True) + np.arange(self.width))[is_token])
        self.filled = np.hstack([self.filled, is_token])
        self.mask = self._tensor(self.filled[:, None, None])
        if self.width == 1:
            return self._logits(ids, positions, None, self._attend)
        self.places = self._tensor(np.flatnonzero(is_token))
        spread = np.minimum((ends - lengths)[:, None] + np.arange(self.width + _SPARE_COLUMNS), ends[:, None] - 1)
        self.spread = self._tensor(spread)  # by row and column, its token. A short line repeats its last
        return self._logits(ids, positions, self._tensor(ends - 1), self._attend)

    def _attend(self, layer: int, query: Any, key: Any, value: Any, scale: float) -> torch.Tensor:
        """There is a query for each new token, or for the last of each row."""
        keys, values = self._remember(layer, key, value)
        rows, heads, columns, size = keys.shape
        if query.shape[0] == rows:
            # The heads that share their keys stand in for positions, which spares a copy of the keys for each.
            query = query.view(rows, heads, -1, size)
            return scaled_dot_product_attention(query, keys, values, self.mask.to(query.device), scale=scale)
        if (repeats := query.shape[1] // heads) > 1:
            keys, values = keys.repeat_interleave(repeats, 1), values.repeat_interleave(repeats, 1)
        queries = self._in_rows(query)[:, : self.width].transpose(1, 2)
        causal = causal_lower_right(self.width, columns)  # so no token sees the padding on its right
        attended = scaled_dot_product_attention(queries, keys, values, causal, scale=scale)
        return attended.transpose(1, 2).flatten(0, 1).index_select(0, self.places.to(query.device))

    def _remember(self, layer: int, key: Any, value: Any) -> list[torch.Tensor]:
        """Returns the layer's keys and values so far, as [rows, heads, columns, size]."""
        end, new = self.filled.shape[1], [self._in_rows(key), self._in_rows(value)]
        if (held := self.cache.setdefault(layer, new)) is not new:
            if (missing := end - held[0].shape[1]) > 0:
                held[:] = [pad(each, (0, 0, 0, 0, 0, missing + _SPARE_COLUMNS)) for each in held]
            for old, each in zip(held, new, strict=True):
                old.narrow(1, end - self.width, self.width).copy_(each.narrow(1, 0, self.width))
        return [each.narrow(1, 0, end).transpose(1, 2) for each in held]

    def _in_rows(self, states: torch.Tensor) -> torch.Tensor:
        if self.width == 1:
            return states.unsqueeze(1)
        return states.index_select(0, self.spread.view(-1).to(states.device)).unflatten(0, self.spread.shape)

    def _tensor(self, values: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(values).to(self.device)


def _own_logits(model: Any, ids: Any, positions: Any, lasts: torch.Tensor | None, attend: Attend) -> torch.Tensor:
    """By the model's own forward pass, with `attend` for its attention."""
    attention, model.config._attn_implementation = model.config._attn_implementation, _ATTENTION
    inputs = {"input_ids": ids[None], "position_ids": positions[None], "logits_to_keep": 0 if lasts is None else lasts}
    try:
        return model(**inputs, use_cache=False, attend=attend).logits[0]
    finally:
        model.config._attn_implementation = attention


def _attention(
    module: Any, query: Any, key: Any, value: Any, mask: None, *, attend: Attend, scaling: float, **_: Any
) -> tuple[torch.Tensor, None]:
    # Under autocast a rotated key can be float32 beside a bfloat16 value, and the fused kernels want one type.
    query, key, value = (each[0].transpose(0, 1).to(value.dtype) for each in (query, key, value))
    return attend(module.layer_idx, query, key, value, scaling), None


AttentionInterface.register(_ATTENTION, _attention)
