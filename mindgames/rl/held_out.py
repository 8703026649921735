"""The deals that a model is measured on, and who it meets there."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count, islice

from mindgames.core import MODEL_SEAT, Deal, InputError, Seat, each_kind, training_seed
from mindgames.core.deal import POOL_SEAT, VALIDATION_STEP
from mindgames.core.splits import Part
from mindgames.datasets.mixes import deals_left
from mindgames.rl.pool import seated
from mindgames.rl.seen import Seen
from mindgames.rl.settings import SELF_PLAY, TableSettings


def held_out(
    deals: Sequence[Deal],
    episodes: int | None,
    table: TableSettings = SELF_PLAY,
    seats: Sequence[str] = (),
    seen: Seen | None = None,
) -> list[Deal]:
    """The same games in the same shares, on seeds from 0 up that no training deal names. `seats` replace theirs.

    A game with only so many deals plays each at most once, in order, and with `episodes` None it plays them all.
    """
    seen = seen or Seen(deals)
    if episodes is None:
        chosen = each_kind(deals)
        found = [deal for kind in chosen for deal in _unseen(kind, deals, seen)]
    else:
        trained = {deal.seed for deal in (*deals, *seen.deals)}
        chosen = _spread(deals, list(islice((seed for seed in count() if seed not in trained), episodes)))
        rows = {kind.kind: _unseen(kind, deals, seen) for kind in each_kind(chosen) if _count(kind) is not None}
        in_order = (next(rows[deal.kind], None) if deal.kind in rows else deal for deal in chosen)
        found = list(seen.avoided(filter(None, in_order)))
    return _seated(of_each_kind(found, chosen), table, seats)


def for_validation(
    deals: Sequence[Deal], episodes: int, table: TableSettings, seats: Sequence[str] = (), seen: Seen | None = None
) -> list[Deal]:
    """Deals that no step trains on and no evaluation plays. Every run gets the same ones, whatever its seed."""
    chosen = _spread(deals, [training_seed(0, VALIDATION_STEP, n) for n in range(episodes)])
    return _seated(list((seen or Seen(deals)).avoided(chosen, Part.VALIDATION)), table, seats)


def of_each_kind(found: list[Deal], wanted: Sequence[Deal]) -> list[Deal]:
    kinds = {deal.kind for deal in found}
    for deal in (deal for deal in wanted if deal.kind not in kinds):
        raise InputError(
            f"training may ask every question of {deal.game}, so none is held out; give it more questions, measure"
            " others with evaluation.options, drop the dataset's seeds if it has any, or set evaluation.episodes=0."
            " If your task's questions differ only in what its tools find, show that in its question_key()"
        )
    return found


def _spread(deals: Sequence[Deal], seeds: Sequence[int]) -> list[Deal]:
    stride = max(1, len(deals) / max(len(seeds), 1))  # a long file may be sorted by game
    return [replace(deals[int(n * stride) % len(deals)], seed=seed) for n, seed in enumerate(seeds)]


def _count(deal: Deal) -> int | None:
    return deals_left(deal.game, 0, deal.options)


def _unseen(kind: Deal, deals: Sequence[Deal], seen: Seen) -> Iterator[Deal]:
    if (total := _count(kind)) is None:
        raise InputError(f"evaluation.episodes is `all`, but the deals of {kind.game} never end; give a number")
    trained = {deal.seed for deal in (*deals, *seen.deals) if deal.kind == kind.kind}
    return (deal for deal in seen.rows(kind, total) if deal.seed not in trained)


def _seated(deals: Sequence[Deal], table: TableSettings, seats: Sequence[str]) -> list[Deal]:
    return list(map(with_opponents, at_fixed_tables(deals, table, seats)))


def at_fixed_tables(deals: Sequence[Deal], table: TableSettings, seats: Sequence[str] = ()) -> list[Deal]:
    """A measure must not move with the model, so only the pool's named members sit in, each in every seating."""
    seen, fixed = Counter[str](), []
    for deal in deals:
        deal = replace(deal, seats=tuple(map(Seat, seats))) if seats else deal
        seatings = deal.seatings(table.rotates(deal) or bool(seats and table.rotate_seats is None))
        turn, places = divmod(seen[deal.kind], len(seatings))
        seen[deal.kind] += 1
        deal = seatings[places]
        if POOL_SEAT in deal.seats:
            members = table.pool.named or [_yardstick(deal) if deal.competitive else Seat(MODEL_SEAT)]
            deal = seated(deal, members[turn % len(members)])
        fixed.append(deal)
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
