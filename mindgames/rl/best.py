"""Which checkpoints to keep beside the latest: those that scored most on the validation deals."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Validated:
    """A checkpoint's step, and its score on the validation deals."""

    step: int
    score: float


def best_of(checkpoints: Sequence[Validated], count: int) -> list[Validated]:
    """The best checkpoints, best first. Of two that tie, the later wins, for it has learnt from more games."""
    return sorted(checkpoints, key=lambda each: (each.score, each.step), reverse=True)[:count]
