"""The games in progress, by cookie."""

import asyncio
import logging
import secrets
import time
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace
from typing import Literal, TypeVar

from fastapi import HTTPException

from mindgames.core import Game, Reply, Turn
from mindgames.core.dialogue import grows
from mindgames.core.episode import Payoff
from mindgames.core.errors import MindgamesError
from mindgames.core.lifetime import started
from mindgames.core.loop import Referee
from mindgames.core.registry import made_again

T = TypeVar("T")
Form = Literal["tools", "gymnasium", "native"]
_SWEEP_SECONDS = 1.0

logger = logging.getLogger(__name__)


async def give_up(referee: Referee) -> None:
    """Forfeit every turn that is left."""
    referee.drop_out()
    while not referee.done:
        await referee.rule([], None)


@dataclass(slots=True)
class Session:
    referee: Referee
    resources: AsyncExitStack
    room: int  # characters that a game which keeps its conversation may still take
    form: Form
    is_second: bool = False  # the request that opened it carried the cookie of an earlier one
    is_restart: bool = False  # and that one was still in play
    last_used: float = field(default_factory=time.monotonic)
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    unplayed: int = 0  # replies in a row that ended abnormally
    paid: float = 0.0  # by Gymnasium's `/step`, in all
    _given_up: Payoff | None = None

    async def judge(self, reply: Reply) -> Turn:
        referee = self.referee
        if grows(referee.game):
            self.room -= len(reply.text)
            if self.room < 0:
                raise HTTPException(413, "the conversation is larger than a request may be; see --max-body-mb")
        turn = await referee.rule([], reply)
        self.room -= sum(len(message["content"]) for message in turn.answers or ())
        # The agent keeps the transcript. Keeping it here too would let long replies fill the memory.
        referee.turns[-1] = replace(turn, state={}, reply=Reply(""), move=None, note=None)
        return turn

    async def given_up(self) -> Payoff:
        """What this deal comes to if every turn is forfeited. It is dealt again, since the agent may yet play on."""
        if self._given_up is None:
            async with started(made_again(self.referee.game)) as again:
                await give_up(twin := Referee(again))
                self._given_up = twin.episode([""]).own
        return self._given_up

    async def close(self) -> None:
        """Close the game, after any turn in progress. Its reward has been sent, so a fault can only be logged."""
        async with self.lock:
            try:
                await self.resources.aclose()
            except MindgamesError as error:
                logger.error("%s\n%s", error, error.traceback)


class Sessions:
    """Idle sessions expire. A full table refuses new ones, since evicting a live game would corrupt its reward."""

    def __init__(self, limit: int, seconds: float, room: int) -> None:
        self._limit, self._seconds, self._room = limit, seconds, room
        self._open: OrderedDict[str, Session] = OrderedDict()  # the longest idle first
        self._starting = 0
        self._closing: set[asyncio.Task[None]] = set()

    def __len__(self) -> int:
        self._expire()
        return len(self._open)

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        """Sessions expire in the block even if no request comes, and at its end every game is closed."""

        async def sweep() -> None:
            while True:
                await asyncio.sleep(_SWEEP_SECONDS)
                self._expire()

        sweeper = asyncio.create_task(sweep())
        try:
            yield
        finally:
            sweeper.cancel()
            for key in list(self._open):
                self.close(key)
            await asyncio.gather(*self._closing)

    async def open(self, game: Game, form: Form, greeting: Callable[[Referee], T], cookie: str) -> tuple[str, T]:
        """The new session's key, and the first answer. Where that fails, no session is left."""
        if len(self) + self._starting >= self._limit:
            advice = "finish some, or raise --max-sessions"
            raise HTTPException(503, f"{self._limit:,} sessions are open; {advice}", {"Retry-After": "5"})
        self._starting += 1
        try:
            async with AsyncExitStack() as resources:
                referee = Referee(await resources.enter_async_context(started(game)))
                key, answer = secrets.token_urlsafe(18), greeting(referee)
                self._open[key] = Session(
                    referee, resources.pop_all(), self._room, form, bool(cookie), cookie in self._open
                )
        finally:
            self._starting -= 1
        return key, answer

    @asynccontextmanager
    async def using(self, key: str) -> AsyncIterator[Session | None]:
        """The session, for one request at a time. It may end while a request waits for it."""
        self._expire()
        if not (session := self._open.get(key)):
            yield None
            return
        self._open.move_to_end(key)
        session.last_used = time.monotonic()
        async with session.lock:
            yield self._open.get(key)

    def close(self, key: str) -> bool:
        """End a session, and say whether there was one. Its game is closed in the background."""
        session = self._open.pop(key, None)
        if session:
            self._closing.add(task := asyncio.create_task(session.close()))
            task.add_done_callback(self._closing.discard)
        return session is not None

    def _expire(self) -> None:
        oldest_kept = time.monotonic() - self._seconds
        while self._open and self._open[key := next(iter(self._open))].last_used < oldest_kept:
            self.close(key)
