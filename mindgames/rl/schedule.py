"""Which deals each step plays. All follows from the run's seed and the step, so a resumed run carries on the same."""

import itertools
import random
from collections.abc import Sequence
from dataclasses import replace

from mindgames.core import Deal, training_seed


class Schedule:
    def __init__(self, rows: Sequence[Deal], groups: int, seed: int, shuffle: bool = True) -> None:
        self._rows, self._groups, self._seed, self._shuffle = rows, groups, seed, shuffle
        self._order: tuple[int, list[int]] = (-1, [])

    @property
    def batches_per_epoch(self) -> int:
        return max(len(self._rows) // self._groups, 1)

    def batch(self, number: int) -> list[tuple[int, Deal]]:
        """For each group, the index of its dataset row and its deal. A row with no seed gets a new one each time."""
        batch = []
        for group in range(self._groups):
            index = self._row_at(number * self._groups + group)
            deal = self._rows[index]
            if deal.seed is None:
                deal = replace(deal, seed=training_seed(self._seed, number, group))
            batch.append((index, deal))
        return batch

    def held_out(self, count: int) -> list[Deal]:
        """The rows' games on the first seeds that no row trains on."""
        pinned = {deal.seed for deal in self._rows}
        seeds = (seed for seed in itertools.count() if seed not in pinned)
        rows = random.Random(0).sample(self._rows, min(count, len(self._rows)))
        return [replace(deal, seed=next(seeds)) for deal in itertools.islice(itertools.cycle(rows), count)]

    def _row_at(self, position: int) -> int:
        lap, offset = divmod(position, len(self._rows))
        if not self._shuffle:
            return offset
        if self._order[0] != lap:
            indices = range(len(self._rows))
            self._order = lap, random.Random(f"{self._seed}:{lap}").sample(indices, len(indices))
        return self._order[1][offset]
