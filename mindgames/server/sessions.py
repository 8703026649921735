"""The games in progress, by cookie."""

import asyncio
import secrets
import time
from collections import OrderedDict
from dataclasses import dataclass, field, replace

from fastapi import HTTPException

from mindgames.core import Deal, Reply, Turn
from mindgames.core.episode import Payoff
from mindgames.core.identity import recorded_options
from mindgames.core.loop import Referee


@dataclass(slots=True)
class Session:
    referee: Referee
    last_used: float = field(default_factory=time.monotonic)
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    unplayed: int = 0  # replies in a row that ended abnormally
    paid: float = 0.0  # by Gymnasium's `/step`, in all
    _given_up: Payoff | None = None

    async def judge(self, reply: Reply) -> Turn:
        referee = self.referee
        turn = await referee.rule([], reply)
        # The agent keeps the transcript. Keeping it here too would let long replies fill the memory.
        referee.turns[-1] = replace(turn, state={}, reply=Reply(""), move=None, note=None)
        return turn

    async def given_up(self) -> Payoff:
        """What this deal comes to if every turn is forfeited. It is dealt again, since the agent may yet play on."""
        if self._given_up is None:
            game = self.referee.game
            twin = Referee(Deal(game.name, game.seed, recorded_options(game.options)).make())
            twin.drop_out()
            while not twin.done:
                await twin.rule([], None)
            self._given_up = twin.episode([""]).own
        return self._given_up


class Sessions:
    """Idle sessions expire. A full table refuses new ones, since evicting a live game would corrupt its reward."""

    def __init__(self, limit: int, seconds: float) -> None:
        self._limit, self._seconds = limit, seconds
        self._open: OrderedDict[str, Session] = OrderedDict()  # the longest idle first

    def __len__(self) -> int:
        self._expire()
        return len(self._open)

    def open(self, referee: Referee) -> str:
        if len(self) >= self._limit:
            advice = "finish some, or raise --max-sessions"
            raise HTTPException(503, f"{self._limit:,} sessions are open; {advice}", {"Retry-After": "5"})
        key = secrets.token_urlsafe(18)
        self._open[key] = Session(referee)
        return key

    def get(self, key: str) -> Session:
        self._expire()
        if key not in self._open:
            raise HTTPException(400, "no such session: it has ended or expired; call /seed_session or /reset first")
        self._open.move_to_end(key)
        self._open[key].last_used = time.monotonic()
        return self._open[key]

    def close(self, key: str) -> Session | None:
        self._expire()
        return self._open.pop(key, None)

    def _expire(self) -> None:
        oldest_kept = time.monotonic() - self._seconds
        while self._open and next(iter(self._open.values())).last_used < oldest_kept:
            self._open.popitem(last=False)
