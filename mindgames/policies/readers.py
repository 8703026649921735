"""Feeding a batch of prompts to a transformers model, and then their replies a token at a time."""

import inspect
import os.path
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Any, Protocol

import numpy as np
import torch
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import pad, scaled_dot_product_attention
from transformers import AttentionInterface

from mindgames.policies.small_llama import Attend, SmallLlama, is_small_llama

_FAMILIES = {"llama", "qwen2", "qwen3"}
_ATTENTION = "mindgames_packed_lines"
_WORTH_A_PASS = 8  # tokens of a shared opening that pay for one more call of the model
_SPARE_COLUMNS = 8  # so that the keys and values are not copied for each new token

States = dict[int, list[torch.Tensor]]
"""By layer: keys and values, as [rows, columns, heads, size]."""


@dataclass
class Opening:
    """What a batch's prompts began with, as the model has read it. It serves later batches until the weights change."""

    ids: tuple[int, ...] = ()
    states: States = field(default_factory=dict)


class Reader(Protocol):
    def start(self, prompts: list[list[int]]) -> torch.Tensor:
        """Read the prompts, and return the logits of each reply's first token."""

    def advance(self, going: list[int], tokens: list[int]) -> torch.Tensor:
        """Keep the `going` texts of the last answer, read a token for each, and return their next logits."""


def can_share_opening(config: Any) -> bool:
    """Whether every layer is plain causal attention, with positions that do not depend on the sequence's length."""
    rope = (getattr(config, "rope_parameters", None) or {}).get("rope_type", "default")
    full_attention = set(getattr(config, "layer_types", None) or ()) <= {"full_attention"}
    return config.model_type in _FAMILIES and full_attention and rope in {"default", "linear", "llama3", "yarn"}


@contextmanager
def reading(model: Any, opening: Opening) -> Iterator[Reader]:
    """The quickest reader that suits the model."""
    packs = can_share_opening(model.config) and model.config._attn_implementation in ("sdpa", "eager")
    # Other models may keep a tensor for later, and one made in inference mode could not be trained with.
    with torch.inference_mode() if packs else torch.no_grad():
        yield _PackingReader(model, opening) if packs else _PaddingReader(model)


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
    """Reads and holds the common opening once, and has one row for all the texts that are so far the same.

    The model is given all new tokens end to end. Only attention sees them as rows, each padded on its right.
    """

    def __init__(self, model: Any, opening: Opening) -> None:
        self.device, self._known = model.get_input_embeddings().weight.device, opening
        self._logits = SmallLlama(model).logits if is_small_llama(model) else partial(_own_logits, model)
        self.cache: States = {}
        self.shared = 0  # the tokens of the opening that come before every row's own
        self.filled = np.ones((1, 0), dtype=bool)  # by row and column: whether it holds a token
        self.rows: list[int] = []  # for each text, its row

    def start(self, prompts: list[list[int]]) -> torch.Tensor:
        lines = self._distinct(map(tuple, prompts))
        common = _opening_length([line[:-1] for line in lines])
        known = _opening_length([self._known.ids, lines[0][:common]])
        if (common - known) * len(lines) > common:
            self._read([lines[0][:common]])
            self._known.ids, self._known.states, self.cache, known = lines[0][:common], self.cache, {}, common
        self.shared, self.filled = known, np.ones((len(lines), 0), dtype=bool)
        return self._read([line[known:] for line in lines])[self.rows]

    def advance(self, going: list[int], tokens: list[int]) -> torch.Tensor:
        pairs = self._distinct((self.rows[text], token) for text, token in zip(going, tokens, strict=True))
        if (rows := [row for row, _ in pairs]) != list(range(len(self.filled))):
            self._select(rows)
        return self._read([[token] for _, token in pairs])[self.rows]

    def _distinct(self, texts: Iterable[tuple[int, ...]]) -> list[tuple[int, ...]]:
        """Give each distinct text a row, and return those texts."""
        rows: dict[tuple[int, ...], int] = {}
        self.rows = [rows.setdefault(text, len(rows)) for text in texts]
        return list(rows)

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
        positions = self._tensor((self.shared + self.filled.sum(1, keepdims=True) + np.arange(self.width))[is_token])
        self.filled = np.hstack([self.filled, is_token])
        self.mask = self._tensor(self.filled[:, None, None])
        if self.width == 1:
            return self._logits(ids, positions, None, self._attend)
        self.places = self._tensor(np.flatnonzero(is_token))
        spread = np.minimum((ends - lengths)[:, None] + np.arange(self.width + _SPARE_COLUMNS), ends[:, None] - 1)
        self.spread = self._tensor(spread)  # by row and column, its token. A short line repeats its last
        return self._logits(ids, positions, (ends - 1).tolist(), self._attend)

    def _attend(self, layer: int, query: Any, key: Any, value: Any, scale: float) -> torch.Tensor:
        """There is a query for each new token, or for the last of each row."""
        keys, values = self._remember(layer, key, value)
        rows, heads, _, size = keys.shape
        opening = [each[:, : self.shared].transpose(1, 2) for each in self._known.states[layer]] if self.shared else []
        if query.shape[0] == rows:
            # The heads that share their keys stand in for positions, which spares a copy of the keys for each.
            query, mask = query.view(rows, heads, -1, size), self.mask.to(query.device)
            if opening:
                return _attend_to_both(query, opening, [keys, values], mask, scale)
            return scaled_dot_product_attention(query, keys, values, mask, scale=scale)
        if opening:
            pairs = zip(opening, (keys, values), strict=True)
            keys, values = (torch.cat([first.expand(rows, -1, -1, -1), own], 2) for first, own in pairs)
        if (repeats := query.shape[1] // heads) > 1:
            keys, values = keys.repeat_interleave(repeats, 1), values.repeat_interleave(repeats, 1)
        queries = self._in_rows(query)[:, : self.width].transpose(1, 2)
        causal = causal_lower_right(self.width, keys.shape[2])  # so no token sees the padding on its right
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


def _opening_length(lines: list[tuple[int, ...]]) -> int:
    length = len(os.path.commonprefix(lines))
    return length if length >= _WORTH_A_PASS else 0


def _attend_to_both(query: Any, opening: list[Any], own: list[Any], mask: Any, scale: float) -> torch.Tensor:
    """Attend to the opening and to a row's own tokens. A fused kernel would copy the opening for each row."""
    (first_keys, first_values), (keys, values) = ([each.float() for each in pair] for pair in (opening, own))
    with torch.autocast("cuda" if query.is_cuda else "cpu", enabled=False):  # 16 bits are too few for the scores
        scaled = query.float() * scale
        first = torch.einsum("rhqs,hcs->rhqc", scaled, first_keys[0])
        weights = torch.cat([first, (scaled @ keys.mT).masked_fill(~mask, -torch.inf)], -1).softmax(-1)
        first, rest = weights.split([first.shape[-1], keys.shape[2]], -1)
        return (torch.einsum("rhqc,hcs->rhqs", first, first_values[0]) + rest @ values).to(query.dtype)


def _own_logits(model: Any, ids: Any, positions: Any, lasts: list[int] | None, attend: Attend) -> torch.Tensor:
    """The logits of the model's own forward pass, with `attend` for its attention.

    `lasts` is a list, since a tensor would be on the first layer's GPU and is used on the last one's.
    """
    attention, model.config._attn_implementation = model.config._attn_implementation, _ATTENTION
    inputs = {"input_ids": ids[None], "position_ids": positions[None], "logits_to_keep": lasts or 0}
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
