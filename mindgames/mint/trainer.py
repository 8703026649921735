"""GRPO against a server: play a batch here, and send one datum for each turn that has something to teach."""

import asyncio
import math
import shutil
import time
from collections.abc import Awaitable, Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import Any, TypeVar

from mindgames.core import Deal, Episode, InputError, play
from mindgames.evaluation.run import evaluate
from mindgames.evaluation.summary import Summary
from mindgames.mint.policy import MintPolicy, prompt_ids
from mindgames.mint.remote import Remote
from mindgames.mint.state import State, write_origin
from mindgames.rl.alarms import Advisor, GapAlarm
from mindgames.rl.credit import advantages
from mindgames.rl.figures import Group, step_figures
from mindgames.rl.record import Journal
from mindgames.rl.samples import Row, episode_rows
from mindgames.rl.schedule import Schedule

T = TypeVar("T")


class Trainer:
    """Takes the run in `out` from `state` to the recipe's last step."""

    def __init__(
        self, remote: Remote, schedule: Schedule, state: State, out: Path, baselines: dict[str, Summary]
    ) -> None:
        self.remote, self.schedule, self.state, self.out, self.baselines = remote, schedule, state, out, baselines
        self.recipe = remote.recipe
        self._sampler: Any = None  # None when the weights have changed since the last one was made
        self._own_checkpoint: str | None = None
        self._advisor = Advisor()
        self._alarm = GapAlarm(self.recipe.trainer.max_logprob_gap)

    async def run(self) -> None:
        watch, work = asyncio.create_task(self.remote.watch()), asyncio.create_task(self._train())
        try:
            await next(asyncio.as_completed([watch, work]))
        finally:
            await _cancel([watch, work])
            self.remote.close()

    async def _train(self) -> None:
        state, recipe = self.state, self.recipe
        await self.remote.open(state.checkpoint)
        write_origin(self.out, recipe, state)
        if not state.checkpoint:
            self._check_prompts()
            state.write(self.out)
            await self._evaluate("before")
        if state.step < recipe.steps:
            state.weights = None
            state.write(self.out)
            if (stale := self.out / "eval" / "after").exists():
                shutil.rmtree(stale)
        journal = Journal(self.out, state.step)
        datums = []
        for step in range(state.step + 1, recipe.steps + 1):
            figures, groups = await self._step(step)
            datums.append(figures["datums"])
            samples = [episode for same_repeat in zip(*groups, strict=True) for episode in same_repeat]
            journal.write(step, figures, samples[: recipe.trainer.sample_episodes])
            print(_step_line(step, figures, samples), flush=True)
            # A server may report the sampler's log-probs after temperature and cut-offs, and the trainer's before.
            plain = recipe.sampling.temperature == recipe.sampling.top_p == 1 and (recipe.sampling.top_k or 0) < 1
            if plain and "logprob_gap" in figures:
                self._alarm.check(figures["logprob_gap"])
            if step % recipe.save_every == 0 or step == recipe.steps:
                await self._save(step)
        if datums and not any(datums):
            print("warning: every group was tied, so these steps left the weights as they were", flush=True)
        if not state.weights:
            state.weights = await self.remote.save_weights("final")
            state.write(self.out)
        await self._evaluate("after")

    async def _step(self, step: int) -> tuple[dict[str, Any], list[list[Episode]]]:
        settings, progress = self.recipe.trainer, self.state.progress
        started = time.monotonic()
        deals = self._deals(step)
        groups = await self._play(deals, step)
        played = time.monotonic()
        rows = [row for group in groups for row in self._rows(group) if row.advantage]
        rate = self._learning_rate(step)
        figures: dict[str, Any] = {"max_steps": self.recipe.steps, **step_figures(groups), "datums": len(rows)}
        if rows:
            update = await self.remote.update(rows, rate)
            figures |= {name: value for name, value in asdict(update).items() if value is not None}
            self._sampler = None
        ended = time.monotonic()
        figures |= {
            "learning_rate": rate,
            "rollout_seconds": played - started,
            "train_seconds": ended - played,
            "step_seconds": ended - started,
        }
        if settings.curriculum:
            figures["level"] = progress.level
            progress.record(settings.curriculum, [episode for group in groups for episode in group], progress.level)
        if settings.eval_every and step % settings.eval_every == 0:
            figures |= await self._glance()
        # The advisor plays bots in an event loop of its own.
        if warnings := await asyncio.to_thread(self._advisor.warnings, deals, groups, figures):
            figures["warnings"] = warnings
        return figures, groups

    def _deals(self, step: int) -> list[Deal]:
        curriculum = self.recipe.trainer.curriculum
        deals = [deal for _, deal in self.schedule.batch(step - 1)]
        return [self.state.progress.apply(curriculum, deal) for deal in deals] if curriculum else deals

    async def _play(self, deals: Sequence[Deal], step: int) -> list[list[Episode]]:
        sampler, size = await self._current_sampler(), self.recipe.group_size
        tables = [
            deal.table(MintPolicy(self.remote, sampler, self.recipe.sampling, f"{self.recipe.seed}:{step}:{group}"))
            for group, deal in enumerate(deals)
        ]
        episodes = await _all(
            play(deal.make(), table, repeat=repeat)
            for deal, table in zip(deals, tables, strict=True)
            for repeat in range(size)
        )
        return [episodes[start : start + size] for start in range(0, len(episodes), size)]

    def _rows(self, group: Group) -> list[Row]:
        credit = advantages(group, self.recipe.trainer.credit, discount=self.recipe.trainer.discount)
        return [row for episode, each in zip(group, credit, strict=True) for row in episode_rows(episode, each)]

    def _learning_rate(self, step: int) -> float:
        done = (step - 1) / self.recipe.steps
        factors = {"constant": 1.0, "linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2}
        return self.recipe.learning_rate * factors[self.recipe.schedule]

    async def _save(self, step: int) -> None:
        self.state.checkpoint = await self.remote.save_checkpoint(f"step-{step}")
        self.state.step = step
        self.state.write(self.out)
        # The checkpoint that the run resumed from stays: a copy of the folder may need it.
        if self._own_checkpoint:
            await self.remote.discard(self._own_checkpoint)
        self._own_checkpoint = self.state.checkpoint

    async def _evaluate(self, stage: str) -> None:
        recipe = self.recipe
        if deals := recipe.held_out_deals():
            print(f"Evaluating {stage} training on {len(deals)} held-out deals", flush=True)
            await evaluate(
                deals,
                [await self._evaluation_policy()],
                self.out / "eval" / stage,
                workers=recipe.evaluation.workers,
                settings={"sampling": recipe.evaluation_sampling.model_dump(), "max_length": recipe.max_length},
                baselines=self.baselines,
            )

    async def _glance(self) -> dict[str, float]:
        """A held-out evaluation between steps, of which only the means are kept."""
        policy = await self._evaluation_policy()
        deals = self.schedule.held_out(self.recipe.trainer.eval_episodes)
        episodes = await _all(play(deal.make(), deal.table(policy)) for deal in deals)
        return {"eval_score": fmean(e.score for e in episodes), "eval_success": fmean(e.success for e in episodes)}

    async def _evaluation_policy(self) -> MintPolicy:
        return MintPolicy(self.remote, await self._current_sampler(), self.recipe.evaluation_sampling, "held-out")

    async def _current_sampler(self) -> Any:
        if self._sampler is None:
            self._sampler = await self.remote.sampler()
        return self._sampler

    def _check_prompts(self) -> None:
        """A run whose first prompts do not fit would end every episode at once, and learn nothing."""
        sampling, limit = self.recipe.sampling, self.recipe.max_length
        longest = max(len(prompt_ids(self.remote, deal.make().prompt(), sampling)) for deal in self._deals(1))
        if longest > limit:
            raise InputError(f"max_length={limit}: a first prompt takes {longest} tokens; use that or more")


def _step_line(step: int, figures: dict[str, Any], episodes: Sequence[Episode]) -> str:
    parts = [f"step {step}/{figures['max_steps']}", f"mean reward {figures['reward']:.3f}"]
    if any(len(episode.turns) > 1 for episode in episodes):
        parts += [f"score {figures['score']:.3f}", f"success {figures['success']:.1%}"]
    elif all(episode.score == episode.success for episode in episodes):
        parts += [f"accuracy {figures['success']:.1%}"]
    parts += [f"datums {figures['datums']}", f"{figures['step_seconds']:.1f} s"]
    if "eval_score" in figures:
        parts += [f"held-out score {figures['eval_score']:.3f}"]
    return "\n".join(["  ".join(parts), *(f"warning: {warning}" for warning in figures.get("warnings", ()))])


async def _all(jobs: Iterable[Awaitable[T]]) -> list[T]:
    """As `asyncio.gather`, but the first failure stops the rest, since each further turn would be paid for."""
    tasks = [asyncio.ensure_future(job) for job in jobs]
    try:
        return await asyncio.gather(*tasks)
    finally:
        await _cancel(tasks)


async def _cancel(tasks: Sequence[asyncio.Future[Any]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
