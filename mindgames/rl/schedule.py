"""Which deals each step plays. All follows from the run's seed and the step, so a resumed run carries on the same."""

import random
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from mindgames.core import Deal, InputError, Seat, each_kind, training_seed
from mindgames.datasets.files import check_seats
from mindgames.rl.curriculum import Curriculum
from mindgames.rl.pool import seated


class Match(NamedTuple):
    """One episode to be played: its deal, and its place in its group."""

    deal: Deal
    repeat: int = 0


class Ancestor(NamedTuple):
    """A run that a branch's weights have come through."""

    seed: int
    trained: int  # the groups that it had been dealt by the checkpoint
    planned: int  # and would be by its end


def with_levels(deals: Sequence[Deal], curriculum: Curriculum | None) -> list[Deal]:
    """The deals, and those that a curriculum turns them into."""
    if not curriculum:
        return list(deals)
    taught = [deal for deal in deals if curriculum.teaches(deal.game)]
    return [*deals, *(replace(deal, options=deal.options | level) for deal in taught for level in curriculum.levels)]


def checked_levels(deals: Sequence[Deal], curriculum: Curriculum | None, members: Sequence[Seat] = ()) -> list[Deal]:
    """The deals with their curriculum's levels. Each kind of game is made now, so that none fails in mid-run."""
    if curriculum and not any(curriculum.teaches(deal.game) for deal in deals):
        raise InputError(f"trainer.curriculum.game is {curriculum.game}, but the run plays {deals[0].game}")
    levels = with_levels(deals, curriculum)
    for deal in each_kind(levels):
        game = deal.make()
        for table in (deal, *(seated(deal, member) for member in members)):
            check_seats(table.seats, game)
    return levels


class Schedule:
    def __init__(
        self, deals: Sequence[Deal], groups: int, seed: int, shuffle: bool = True, ancestors: Sequence[Ancestor] = ()
    ) -> None:
        """A branch draws seeds that none of its `ancestors` can, and goes on in the lap of rows that they began."""
        self._deals, self._groups, self._shuffle = deals, groups, shuffle
        self._runs = [*ancestors, Ancestor(seed, 0, 0)]
        self._seed, self._first = _own_seed(seed, len(ancestors)), sum(each.trained for each in ancestors)
        self._order: tuple[int, list[int]] = (-1, [])

    @property
    def batches_per_epoch(self) -> int:
        return max(len(self._deals) // self._groups, 1)

    def batch(self, number: int, draw: int = 0) -> list[tuple[int, Deal]]:
        """For each group, the index of its dataset row and its deal. A row with no seed gets a new one each time.

        A step's further draws take their rows by chance, and leave the order of later steps as it is.
        """
        batch, rng = [], random.Random(f"{self._seed}:{number}:{draw}")
        for group in range(self._groups):
            index = rng.randrange(len(self._deals)) if draw else self._index_at(self._position(number, group))
            deal = self._deals[index]
            if deal.seed is None:
                deal = replace(deal, seed=training_seed(self._seed, number, draw * self._groups + group))
            batch.append((index, deal))
        return batch

    def places(self, number: int, group: int) -> int:
        """How many places a group's seats rotate. It grows by one from row to row, and from lap to lap."""
        position = self._position(number, group)
        return position // len(self._deals) + self._index_at(position)

    def _position(self, number: int, group: int) -> int:
        return self._first + number * self._groups + group

    def _index_at(self, position: int) -> int:
        lap, offset = divmod(position, len(self._deals))
        if not self._shuffle:
            return offset
        if self._order[0] != lap:
            self._order = lap, self._order_of(lap)
        return self._order[1][offset]

    def _order_of(self, lap: int) -> list[int]:
        """Each run shuffles the rows that are left. Those that an ancestor played after the checkpoint come last."""
        order, played, start = list(range(len(self._deals))), set[int](), -lap * len(self._deals)
        for generation, run in enumerate(self._runs):
            left, rng = order[max(start, 0) :], random.Random(f"{_own_seed(run.seed, generation)}:{lap}")
            order[max(start, 0) :] = sorted(rng.sample(sorted(left), len(left)), key=played.__contains__)
            played.update(order[: max(start + run.planned, 0)])
            start += run.trained
        return order


def _own_seed(seed: int, generation: int) -> int:
    """A recipe's seed is below 2**31, so no two generations share one."""
    return seed + generation * 2**32
