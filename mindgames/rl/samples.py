"""What a back end learns from. A learning seat's turns make one sample for as long as each extends the last."""

import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import blake2b

import numpy as np

from mindgames.core import Episode
from mindgames.core.errors import MindgamesError


@dataclass(frozen=True, slots=True)
class Span:
    """One reply within a sample."""

    start: int
    logprobs: Sequence[float]  # the sampler's, one for each token
    advantage: float
    cut_off: bool = False  # the reply ran out of tokens
    stands_for: float = 1.0  # turns, after thinning: 0 if it was dropped. Its advantage holds this factor already

    @property
    def end(self) -> int:
        return self.start + len(self.logprobs)


@dataclass(frozen=True)
class Sample:
    """Token ids, and the spans among them that are trained on. The rest is context, and ends with the last span."""

    pieces: Sequence[Sequence[int]]  # the turns' own prompts and replies, since a copy would double a step's ids
    spans: Sequence[Span]
    opening: str = ""  # samples with the same opening go together, so that a micro-batch reads it once

    @property
    def ids(self) -> np.ndarray:
        return np.concatenate(self.pieces, dtype=np.int32)[: self.length]

    @property
    def length(self) -> int:
        return self.spans[-1].end

    @property
    def scored(self) -> np.ndarray:
        """The positions whose logits give the spans' tokens: each token is predicted at the one before it."""
        return np.concatenate([np.arange(span.start - 1, span.end - 1) for span in self.spans])

    @cached_property
    def key(self) -> tuple[tuple[tuple[int, int], ...], bytes]:
        """A key that is equal for samples which the model needs to read only once."""
        return tuple((span.start, span.end) for span in self.spans), blake2b(self.ids.data, digest_size=16).digest()

    def shortened(self, tokens: int) -> "Sample":
        """The sample, cut off after this many sampled tokens."""
        spans = []
        for span in self.spans:
            if tokens > 0:
                spans.append(replace(span, logprobs=span.logprobs[:tokens]))
            tokens -= len(span.logprobs)
        return replace(self, spans=spans)


def spans_of(samples: Iterable[Sample]) -> list[Span]:
    return [span for sample in samples for span in sample.spans]


def with_spans(samples: Iterable[Sample], wanted: Callable[[Span], object]) -> list[Sample]:
    """The samples that have a `wanted` span. Their other spans become context."""
    return [replace(sample, spans=spans) for sample in samples if (spans := list(filter(wanted, sample.spans)))]


def episode_samples(episode: Episode, advantages: Sequence[float]) -> list[Sample]:
    """The samples of the seats that learn. A turn that was not judged is only context."""
    samples, own_seats = [], episode.own_seats
    latest: dict[int, tuple[list[Sequence[int]], list[Span], int]] = {}  # by seat: its sample's pieces, spans and ids
    for number, (turn, advantage) in enumerate(zip(episode.turns, advantages, strict=True)):
        pieces, spans, length = latest.pop(turn.seat, ([], [], 0))
        if turn.seat not in own_seats or not (tokens := turn.reply.tokens):
            continue
        if not tokens.earlier:
            pieces, spans = [], []
            samples.append(Sample(pieces, spans, opening_of(turn.messages)))
        elif tokens.earlier != length:
            raise MindgamesError(
                f"turn {number + 1} of {episode.game} (seed {episode.seed}) cannot be trained on: the sampler says that"
                f" it continues {tokens.earlier} token ids, but that seat's last turn ended with {length}"
            )
        start = tokens.earlier + len(tokens.prompt)
        pieces += filter(None, (tokens.prompt, tokens.reply))
        if tokens.reply and not turn.unjudged:
            spans.append(Span(start, tokens.logprobs, advantage, turn.reply.finish_reason == "length"))
        latest[turn.seat] = pieces, spans, start + len(tokens.reply)
    return [sample for sample in samples if sample.spans]


def opening_of(messages: Sequence[dict]) -> str:
    """The system message, interned, since a step compares and pickles it for every turn."""
    return sys.intern(str(messages[0]["content"])) if messages[0]["role"] == "system" else ""
