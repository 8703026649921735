"""Playing a trainer's own share of the games in batches of turns: the learner's, and those of frozen seats."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from mindgames.core import MODEL_SEAT, ContextFull, Episode, Policy, Reply, Request, Seat
from mindgames.policies.batch import BatchPolicy, turn_seed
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


Complete = Callable[[list[Ask]], list[Reply]]


def play_share(
    matches: Sequence[Match], voices: Voices, complete: Complete, guests: Guests, shares: Callable[[Seat], bool]
) -> list[Episode | SeatLost]:
    """The seats that `shares` accepts join the learner's batches, so a pool does not make them smaller."""
    askers: dict[int, str] = {}

    def answer(requests: list[Request]) -> list[Reply | Exception]:
        asks, failures = [], {}
        for number, request in enumerate(requests):
            frozen = askers.pop(id(request), None)
            try:
                asks.append(Ask(voices.of(frozen).codec.prompt_ids(request.messages), turn_seed(request), frozen))
            except ContextFull as full:
                failures[number] = full
        replies = iter(complete(asks))
        return [failures.get(number) or next(replies) for number in range(len(requests))]

    class Joining(Policy):
        def __init__(self, name: str) -> None:
            self.name = name

        async def reply(self, request: Request) -> Reply:
            askers[id(request)] = self.name
            return await learner.reply(request)

    async def play_all() -> list[Episode | SeatLost]:
        async with guests:
            return await asyncio.gather(*(guests.attempt(deal, learner, repeat) for deal, repeat in matches))

    learner = BatchPolicy(MODEL_SEAT, answer)
    guests.host = lambda seat: Joining(seat.name) if shares(seat) else None
    return asyncio.run(play_all())
