"""What a game's own moves cost, such as a judge's requests, under the caps and records that paid seats have."""

import asyncio
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Protocol

from mindgames.core import Episode, Game, InputError, Policy, PolicyError, Usage, play
from mindgames.core.errors import GameError, MindgamesError
from mindgames.core.guard import name_of
from mindgames.policies.account import Account
from mindgames.policies.openai_errors import OutOfCredit, RequestFailed
from mindgames.runtime import pulse

_LOOK_EVERY = 1.0
_ROUNDING = 1e-9


class Payer(Protocol):
    """An evaluation or a training folder. A blocking game calls it from a thread of its own."""

    price: tuple[float, float] | None

    def check(self) -> None:
        """Raise if no more may be spent."""

    def pay(self, seat: str, cost: float | None, may_be_free: bool = False) -> None:
        """None is an unknown cost. It counts as nothing where it `may_be_free`, unless the user has given a cap."""


class Meter(Account):
    """For one episode. It sees each request of an `openai:` policy, and learns any other cost from `game.spent`."""

    def __init__(self, game: Game, payers: Sequence[Payer]) -> None:
        self._game, self._payers, self._name = game, payers, f"the game {name_of(game)}"
        self.price = next((payer.price for payer in payers if payer.price), None)
        self._paid, self._has_billed = 0.0, False
        self._refusal: MindgamesError | None = None

    async def play(self, table: Sequence[Policy], repeat: int = 0) -> Episode:
        game = self._game
        try:
            episode = await play(game, table, repeat=repeat, around_turn=self.turn if game.paid else nullcontext)
        finally:
            self._pay_the_rest()
        if game.paid and not self._has_billed and any(turn.error is None for turn in episode.turns):
            self._pay(self._name, 0.0 if self.price == (0, 0) else None, may_be_free=True)
        return episode

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Raises `RequestFailed` where a judge failed this turn, and `OutOfCredit` where it would fail every other."""
        self._check()
        try:
            with self.opened():
                yield
        except GameError:
            raise
        except InputError as error:
            raise OutOfCredit(str(error)) from None
        except PolicyError as error:
            raise RequestFailed(str(error), Usage()) from None  # its attempts are paid for already
        finally:
            self._pay_the_rest()
            if self._refusal:  # a game that catches it must not turn the cap into a reward
                raise self._refusal from None

    async def wait(self, seconds: float) -> None:
        pulse.beat()
        end = time.monotonic() + seconds
        self._check()
        while (left := end - time.monotonic()) > 0:
            await asyncio.sleep(min(left, _LOOK_EVERY))
            self._check()

    def billed(self, policy: str, usage: Usage, is_local: bool) -> None:
        self._pay(policy, usage.cost, is_local)

    def _check(self) -> None:
        try:
            for payer in self._payers:
                payer.check()
        except MindgamesError as refusal:
            self._refusal = refusal
            raise

    def _pay_the_rest(self) -> None:
        if _ROUNDING * self._paid < (rest := self._game.spent - self._paid) < math.inf:
            self._pay(self._name, rest, may_be_free=False)

    def _pay(self, seat: str, cost: float | None, may_be_free: bool) -> None:
        self._paid, self._has_billed = self._paid + (cost or 0.0), True
        for payer in self._payers:
            payer.pay(seat, cost, may_be_free)
