"""Charges the requests of a seat's turn, or of a paid game's own moves, to budgets."""

import asyncio
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

from mindgames.core import Episode, Game, InputError, Outage, Policy, PolicyError, Usage, play
from mindgames.core.errors import GameError, MindgamesError
from mindgames.core.guard import name_of
from mindgames.policies.account import Account, open_account
from mindgames.policies.openai_errors import OutOfCredit, RequestFailed
from mindgames.rl.budget import Budget
from mindgames.runtime import pulse

_LOOK_EVERY = 0.25
_ROUNDING = 1e-9


class Meter(Account):
    """An account that also charges the one that was open when it was made, such as an evaluation's."""

    def __init__(self, *budgets: Budget) -> None:
        self._budgets, self._outer = budgets, open_account()
        self.left_out = self._outer.left_out
        self.price = next((budget.price for budget in budgets if budget.price), None)
        self.paid: float | None = None  # until something is billed
        self._refusal: MindgamesError | None = None

    def check(self) -> None:
        try:
            for budget in self._budgets:
                budget.check()
            self._outer.check()
        except MindgamesError as refusal:
            self._refusal = refusal
            raise

    async def wait(self, seconds: float) -> None:
        pulse.beat()  # a policy's attempts bound an outage, so it is no stall
        end = time.monotonic() + seconds
        self.check()
        while (left := end - time.monotonic()) > 0:
            await asyncio.sleep(min(left, _LOOK_EVERY))  # no event: a stop may come from another thread or process
            self.check()

    def billed(self, payee: str, cost: float | None, *, may_be_free: bool = False, wasted: bool = False) -> None:
        self.paid = (self.paid or 0.0) + (cost or 0.0)
        for budget in self._budgets:
            budget.bill(payee, cost)
            budget.watch(payee, cost, may_be_free)
        self._outer.billed(payee, cost, may_be_free=may_be_free, wasted=wasted)

    def note(self, text: str, left_out: str | None = None) -> None:
        self._outer.note(text, left_out)


class GameMeter(Meter):
    """The meter of one episode. It sees each `openai:` request, and learns any other cost from `game.spent`."""

    def __init__(self, game: Game, *budgets: Budget) -> None:
        super().__init__(*budgets)
        self._game, self._name = game, f"the game {name_of(game)}"

    async def play(self, table: Sequence[Policy], repeat: int = 0) -> Episode:
        game = self._game
        try:
            episode = await play(game, table, repeat=repeat, around_turn=self.turn if game.paid else nullcontext)
        finally:
            self._bill_the_rest()
        if game.paid and self.paid is None and any(turn.error is None for turn in episode.turns):
            self.billed(self._name, 0.0 if self.price == (0, 0) else None, may_be_free=True)
        return episode

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Raises `RequestFailed` where a judge failed this turn, and `OutOfCredit` where it would fail every other."""
        self.check()
        try:
            with self.opened():
                yield
        except (GameError, Outage):
            raise
        except InputError as error:
            raise OutOfCredit(str(error)) from None
        except PolicyError as error:
            raise RequestFailed(str(error), Usage()) from None  # its attempts are paid for already
        finally:
            self._bill_the_rest()
            if self._refusal:  # a game that catches it must not turn the cap into a reward
                raise self._refusal from None

    def _bill_the_rest(self) -> None:
        paid = self.paid or 0.0
        if _ROUNDING * paid < (rest := self._game.spent - paid) < math.inf:
            self.billed(self._name, rest)
