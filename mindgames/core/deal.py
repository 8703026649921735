"""Which game to play, who sits where, and which seeds belong to training."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from mindgames.core.game import Game
from mindgames.core.registry import game_class, library_of, make
from mindgames.core.splits import FIRST_TRAINING_SEED, FIRST_VALIDATION_SEED

MODEL_SEAT = "model"
POOL_SEAT = "pool"  # in training, whoever the pool draws for the group
# For `training_seed`. GRPO's steps count up from 0, so it never meets the deals of these, nor they each other's.
BEFORE_TRAINING, IMITATION_STEP, SFT_STEP, VALIDATION_STEP = -1, -2, -3, -4
_KINDS_CHECKED = 16

T = TypeVar("T")


class Seat(str):
    """Who plays a seat: `model`, `pool` or a policy's spec. A model's name may be a path, so it keeps its case."""

    def __new__(cls, spec: str) -> "Seat":
        kind, colon, name = spec.strip().partition(":")
        return super().__new__(cls, f"{kind.lower()}{colon}{name.lower() if kind.lower() == 'bot' else name}")

    @property
    def kind(self) -> str:
        return self.partition(":")[0]

    @property
    def name(self) -> str:
        return self.partition(":")[2]

    @property
    def learns(self) -> bool:
        return self == MODEL_SEAT

    @property
    def is_guest(self) -> bool:
        """Another model, which does not learn. Unlike a bot, it takes memory or money."""
        return self.kind in ("hf", "openai", "mint") and bool(self.name)


@dataclass(frozen=True, slots=True)
class Deal:
    """A game, its options and a seed. With no seed, whoever plays it chooses one."""

    game: str
    seed: int | None = None
    options: dict[str, Any] = field(default_factory=dict)
    seats: tuple[Seat, ...] = ()  # empty gives the model all of them

    def __post_init__(self) -> None:
        object.__setattr__(self, "seats", tuple(map(Seat, self.seats)))

    def make(self) -> Game:
        return make(self.game, seed=self.seed or 0, **self.options)

    @property
    def competitive(self) -> bool:
        """In another library's game, the options decide."""
        return (replace(self, seed=None).make() if library_of(self.game) else game_class(self.game)).competitive

    @property
    def model_seats(self) -> list[int] | None:
        return [number for number, seat in enumerate(self.seats) if seat.learns] or None

    @property
    def guests(self) -> list[Seat]:
        return [seat for seat in self.seats if seat.is_guest]

    def rotated(self, places: int) -> "Deal":
        """The same cards, with everyone moved on by that many seats."""
        return replace(self, seats=rotated(self.seats, places))

    def seatings(self, rotates: bool) -> list["Deal"]:
        """The deal as it is, and if its seats rotate, as it is after each move."""
        return [self.rotated(places) for places in range(len(self.seats))] if rotates and self.seats else [self]

    @property
    def kind(self) -> str:
        """Equal for deals that differ only in their seeds."""
        return repr((self.game, self.options, self.seats))


def rotated(table: Sequence[T], places: int) -> tuple[T, ...]:
    return tuple(table[(seat - places) % len(table)] for seat in range(len(table)))


def each_kind(deals: Iterable[Deal]) -> list[Deal]:
    return list({deal.kind: deal for deal in deals}.values())


def some_kinds(deals: Iterable[Deal]) -> list[Deal]:
    """A few, spread over all, for a check that would take too long on each."""
    kinds = each_kind(deals)
    return kinds[:: -(-len(kinds) // _KINDS_CHECKED) or 1]


def training_seed(run_seed: int, step: int, group: int) -> int:
    """The seed that one group of one step shares. It is never a held-out seed."""
    digest = hashlib.sha256(f"{run_seed}:{step}:{group}".encode()).digest()
    return (FIRST_VALIDATION_SEED if step == VALIDATION_STEP else FIRST_TRAINING_SEED) + int.from_bytes(digest[:6])


def is_training_seed(seed: int) -> bool:
    """Validation's are among them."""
    return seed >= FIRST_TRAINING_SEED


def seeded(deals: Iterable[Deal], first_seed: int = 0) -> Iterator[Deal]:
    """Deal number i takes `first_seed + i` unless it has a seed of its own."""
    for seed, deal in enumerate(deals, first_seed):
        yield replace(deal, seed=seed) if deal.seed is None else deal
