"""Sampling many replies at once from a transformers causal language model."""

import inspect
import os.path
import random
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from mindgames.core import ContextFull, PolicyError, Sampling, Tokens

DEFAULT_MAX_TOKENS = 1024
_CACHE_TOKENS = 65_536  # the most whose keys and values one batch holds
_MAX_DRAFTS = 1024  # each draft holds a few float32 copies of its logits
_UNSTATED_CONTEXT = 1_000_000
_SHARING_FAMILIES = {"llama", "qwen2", "qwen3"}
_WORTH_A_PASS = 8  # tokens of a shared opening that pay for one more call of the model
_WORTH_A_BATCH = 2048  # prompt tokens that must be saved to pay for one more decoding loop


def context_length(model: Any) -> int:
    """The most tokens that a prompt and its reply may hold together."""
    return getattr(model.config.get_text_config(), "max_position_embeddings", None) or _UNSTATED_CONTEXT


def sample(
    model: Any,
    prompts: Sequence[list[int]],
    sampling: Sampling,
    stop_ids: Collection[int],
    *,
    seeds: Sequence[int | str] | None = None,
    decode: Callable[[list[int]], str] | None = None,
    context: int | None = None,
) -> list[Tokens]:
    """One reply for each prompt, ending with its stop id unless it ran out of tokens.

    Log-probs are those of the temperature-scaled distribution before top-k and top-p, as a trainer computes them.
    Temperature 0 is greedy and reports them at temperature 1, which is also what None means.

    Chance comes from `seeds`, one for each prompt, so that a reply does not depend on the rest of its batch. Without
    them the seeds are drawn from torch's generator. `sampling.stop` needs `decode`.
    """
    if sampling.stop and decode is None:
        raise ValueError("stop strings need `decode`")
    context = min(context or _UNSTATED_CONTEXT, context_length(model))
    if any(len(prompt) >= context for prompt in prompts):
        raise ContextFull(f"a prompt of {max(map(len, prompts))} tokens leaves no room in a context of {context}")
    if seeds is None:
        seeds = torch.randint(2**62, (len(prompts),)).tolist()
    most = sampling.max_tokens or DEFAULT_MAX_TOKENS
    drafts = [_Draft(p, min(most, context - len(p)), random.Random(s)) for p, s in zip(prompts, seeds, strict=True)]
    stops = frozenset(stop_ids)

    def finished(draft: _Draft) -> bool:
        if draft.reply[-1] in stops or len(draft.reply) == draft.room:
            return True
        if not (decode and sampling.stop):
            return False
        text = decode(draft.reply)
        return any(stop in text for stop in sampling.stop)

    reader = _SharingReader if _can_share(model) else _Reader
    training = [module for module in model.modules() if module.training]
    model.eval()  # in training mode, dropout is on and gradient checkpointing turns the cache off
    try:
        with torch.no_grad():
            for band in _bands(drafts):
                for batch in _batches(band):
                    _write(reader(model), batch, sampling, finished)
    finally:
        for module in training:
            module.training = True
    return [Tokens(draft.prompt, draft.reply, draft.logprobs) for draft in drafts]


@dataclass
class _Draft:
    prompt: list[int]
    room: int
    rng: random.Random
    reply: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)


def _can_share(model: Any) -> bool:
    """Sharing leaves padding between the opening and the rest, which a sliding window or a recurrence would count."""
    config = model.config
    full_attention = set(getattr(config, "layer_types", None) or ()) <= {"full_attention"}
    masks_anywhere = config._attn_implementation in ("sdpa", "eager")
    return config.model_type in _SHARING_FAMILIES and full_attention and masks_anywhere


def _shared_length(prompts: Sequence[Any]) -> int:
    return len(os.path.commonprefix(prompts))


def _bands(drafts: list[_Draft]) -> Iterator[list[_Draft]]:
    """Set apart prompts so much longer than the rest that padding all to their length would cost more."""
    band: list[_Draft] = []
    for draft in sorted(drafts, key=lambda draft: len(draft.prompt)):
        jump = len(draft.prompt) - len(band[-1].prompt) if band else 0
        if jump > len(draft.prompt) / 3 and jump * len(band) > _WORTH_A_BATCH:
            yield band
            band = []
        band.append(draft)
    yield band


def _batches(drafts: list[_Draft]) -> Iterator[list[_Draft]]:
    """Cut the drafts into batches that fit in memory, keeping apart prompts that open with different long rules."""
    batch: list[_Draft] = []
    opening: list[int] = []
    longest = room = 0
    for draft in sorted(drafts, key=lambda draft: draft.prompt):
        kept = len(opening) if draft.prompt[: len(opening)] == opening else _shared_length([opening, draft.prompt])
        longest, room = max(longest, len(draft.prompt)), max(room, draft.room)
        too_big = len(batch) == _MAX_DRAFTS or (len(batch) + 1) * (longest + room) > _CACHE_TOKENS
        other_rules = kept < len(opening) / 4 and (len(opening) - kept) * len(batch) > _WORTH_A_BATCH
        if batch and (too_big or other_rules):
            yield batch
            batch, longest, room = [], len(draft.prompt), draft.room
        opening = opening[:kept] if batch else draft.prompt
        batch.append(draft)
    if batch:
        yield batch


def _write(reader: "_Reader", drafts: list[_Draft], sampling: Sampling, finished: Callable[[_Draft], bool]) -> None:
    logits = reader.start([draft.prompt for draft in drafts])
    while True:
        ids, logprobs = _draw(logits, sampling, [1 - draft.rng.random() for draft in drafts])
        for draft, token, logprob in zip(drafts, ids, logprobs, strict=True):
            draft.reply.append(token)
            draft.logprobs.append(logprob)
        going = [index for index, draft in enumerate(drafts) if not finished(draft)]
        if not going:
            return
        drafts = [drafts[index] for index in going]
        logits = reader.advance(going, [ids[index] for index in going])


def _draw(logits: torch.Tensor, sampling: Sampling, uniforms: list[float]) -> tuple[list[int], list[float]]:
    """Invert each draft's cumulative distribution at its uniform, which lies in (0, 1] and so lands on some mass."""
    logprobs = (logits.float() / (sampling.temperature or 1.0)).log_softmax(-1)
    if logprobs[:, 0].isnan().any():
        raise PolicyError("the model's logits are not finite: its weights have diverged, or overflow in float16")
    if sampling.temperature == 0:
        ids = logprobs.argmax(-1, keepdim=True)
    else:
        weights, order = logprobs.exp(), None
        top_k, top_p = max(sampling.top_k or 0, 0), sampling.top_p or 1.0
        if top_k or top_p < 1:
            weights, order = weights.topk(min(top_k or weights.shape[-1], weights.shape[-1]))
            ahead = weights.cumsum(-1) - weights
            weights = weights.masked_fill(ahead >= top_p * weights.sum(-1, keepdim=True), 0)
        cumulative = weights.cumsum(-1)
        ids = torch.searchsorted(cumulative, cumulative[:, -1:] * cumulative.new_tensor(uniforms)[:, None])
        ids = ids.clamp(max=weights.shape[-1] - 1)  # a GPU's parallel sum need not be monotonic in its last bit
        ids = ids if order is None else order.gather(-1, ids)
    return ids[:, 0].tolist(), logprobs.gather(-1, ids)[:, 0].tolist()


class _Reader:
    """Feeds a batch to any model: prompts padded on the left, and finished drafts carried along unread."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.device = model.get_input_embeddings().weight.device
        self.cache: Any = None
        self.mask = torch.empty(0)
        self.live: list[int] = []
        base = model.get_base_model() if hasattr(model, "get_base_model") else model
        self.last_only = {"logits_to_keep": 1} if "logits_to_keep" in inspect.signature(base.forward).parameters else {}

    def start(self, prompts: list[list[int]]) -> torch.Tensor:
        """Read the prompts, and return the logits of each reply's first token."""
        self.live = list(range(len(prompts)))
        ids, self.mask = self._pad(prompts)
        return self._forward(ids)

    def advance(self, going: list[int], tokens: list[int]) -> torch.Tensor:
        """Keep the `going` drafts of the last answer, read a token for each, and return their next logits."""
        self.live = [self.live[index] for index in going]
        ids = self.mask.new_zeros(len(self.mask), 1)
        ids[self.live, 0] = ids.new_tensor(tokens)
        read = torch.zeros_like(ids)
        read[self.live] = 1
        self.mask = torch.cat([self.mask, read], 1)
        return self._forward(ids)[self.live]

    def _pad(self, prompts: Sequence[Sequence[int]]) -> tuple[torch.Tensor, torch.Tensor]:
        width = max(map(len, prompts))
        ids = torch.tensor([[-1] * (width - len(prompt)) + list(prompt) for prompt in prompts], device=self.device)
        return ids.clamp(min=0), (ids >= 0).long()

    def _forward(self, ids: torch.Tensor) -> torch.Tensor:
        positions = (self.mask.cumsum(1)[:, -ids.shape[1] :] - 1).clamp(min=0)
        inputs = {"input_ids": ids, "attention_mask": self.mask, "position_ids": positions}
        output = self.model(**inputs, past_key_values=self.cache, use_cache=True, **self.last_only)
        self.cache = output.past_key_values
        return output.logits[:, -1]


class _SharingReader(_Reader):
    """Reads the common opening once and each distinct prompt once, and drops drafts as they finish."""

    def start(self, prompts: list[list[int]]) -> torch.Tensor:
        distinct: dict[tuple[int, ...], int] = {}
        copies = [distinct.setdefault(tuple(prompt), len(distinct)) for prompt in prompts]
        shared = min(_shared_length(list(distinct)), min(map(len, distinct)) - 1)
        if len(distinct) == 1 or shared < _WORTH_A_PASS:
            shared = 0
        ids, mask = self._pad([prompt[shared:] for prompt in distinct])
        if shared:
            super().start([prompts[0][:shared]])
            self._select([0] * len(distinct))
            mask = torch.cat([self.mask, mask], 1)
        self.mask = mask
        logits = self._forward(ids)
        if len(distinct) < len(prompts):
            self._select(copies)
            logits = logits[copies]
        return logits

    def advance(self, going: list[int], tokens: list[int]) -> torch.Tensor:
        if len(going) < len(self.mask):
            self._select(going)
        self.mask = torch.nn.functional.pad(self.mask, (0, 1), value=1)
        return self._forward(self.mask.new_tensor(tokens)[:, None])

    def _select(self, drafts: list[int]) -> None:
        index = self.mask.new_tensor(drafts)
        self.cache.reorder_cache(index)  # this one moves the index to each layer's device
        self.mask = self.mask[index]
