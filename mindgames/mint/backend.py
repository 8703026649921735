"""The MinT back end: play here, and send one datum for each sample that has something to teach."""

import asyncio
import time
from collections.abc import Awaitable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import count
from typing import Any, TypeVar

from mindgames.core import Episode, InputError, Sampling, Seat
from mindgames.core.dialogue import tools_of
from mindgames.core.files import aside_of
from mindgames.core.scaffolds import first_prompt
from mindgames.datasets.rows import kinds_to_start
from mindgames.mint.folder import MintFolder
from mindgames.mint.policy import MintPolicy, renderer_for
from mindgames.mint.recipe import refuse_unsupported
from mindgames.mint.remote import Remote, RemoteError
from mindgames.mint.settings import read_account
from mindgames.publishing.tracking import describe_wandb
from mindgames.rl.budget import SeatLost
from mindgames.rl.guests import episodes_or_raise
from mindgames.rl.learner import Learner, LearnerState, StepDeals
from mindgames.rl.samples import with_spans
from mindgames.rl.schedule import Match
from mindgames.runtime.waiting import all_or_none, guarded
from mindgames.training.backend import Backend
from mindgames.training.pace import Pace
from mindgames.training.rates import rate_at
from mindgames.training.recipe import HOSTED

T = TypeVar("T")


class MintBackend(Backend):
    folder: MintFolder
    folder_class, folder_suffix, fixed_layout = MintFolder, "-mint", HOSTED

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._remote = Remote(read_account(), self.recipe)
        self._sampler: Any = None  # None when the weights have changed since the last one was made
        self._frozen: dict[str, MintPolicy] = {}
        self._guests = self.guests()
        self._guests.host = self._frozen.get

    def check(self, *, dry_run: bool) -> None:
        refuse_unsupported(self.recipe)
        super().check(dry_run=dry_run)
        self._remote.account.check()
        if not (dry_run or self._remote.account.key):
            raise InputError("MINT_API_KEY is not set: export it, or write MINT_API_KEY=sk-... in a .env file here")

    def plan(self) -> list[str]:
        return [self._description(), "Dry run: nothing was sent or written."]

    @contextmanager
    def working(self) -> Iterator[None]:
        self.display.say(self._description())
        self._state = state = self.folder.state()
        with asyncio.Runner() as self._runner, closing(self._remote):
            try:
                self._wait(self._remote.open(state.checkpoint))
                if not state.checkpoint:
                    self._check_prompts()
                self._seat(seat for seat in self.guest_tables if seat.kind == "mint")
                self.folder.keep(state, self.recipe)
                yield
            except (RemoteError, SeatLost) as error:
                resuming = f"\nThe same command resumes after step {state.step}." if state.checkpoint else ""
                raise type(error)(f"{error}{resuming}") from None

    def evaluate(self, stage: str) -> None:
        is_late = stage == "before" and self._state.checkpoint  # and so played only in place of one that is set aside
        for measure in (each for each in self.measures if not is_late or aside_of(each.before).exists()):
            which = f" of {measure.name}" if measure.name else ""
            self.display.say(f"Evaluating {stage} training on {len(measure.deals)} held-out deals{which}")
            settings = {"sampling": measure.sampling.model_dump(), "max_length": self.recipe.max_length}
            base = self._wait(self._remote.base_sampler()) if is_late else None
            playing, policy = self.evaluation(measure, stage, settings), self._policy(None, measure.sampling, base)
            self._wait(playing([policy], measure.folder(stage), roster=self._guests))

    def train(self) -> None:
        recipe, state, sampling = self.recipe, self._state, self.recipe.sampling
        # A server may report the sampler's log-probs after temperature and cut-offs, and the trainer's before.
        plain = sampling.temperature == sampling.top_p == 1 and (sampling.top_k or 0) < 1
        learner = Learner(
            self.deals,
            recipe,
            held_out_deals=recipe.curve_deals(),
            validation_deals=self.validation_deals,
            gap_allowance=0.0 if plain else None,
        )
        learner.restore(LearnerState(curriculum=state.progress, pool=state.pool, best=list(state.best.values())))
        state.weights_step = state.weights_step or (state.step if state.weights else None)
        self._pace = Pace(self.display.say)
        self.folder.keep(state, recipe)
        learner.keep_record(self.folder.path, state.step)
        self._seat(state.pool.snapshots.values())
        self._stored: set[str] = set()  # by this call; what it resumed from stays, for a copy of the folder may need it
        self._steps_done, datums = state.step, 0
        try:
            for step in range(state.step + 1, recipe.steps + 1):
                if learner.snapshot_due(step - 1):
                    self._snapshot(learner)
                datums += self._step(learner, step)
                if self._saves(step):
                    self._save(learner)
        except SeatLost:
            if self._steps_done > state.step:
                self._save(learner)
            raise
        if not datums:
            self.display.warn("every group was tied, so these steps left the weights as they were")

    def _saves(self, step: int) -> bool:
        return step % self.recipe.save_every == 0 or step == self.recipe.steps

    def _save(self, learner: Learner) -> None:
        state, step = self._state, self._steps_done
        checkpoint = self._wait(self._remote.save_checkpoint(f"step-{step}"))
        paths = {each.step: path for path, each in state.best.items()}
        if any(each.step == step for each in learner.best):
            paths[step] = self._wait(self._remote.save_weights(f"best-{step}"))
            self._stored.add(paths[step])
        learnt = learner.state()
        state.checkpoint, state.step, state.progress, state.pool = checkpoint, step, learnt.curriculum, learnt.pool
        state.best = {paths[each.step]: each for each in learnt.best}
        self.folder.keep(state, self.recipe)
        self._keep(checkpoint, learner)

    def _snapshot(self, learner: Learner) -> None:
        path = self._wait(self._remote.save_weights(f"pool-{self._steps_done}"))
        learner.add_snapshot(self._steps_done, f"mint:{path}")
        self._seat([f"mint:{path}"])
        self._keep(path, learner)

    def _keep(self, path: str, learner: Learner) -> None:
        """Note what was just stored, and free what neither this run nor a resumed one needs."""
        snapshots = (*learner.pool.snapshots.values(), *self._state.pool.snapshots.values())
        self._stored.add(path)
        needed = {self._state.checkpoint, *self._state.best, *(Seat(seat).name for seat in snapshots)}
        for unused in sorted(self._stored - needed):
            self._stored.remove(unused)
            self._frozen.pop(f"mint:{unused}", None)
            self._wait(self._remote.discard(unused))

    def _seat(self, seats: Iterable[str]) -> None:
        for seat in map(Seat, seats):
            sampler = self._wait(self._remote.stored_sampler(seat.name))
            self._frozen[seat] = MintPolicy(self._remote, sampler, self.recipe.sampling, "frozen")

    def export(self) -> None:
        state = self._state
        if not state.weights or state.weights_step not in (None, state.step):
            weights = self._wait(self._remote.save_weights("final"))
            self.folder.set_afters_aside()
            state.weights, state.weights_step = weights, None
            self.folder.keep(state, self.recipe)

    def whereabouts(self) -> str:
        return f"Weights: {self._state.weights} (noted in {self.folder.state_file})"

    def _step(self, learner: Learner, step: int) -> int:
        recipe, started, dealt = self.recipe, time.monotonic(), learner.deal(step - 1)
        draws = count(1)

        def play_more(more: StepDeals) -> tuple[list[Episode], list[float]]:
            return self._play(more.matches, f"{step}.{next(draws)}"), []

        batch = learner.credit(dealt, self._play(dealt.matches, str(step)), play_more=play_more)
        played, useful = time.monotonic(), with_spans(batch.samples, lambda span: span.advantage)
        rate = rate_at(recipe, step)
        measured = {"max_steps": recipe.steps, "datums": len(useful), "learning_rate": rate}
        measured["trained_tokens"] = sum(sample.length - 1 for sample in useful)
        if useful:
            measured |= self._wait(self._remote.update(useful, rate))
            self._sampler = None
        self._steps_done = step
        measured |= {"rollout_seconds": played - started, "train_seconds": time.monotonic() - played}
        measured["step_seconds"] = time.monotonic() - started
        figures = learner.conclude(step, batch, measured, self._play, saves=self._saves(step))
        self.display.say(_step_line(step, figures, [episode for group in batch.groups for episode in group]))
        self._pace.add(step, figures)
        return len(useful)

    def _play(self, matches: Sequence[Match], step: str | None = None) -> list[Episode]:
        """With no `step`, the games are held out."""
        size, seed = self.recipe.group_size, self.recipe.seed
        policies = [self._policy(f"{seed}:{step}:{number // size}" if step else None) for number in range(len(matches))]

        async def play_all() -> list[Episode | SeatLost]:
            async with self._guests as guests:
                seated = zip(matches, policies, strict=True)
                return await all_or_none(guests.attempt(deal, policy, repeat) for (deal, repeat), policy in seated)

        return episodes_or_raise(self._wait(play_all()))

    def _policy(self, salt: str | None = None, held_out: Sampling | None = None, sampler: Any = None) -> MintPolicy:
        if sampler is None and self._sampler is None:
            self._sampler = self._wait(self._remote.sampler())
        sampling = self.recipe.sampling if salt else held_out or self.recipe.evaluation_sampling
        return MintPolicy(self._remote, sampler or self._sampler, sampling, salt or "held-out")

    def _wait(self, work: Awaitable[T]) -> T:
        return self._runner.run(guarded(work, self._remote.watch()))

    def _check_prompts(self) -> None:
        """A run whose first prompts do not fit would end every episode at once, and learn nothing."""
        sampling, limit = self.recipe.sampling, self.recipe.max_length
        further = [deal for measure in self.measures[1:] for deal in measure.deals]
        games = [deal.make() for deal in kinds_to_start([*self.levels, *further])]
        renderer = renderer_for(self._remote, sampling.thinking, sampling.stop)
        longest = max(len(renderer.start(first_prompt(game), tools_of(game))) for game in games)
        if longest > limit:
            raise InputError(f"max_length={limit}: a first prompt takes {longest} tokens; use that or more")

    def _description(self) -> str:
        recipe, account, sampling, step = self.recipe, self._remote.account, self.recipe.sampling, self.folder.step()
        games = recipe.dataset or recipe.game or ", ".join(share.game for share in recipe.mix)
        lines = {
            "server": f"{account.url} ({account.key_variable} is {'set' if account.key else 'not set'})",
            "model": f"{recipe.model}, LoRA rank {recipe.lora_rank}, learning rate {recipe.learning_rate:g}",
            "game": " ".join([str(games), *(f"{key}={value}" for key, value in recipe.options.items())]),
            "steps": f"{recipe.steps}, each of {recipe.groups_per_step} groups of {recipe.group_size} episodes",
            "replies": f"up to {sampling.max_tokens} tokens at temperature {sampling.temperature:g}",
            "folder": f"{self.folder.path}, resuming after step {step}" if step else str(self.folder.path),
            "W&B": describe_wandb(recipe.wandb, self.folder.path),
        }
        return "\n".join(f"{name:8} {text}" for name, text in lines.items())


def _step_line(step: int, figures: dict[str, Any], episodes: Sequence[Episode]) -> str:
    parts = [f"step {step}/{figures['max_steps']}", f"mean reward {figures['reward']:.3f}"]
    if any(len(episode.turns) > 1 for episode in episodes):
        parts += [f"score {figures['score']:.3f}", f"success {figures['success']:.1%}"]
    elif all(episode.score == episode.success for episode in episodes):
        parts += [f"accuracy {figures['success']:.1%}"]
    parts += [f"datums {figures['datums']}", f"{figures['step_seconds']:.1f} s"]
    if "eval_score" in figures:
        parts += [f"held-out score {figures['eval_score']:.3f}"]
    if "eval_exploitability" in figures:
        parts += [f"exploitability {figures['eval_exploitability']:.3f}"]
    return "\n".join(["  ".join(parts), *(f"warning: {warning}" for warning in figures.get("warnings", ()))])
