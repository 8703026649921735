"""What a back end learns from: one sample for each turn of a learning seat."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import blake2b

import numpy as np

from mindgames.core import Episode, Tokens


@dataclass(frozen=True)
class Sample:
    tokens: Tokens
    advantage: float
    cut_off: bool = False  # the reply ran out of tokens
    opening: str = ""  # samples with the same opening go together, so that a micro-batch reads it once

    @property
    def ids(self) -> np.ndarray:
        return np.concatenate([self.tokens.prompt, self.tokens.reply], dtype=np.int32)

    @property
    def length(self) -> int:
        return len(self.tokens.prompt) + len(self.tokens.reply)

    @cached_property
    def key(self) -> tuple[int, bytes]:
        """Equal for samples that the model needs to read only once."""
        return len(self.tokens.prompt), blake2b(self.ids.data, digest_size=16).digest()

    def shortened(self, reply_tokens: int) -> "Sample":
        tokens = self.tokens
        return replace(self, tokens=Tokens(tokens.prompt, tokens.reply[:reply_tokens], tokens.logprobs[:reply_tokens]))


def episode_samples(episode: Episode, advantages: Sequence[float]) -> list[Sample]:
    """A seat that does not learn gives none, whatever its replies hold. Nor does a turn that was not judged."""
    return [
        Sample(turn.reply.tokens, advantage, turn.reply.finish_reason == "length", _opening(turn.messages))
        for turn, advantage in zip(episode.turns, advantages, strict=True)
        if turn.seat in episode.own_seats and turn.reply.tokens and turn.reply.tokens.reply and not turn.unjudged
    ]


def _opening(messages: Sequence[dict]) -> str:
    """One object for equal texts, since a step compares and pickles it for every turn."""
    return sys.intern(str(messages[0]["content"])) if messages[0]["role"] == "system" else ""
