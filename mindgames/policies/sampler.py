"""Sampling many replies at once from a transformers causal language model."""

import random
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from os.path import commonprefix
from typing import Any

import torch

from mindgames.core import ContextFull, PolicyError, Sampling, Tokens
from mindgames.policies.readers import Opening, Reader, reading

DEFAULT_MAX_TOKENS = 1024
_CACHE_TOKENS = 65_536  # the most whose keys and values one batch holds
_MAX_DRAFTS = 1024  # each draft holds a few float32 copies of its logits
_UNSTATED_CONTEXT = 1_000_000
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
    opening: Opening | None = None,
) -> list[Tokens]:
    """One reply for each prompt, ending with its stop id unless it ran out of tokens.

    Log-probs are those of the temperature-scaled distribution before top-k and top-p, as a trainer computes them.
    Temperature 0 is greedy and reports them at temperature 1, which is also what None means.

    Chance comes from `seeds`, one for each prompt, so that a reply does not depend on the rest of its batch. Without
    them the seeds are drawn from torch's generator. `sampling.stop` needs `decode`.

    Calls that share an `opening` read a game's rules once in all. The weights must not change between them.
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
    stops, opening = frozenset(stop_ids), opening or Opening()

    def finished(draft: _Draft) -> bool:
        if draft.reply[-1] in stops or len(draft.reply) == draft.room:
            return True
        if not (decode and sampling.stop):
            return False
        text = decode(draft.reply)
        return any(stop in text for stop in sampling.stop)

    with evaluating(model):
        for band in _bands(drafts):
            for batch in _batches(band):
                with reading(model, opening) as reader:
                    _write(reader, batch, sampling, finished)
    return [Tokens(draft.prompt, draft.reply, draft.logprobs) for draft in drafts]


@contextmanager
def evaluating(model: Any) -> Iterator[None]:
    """In training mode, dropout is on and gradient checkpointing turns the cache off. Nested uses cost little."""
    if training := [module for module in model.modules() if module.training]:
        model.eval()
    try:
        yield
    finally:
        for module in training:
            module.training = True


@dataclass
class _Draft:
    prompt: list[int]
    room: int
    rng: random.Random
    reply: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)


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
        kept = len(opening) if draft.prompt[: len(opening)] == opening else len(commonprefix([opening, draft.prompt]))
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


def _write(reader: Reader, drafts: list[_Draft], sampling: Sampling, finished: Callable[[_Draft], bool]) -> None:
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
    logits = logits.float() if sampling.temperature in (None, 0, 1) else logits.float() / sampling.temperature
    weights, order = logits.softmax(-1), None
    # The likeliest token gives the logarithm of the softmax's divisor, with no second table of the vocabulary.
    highest, its_logprob = logits.amax(-1, keepdim=True), weights.amax(-1, keepdim=True).log()
    if its_logprob.isnan().any():
        raise PolicyError("the model's logits are not finite: its weights have diverged, or overflow in float16")
    if sampling.temperature == 0:
        ids = logits.argmax(-1, keepdim=True)
    else:
        top_k, top_p = max(sampling.top_k or 0, 0), sampling.top_p or 1.0
        if top_k or top_p < 1:
            weights, order = weights.topk(min(top_k or weights.shape[-1], weights.shape[-1]))
            ahead = weights.cumsum(-1) - weights
            weights = weights.masked_fill(ahead >= top_p * weights.sum(-1, keepdim=True), 0)
        cumulative = weights.cumsum_(-1)
        ids = torch.searchsorted(cumulative, cumulative[:, -1:] * cumulative.new_tensor(uniforms)[:, None])
        ids = ids.clamp(max=weights.shape[-1] - 1)  # a GPU's parallel sum need not be monotonic in its last bit
        ids = ids if order is None else order.gather(-1, ids)
    return ids[:, 0].tolist(), (logits.gather(-1, ids) - highest + its_logprob)[:, 0].tolist()
