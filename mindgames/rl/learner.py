"""All of a GRPO step but sampling replies and applying samples, which a back end does between these calls:

dealt = learner.deal(number)  ->  play  ->  batch = learner.credit(dealt, episodes)  ->  update  ->  learner.conclude
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from mindgames.core import Deal, Episode
from mindgames.core.errors import MindgamesError
from mindgames.rl import held_out
from mindgames.rl.alarms import Advisor, GapAlarm
from mindgames.rl.credit import advantages, weighted
from mindgames.rl.curriculum import Standing
from mindgames.rl.figures import mean_payoff, step_figures
from mindgames.rl.record import StepRecord
from mindgames.rl.samples import Sample, episode_samples
from mindgames.rl.schedule import Schedule, checked_levels
from mindgames.rl.settings import TrainerSettings


class Match(NamedTuple):
    """One episode to be played: its deal, and its place in its group."""

    deal: Deal
    repeat: int = 0


@dataclass(frozen=True)
class Dealt:
    """What a step is to play, group after group."""

    matches: list[Match]
    rows: list[int]  # for each match, its deal's place in the dataset
    level: int


@dataclass(frozen=True)
class Batch:
    """The episodes of one step, with their credit."""

    dealt: Dealt
    groups: list[Sequence[Episode]]
    samples: list[Sample]
    figures: dict[str, float]


class Learner:
    def __init__(
        self,
        deals: Sequence[Deal],
        settings: TrainerSettings,
        groups: int,
        group_size: int,
        seed: int,
        *,
        held_out_deals: Sequence[Deal] = (),
        shuffle: bool = True,
        scale: bool = True,
        gap_allowance: float | None = 0.0,
    ) -> None:
        """`gap_allowance` is what the back end's sampler may add to the log-prob gap, or None where that is unknown."""
        checked_levels(deals, settings.curriculum)
        self.schedule, self.standing = Schedule(deals, groups, seed, shuffle), Standing()
        self._settings, self._size, self._scale = settings, group_size, scale
        self._held_out = held_out_deals or held_out.held_out(deals, settings.eval_episodes * bool(settings.eval_every))
        self._alarm = None if gap_allowance is None else GapAlarm(settings.max_logprob_gap + gap_allowance)
        self._advisor = Advisor()
        self._record: StepRecord | None = None
        self._concluded: Batch | None = None

    def keep_record(self, folder: Path, first_step: int) -> None:
        """Of several processes that learn in step, one does this."""
        self._record = StepRecord(folder, first_step)

    def deal(self, number: int) -> Dealt:
        curriculum, groups = self._settings.curriculum, self.schedule.batch(number)
        deals = [self.standing.apply(curriculum, deal) if curriculum else deal for _, deal in groups]
        matches = [Match(deal, repeat) for deal in deals for repeat in range(self._size)]
        return Dealt(matches, [row for row, _ in groups for _ in range(self._size)], self.standing.level)

    def credit(
        self, dealt: Dealt, episodes: Sequence[Episode], bonuses: Sequence[float] = (), game_weight: float = 1.0
    ) -> Batch:
        """`bonuses` are what the user's own reward functions pay each episode."""
        settings, starts = self._settings, range(0, len(episodes), self._size)
        groups = [episodes[start : start + self._size] for start in starts]
        extras = [bonuses[start : start + self._size] for start in starts]
        samples = []
        for group, extra in zip(groups, extras, strict=True):
            paid = [weighted(episode, game_weight) for episode in group]
            credit = advantages(paid, settings.credit, discount=settings.discount, scale=self._scale, bonuses=extra)
            for episode, values in zip(group, credit, strict=True):
                samples += episode_samples(episode, values)
        if not samples:
            raise MindgamesError(
                "the model was given no turn in a whole batch: every first prompt is longer than the context."
                " Raise --max_length, and the server's --vllm_max_model_len"
            )
        level = {"level": dealt.level} if settings.curriculum else {}
        return Batch(dealt, groups, samples, step_figures(groups, extras) | level)

    def conclude(
        self, step: int, batch: Batch, measured: Mapping[str, Any], play: Callable[[list[Match]], Sequence[Episode]]
    ) -> dict[str, Any]:
        """After the optimiser's step, with what the back end has `measured` of it. Returns all of the step's figures.

        `play` gets the held-out games, when they are due. Call this outside any event loop, since it may play bots.
        """
        settings, figures = self._settings, {**batch.figures, **measured}
        if settings.curriculum and batch is not self._concluded:  # a batch may serve several steps
            episodes = [episode for group in batch.groups for episode in group]
            self.standing.record(settings.curriculum, episodes, batch.dealt.level)
        self._concluded = batch
        if settings.eval_every and step % settings.eval_every == 0:
            payoff = mean_payoff(play([Match(deal) for deal in self._held_out]))
            figures |= {"eval_score": payoff.score, "eval_success": payoff.success}
        if self._record:
            deals = [match.deal for match in batch.dealt.matches[:: self._size]]
            if warnings := self._advisor.warnings(deals, batch.groups, batch.figures):
                figures["warnings"] = warnings
            by_repeat = [episode for repeat in zip(*batch.groups, strict=True) for episode in repeat]
            self._record.write(step, figures, by_repeat[: settings.sample_episodes])
        if self._alarm and "logprob_gap" in figures:
            self._alarm.check(figures["logprob_gap"])
        return figures
