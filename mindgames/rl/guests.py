"""The seats of a training run that do not learn."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from mindgames.core import ContextFull, Deal, Episode, Policy, Reply, Request, Roster, Sampling, Seat
from mindgames.core.errors import MindgamesError, require
from mindgames.core.registry import make_policy
from mindgames.policies.openai_errors import OutOfCredit, RequestFailed
from mindgames.rl.api_seat import Api, ApiSeat, SeatLost, Till
from mindgames.rl.meter import Meter
from mindgames.runtime import pulse


class Guests(Roster):
    """It lasts as long as the run, so that a model is loaded once. Leaving its block only closes connections.

    `host` gives the policy of a seat that the learner's own sampler can play, or None. `sampling` is training's, which
    a frozen model keeps in held-out games too: it is the same opponent there.
    """

    def __init__(self, api: Api, sampling: Sampling, folder: Path) -> None:
        super().__init__()
        self.sampling, self.till = sampling, Till(api, folder)
        self.host: Callable[[Seat], Policy | None] = lambda seat: None
        self._past: set[str] = set()

    def policy(self, spec: str, sampling: Sampling | None = None, **settings: Any) -> Policy:
        seat = Seat(spec)
        if sampling or not seat.is_guest:
            return super().policy(spec, sampling, **settings)
        if hosted := self.host(seat):
            return _Frozen(seat, hosted, is_copy=False)
        if (seat, "") not in self._made:
            is_api = seat.kind == "openai"
            self._made[seat, ""] = ApiSeat(seat, self.till) if is_api else _Frozen(seat, self.load(seat), is_copy=True)
        return self._made[seat, ""]

    def keep_past(self, snapshots: Iterable[str]) -> set[str]:
        """Free the copies of those that have left the pool since the last call, and return their names."""
        earlier, self._past = self._past, set(snapshots)
        gone = [Seat(seat) for seat in earlier - self._past]
        for seat in gone:
            self._made.pop((seat, ""), None)
        return {seat.name for seat in gone}

    def load(self, seat: Seat) -> Policy:
        """A copy of a local model, for this process."""
        require("torch", "train")
        return make_policy(seat, self.sampling)

    async def play(self, deal: Deal, model: Policy, repeat: int = 0) -> Episode:
        episode = await Meter(deal.make(), [self.till]).play(self.table(deal, [model]), repeat)
        return replace(episode, model_seats=deal.model_seats)

    async def attempt(self, deal: Deal, model: Policy, repeat: int = 0) -> Episode | SeatLost:
        """An episode in which an API or a judge failed a turn is played once more, from the start.

        A lost seat is returned and not raised, so that the replies on their way to other episodes are still counted.
        """
        try:
            try:
                return await self.play(deal, model, repeat)
            except RequestFailed:
                return await self.play(deal, model, repeat)
        except (RequestFailed, OutOfCredit) as error:
            return self.till.lose(str(error))


def whole(attempts: Iterable[Episode | MindgamesError]) -> list[Episode]:
    """No step is taken on a part of its batch: the games that an outage spares are the short ones."""
    episodes = []
    for each in attempts:
        if isinstance(each, MindgamesError):
            raise each
        episodes.append(each)
    return episodes


class _Frozen(Policy):
    """Its replies hold no token ids, since nothing learns from them.

    On the learner's sampler it has the learner's limit on a prompt, and drops out as in self-play. A copy with a
    shorter context would teach the learner to drag games out.
    """

    def __init__(self, seat: Seat, policy: Policy, *, is_copy: bool) -> None:
        self.name, self._policy, self._is_copy = seat, policy, is_copy

    async def reply(self, request: Request) -> Reply:
        try:
            reply = await self._policy.reply(request)
        except ContextFull as full:
            if self._is_copy:
                raise SeatLost(f"{self.name} needs a longer context for this game: {full}") from None
            raise
        pulse.beat()
        return replace(reply, tokens=None)
