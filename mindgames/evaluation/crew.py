"""The workers of one command, and all that stops them. Runs that share a crew share its cap on spend."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator

from mindgames.core import PolicyError, Usage
from mindgames.core.errors import GameError, MindgamesError
from mindgames.evaluation.folder import FAILURES_FILE
from mindgames.evaluation.ledger import Ledger
from mindgames.evaluation.progress import Progress
from mindgames.policies.account import UNPRICED_IN_A_ROW
from mindgames.policies.openai_errors import OutOfCredit
from mindgames.rl.meter import Payer
from mindgames.runtime.waiting import all_or_none

_FAILURES_IN_A_ROW = 20  # or a failure for every worker, if that is more: then the fault is not in any one episode
_LOOK_EVERY = 0.25

Attempt = Callable[[], Awaitable[None]]
"""Plays one episode and stores it."""


class _Stopping(MindgamesError):
    """Leaves an episode at its next request. Its journal keeps it."""


class Crew:
    def __init__(
        self,
        progress: Progress,
        workers: int,
        max_cost: float | None = None,
        price: tuple[float, float] | None = None,
        till: Payer | None = None,
    ) -> None:
        """`price` is that of a game's judge, and `till` that of the training run which this evaluation is part of."""
        self.progress, self.price, self._till = progress, price, till
        self._workers, self._max_cost = workers, max_cost
        self._error: str | None = None
        self._unpriced: Counter[str] = Counter()
        self._failures_in_a_row = 0

    @property
    def left(self) -> int:
        return self.progress.total - self.progress.finished

    def shortfall(self) -> str:
        """Why some episodes are left, and what to do about it."""
        progress = self.progress
        reason = progress.stopping or f"{progress.failed} failed (see {FAILURES_FILE}), the last with: {self._error}"
        done = f"{progress.finished} of {progress.total} episodes are finished"
        return f"{done}; {reason}\nRun the same command to continue; no paid turn is lost."

    async def work_through(self, attempts: Iterator[Attempt]) -> None:
        await all_or_none(self._work(attempts) for _ in range(min(self._workers, self.left)))

    async def wait(self, seconds: float = 0.0) -> None:
        """Return when a request may be sent. A stop ends the wait."""
        end = time.monotonic() + seconds
        self.check()
        while (left := end - time.monotonic()) > 0:
            await asyncio.sleep(min(left, _LOOK_EVERY))  # no event, since a stop may come from a judge's thread
            self.check()

    def payers(self, ledger: Ledger) -> list[Payer]:
        """Those who pay for a game's own moves."""
        return [_Budget(self, ledger), *([self._till] if self._till else [])]

    def answered(self) -> None:
        self._failures_in_a_row = 0

    def watch_price(self, policy: str, usage: Usage | None) -> None:
        if policy.startswith("openai:"):
            self.watch_cost(policy, usage.cost if usage else None)

    def watch_cost(self, seat: str, cost: float | None) -> None:
        self._unpriced[seat] = self._unpriced[seat] + 1 if cost is None else 0
        if self._max_cost is not None and self._unpriced[seat] >= UNPRICED_IN_A_ROW:
            self._stop(f"{seat} reports no cost, so the cap on spend cannot hold; give --price, as 0 0 if it is free")

    async def _work(self, attempts: Iterator[Attempt]) -> None:
        failure_limit = max(self._workers, _FAILURES_IN_A_ROW)
        for attempt in attempts:
            try:
                await attempt()
                self.answered()
            except _Stopping:
                pass
            except OutOfCredit as error:
                self._stop(str(error))
            except GameError as error:  # it says nothing of the other deals, however many fail in a row
                self._fail(error)
            except PolicyError as error:
                self._fail(error)
                self._failures_in_a_row += 1
                if self._failures_in_a_row >= failure_limit:
                    self._stop(f"{failure_limit} in a row failed, the last with: {error}")
            if self.progress.stopping:
                return
            await asyncio.sleep(0)  # bots never wait, and the display and Ctrl-C need the event loop

    def _fail(self, error: Exception) -> None:
        self.progress.failed += 1
        self._error = str(error)

    def check(self) -> None:
        if self._max_cost is not None and (self.progress.spent or 0.0) >= self._max_cost:
            self._stop(f"the spend has reached the cap of {self._max_cost:g}; raise --max-cost")
        if self.progress.stopping:
            raise _Stopping

    def _stop(self, reason: str) -> None:
        """Send nothing more, but wait for the replies on their way, since those are being paid for."""
        self.progress.stopping = self.progress.stopping or reason


class _Budget:
    def __init__(self, crew: Crew, ledger: Ledger) -> None:
        self._crew, self._ledger, self.price = crew, ledger, crew.price

    def check(self) -> None:
        self._crew.check()

    def pay(self, seat: str, cost: float | None, may_be_free: bool = False) -> None:
        self._ledger.bill(cost)
        self._crew.watch_cost(seat, cost)
