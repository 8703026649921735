"""Which episodes an evaluation asks for."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from mindgames.core import Deal, Game, InputError, Policy
from mindgames.core.deal import seeded
from mindgames.core.errors import unknown
from mindgames.evaluation.folder import Key
from mindgames.evaluation.seating import seat
from mindgames.evaluation.summary import deal_id
from mindgames.policies.bot import BotPolicy, bot_names


class Plan:
    """The episodes asked for, and which of them are done. A deal that is listed twice gets twice the repeats.

    Arrays stand in for dictionaries of deals, so that memory hardly grows with the length of a run.
    """

    def __init__(self, deals: Iterable[Deal], repeats: int, policies: Sequence[Policy]) -> None:
        ids, setups = array("q"), dict[str, Deal]()
        self._seeds: list[int] = []
        self._setups: list[Deal] = []  # for each deal, the first that differs from it in no more than the seed
        for deal in seeded(deals):
            game = deal.make()
            setup = setups.setdefault(repr((deal.game, deal.options, deal.seats)), deal)
            if setup is deal:
                _check_table(game, seat(deal, policies))
            ids.append(deal_id(game.name, game.seed, game.options.model_dump(mode="json", exclude_none=True)))
            self._seeds.append(game.seed)
            self._setups.append(setup)
        if not ids:
            raise InputError("there is no deal to play")
        self._ids, self._rows, inverse, times = np.unique(
            ids, return_index=True, return_inverse=True, return_counts=True
        )
        for row, first in enumerate(self._rows[inverse]):
            if self._setups[row].seats != self._setups[first].seats:
                raise InputError(f"seed {self._seeds[row]} is listed with two seatings; give each its own seed")
        self.total = len(ids) * repeats
        self._starts = np.concatenate([[0], np.cumsum(times * repeats)])  # of each deal's episodes in `_done`
        self._done = bytearray(self.total)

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
                    yield Key(int(self._ids[index]), repeat), replace(self._setups[row], seed=self._seeds[row])

    def _place(self, key: Key) -> int:
        return int(self._starts[self._ids.searchsorted(key.deal)]) + key.repeat


def _check_table(game: Game, table: Sequence[Policy]) -> None:
    if len(table) not in (1, game.seats):
        raise InputError(f"{game.name} has {game.seats} seats; give 1 policy or {game.seats}, not {len(table)}")
    for policy in table:
        if isinstance(policy, BotPolicy) and policy.bot not in bot_names(game):
            raise InputError(f"{game.name}: {unknown('bot', policy.bot, bot_names(game))}")
