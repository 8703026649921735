"""Which episodes an evaluation asks for."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from mindgames.core import Deal, InputError, Policy
from mindgames.core.errors import unknown
from mindgames.evaluation.folder import Key
from mindgames.evaluation.seating import seat, seeded
from mindgames.evaluation.summary import deal_id
from mindgames.policies.bot import BotPolicy, bot_names


class Plan:
    """The episodes asked for, and which of them are done. A deal that is listed twice gets twice the repeats."""

    def __init__(self, deals: Iterable[Deal], repeats: int, policies: Sequence[Policy]) -> None:
        self.total = 0
        self._deals: dict[int, Deal] = {}
        self._repeats = repeats
        self._further: Counter[int] = Counter()
        self._done: dict[int, int] = {}  # a bit for each repeat
        for deal in seeded(deals):
            game, table = deal.make(), seat(deal, policies)
            if len(table) not in (1, game.seats):
                raise InputError(f"{game.name} has {game.seats} seats; give 1 policy or {game.seats}, not {len(table)}")
            for bot in (policy.bot for policy in table if isinstance(policy, BotPolicy)):
                if bot not in bot_names(game):
                    raise InputError(f"{game.name}: {unknown('bot', bot, bot_names(game))}")
            number = deal_id(game.name, game.seed, game.options.model_dump(mode="json", exclude_none=True))
            if number in self._deals:
                if deal.seats != self._deals[number].seats:
                    raise InputError(
                        f"{game.name} seed {game.seed} is listed with two seatings; give each its own seed"
                    )
                self._further[number] += repeats
            self._deals[number] = deal
            self.total += repeats
        if not self.total:
            raise InputError("there is no deal to play")

    def asks_for(self, key: Key) -> bool:
        return key.deal in self._deals and 0 <= key.repeat < self._repeats + self._further[key.deal]

    def is_done(self, key: Key) -> bool:
        return bool(self._done.get(key.deal, 0) >> key.repeat & 1)

    def mark_done(self, key: Key) -> None:
        self._done[key.deal] = self._done.get(key.deal, 0) | 1 << key.repeat

    def pending(self) -> Iterator[tuple[Key, Deal]]:
        for number, deal in self._deals.items():
            keys = (Key(number, repeat) for repeat in range(self._repeats + self._further[number]))
            yield from ((key, deal) for key in keys if not self.is_done(key))
