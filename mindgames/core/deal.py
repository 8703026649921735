"""Which game to play, and which seeds belong to training."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from mindgames.core.game import Game
from mindgames.core.policy import Policy
from mindgames.core.registry import make, make_policy

MODEL_SEAT = "model"
_FIRST_TRAINING_SEED = 2**48  # evaluations count up from 0; every training seed is still exact as a JSON number


@dataclass(frozen=True, slots=True)
class Deal:
    """A game, its options and a seed. With no seed, whoever plays it chooses one."""

    game: str
    seed: int | None = None
    options: dict[str, Any] = field(default_factory=dict)
    seats: tuple[str, ...] = ()  # in training: `model` or `bot:NAME` for each seat; empty gives the model all of them

    def make(self) -> Game:
        return make(self.game, seed=self.seed or 0, **self.options)

    def table(self, model: Policy) -> list[Policy]:
        """The policies to pass to `play`: `model` in the model's seats, and bots in the rest."""
        return [model if seat == MODEL_SEAT else make_policy(seat) for seat in self.seats] or [model]


def training_seed(run_seed: int, step: int, group: int) -> int:
    """The seed that one group of one step shares. It is never a held-out seed."""
    digest = hashlib.sha256(f"{run_seed}:{step}:{group}".encode()).digest()
    return _FIRST_TRAINING_SEED + int.from_bytes(digest[:6])


def is_training_seed(seed: int) -> bool:
    return seed >= _FIRST_TRAINING_SEED


def seeded(deals: Iterable[Deal], first_seed: int = 0) -> Iterator[Deal]:
    """Deal number i takes `first_seed + i` unless it has a seed of its own."""
    for seed, deal in enumerate(deals, first_seed):
        yield replace(deal, seed=seed) if deal.seed is None else deal
