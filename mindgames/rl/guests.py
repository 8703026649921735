"""The seats of a training run that do not learn."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from mindgames.core import ContextFull, Deal, Episode, Outage, Policy, Reply, Request, Roster, Sampling, Seat
from mindgames.core.errors import MindgamesError
from mindgames.core.registry import make_policy
from mindgames.policies.openai_errors import OutOfCredit, RequestFailed
from mindgames.rl.api_seat import Api, ApiSeat
from mindgames.rl.budget import SeatLost
from mindgames.rl.meter import GameMeter
from mindgames.runtime import pulse


class Guests(Roster):
    """A run's roster. It lasts for the run, so that a model loads once; leaving its block only closes connections.

    `sampling` is training's, which a frozen model keeps in held-out games too: it is the same opponent there.
    `load` makes this process's copy of a local model that has no `host`.
    """

    def __init__(
        self, api: Api, sampling: Sampling, folder: Path, load: Callable[[Seat, Sampling], Policy] = make_policy
    ) -> None:
        super().__init__()
        self.sampling, self.budget = sampling, api.budget(folder)
        self._api, self._load = api, load
        self._past: set[str] = set()

    def seat(self, seat: Seat) -> Policy:
        if not seat.is_guest:
            return self.policy(seat)
        if hosted := self.host(seat):
            return _Frozen(seat, hosted, is_copy=False)
        if (seat, "") not in self._made:
            if seat.kind == "openai":
                self._made[seat, ""] = ApiSeat(seat, self._api, self.budget)
            else:
                self._made[seat, ""] = _Frozen(seat, self._load(seat, self.sampling), is_copy=True)
        return self._made[seat, ""]

    def keep_past(self, snapshots: Iterable[str]) -> set[str]:
        """Free the snapshots that have left the pool since the last call, and return their names."""
        earlier, self._past = self._past, set(snapshots)
        gone = [Seat(seat) for seat in earlier - self._past]
        for seat in gone:
            self._made.pop((seat, ""), None)
        return {seat.name for seat in gone}

    async def play(self, deal: Deal, model: Policy, repeat: int = 0) -> Episode:
        episode = await GameMeter(deal.make(), self.budget).play(self.table(deal, [model]), repeat)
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
        except (RequestFailed, OutOfCredit, Outage) as error:
            return self.budget.stop(str(error))


def episodes_or_raise(attempts: Iterable[Episode | MindgamesError]) -> list[Episode]:
    """No step is taken on a part of its batch: the games that an outage spares are the short ones."""
    episodes = []
    for each in attempts:
        if isinstance(each, MindgamesError):
            raise each
        episodes.append(each)
    return episodes


class _Frozen(Policy):
    """A model that does not learn, so its replies hold no token ids.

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
