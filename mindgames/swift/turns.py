"""Playing a trainer's own share of the games, with one sampler for the learner's turns and those of frozen seats."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from itertools import count
from typing import Any, NamedTuple

from mindgames.core import MODEL_SEAT, Episode, Policy, Reply, Request, Seat
from mindgames.policies.batch import BatchPolicy, settle, turn_seed
from mindgames.policies.renderer import Prompt, Renderer
from mindgames.rl.budget import SeatLost
from mindgames.rl.guests import Guests
from mindgames.rl.schedule import Match
from mindgames.runtime.waiting import all_or_none, seldom_collecting


class Decoding(NamedTuple):
    """How a seat's prompts are written, and ms-swift's `RequestConfig` for its replies."""

    renderer: Renderer
    config: Any


class Decodings(NamedTuple):
    own: Decoding
    frozen: Decoding  # it differs only in held-out games

    def of(self, frozen: str | None) -> Decoding:
        return self.frozen if frozen else self.own


class TokenRequest(NamedTuple):
    prompt: Prompt
    chance: str  # the turn's own seed
    frozen: str | None  # the model or adapter that answers, unless the learner does


Respond = Callable[[str | None, Request], Awaitable[Reply]]
"""Answers a turn of a frozen model or adapter, or with None of the learner."""


def _encoded(decodings: Decodings, frozen: str | None, request: Request) -> TokenRequest:
    return TokenRequest(decodings.of(frozen).renderer.prompt(request), turn_seed(request), frozen)


def in_batches(decodings: Decodings, complete: Callable[[list[TokenRequest]], list[Reply]]) -> Respond:
    """Answer turns with a sampler that writes all the replies of a batch together."""
    asks: dict[int, TokenRequest] = {}
    batches = BatchPolicy(MODEL_SEAT, lambda requests: complete([asks.pop(id(request)) for request in requests]))

    async def respond(frozen: str | None, request: Request) -> Reply:
        asks[id(request)] = _encoded(decodings, frozen, request)
        return await batches.reply(request)

    return respond


class Stream:
    """Feeds a sampler that takes new turns while it writes others. `advance` returns the replies that have ended."""

    def __init__(self, decodings: Decodings, advance: Callable[[dict[int, TokenRequest]], dict[int, Reply]]) -> None:
        self._decodings, self._advance, self._numbers = decodings, advance, count()
        self._new: dict[int, TokenRequest] = {}
        self._open: dict[int, asyncio.Future[Reply]] = {}
        self._driving: asyncio.Task[None] | None = None

    async def respond(self, frozen: str | None, request: Request) -> Reply:
        number = next(self._numbers)
        self._new[number] = _encoded(self._decodings, frozen, request)
        future = self._open[number] = asyncio.get_running_loop().create_future()
        if self._driving is None or self._driving.done():
            self._driving = asyncio.create_task(self._drive())
        return await future

    async def _drive(self) -> None:
        try:
            while self._open:
                await settle(self._new)
                new, self._new = self._new, {}
                for number, reply in self._advance(new).items():
                    self._open.pop(number).set_result(reply)
        except Exception as error:
            for future in (future for future in self._open.values() if not future.done()):
                future.set_exception(error)


class _SamplerPolicy(Policy):
    def __init__(self, respond: Respond, frozen: str | None = None) -> None:
        self.name, self._answer = frozen or MODEL_SEAT, partial(respond, frozen)

    async def reply(self, request: Request) -> Reply:
        return await self._answer(request)


def play_share(
    matches: Sequence[Match], respond: Respond, guests: Guests, shares: Callable[[Seat], bool]
) -> list[Episode | SeatLost]:
    """The seats that `shares` accepts join the learner on its sampler, so a pool does not make its batches smaller."""

    learner = _SamplerPolicy(respond)

    async def play_all() -> list[Episode | SeatLost]:
        async with guests:
            return await all_or_none(guests.attempt(deal, learner, repeat) for deal, repeat in matches)

    guests.host = lambda seat: _SamplerPolicy(respond, seat.name) if shares(seat) else None
    with seldom_collecting():
        return asyncio.run(play_all())
