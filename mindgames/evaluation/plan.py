"""Which episodes an evaluation asks for."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mindgames.core import Deal, Episode, Game, InputError, Options, Policy, Roster, Seat, identity
from mindgames.core.deal import POOL_SEAT, seeded
from mindgames.core.errors import GameError, validate
from mindgames.core.registry import canonical_name, game_class
from mindgames.evaluation.folder import Key
from mindgames.policies.bot import check_table


def dealt(deal: Deal) -> Game | None:
    """The deal's game, or None if it fails on this seed. Its own episode reports that, and the others play on."""
    try:
        return deal.make()
    except GameError:
        return None


def options_of(deal: Deal, game: Game | None) -> Options:
    return game.options if game else validate(game_class(deal.game).options_class, deal.options, deal.game)


def _table(deal: Deal, policies: Sequence[Policy]) -> list[Policy]:
    """The table to check. A bot stands in for each model that the deal names, since loading one takes long."""
    if len(policies) == 1 and POOL_SEAT in deal.seats:
        advice = "name a policy in its place, or give one --policy for each seat"
        raise InputError(f"a deal gives a seat to {POOL_SEAT!r}, which only training draws from; {advice}")
    seats = tuple(Seat("bot:random") if seat.is_guest else seat for seat in deal.seats)
    return Roster().table(replace(deal, seats=seats), policies)


class Plan:
    """The episodes asked for, and which of them are done. A deal that is listed twice gets twice the repeats.

    Where seats rotate, a deal has `repeats` for each seat, and everyone moves on by a seat from one to the next.
    Arrays stand in for dictionaries of deals, so that memory hardly grows with the length of a run.
    """

    def __init__(self, deals: Iterable[Deal], repeats: int, policies: Sequence[Policy], rotates: bool = False) -> None:
        ids, kinds = array("q"), dict[str, tuple[Deal, dict[str, Any]]]()
        self._classes: dict[str, type[Options]] = {}
        self._literal: dict[int, dict[str, Any]] = {}  # by recorded options, which may omit one that is None
        self._seeds: list[int] = []
        self._kinds: list[Deal] = []  # for each deal, the first that differs from it in no more than the seed
        seated = set[str]()
        for deal in seeded(deals):
            game, name = dealt(deal), canonical_name(deal.game)
            if game and deal.kind not in seated:
                check_table(game, _table(deal, policies))
                seated.add(deal.kind)
            if deal.kind not in kinds:
                given = options_of(deal, game)
                options = identity.recorded_options(given)
                kinds[deal.kind] = deal, identity.chosen_options(type(given), options)
                self._classes[identity.short_name(name)] = type(given)
                self._literal[identity.literal_deal(identity.short_name(name), 0, options)] = kinds[deal.kind][1]
            first, chosen = kinds[deal.kind]
            self._seeds.append(game.seed if game else deal.seed or 0)
            ids.append(identity.deal_id(name, self._seeds[-1], chosen))
            self._kinds.append(first)
        if not ids:
            raise InputError("there is no deal to play")
        self.kinds = [deal for deal, _ in kinds.values()]
        self.default_options = identity.default_options(next(iter(self._classes.values())))
        self._ids, self._rows, which, times = np.unique(ids, return_index=True, return_inverse=True, return_counts=True)
        for row, earliest in enumerate(self._rows[which]):
            one, other = self._kinds[row], self._kinds[earliest]
            if one is not other and (one.seats != other.seats or not identity.same_file(one.game, other.game)):
                twice = "two seatings" if one.seats != other.seats else "two files of one name"
                raise InputError(f"seed {self._seeds[row]} is listed with {twice}; give each its own seed")
        self.rotates = rotates
        if rotates:
            seatings = [len(policies if len(policies) > 1 else self._kinds[row].seats) or 1 for row in self._rows]
            if max(seatings) == 1:
                raise InputError("--rotate-seats has nobody to move; give a --policy for each seat, or rows with seats")
            times = times * seatings
        self._starts = np.concatenate([[0], np.cumsum(times * repeats)])  # of each deal's episodes in `_done`
        self.total = int(self._starts[-1])
        self._done = bytearray(self.total)

    def key(self, episode: Episode) -> Key:
        """Two ways of showing a deal are two episodes here, though a comparison pairs them."""
        name = identity.short_name(episode.game)
        chosen = identity.chosen_options(self._classes.get(name, Options), episode.options)
        chosen = self._literal.get(identity.literal_deal(name, 0, episode.options), chosen)
        return Key(identity.deal_id(episode.game, episode.seed, chosen), episode.repeat)

    def asks_for(self, key: Key) -> bool:
        index = self._ids.searchsorted(key.deal)
        known = index < len(self._ids) and self._ids[index] == key.deal
        return bool(known and 0 <= key.repeat < self._starts[index + 1] - self._starts[index])

    def is_done(self, key: Key) -> bool:
        return bool(self._done[self._place(key)])

    def mark_done(self, key: Key) -> None:
        self._done[self._place(key)] = True

    def pending(self) -> Iterator[tuple[Key, Deal]]:
        for index in self._rows.argsort():
            row = self._rows[index]
            for repeat, done in enumerate(self._done[self._starts[index] : self._starts[index + 1]]):
                if not done:
                    yield Key(int(self._ids[index]), repeat), replace(self._kinds[row], seed=self._seeds[row])

    def _place(self, key: Key) -> int:
        return int(self._starts[self._ids.searchsorted(key.deal)]) + key.repeat
