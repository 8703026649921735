"""Playing many episodes at once into a folder, so that none is lost, doubled or paid for twice."""

import asyncio
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from mindgames.core import Deal, Episode, InputError, Message, Policy, PolicyError, Reply, Request, Roster, Usage, play
from mindgames.core.errors import GameError, MindgamesError
from mindgames.core.identity import literal_deal, recorded_options
from mindgames.evaluation.fingerprints import fingerprints
from mindgames.evaluation.folder import FAILURES_FILE, EvaluationFolder, Key
from mindgames.evaluation.journal import Journal
from mindgames.evaluation.plan import Plan
from mindgames.evaluation.progress import Progress
from mindgames.evaluation.summary import Summary, Tally
from mindgames.policies import tool_turns
from mindgames.policies.account import Account
from mindgames.policies.bot import BotPolicy
from mindgames.policies.openai_errors import OutOfCredit, RequestFailed
from mindgames.runtime.vllm_server import VllmServer
from mindgames.runtime.waiting import all_or_none

_FAILURES_IN_A_ROW = 20  # or a failure for every worker, if that is more: then the fault is not in any one episode
_UNPRICED_IN_A_ROW = 10  # OpenRouter leaves out a cost now and then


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
    baselines: Mapping[str, Summary] | None = None,
    progress: Progress | None = None,
    server: VllmServer | None = None,
    roster: Roster | None = None,
) -> Summary:
    """Play each deal `repeats` times, skipping what `out` already holds, and write and return the summary.

    `settings` is whatever else shapes the results, such as sampling: the folder refuses to resume under others.
    `server` is started only once the folder is accepted, and only if something is left to play.
    `roster` makes and closes the policies that deals name in their seats.
    Raises `Unfinished` unless every episode has finished. The policies stay open.
    """
    if workers < 1 or repeats < 1:
        raise InputError(f"workers and repeats must be 1 or more, not {workers} and {repeats}")
    folder = EvaluationFolder(Path(out))
    run = _Run(folder, policies, progress or Progress(), system_prompt, max_cost, roster or Roster())
    plan = Plan(deals, repeats, policies)
    recorded = {"policies": [policy.name for policy in policies], "system_prompt": system_prompt, **(settings or {})}
    specs = [*(policy.name for policy in policies), *(seat for deal in plan.kinds for seat in deal.seats)]
    models = [spec.removeprefix("hf:") for spec in specs if spec.startswith("hf:")] + ([server.model] if server else [])
    files = fingerprints({deal.game for deal in plan.kinds}, set(models))
    with folder.claimed(recorded, plan.default_options, files):
        run.resume(plan)
        try:
            if left := plan.total - run.progress.finished:
                play_all = partial(run.play_all, plan.pending(), min(workers, left))
                await (server.serve(play_all) if server else play_all())
        finally:
            summary = run.summary().model_copy(update={"baselines": dict(baselines or {})})
            summary.write(folder.path)
    if summary.episodes < plan.total:
        reason = run.progress.stopping or f"{summary.failed} failed (see {FAILURES_FILE}), the last with: {run.error}"
        done = f"{summary.episodes} of {plan.total} episodes are finished"
        raise Unfinished(f"{done}; {reason}\nRun the same command to continue; no paid turn is lost.", summary)
    return summary


class _Stopping(Exception):
    """Leaves an episode at its next request. Its journal keeps it."""


@dataclass
class _Run:
    folder: EvaluationFolder
    policies: Sequence[Policy]
    progress: Progress
    system_prompt: str | None
    max_cost: float | None
    roster: Roster

    def __post_init__(self) -> None:
        self.error: str | None = None
        self._tally = Tally()
        self._unpriced: Counter[str] = Counter()
        self._failures_in_a_row = 0
        self._stopped = asyncio.Event()

    def resume(self, plan: Plan) -> None:
        """Count what the folder holds, and what it has cost."""
        self.progress.total = plan.total
        for episode in self.folder.episodes():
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
            for turn in episode.turns:
                self.progress.pay(turn.reply.usage)
        for path in self.folder.journals():
            for reply in Journal(path).unused:
                self.progress.turns += 1
                self.progress.pay(reply.usage)
        for record in (*self.folder.failures(), *self.folder.bills()):
            self.progress.pay(Usage(cost=record.get("cost")))

    async def play_all(self, pending: Iterator[tuple[Key, Deal]], workers: int) -> None:
        self.progress.start()
        work = (self._work(pending, max(workers, _FAILURES_IN_A_ROW)) for _ in range(workers))
        async with self.roster:
            await all_or_none(work)

    def summary(self) -> Summary:
        progress = self.progress
        unplayed = progress.total - progress.finished - progress.failed
        notes = [f"{note.get('policy')}: {note.get('text')}" for note in self.folder.notes]
        extras = {"failed": progress.failed, "unplayed": unplayed, "spent": progress.spent, "notes": notes}
        return self._tally.summary().model_copy(update=extras)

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

    async def wait(self, seconds: float = 0.0) -> None:
        """Return when a request may be sent. A stop ends the wait."""
        self._check()
        if seconds > 0:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stopped.wait(), seconds)
            self._check()

    def _check(self) -> None:
        if self.max_cost is not None and (self.progress.spent or 0.0) >= self.max_cost:
            self._stop(f"the spend has reached the cap of {self.max_cost:g}; raise --max-cost")
        if self.progress.stopping:
            raise _Stopping

    def bill(self, cost: float | None) -> None:
        """Count and store a cost that no reply holds, or take it back."""
        if cost:
            self.folder.add_bill(cost)
            self.progress.pay(Usage(cost=cost))

    def watch_price(self, policy: str, usage: Usage | None) -> None:
        if self.max_cost is not None and policy.startswith("openai:"):
            self._unpriced[policy] = self._unpriced[policy] + 1 if usage is None or usage.cost is None else 0
            if self._unpriced[policy] >= _UNPRICED_IN_A_ROW:
                self._stop(f"{policy} reports no cost, so the cap on spend cannot hold; give --price")

    async def _buy(self, policy: Policy, request: Request, journal: Journal) -> Reply:
        await self.wait()
        account = _Turn(self, policy.name)
        try:
            with account.opened():
                reply = await policy.reply(replace(request, messages=self._prefaced(request.messages)))
        except RequestFailed:
            self.bill(-account.wasted)  # the failure's record holds it
            raise
        reply = journal.record(request, replace(reply, usage=reply.usage and _finite(reply.usage)))
        self.progress.pay(reply.usage)
        if reply.usage and reply.usage.cost:
            self.bill(-account.wasted)
        self.watch_price(policy.name, reply.usage)
        self._failures_in_a_row = 0
        return reply

    async def _work(self, pending: Iterator[tuple[Key, Deal]], failure_limit: int) -> None:
        for key, deal in pending:
            try:
                await self._play(key, deal)
            except _Stopping:
                pass
            except OutOfCredit as error:
                self._stop(str(error))
            except GameError as error:  # it says nothing of the other deals, however many fail in a row
                self._fail(key, deal, error, traceback=error.traceback)
            except PolicyError as error:
                self._fail(key, deal, error)
                self._failures_in_a_row += 1
                if self._failures_in_a_row >= failure_limit:
                    self._stop(f"{failure_limit} in a row failed, the last with: {error}")
            if self.progress.stopping:
                return
            await asyncio.sleep(0)  # bots never wait, and the display and Ctrl-C need the event loop

    async def _play(self, key: Key, deal: Deal) -> None:
        game = deal.make()
        self.folder.adopt_journal(literal_deal(game.name, game.seed, recorded_options(game.options)), key)
        journal = Journal(self.folder.journal(key))
        table = [_Journaled(policy, self, journal) for policy in self.roster.table(deal, self.policies)]
        try:
            episode = await play(game, table, repeat=key.repeat)
        finally:
            self.bill(game.spent)
        if len(self.policies) == 1:
            episode = replace(episode, model_seats=deal.model_seats)
        if self.system_prompt:
            turns = [replace(turn, messages=self._prefaced(turn.messages)) for turn in episode.turns]
            episode = replace(episode, turns=turns)
        # The journal goes, and with it the replies to prompts that are no longer asked.
        self.folder.add_bill(sum(reply.usage.cost or 0.0 for reply in journal.unused if reply.usage))
        self.folder.add_episode(key, episode)
        self._count(episode)
        self._failures_in_a_row = 0

    def _prefaced(self, messages: list[Message]) -> list[Message]:
        """The user's system prompt goes ahead of the rules, in the one system message that templates allow."""
        if not self.system_prompt:
            return messages
        if messages[0]["role"] != "system":
            return [{"role": "system", "content": self.system_prompt}, *messages]
        return [{"role": "system", "content": f"{self.system_prompt}\n\n{messages[0]['content']}"}, *messages[1:]]

    def _count(self, episode: Episode) -> None:
        self._tally.add(episode)
        self.progress.finished += 1
        self.progress.finished_turns += len(episode.turns)
        self.progress.score_sum += episode.own.score

    def _fail(self, key: Key, deal: Deal, error: PolicyError | GameError, **more: str) -> None:
        usage = _finite(error.usage) if isinstance(error, RequestFailed) else Usage()
        when = datetime.now(UTC).isoformat(timespec="seconds")
        episode = {"game": deal.game, "seed": deal.seed, "repeat": key.repeat}
        self.folder.add_failure({"time": when, **episode, "error": str(error), "cost": usage.cost, **more})
        self.progress.pay(usage)
        self.progress.failed += 1
        self.error = str(error)

    def _stop(self, reason: str) -> None:
        """Send nothing more, but wait for the replies on their way, since those are being paid for."""
        self.progress.stopping = self.progress.stopping or reason
        self._stopped.set()


class _Turn(Account):
    """A turn's attempts are stored as they are billed, since it may end in a full context, a stop or a kill."""

    def __init__(self, run: _Run, policy: str) -> None:
        self._run, self._policy = run, policy
        self.wasted = 0.0
        self.left_out = [note.get("left_out", "") for note in run.folder.notes if note.get("policy") == policy]

    async def wait(self, seconds: float) -> None:
        await self._run.wait(seconds)

    def waste(self, usage: Usage) -> None:
        self.wasted += usage.cost or 0.0
        self._run.bill(usage.cost)
        self._run.watch_price(self._policy, usage)

    def note(self, text: str, left_out: str | None = None) -> None:
        self._run.folder.add_note({"policy": self._policy, "text": text} | ({"left_out": left_out} if left_out else {}))


def _finite(usage: Usage) -> Usage:
    """A policy of the user's may report NaN, which no JSON holds and no cap is ever reached by."""
    figures: list[Any] = [each if each is not None and math.isfinite(each) else None for each in astuple(usage)]
    return Usage(*figures)


class _Journaled(Policy):
    """A policy's seat in one episode of a run."""

    def __init__(self, policy: Policy, run: _Run, journal: Journal) -> None:
        self.name = policy.name
        self._policy, self._run, self._journal = policy, run, journal

    async def reply(self, request: Request) -> Reply:
        return await self._run.ask(self._policy, request, self._journal)
