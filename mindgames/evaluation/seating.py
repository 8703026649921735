"""Who sits where, and which seed a deal gets."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from mindgames.core import Deal, Policy


def seeded(deals: Iterable[Deal], first_seed: int = 0) -> Iterator[Deal]:
    """Deal number i takes `first_seed + i` unless it has a seed of its own."""
    for seed, deal in enumerate(deals, first_seed):
        yield replace(deal, seed=seed) if deal.seed is None else deal


def seat(deal: Deal, policies: Sequence[Policy]) -> list[Policy]:
    """A lone policy leaves to bots the seats that the deal gives them. One policy for each seat overrides the deal."""
    return deal.table(policies[0]) if len(policies) == 1 else list(policies)
