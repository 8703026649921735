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
from mindgames.core.errors import GameError, MindgamesError
from mindgames.core.identity import literal_deal, recorded_options
from mindgames.core.scaffolds import prefaced
from mindgames.evaluation.crew import Attempt, Crew
from mindgames.evaluation.fingerprints import fingerprints
from mindgames.evaluation.folder import TOURNAMENT_FILE, EvaluationFolder, Key
from mindgames.evaluation.journal import Journal
from mindgames.evaluation.ledger import Ledger
from mindgames.evaluation.plan import Plan
from mindgames.evaluation.progress import Progress
from mindgames.evaluation.summary import Summary, Tally
from mindgames.policies import tool_turns
from mindgames.policies.account import Account
from mindgames.policies.batch import BatchPolicy
from mindgames.policies.bot import BotPolicy
from mindgames.policies.openai_errors import RequestFailed
from mindgames.rl.meter import Meter, Payer
from mindgames.runtime.vllm_server import VllmServer


class Unfinished(MindgamesError):
    """Some episodes failed or were never played. `summary` covers the rest, and the same call resumes."""

    def __init__(self, reason: str, summary: Summary) -> None:
        super().__init__(reason)
        self.summary = summary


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
    till: Payer | None = None,
    baselines: Mapping[str, Summary] | None = None,
    progress: Progress | None = None,
    server: VllmServer | None = None,
    roster: Roster | None = None,
    rotate_seats: bool = False,
) -> Summary:
    """Play each deal `repeats` times, skipping what `out` already holds, and write and return the summary.

    `settings` is whatever else shapes the results, such as sampling: the folder refuses to resume under others.
    `price` is that of a game's judge, and `till` that of the training run which pays for the judge too.
    `server` is started only once the folder is accepted, and only if something is left to play.
    `roster` makes and closes the policies that deals name in their seats.
    `rotate_seats` plays each of those episodes once for each seat, moving everyone on by one.
    Raises `Unfinished` unless every episode has finished. The policies stay open.
    """
    if workers < 1 or repeats < 1:
        raise InputError(f"workers and repeats must be 1 or more, not {workers} and {repeats}")
    if Path(out, TOURNAMENT_FILE).exists():
        raise InputError(f"{out} holds a tournament; give the evaluation a folder of its own")
    crew, roster = Crew(progress or Progress(), workers, max_cost, price, till), roster or Roster()
    plan = Plan(deals, repeats, policies, rotate_seats)
    run = Run(EvaluationFolder(Path(out)), plan, policies, crew, system_prompt, roster, dict(baselines or {}))
    specs = [*(policy.name for policy in policies), *(seat for deal in plan.kinds for seat in deal.seats)]
    files = fingerprints({deal.game for deal in plan.kinds}, local_models(specs, server))

    async def play_all() -> None:
        crew.progress.start()
        async with roster:
            await crew.work_through(run.attempts())

    with run.opened(settings or {}, files):
        if crew.left:
            await (server.serve(play_all) if server else play_all())
    if crew.left:
        raise Unfinished(crew.shortfall(), run.summary())
    return run.summary()


def local_models(specs: Iterable[str], server: VllmServer | None) -> set[str]:
    """The models whose weights may lie on this machine."""
    return {spec.removeprefix("hf:") for spec in specs if spec.startswith("hf:")} | (
        {server.model} if server else set()
    )


@dataclass
class Run:
    """One table's episodes, in one folder."""

    folder: EvaluationFolder
    plan: Plan
    policies: Sequence[Policy]
    crew: Crew
    system_prompt: str | None = None
    roster: Roster = field(default_factory=Roster)
    baselines: dict[str, Summary] = field(default_factory=dict)
    on_episode: Callable[[Episode], None] = lambda episode: None  # gets those that the folder held, too

    def __post_init__(self) -> None:
        self.progress = self.crew.progress
        self.ledger = Ledger(self.folder, self.progress)
        self._tally = Tally()
        self._failed = 0

    @contextmanager
    def opened(self, settings: Mapping[str, Any], files: Mapping[str, str]) -> Iterator[None]:
        """Claim the folder and count what it holds. Its summary is written as the block ends."""
        recorded = {"policies": [policy.name for policy in self.policies], "system_prompt": self.system_prompt}
        rotation = {"rotate_seats": True} if self.plan.rotates else {}
        with self.folder.claimed({**recorded, **rotation, **settings}, self.plan.default_options, files):
            self._resume()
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
        return [f"{note.get('policy')}: {note.get('text')}" for note in self.folder.notes]

    def attempts(self) -> Iterator[Attempt]:
        return (partial(self._attempt, key, deal) for key, deal in self.plan.pending())

    def summary(self) -> Summary:
        extras = {"failed": self._failed, "unplayed": self.left - self._failed, "spent": self.ledger.spent}
        summary = self._tally.summary()
        return summary.model_copy(update=extras | {"notes": self.notes + summary.notes, "baselines": self.baselines})

    async def ask(self, policy: Policy, request: Request, journal: Journal) -> Reply:
        """A bot's reply is free and repeatable. Any other is recalled, or else bought and written down."""
        if isinstance(policy, BotPolicy):
            reply = await policy.reply(request)
        elif recalled := journal.recall(request):
            tool_turns.remember(request, recalled)
            return recalled
        else:
            reply = await self._buy(policy, request, journal)
        self.progress.turns += 1
        return reply

    def _resume(self) -> None:
        plan = self.plan
        self.progress.total += plan.total
        self.folder.sync()
        for episode in self.ledger.recall():
            key = plan.key(episode)
            held = f"{self.folder.path} holds {episode.game} seed {episode.seed}, repeat {episode.repeat},"
            if not plan.asks_for(key):
                advice = "ask for the same deals or more of them, or use another folder"
                raise InputError(f"{held} which is not among the episodes asked for; {advice}")
            if plan.is_done(key):
                raise InputError(f"{held} twice; delete one of the two lines")
            plan.mark_done(key)
            self.folder.journal(key).unlink(missing_ok=True)  # a kill can fall between the append and the removal
            self._count(episode)
            self.progress.turns += len(episode.turns)

    async def _buy(self, policy: Policy, request: Request, journal: Journal) -> Reply:
        await self.crew.wait()
        account = _Turn(self, policy.name)
        try:
            with account.opened():
                reply = await policy.reply(replace(request, messages=prefaced(request.messages, self.system_prompt)))
        except RequestFailed:
            self.ledger.bill(-account.wasted)  # the failure's record holds it
            raise
        reply = journal.record(request, replace(reply, usage=reply.usage and _finite(reply.usage)))
        self.ledger.pay(reply.usage)
        if reply.usage and reply.usage.cost:
            self.ledger.bill(-account.wasted)
        self.crew.watch_price(policy.name, reply.usage)
        self.crew.answered()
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
        game = deal.make()
        self.folder.adopt_journal(literal_deal(game.name, game.seed, recorded_options(game.options)), key)
        journal = Journal(self.folder.journal(key))
        table, model_seats = self._seated(deal, key.repeat if self.plan.rotates else 0)
        meter = Meter(game, self.crew.payers(self.ledger))
        episode = await meter.play([_Journaled(policy, self, journal) for policy in table], key.repeat)
        episode = replace(episode, model_seats=model_seats)
        if self.system_prompt:
            turns = [replace(turn, messages=prefaced(turn.messages, self.system_prompt)) for turn in episode.turns]
            episode = replace(episode, turns=turns)
        # The journal goes, and with it the replies to prompts that are no longer asked.
        self.folder.add_bill(sum(reply.usage.cost or 0.0 for reply in journal.unused if reply.usage))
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
        table = [policies[(seat - places) % len(policies)] for seat in range(len(policies))]
        # Among models alone, or bots alone, the figures are the first policy's, so they must follow it round.
        alike = len({isinstance(policy, BotPolicy) for policy in policies}) == 1
        return table, [places % len(table)] if alike and self.plan.rotates else None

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
        self.ledger.pay(usage)
        self._failed += 1


class _Turn(Account):
    """A turn's attempts are stored as they are billed, since it may end in a full context, a stop or a kill."""

    def __init__(self, run: Run, policy: str) -> None:
        self._run, self._policy = run, policy
        self.wasted = 0.0
        self.left_out = [note.get("left_out", "") for note in run.folder.notes if note.get("policy") == policy]

    async def wait(self, seconds: float) -> None:
        await self._run.crew.wait(seconds)

    def waste(self, usage: Usage) -> None:
        self.wasted += usage.cost or 0.0
        self._run.ledger.bill(usage.cost)
        self._run.crew.watch_price(self._policy, usage)

    def note(self, text: str, left_out: str | None = None) -> None:
        self._run.folder.add_note({"policy": self._policy, "text": text} | ({"left_out": left_out} if left_out else {}))


def _is_paid(policy: Policy) -> bool:
    """A bot's replies and a local model's cost nothing, and come out the same when they are played again."""
    return not isinstance(policy, BotPolicy | BatchPolicy)


def _finite(usage: Usage) -> Usage:
    """A policy of the user's may report NaN, which no JSON holds and no cap is ever reached by."""
    figures: list[Any] = [each if each is not None and math.isfinite(each) else None for each in astuple(usage)]
    return Usage(*figures)


class _Journaled(Policy):
    """A policy's seat in one episode of a run."""

    def __init__(self, policy: Policy, run: Run, journal: Journal) -> None:
        self.name = policy.name
        self._policy, self._run, self._journal = policy, run, journal

    async def reply(self, request: Request) -> Reply:
        return await self._run.ask(self._policy, request, self._journal)
