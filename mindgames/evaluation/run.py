"""Playing many episodes at once into a folder, so that none is lost, doubled or paid for twice."""

import asyncio
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import astuple, dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from mindgames.core import Deal, Episode, InputError, Policy, PolicyError, Reply, Request, Roster, Usage
from mindgames.core.deal import rotated
from mindgames.core.errors import GameError, MindgamesError
from mindgames.core.scaffolds import prefaced
from mindgames.evaluation.fingerprints import fingerprints
from mindgames.evaluation.folder import TOURNAMENT_FILE, EvaluationFolder, Key, Terms
from mindgames.evaluation.journal import Journal, migrate_journals
from mindgames.evaluation.plan import Plan
from mindgames.evaluation.progress import Progress
from mindgames.evaluation.summary import Summary, Tally
from mindgames.evaluation.workers import Attempt, work_through
from mindgames.policies.batch import BatchPolicy
from mindgames.policies.bot import BotPolicy
from mindgames.policies.openai_errors import RequestFailed
from mindgames.rl.budget import Budget
from mindgames.rl.meter import GameMeter, Meter
from mindgames.runtime.vllm_server import VllmServer


class Unfinished(MindgamesError):
    """Some episodes failed or were never played. The same call resumes."""

    def __init__(self, progress: Progress, result: Any) -> None:
        super().__init__(progress.shortfall())
        self.result = result  # the `Summary` or the `Standings` of the rest


async def evaluate(
    deals: Iterable[Deal],
    policies: Sequence[Policy],
    out: Path,
    *,
    workers: int,
    repeats: int = 1,
    settings: Mapping[str, Any] | None = None,
    system_prompt: str | None = None,
    max_cost: float | None = None,
    price: tuple[float, float] | None = None,
    training_budget: Budget | None = None,
    baselines: Mapping[str, Summary] | None = None,
    notes: Sequence[str] = (),
    progress: Progress | None = None,
    server: VllmServer | None = None,
    roster: Roster | None = None,
    rotate_seats: bool = False,
    dry_run: bool = False,
) -> Summary:
    """Play each deal `repeats` times, skipping what `out` already holds, and write and return the summary.

    `settings` is whatever else shapes the results, such as sampling: the folder refuses to resume under others.
    `price` is that of a game's judge, which is under the `training_budget` too if this is part of a training run.
    `notes` are kept with the folder, and are in its every summary.
    `server` is started only once the folder is accepted, and only if something is left to play.
    `roster` makes and closes the policies that deals name in their seats.
    `rotate_seats` plays each of those episodes once for each seat, moving everyone on by one.
    `dry_run` makes the checks and writes nothing; the summary then counts every episode as `unplayed`.
    Raises `Unfinished` unless every episode has finished. The policies stay open.
    """
    if workers < 1 or repeats < 1:
        raise InputError(f"workers and repeats must be 1 or more, not {workers} and {repeats}")
    if Path(out, TOURNAMENT_FILE).exists():
        raise InputError(f"{out} holds a tournament; give the evaluation a folder of its own")
    progress, roster = progress or Progress(), roster or Roster()
    progress.budget = Budget(cap=max_cost, price=price)
    folder, plan = EvaluationFolder(Path(out)), Plan(deals, repeats, policies, rotate_seats)
    specs = [*(policy.name for policy in policies), *(seat for deal in plan.kinds for seat in deal.seats)]
    files = fingerprints(plan.kinds, local_models(specs, server))
    evaluation = Evaluation(
        folder, plan, policies, progress, settings or {}, files, system_prompt, roster, baselines or {}, training_budget
    )
    if dry_run:
        evaluation.check()
        return evaluation.summary()

    async def play_all() -> None:
        progress.start()
        async with roster:
            await work_through(evaluation.attempts(), workers, progress)

    with evaluation.opened():
        for text in notes:
            folder.add_note({"text": text})
        if progress.left:
            await (server.serve(play_all) if server else play_all())
    if progress.left:
        raise Unfinished(progress, evaluation.summary())
    return evaluation.summary()


def local_models(specs: Iterable[str], server: VllmServer | None) -> set[str]:
    """The models whose weights may lie on this machine."""
    served = {server.model} if server else set()
    return served | {spec.removeprefix("hf:") for spec in specs if spec.startswith("hf:")}


def recall(folder: EvaluationFolder, budget: Budget, progress: Progress) -> Iterator[Episode]:
    """Yield the finished episodes, and count all that the folder has cost. Journals are read after the last."""
    for episode in folder.episodes():
        for turn in episode.turns:
            _count_usage(turn.reply.usage, budget, progress)
        yield episode
    for path in folder.journals():
        for reply in Journal(path).unused:
            progress.turns += 1
            _count_usage(reply.usage, budget, progress)
    for failure in folder.failures():
        budget.count(failure.get("cost"))
    budget.recall()


def _count_usage(usage: Usage | None, budget: Budget, progress: Progress) -> None:
    if usage:
        progress.tokens += (usage.prompt_tokens or 0) + (usage.completion_tokens or 0)
        budget.count(usage.cost)


@dataclass
class Evaluation:
    """One table's episodes, in one folder. `progress` and its budget may cover other folders too."""

    folder: EvaluationFolder
    plan: Plan
    policies: Sequence[Policy]
    progress: Progress
    settings: Mapping[str, Any]
    files: Mapping[str, str]  # their fingerprints
    system_prompt: str | None = None
    roster: Roster = field(default_factory=Roster)
    baselines: Mapping[str, Summary] = field(default_factory=dict)
    training_budget: Budget | None = None
    on_episode: Callable[[Episode], None] = lambda episode: None  # gets those that the folder held, too

    def __post_init__(self) -> None:
        self.budget = Budget(self.folder.path, part_of=self.progress.budget)
        own = {"policies": [policy.name for policy in self.policies], "system_prompt": self.system_prompt}
        rotation = {"rotate_seats": True} if self.plan.rotates else {}
        self._terms = Terms({**own, **rotation, **self.settings}, self.plan.default_options, self.files)
        self._tally = Tally()
        self._failed = 0

    def check(self) -> None:
        """Raise what `opened` would, and write nothing."""
        self.progress.total += self.plan.total
        for episode in self.folder.checked(self._terms):
            self._mark_done(episode)
            self.progress.finished += 1

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Claim the folder and count what it holds. Its summary is written as the block ends."""
        with self.folder.claimed(self._terms):
            self.progress.total += self.plan.total
            migrate_journals(self.folder, self.plan)
            self.folder.sync()
            for episode in recall(self.folder, self.budget, self.progress):
                # A kill can fall between the episode's append and its journal's removal.
                self.folder.journal(self._mark_done(episode)).unlink(missing_ok=True)
                self._count(episode)
                self.progress.turns += len(episode.turns)
            try:
                yield
            finally:
                self.folder.sync()
                self.summary().write(self.folder.path)

    @property
    def left(self) -> int:
        return self.plan.total - self._tally.episodes

    @property
    def notes(self) -> list[str]:
        return [": ".join(note[key] for key in ("policy", "text") if key in note) for note in self.folder.notes]

    def attempts(self) -> Iterator[Attempt]:
        return (partial(self._attempt, key, deal) for key, deal in self.plan.pending())

    def summary(self) -> Summary:
        summary = self._tally.summary()
        extras = {"failed": self._failed, "unplayed": self.left - self._failed, "spent": self.budget.spent()}
        notes = self.notes + summary.notes
        return summary.model_copy(update=extras | {"notes": notes, "baselines": dict(self.baselines)})

    async def ask(self, policy: Policy, request: Request, journal: Journal) -> Reply:
        """A bot's reply is free and repeatable. Any other is recalled, or else bought and written down."""
        if isinstance(policy, BotPolicy):
            reply = await policy.reply(request)
        elif recalled := journal.recall(request):
            return recalled
        else:
            reply = await self._buy(policy, request, journal)
        self.progress.turns += 1
        return reply

    def _mark_done(self, episode: Episode) -> Key:
        key = self.plan.key(episode)
        held = f"{self.folder.path} holds {episode.game} seed {episode.seed}, repeat {episode.repeat},"
        if not self.plan.asks_for(key):
            advice = "ask for the same deals or more of them, or use another folder"
            raise InputError(f"{held} which is not among the episodes asked for; {advice}")
        if self.plan.is_done(key):
            raise InputError(f"{held} twice; delete one of the two lines")
        self.plan.mark_done(key)
        return key

    async def _buy(self, policy: Policy, request: Request, journal: Journal) -> Reply:
        self.budget.check()
        meter = _TurnMeter(self.budget, self.folder, policy.name)
        try:
            with meter.opened():
                reply = await policy.reply(replace(request, messages=prefaced(request.messages, self.system_prompt)))
        except RequestFailed:
            meter.take_back()  # the failure's record holds it
            raise
        reply = journal.record(request, replace(reply, usage=reply.usage and _finite(reply.usage)))
        _count_usage(reply.usage, self.budget, self.progress)
        if cost := reply.usage.cost if reply.usage else None:
            meter.take_back()
        if policy.name.startswith("openai:"):
            self.budget.watch(policy.name, cost)
        self.progress.failures_in_a_row = 0
        if _is_paid(policy):
            await asyncio.to_thread(journal.sync)
        return reply

    async def _attempt(self, key: Key, deal: Deal) -> None:
        try:
            await self._play(key, deal)
        except (GameError, PolicyError) as error:
            self._fail(key, deal, error)
            raise

    async def _play(self, key: Key, deal: Deal) -> None:
        game, journal = deal.make(), Journal(self.folder.journal(key))
        table, model_seats = self._seated(deal, key.repeat if self.plan.rotates else 0)
        meter = GameMeter(game, *filter(None, [self.budget, self.training_budget]))
        episode = await meter.play([_Journaled(policy, self, journal) for policy in table], key.repeat)
        episode = replace(episode, model_seats=model_seats)
        if self.system_prompt:
            turns = [replace(turn, messages=prefaced(turn.messages, self.system_prompt)) for turn in episode.turns]
            episode = replace(episode, turns=turns)
        # The journal goes, and with it the replies to prompts that are no longer asked, so their cost becomes a bill.
        if unused := sum(reply.usage.cost or 0.0 for reply in journal.unused if reply.usage):
            self.budget.count(-unused)
            self.budget.bill("unused replies", unused)
        self.folder.add_episode(episode)
        try:
            if game.paid or any(map(_is_paid, table)):
                await asyncio.to_thread(self.folder.sync)
            self.folder.journal(key).unlink(missing_ok=True)
        finally:  # it is in the file, even if the run is stopped meanwhile
            self._count(episode)

    def _seated(self, deal: Deal, places: int) -> tuple[list[Policy], list[int] | None]:
        """The table with everyone moved on by so many seats, and the seats whose figures count."""
        policies = self.policies
        if len(policies) == 1:
            deal = deal.rotated(places)
            return self.roster.table(deal, policies), deal.model_seats
        # Among models alone, or bots alone, the figures are the first policy's, so they must follow it round.
        alike = len({isinstance(policy, BotPolicy) for policy in policies}) == 1
        return list(rotated(policies, places)), [places % len(policies)] if alike and self.plan.rotates else None

    def _count(self, episode: Episode) -> None:
        self._tally.add(episode)
        self.progress.finished += 1
        self.progress.finished_turns += len(episode.turns)
        if episode.judged:
            self.progress.judged += 1
            self.progress.score_sum += episode.own.score
        self.on_episode(episode)

    def _fail(self, key: Key, deal: Deal, error: PolicyError | GameError) -> None:
        usage = _finite(error.usage) if isinstance(error, RequestFailed) else Usage()
        when = datetime.now(UTC).isoformat(timespec="seconds")
        episode = {"game": deal.game, "seed": deal.seed, "repeat": key.repeat}
        more = {"traceback": error.traceback} if isinstance(error, GameError) else {}
        self.folder.add_failure({"time": when, **episode, "error": str(error), "cost": usage.cost, **more})
        _count_usage(usage, self.budget, self.progress)
        self._failed += 1


class _TurnMeter(Meter):
    """Bills only the wasted attempts, since a turn may end in a full context, a stop or a kill, and leave no reply."""

    def __init__(self, budget: Budget, folder: EvaluationFolder, policy: str) -> None:
        super().__init__(budget)
        self._budget, self._folder, self._policy = budget, folder, policy
        self.left_out = [note.get("left_out", "") for note in folder.notes if note.get("policy") == policy]

    def billed(self, payee: str, cost: float | None, *, may_be_free: bool = False, wasted: bool = False) -> None:
        if wasted:
            super().billed(payee, cost)

    def take_back(self) -> None:
        self._budget.bill(self._policy, -(self.paid or 0.0))

    def note(self, text: str, left_out: str | None = None) -> None:
        self._folder.add_note({"policy": self._policy, "text": text} | ({"left_out": left_out} if left_out else {}))


def _is_paid(policy: Policy) -> bool:
    """A bot's replies and a local model's cost nothing, and come out the same when they are played again."""
    return not isinstance(policy, BotPolicy | BatchPolicy)


def _finite(usage: Usage) -> Usage:
    """A policy of the user's may report NaN, which no JSON holds and no cap is ever reached by."""
    figures: list[Any] = [each if each is not None and math.isfinite(each) else None for each in astuple(usage)]
    return Usage(*figures)


class _Journaled(Policy):
    """A policy's seat in one episode of an evaluation."""

    def __init__(self, policy: Policy, evaluation: Evaluation, journal: Journal) -> None:
        self.name = policy.name
        self._policy, self._evaluation, self._journal = policy, evaluation, journal

    async def reply(self, request: Request) -> Reply:
        return await self._evaluation.ask(self._policy, request, self._journal)
