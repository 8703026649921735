"""The deals that a model is measured on, and who it meets there."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import count, islice

from mindgames.core import MODEL_SEAT, Deal, Seat, game_class


def held_out(deals: Sequence[Deal], episodes: int) -> list[Deal]:
    """The same games in the same shares, on seeds from 0 up that no training deal names."""
    trained = {deal.seed for deal in deals}
    seeds = islice((seed for seed in count() if seed not in trained), episodes)
    stride = max(1, len(deals) / max(episodes, 1))  # a long file may be sorted by game
    return [_with_opponents(replace(deals[int(n * stride) % len(deals)], seed=seed)) for n, seed in enumerate(seeds)]


def in_proportion(deals: Sequence[Deal], most: int) -> list[Deal]:
    """The first deals of each kind, with the kinds in the shares that they have."""
    totals, seen, places = Counter(deal.kind for deal in deals), Counter[str](), []
    for deal in deals:
        seen[deal.kind] += 1
        places.append((seen[deal.kind] - 0.5) / totals[deal.kind])
    return [deals[index] for index in sorted(range(len(deals)), key=places.__getitem__)[:most]]


def _with_opponents(deal: Deal) -> Deal:
    """A score against oneself says nothing of skill, so a competitive game is measured against bots."""
    kind = game_class(deal.game)
    if deal.seats or not kind.competitive:
        return deal
    opponent = Seat("bot:expert" if "expert" in kind.bots else "bot:random")
    return replace(deal, seats=(Seat(MODEL_SEAT), *[opponent] * (deal.make().seats - 1)))
