"""All of a GRPO step but sampling replies and applying samples, which a back end does between these calls:

dealt = learner.deal(number)  ->  play  ->  batch = learner.credit(dealt, episodes)  ->  update  ->  learner.conclude
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel, Field

from mindgames.core import Deal, Episode
from mindgames.core.deal import POOL_SEAT
from mindgames.core.errors import MindgamesError
from mindgames.rl.alarms import Advisor, GapAlarm
from mindgames.rl.best import Validated, best_of
from mindgames.rl.budget import Budget, SeatLost
from mindgames.rl.credit import advantages, batch_deviation, is_tied, weighted
from mindgames.rl.curriculum import Standing
from mindgames.rl.curve import Curve, PlayHeldOut
from mindgames.rl.figures import judged, mean_payoff, sampled_tokens, step_figures
from mindgames.rl.pool import PoolStanding, meets_past, member_figures, pooled
from mindgames.rl.record import StepRecord
from mindgames.rl.samples import Sample, episode_samples, spans_of
from mindgames.rl.schedule import Ancestor, Match, Schedule, checked_levels
from mindgames.rl.settings import LearnerSettings
from mindgames.rl.thinning import TokenWeight, alike, thinned

_MOST_UNJUDGED = 0.1  # of a checkpoint's validation episodes. Those left out may be the ones that it would fail


@dataclass(frozen=True)
class StepDeals:
    """What a step is to play, group after group."""

    matches: list[Match]
    rows: list[int]  # for each match, its deal's place in the dataset
    level: int
    members: Sequence[str | None] = ()  # for each group, the one that its pool drew
    number: int = 0  # the step's, from 0


@dataclass(frozen=True)
class Batch:
    """The episodes that one step was dealt, and the samples of those groups or of the ones that replace them."""

    dealt: StepDeals
    groups: list[Sequence[Episode]]
    samples: list[Sample]
    figures: dict[str, float]


class _Paid(NamedTuple):
    """A group with the game's rewards at their weight, and what the user's own reward functions add."""

    episodes: Sequence[Episode]
    bonuses: Sequence[float]


PlayMore = Callable[[StepDeals], tuple[Sequence[Episode], Sequence[float]]]


class LearnerState(BaseModel):
    """What a checkpoint holds of the learner. The deals follow from the seed and the step."""

    curriculum: Standing = Field(default_factory=Standing)
    pool: PoolStanding = Field(default_factory=PoolStanding)
    best: list[Validated] = []


class Learner:
    def __init__(
        self,
        deals: Sequence[Deal],
        settings: LearnerSettings,
        *,
        held_out_deals: Sequence[Deal] = (),
        validation_deals: Sequence[Deal] = (),
        shuffle: bool = True,
        ancestors: Sequence[Ancestor] = (),
        first_level: int = 0,
        gap_allowance: float | None = 0.0,
        token_weight: TokenWeight | None = alike,
    ) -> None:
        """`gap_allowance` is what the back end's sampler may add to the log-prob gap, or None where that is unknown.

        `token_weight` is None where the back end learns from more than the advantages. No turn is then thinned out.
        """
        deals, trainer = pooled(deals, settings.pool), settings.trainer
        checked_levels(deals, trainer.curriculum, settings.pool.named)
        self._settings, self._trainer, self._size = settings, trainer, settings.group_size
        self._token_weight = token_weight
        self.schedule = Schedule(deals, settings.groups_per_step, settings.seed, shuffle, ancestors)
        self.restore(LearnerState(curriculum=Standing(first_level)))
        self._is_mix = len({deal.game for deal in deals}) > 1  # of the run, so that a figure keeps its name
        self._meets_past = meets_past(deals, settings.pool)
        self._curve = Curve(deals, settings, held_out_deals)
        self._validation, self._validated = validation_deals, 0
        self._alarm = None if gap_allowance is None else GapAlarm(trainer.max_logprob_gap + gap_allowance)
        self._advisor = Advisor()
        self._record: StepRecord | None = None
        self._budget: Budget | None = None
        self._concluded: Batch | None = None

    def state(self) -> LearnerState:
        """The state for a checkpoint. The record is flushed first, since a resume never writes its lines again."""
        if self._record:
            self._record.sync()
        return LearnerState(curriculum=self.standing, pool=self.pool, best=self.best).model_copy(deep=True)

    def restore(self, state: LearnerState) -> None:
        state = state.model_copy(deep=True)
        self.standing, self.pool, self.best = state.curriculum, state.pool, state.best

    def keep_record(self, folder: Path, first_step: int) -> None:
        """Write the metrics and sample episodes to `folder`. Only one of a trainer's processes does so."""
        self._record, self._budget = StepRecord(folder, first_step), Budget(folder)
        self._budget.recall()

    @property
    def doubts_sync(self) -> bool:
        """Whether the last log-prob gap was past its limit."""
        return bool(self._alarm and self._alarm.is_high)

    def snapshot_due(self, steps_done: int) -> bool:
        """Whether the back end must store the weights, and give them to `add_snapshot`, before it deals."""
        return self._meets_past and (steps_done % self._settings.pool.snapshot_every == 0 or not self.pool.snapshots)

    def add_snapshot(self, steps_done: int, policy: str) -> None:
        self.pool.add(self._settings.pool, steps_done, policy)

    def deal(self, number: int, draw: int = 0) -> StepDeals:
        curriculum, groups = self._trainer.curriculum, self.schedule.batch(number, draw)
        deals = [self.standing.apply(curriculum, deal) if curriculum else deal for _, deal in groups]
        tables = [self._seat(deal, number, group) for group, deal in enumerate(deals, draw * len(deals))]
        matches = [Match(deal, repeat) for _, deal in tables for repeat in range(self._size)]
        rows = [row for row, _ in groups for _ in range(self._size)]
        return StepDeals(matches, rows, self.standing.level, [member for member, _ in tables], number)

    def _seat(self, deal: Deal, number: int, group: int) -> tuple[str | None, Deal]:
        """A whole group has one table, since its episodes are measured against each other."""
        if self._settings.rotates(deal):
            deal = deal.rotated(self.schedule.places(number, group))
        if POOL_SEAT not in deal.seats:
            return None, deal
        return self.pool.draw(self._settings.pool, deal, f"{self._settings.seed}:{number}:{group}")

    def credit(
        self,
        dealt: StepDeals,
        episodes: Sequence[Episode],
        bonuses: Sequence[float] = (),
        game_weight: float = 1.0,
        play_more: PlayMore | None = None,
    ) -> Batch:
        """Turn a step's episodes into samples and figures.

        `bonuses` are what the user's own reward functions pay each episode. `play_more` plays a further draw of deals.
        The figures, the curriculum and the pool go by the first draw, since it alone is not chosen by its results.
        """
        if not any(episode.own_turns for episode in episodes):
            raise MindgamesError(
                "the model was given no turn in a whole batch: every first prompt is longer than the context."
                " Raise --max_length, and the server's --vllm_max_model_len"
            )
        if not judged(episodes):
            raise MindgamesError(f"no episode of a whole batch could be judged: {episodes[0].why_ended}")
        groups = [episodes[start : start + self._size] for start in range(0, len(episodes), self._size)]
        paid = self._paid(episodes, bonuses, game_weight)
        figures = step_figures(groups, [group.bonuses for group in paid], self._is_mix)
        figures["sampled_tokens"] = sampled_tokens(episodes)

        def untied(play: PlayMore) -> Iterator[_Paid]:
            for draw in range(self._trainer.max_resample_times):
                more, their_bonuses = play(self.deal(dealt.number, draw + 1))
                figures["sampled_tokens"] += sampled_tokens(more)
                yield from (group for group in self._paid(more, their_bonuses, game_weight) if not is_tied(*group))

        if self._trainer.dynamic_sample and self._trainer.max_resample_times and play_more:
            spare = untied(play_more)
            paid = [next(spare, group) if is_tied(*group) else group for group in paid]
            figures["tied_groups_left"] = sum(is_tied(*group) for group in paid) / len(paid)
        level = {"level": dealt.level} if self._trainer.curriculum else {}
        by_member = member_figures(dealt.members, groups, self._is_mix) if any(dealt.members) else {}
        samples, share = self._thin(self._samples(paid), dealt.number)
        return Batch(dealt, groups, samples, figures | {"trained_share": share} | level | by_member)

    def _thin(self, groups: list[list[Sample]], number: int) -> tuple[list[Sample], float]:
        """The samples, and the share of the turns with an advantage that keep one."""
        every = [sample for group in groups for sample in group]
        useful = sum(bool(span.advantage) for span in spans_of(every))
        if not (useful and self._token_weight and self._trainer.added_variance):
            return every, 1.0
        rng = np.random.default_rng([self._settings.seed, number])
        samples = thinned(groups, self._trainer.added_variance, rng, self._token_weight)
        return samples, sum(bool(span.advantage) for span in spans_of(samples)) / useful

    def _paid(self, episodes: Sequence[Episode], bonuses: Sequence[float], game_weight: float) -> list[_Paid]:
        episodes, bonuses = [weighted(episode, game_weight) for episode in episodes], bonuses or [0.0] * len(episodes)
        places = (slice(start, start + self._size) for start in range(0, len(episodes), self._size))
        return [_Paid(episodes[place], bonuses[place]) for place in places]

    def _samples(self, groups: Sequence[_Paid]) -> list[list[Sample]]:
        settings, scale, samples = self._trainer, self._trainer.scale_rewards, []
        whole_batch = ([each for part in parts for each in part] for parts in zip(*groups, strict=True))
        deviation = batch_deviation(*whole_batch) if scale == "batch" else None
        for episodes, bonuses in groups:
            credit = advantages(
                episodes,
                settings.credit,
                discount=settings.discount,
                scale=scale != "none",
                bonuses=bonuses,
                deviation=deviation,
                leave_one_out=settings.advantage_estimator == "rloo",
            )
            samples.append([each for pair in zip(episodes, credit, strict=True) for each in episode_samples(*pair)])
        return samples

    def conclude(
        self, step: int, batch: Batch, measured: Mapping[str, Any], play: PlayHeldOut, *, saves: bool = False
    ) -> dict[str, Any]:
        """Record a step after the optimiser has taken it, and return its figures, with those that were `measured`.

        `play` gets the held-out games, when they are due. Call this outside any event loop, since it may play bots.
        If the back end `saves` this step, it then keeps the checkpoints of `best` beside its latest.
        """
        figures = {**batch.figures, **measured}
        if batch is self._concluded:  # a batch may serve several steps, and was played once
            figures |= {"sampled_tokens": 0, "rollout_seconds": 0.0}
        else:
            self._advance(batch)
        self._concluded = batch
        try:
            figures |= self._curve.figures(step, play)
            figures |= self.validate(step, play) if saves else {}
        except SeatLost:  # the step is taken, and its checkpoint will be saved
            self._write(step, batch, figures)
            raise
        self._write(step, batch, figures)
        if self._alarm and "logprob_gap" in figures:
            self._alarm.check(figures["logprob_gap"])
        return figures

    def validate(self, step: int, play: PlayHeldOut) -> dict[str, Any]:
        """Score the checkpoint that is about to be saved. A failure here must not keep it from being saved."""
        if not (self._validation and self._settings.keep_best) or step == self._validated:
            return {}
        self._validated = step
        try:
            played = play([Match(deal) for deal in self._validation])
            if (unjudged := len(played) - len(judged(played))) > _MOST_UNJUDGED * len(played):
                raise MindgamesError(f"{unjudged} of its {len(played)} episodes could not be judged")
        except SeatLost:
            raise
        except MindgamesError as error:
            return {"warnings": [f"this checkpoint cannot count as the best, for its validation failed: {error}"]}
        score = mean_payoff(played).score
        self.best = best_of([*self.best, Validated(step, score)], self._settings.keep_best)
        return {"validation_score": score}

    def _advance(self, batch: Batch) -> None:
        if curriculum := self._trainer.curriculum:
            episodes = [episode for group in batch.groups for episode in group]
            self.standing.record(curriculum, episodes, batch.dealt.level)
        for member, group in zip(batch.dealt.members, batch.groups, strict=False):
            if member and judged(group):
                self.pool.record(member, judged(group))

    def _write(self, step: int, batch: Batch, figures: dict[str, Any]) -> None:
        if not (self._record and self._budget):
            return
        deals = [match.deal for match in batch.dealt.matches[:: self._size]]
        if warnings := self._advisor.warnings(deals, batch.groups, figures):
            figures["warnings"] = [*figures.get("warnings", ()), *warnings]
        if spent := self._budget.spent():
            figures["api_spent"] = spent
        by_repeat = [episode for repeat in zip(*batch.groups, strict=True) for episode in repeat]
        self._record.write(step, figures, by_repeat[: self._trainer.sample_episodes])
