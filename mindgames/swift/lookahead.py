"""The batches that are played ahead of the optimiser. Each is trained on whole, and in the order dealt."""

from collections.abc import Callable
from statistics import fmean
from typing import NamedTuple

from mindgames.rl.learner import Learner, StepDeals
from mindgames.swift.rollouts import Played, Rollouts


class _InPlay(NamedTuple):
    dealt: StepDeals
    wait: Callable[[], Played]
    snapshots: dict[int, str]  # the pool's, as it was dealt


class Lookahead:
    """Every rank makes each call. No checkpoint holds a batch in play, so a resumed run deals those again."""

    def __init__(self, learner: Learner, rollouts: Rollouts, staleness: int) -> None:
        self._learner, self._rollouts, self._staleness = learner, rollouts, staleness
        self._in_play: dict[int, _InPlay] = {}

    @property
    def snapshots(self) -> dict[int, str]:
        """The past selves that a game may still need: the pool's, and any that left it after a batch was dealt."""
        earlier = {step: policy for batch in self._in_play.values() for step, policy in batch.snapshots.items()}
        return earlier | self._learner.pool.snapshots

    def take(self, number: int, end: int) -> tuple[StepDeals, Played]:
        """Wait for a batch, and leave the next ones in play while it is trained on. The run stops short of `end`."""
        self._start(range(number, min(number + max(self._staleness, 1), end)))
        dealt, wait, _ = self._in_play[number]
        played = wait()
        del self._in_play[number]
        self._start(range(number + 1, min(number + 1 + self._staleness, end)))
        versions = [turn.reply.policy_version for episode in played.episodes for turn in episode.turns]
        if self._staleness and (ages := [number - version for version in versions if version is not None]):
            played.figures["staleness"] = fmean(ages)
        return dealt, played

    def _start(self, numbers: range) -> None:
        for number in (number for number in numbers if number not in self._in_play):
            dealt, snapshots = self._learner.deal(number), dict(self._learner.pool.snapshots)
            self._in_play[number] = _InPlay(dealt, self._rollouts.start(dealt.matches), snapshots)
