"""The deals that a model is measured on, and who it meets there."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import count, islice

from mindgames.core import MODEL_SEAT, Deal, InputError, Seat, each_kind, training_seed
from mindgames.core.deal import POOL_SEAT, VALIDATION_STEP
from mindgames.datasets.mixes import deals_left
from mindgames.rl.pool import seated
from mindgames.rl.settings import SELF_PLAY, TableSettings


def held_out(
    deals: Sequence[Deal], episodes: int | None, table: TableSettings = SELF_PLAY, seats: Sequence[str] = ()
) -> list[Deal]:
    """The same games in the same shares, on seeds from 0 up that no training deal names. `seats` replace theirs.

    A game with only so many deals plays each at most once, in order, and with `episodes` None it plays them all.
    """
    if episodes is None:
        return _seated([deal for kind in each_kind(deals) for deal in _unseen(kind, deals)], table, seats)
    trained = {deal.seed for deal in deals}
    chosen = _spread(deals, list(islice((seed for seed in count() if seed not in trained), episodes)))
    rows = {kind.kind: iter(_unseen(kind, deals)) for kind in each_kind(chosen) if is_finite(kind)}
    in_order = (next(rows[deal.kind], None) if deal.kind in rows else deal for deal in chosen)
    return _seated(list(filter(None, in_order)), table, seats)


def for_validation(deals: Sequence[Deal], episodes: int, table: TableSettings, seats: Sequence[str] = ()) -> list[Deal]:
    """Deals that no step trains on and no evaluation plays. Every run gets the same ones, whatever its seed."""
    return _seated(_spread(deals, [training_seed(0, VALIDATION_STEP, n) for n in range(episodes)]), table, seats)


def is_finite(deal: Deal) -> bool:
    return _count(deal) is not None


def _spread(deals: Sequence[Deal], seeds: Sequence[int]) -> list[Deal]:
    stride = max(1, len(deals) / max(len(seeds), 1))  # a long file may be sorted by game
    return [replace(deals[int(n * stride) % len(deals)], seed=seed) for n, seed in enumerate(seeds)]


def _count(deal: Deal) -> int | None:
    return deals_left(deal.game, 0, deal.options)


def _unseen(kind: Deal, deals: Sequence[Deal]) -> list[Deal]:
    if (total := _count(kind)) is None:
        raise InputError(f"evaluation.episodes is `all`, but the deals of {kind.game} never end; give a number")
    trained = {deal.seed for deal in deals if deal.kind == kind.kind}
    if trained.issuperset(range(total)):
        raise InputError(f"the dataset names all {total:,} deals of {kind.game}, so none is held out; drop its seeds")
    return [replace(kind, seed=seed) for seed in range(total) if seed not in trained]


def _seated(deals: Sequence[Deal], table: TableSettings, seats: Sequence[str]) -> list[Deal]:
    return list(map(with_opponents, at_fixed_tables(deals, table, seats)))


def at_fixed_tables(deals: Sequence[Deal], table: TableSettings, seats: Sequence[str] = ()) -> list[Deal]:
    """A measure must not move with the model, so only the pool's named members sit in, each in every seating."""
    seen, fixed = Counter[str](), []
    for deal in deals:
        deal = replace(deal, seats=tuple(map(Seat, seats))) if seats else deal
        rotates = table.rotates(deal) or bool(seats and table.rotate_seats is None)
        turn, places = divmod(seen[deal.kind], len(deal.seats) if rotates and deal.seats else 1)
        seen[deal.kind] += 1
        if POOL_SEAT in deal.seats:
            members = table.pool.named or [_yardstick(deal) if deal.competitive else Seat(MODEL_SEAT)]
            deal = seated(deal, members[turn % len(members)])
        fixed.append(deal.rotated(places))
    return fixed


def in_proportion(deals: Sequence[Deal], most: int) -> list[Deal]:
    """The first deals of each kind, with the kinds in the shares that they have."""
    totals, seen, places = Counter(deal.kind for deal in deals), Counter[str](), []
    for deal in deals:
        seen[deal.kind] += 1
        places.append((seen[deal.kind] - 0.5) / totals[deal.kind])
    return [deals[index] for index in sorted(range(len(deals)), key=places.__getitem__)[:most]]


def with_opponents(deal: Deal) -> Deal:
    """A score against oneself says nothing of skill, so a competitive game is measured against bots."""
    if deal.seats or not deal.competitive:
        return deal
    return replace(deal, seats=(Seat(MODEL_SEAT), *[_yardstick(deal)] * (deal.make().seats - 1)))


def _yardstick(deal: Deal) -> Seat:
    return Seat("bot:expert" if "expert" in deal.make().bots else "bot:random")
