"""Answering the turns of many episodes in one call."""

import asyncio
import time
from collections.abc import Callable, Sequence, Sized

from mindgames.core import Game, Policy, Reply, Request
from mindgames.core.dialogue import waits
from mindgames.core.lifetime import any_is_starting

Answer = Callable[[list[Request]], Sequence[Reply | Exception]]
"""A reply for each request, or the exception that this request alone should raise."""

_QUIET_PASSES = 16  # passes of the event loop with no new request; an episode needs a few to end or to start
_PATIENCE_SECONDS = 30.0
_START_SECONDS = 0.5  # with no new request. A game may be waiting for the session of one that has asked
_POLL_SECONDS = 0.005


class BatchPolicy(Policy):
    """Waits until every running episode has asked, then answers them all, ordered by deal, repeat and turn.

    `answer` runs on the event loop's thread, which is the one that holds a trainer's device and process group.
    """

    def __init__(self, name: str, answer: Answer) -> None:
        self.name = name
        self._answer = answer
        self._waiting: list[tuple[Request, asyncio.Future[Reply]]] = []
        self._in_threads: list[tuple[Game, int]] = []  # answered games whose step waits, and the seat answered
        self._gathering: asyncio.Task[None] | None = None
        self._last_asked = 0.0

    async def reply(self, request: Request) -> Reply:
        future: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        self._waiting.append((request, future))
        self._last_asked = time.monotonic()
        if self._gathering is None or self._gathering.done():
            self._gathering = asyncio.create_task(self._gather())
        return await future

    async def _gather(self) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        await settle(self._waiting)
        while (self._stepping() or self._starting()) and time.monotonic() < deadline:
            await asyncio.sleep(_POLL_SECONDS)
            await settle(self._waiting)
        batch = sorted((pair for pair in self._waiting if not pair[1].done()), key=lambda pair: _order(pair[0]))
        self._waiting, self._in_threads = [], []
        if not batch:
            return
        try:
            answered = list(zip(batch, self._answer([request for request, _ in batch]), strict=True))
        except Exception as error:
            answered = [(pair, error) for pair in batch]
        for (request, future), result in answered:
            if isinstance(result, Exception):
                future.set_exception(result)
                continue
            future.set_result(result)
            if request.game.blocking or waits(request.game):
                self._in_threads.append((request.game, request.game.seat))

    def _starting(self) -> bool:
        """Whether other games are still opening their sessions. Without a wait, the first would be a batch alone."""
        is_early = time.monotonic() < self._last_asked + _START_SECONDS
        return is_early and any_is_starting() and any(not request.turn for request, _ in self._waiting)

    def _stepping(self) -> bool:
        asked = {id(request.game) for request, _ in self._waiting}
        return any(not game.done and game.seat == seat and id(game) not in asked for game, seat in self._in_threads)


async def settle(requests: Sized) -> None:
    """Let the episodes run until they add no more requests."""
    quiet = 0
    while quiet < _QUIET_PASSES:
        before = len(requests)
        await asyncio.sleep(0)
        quiet = quiet + 1 if len(requests) == before else 0


def turn_seed(request: Request) -> str:
    """A seed that depends on the turn alone, so that play repeats however it is batched or resumed."""
    return f"{request.game.seed}:{request.repeat}:{request.turn}"


def _order(request: Request) -> tuple[str, int, int, int]:
    return request.game.name, request.game.seed, request.repeat, request.turn
