"""The division of a step's samples into micro-batches, and among ranks."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

from mindgames.rl.samples import Sample


@dataclass(frozen=True)
class MicroBatch:
    samples: Sequence[Sample]
    counts: bool = True  # False for a pass that only keeps the ranks in step, or only measures the log-prob gap

    @cached_property
    def cost(self) -> int:
        """The tokens of the micro-batch: each distinct sample, padded to the longest."""
        return len({sample.key for sample in self.samples}) * max(sample.length for sample in self.samples)


def divide(samples: Sequence[Sample], budget: int, ranks: int, filler: Sample) -> list[list[MicroBatch]]:
    """The micro-batches of each rank: as many for each, at least one, and with about as many tokens in each pass.

    A rank that makes fewer passes than another hangs both. Where samples are too few to go round, `filler` stands in.
    """
    runs = _runs(samples)
    batches = _fill(runs, budget)
    wanted = max(-(-len(batches) // ranks), 1) * ranks
    if ranks > 1:
        batches = _even_out(runs, budget, wanted)
    while len(batches) < wanted:
        batches.append(MicroBatch([filler], counts=False))
    batches.sort(key=lambda batch: -batch.cost)
    passes = [batches[start : start + ranks] for start in range(0, wanted, ranks)]
    # Dealing back and forth keeps the heavier micro-batch of each pass from always going to the first rank.
    return [[each[rank if n % 2 == 0 else -1 - rank] for n, each in enumerate(passes)] for rank in range(ranks)]


def _runs(samples: Sequence[Sample]) -> list[list[Sample]]:
    """Lists of equal samples, ordered by opening and then longest first."""
    ordered = sorted(samples, key=lambda sample: (sample.opening, -sample.length, sample.key))
    return [list(run) for _, run in groupby(ordered, lambda sample: sample.key)]


def _fill(runs: list[list[Sample]], budget: int) -> list[MicroBatch]:
    batches: list[list[Sample]] = []
    room = 0
    for run in runs:
        if room < 1 or batches[-1][0].opening != run[0].opening:
            batches.append([])
            room = budget // run[0].length
        batches[-1] += run
        room -= 1
    return [MicroBatch(batch) for batch in batches]


def _even_out(runs: list[list[Sample]], budget: int, wanted: int) -> list[MicroBatch]:
    """Fill to about the smallest budget that needs at most `wanted` micro-batches, which spreads the tokens evenly."""
    too_small, enough = 0, budget
    while enough - too_small > max(enough // 50, 1):
        middle = (too_small + enough) // 2
        if len(_fill(runs, middle)) <= wanted:
            enough = middle
        else:
            too_small = middle
    return _fill(runs, enough)
