"""Playing a trainer's own share of the games, with one sampler for the learner's turns and those of frozen seats."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from itertools import count
from typing import Any, NamedTuple

from mindgames.core import MODEL_SEAT, Episode, Policy, Reply, Request, Seat
from mindgames.policies.batch import BatchPolicy, settle, turn_seed
from mindgames.rl.api_seat import SeatLost
from mindgames.rl.guests import Guests
from mindgames.rl.learner import Match
from mindgames.swift.codec import Codec


class Voice(NamedTuple):
    """How a seat's prompts are written, and ms-swift's `RequestConfig` for its replies."""

    codec: Codec
    config: Any


class Voices(NamedTuple):
    own: Voice
    frozen: Voice  # it differs only in held-out games

    def of(self, frozen: str | None) -> Voice:
        return self.frozen if frozen else self.own


class Ask(NamedTuple):
    prompt: list[int]
    chance: str  # the turn's own seed
    frozen: str | None  # the model or adapter that answers, unless the learner does


Seating = Callable[[str | None, Request], Awaitable[Reply]]
"""Answers a turn of a frozen model or adapter, or with None of the learner."""


def _ask(voices: Voices, frozen: str | None, request: Request) -> Ask:
    return Ask(voices.of(frozen).codec.prompt_ids(request.messages), turn_seed(request), frozen)


def in_batches(voices: Voices, complete: Callable[[list[Ask]], list[Reply]]) -> Seating:
    """For a sampler that writes all the replies of a batch together."""
    asks: dict[int, Ask] = {}
    batches = BatchPolicy(MODEL_SEAT, lambda requests: complete([asks.pop(id(request)) for request in requests]))

    async def seat(frozen: str | None, request: Request) -> Reply:
        asks[id(request)] = _ask(voices, frozen, request)
        return await batches.reply(request)

    return seat


class Stream:
    """For a sampler that takes new turns while it writes others. `advance` returns some of those it was ever given."""

    def __init__(self, voices: Voices, advance: Callable[[dict[int, Ask]], dict[int, Reply]]) -> None:
        self._voices, self._advance, self._numbers = voices, advance, count()
        self._new: dict[int, Ask] = {}
        self._open: dict[int, asyncio.Future[Reply]] = {}
        self._driving: asyncio.Task[None] | None = None

    async def seat(self, frozen: str | None, request: Request) -> Reply:
        number = next(self._numbers)
        self._new[number] = _ask(self._voices, frozen, request)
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


class _Seated(Policy):
    def __init__(self, seating: Seating, frozen: str | None = None) -> None:
        self.name, self._answer = frozen or MODEL_SEAT, partial(seating, frozen)

    async def reply(self, request: Request) -> Reply:
        return await self._answer(request)


def play_share(
    matches: Sequence[Match], seating: Seating, guests: Guests, shares: Callable[[Seat], bool]
) -> list[Episode | SeatLost]:
    """The seats that `shares` accepts join the learner on its sampler, so a pool does not make its batches smaller."""

    async def play_all() -> list[Episode | SeatLost]:
        async with guests:
            return await asyncio.gather(*(guests.attempt(deal, _Seated(seating), repeat) for deal, repeat in matches))

    guests.host = lambda seat: _Seated(seating, seat.name) if shares(seat) else None
    return asyncio.run(play_all())
