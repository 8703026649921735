"""The one owner of policies' lifetimes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Self

from mindgames.core.deal import Deal, Seat
from mindgames.core.episode import Episode
from mindgames.core.loop import play
from mindgames.core.policy import Policy, Sampling
from mindgames.core.registry import make_policy


class Roster:
    """Makes each policy once, however many seats name it, and closes them all as its `async with` block ends.

    `host` gives the policy that already stands for a seat, such as one that the learner's sampler plays, or None.
    """

    def __init__(self) -> None:
        self.host: Callable[[Seat], Policy | None] = lambda seat: None
        self._made: dict[tuple[Seat, str], Policy] = {}

    def policy(self, spec: str, sampling: Sampling | None = None, **settings: Any) -> Policy:
        key = Seat(spec), repr((sampling, settings))
        if key not in self._made:
            self._made[key] = make_policy(spec, sampling, **settings)
        return self._made[key]

    def seat(self, seat: Seat) -> Policy:
        return self.host(seat) or self.policy(seat)

    def table(self, deal: Deal, policies: Sequence[Policy]) -> list[Policy]:
        """A lone policy takes the model's seats, and leaves the rest to those that the deal names."""
        if len(policies) > 1 or not deal.seats:
            return list(policies)
        return [policies[0] if seat.learns else self.seat(seat) for seat in deal.seats]

    async def play(self, deal: Deal, model: Policy, repeat: int = 0) -> Episode:
        return replace(await play(deal.make(), self.table(deal, [model]), repeat=repeat), model_seats=deal.model_seats)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        for policy in self._made.values():
            await policy.close()
