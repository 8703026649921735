"""A few short episodes before a run: whether its environments answer, obey a seed, and have enough sessions."""

import asyncio
import json
import random
import re
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from os.path import commonprefix
from typing import Any, Literal, NamedTuple

from mindgames.core import Deal, Game, GameError, Outage, Reply, tool_call
from mindgames.core.deal import seeded, some_kinds
from mindgames.core.dialogue import opening_of, tools_of
from mindgames.core.guard import guarding
from mindgames.core.lifetime import has_resources, run_alone, started
from mindgames.core.loop import Referee
from mindgames.core.reading import spell_move
from mindgames.environments.actions import Actions
from mindgames.environments.base import Environment
from mindgames.environments.rows import are_questions, environment_class
from mindgames.environments.session import WAIT_FOR_A_SESSION, Full, Session

STEPS = 8  # of one trial
_DEALS, _OTHER_SEEDS = 3, 5
_MOST_SESSIONS, _COUNTING_SECONDS = 256, 10.0
_QUOTED = 30  # characters on each side of a difference

Say = Callable[[str], None]


class Finding(NamedTuple):
    about: Literal["chance", "sameness", "sessions", "fault"]
    text: str
    example: str = ""  # it may be another each time, so no record keeps it

    def __str__(self) -> str:
        return f"{self.text} ({self.example})" if self.example else self.text


@dataclass
class Trial:
    """The start of an episode."""

    deal: Deal
    replies: list[str] = field(default_factory=list)
    seen: list[tuple[str, str]] = field(default_factory=list)  # what it is, and its text
    infos: list[Any] = field(default_factory=list)  # no part of the deal, since they may hold ids and timings
    has_moved: bool = False  # a reply was not refused
    fault: str = ""  # why it stopped short

    def difference(self, other: "Trial") -> tuple[str, str] | None:
        """What differs first between two trials, and a quote of each. None if they agree."""
        for (what, one), (_, two) in zip(self.seen, other.seen, strict=False):
            if one != two:
                start = max(len(commonprefix([one, two])) - _QUOTED, 0)
                return what, " against ".join(repr(text[start : start + 2 * _QUOTED]) for text in (one, two))
        return None


def to_probe(deals: Sequence[Deal]) -> list[list[Deal]]:
    """The deals of each environment, and a deal for each way in which another game opens something."""
    found = []
    for name in dict.fromkeys(deal.game for deal in deals):
        own = [deal for deal in deals if deal.game == name]
        if environment_class(name):
            found.append(own)
            continue
        for deal in some_kinds(own):
            with suppress(GameError):
                if has_resources(deal.make()):
                    found.append([deal])
    return found


def spread(deals: Sequence[Deal], count: int) -> list[Deal]:
    """Up to `count` different deals from all over the list, each with a seed."""
    chosen = seeded(deals[number * len(deals) // count] for number in range(count))
    return list({(deal.kind, deal.seed): deal for deal in chosen}.values())


def probe(deals: Sequence[Deal], at_once: int, say: Say) -> list[str]:
    """Say what a run of so many episodes `at_once` should know, and give what bears on its scores as notes.

    Raises `Outage` for a game that cannot start, which is not tried again.
    """

    async def findings(own: list[Deal]) -> list[Finding | None]:
        await (trials := Probe(own, say)).reach()
        return [await trials.seeds(), await trials.too_few_sessions(at_once)] if environment_class(trials.name) else []

    found = [finding for own in to_probe(deals) for finding in run_alone(findings(own)) if finding]
    for finding in found:
        say(str(finding))
    return [finding.text for finding in found if finding.about != "sessions"]


class Probe:
    """The trials of one game. It holds one session at a time, except while it counts them."""

    def __init__(self, deals: Sequence[Deal], say: Say, count: int = _DEALS) -> None:
        self.name, self.are_questions, self._say = deals[0].game, are_questions(deals), say
        self.deals = spread(deals, count)
        self.session: Session | None = None  # a closed one, which tells what kind of server this is
        self._has_waited = False

    async def reach(self) -> None:
        """One bad deal is for its episode to report. An environment that starts on none of these is wrongly set up."""
        for deal in self.deals:
            try:
                async with self._started(deal) as game:
                    self.session = held if isinstance(held := getattr(game, "session", None), Session) else None
                    with guarding(game):
                        game.prompt()
                return
            except GameError:
                if not environment_class(self.name):
                    return
                if deal is self.deals[-1]:
                    raise

    @property
    def is_dear(self) -> bool:
        """Whether every session ends with a call of a verifier, as under NeMo Gym's protocol of tools."""
        return bool(self.session and self.session.ends_with_verifier)

    async def seeds(self) -> Finding | None:
        pairs: list[tuple[Trial, Trial]] = []
        for deal in self.deals[: 1 if self.is_dear else None]:
            # A question ends with a call of its verifier, which may be a paid judge.
            first = await self.trial(deal, steps=0 if self.are_questions and pairs else STEPS)
            pairs.append((first, again := await self.trial(deal, like=first)))
            if found := first.difference(again):
                cost = "so the episodes of a group share no deal, and scores before and after are not paired"
                return Finding(
                    "chance", f"{self.name} ignores its seed: one seed gave two {found[0]}, {cost}", found[1]
                )
            if fault := first.fault or again.fault:
                return Finding("fault", f"a trial of {self.name} failed, so its seed is not fully tested", fault)
        first, again = max(pairs, key=lambda pair: (pair[0].has_moved, len(pair[0].seen)))
        return await self._sameness(first, again) if first.has_moved and not self.are_questions else None

    async def _sameness(self, first: Trial, again: Trial) -> Finding | None:
        for more in range(1, _OTHER_SEEDS + 1):
            other = await self.trial(replace(first.deal, seed=(first.deal.seed or 0) + more), like=first)
            if other.fault or first.difference(other) or first.infos == again.infos != other.infos:
                return None
        found = f"{self.name} gave the same opening and the same answers on {_OTHER_SEEDS + 1} seeds"
        cost = "held-out deals are not new, and an interval is about that one deal"
        return Finding("sameness", f"{found}; unless they differ in what is hidden, {cost}")

    async def trial(self, deal: Deal, steps: int = STEPS, like: Trial | None = None) -> Trial:
        """Play the start of an episode. With `like`, send that trial's replies for as long as the two agree."""
        trial, rng = Trial(deal), random.Random(deal.seed)
        try:
            # With so many retries no trial forfeits, which may play the episode to its end.
            async with self._started(replace(deal, options=deal.options | {"retries": STEPS})) as game:
                referee = Referee(game)
                opening = [message["content"] for message in game.prompt()] + list(map(json.dumps, tools_of(game)))
                trial.seen.append(("openings", "\n".join(opening)))
                trial.infos.append(game.state().get("info"))
                for step in range(len(like.replies) if like else steps):
                    if referee.done or (like and like.difference(trial)):
                        break
                    await asyncio.sleep(0)  # trials that are played together take turns
                    reply = like.replies[step] if like else guess(game, rng, calls=step + 1 < steps)
                    turn = await referee.rule(referee.prompt(), Reply(reply))
                    answer = "\n".join(message["content"] for message in turn.answers or ())
                    trial.replies.append(reply)
                    trial.has_moved |= not turn.error
                    trial.seen.append(("answers to the same replies", answer + "\n[the end]" * referee.done))
                    trial.seen.append(("rewards for the same replies", f"{round(turn.rewards[0], 6) + 0.0}"))
                    trial.infos.append(game.state().get("info"))
        except (GameError, Outage) as error:
            trial.fault = str(error)
        return trial

    async def too_few_sessions(self, wanted: int) -> Finding | None:
        if not self.session or self.is_dear or wanted == 1:
            return None
        count, refusal = await self.sessions(wanted)
        return self.too_few(count, refusal, wanted) if refusal else None

    def too_few(self, count: int, refusal: Exception, wanted: int) -> Finding:
        if not isinstance(refusal, Full):
            return Finding("sessions", f"{self.name} failed while {count:,} of its sessions were open", str(refusal))
        found = f"{self.name} has {count:,} free session{'s' * (count != 1)} for {wanted:,} episodes at once"
        return Finding("sessions", f"{found}; the others wait, so raise its limit to go faster", str(refusal))

    async def sessions(self, wanted: int) -> tuple[int, Exception | None]:
        """How many opened at once, and why the next did not. A slow server is not asked for all."""
        release = asyncio.Event()
        told: asyncio.Queue[Exception | None] = asyncio.Queue()

        async def hold() -> None:
            WAIT_FOR_A_SESSION.set(False)
            try:
                async with started(self.deals[0].make()):
                    told.put_nowait(None)
                    await release.wait()
            except Exception as error:
                told.put_nowait(error)

        answers, deadline = list[Exception | None](), time.monotonic() + _COUNTING_SECONDS
        async with asyncio.TaskGroup() as group:
            while (left := min(wanted, _MOST_SESSIONS) - len(answers)) and not any(answers):
                holders = [group.create_task(hold()) for _ in range(min(left, len(answers) + 1))]
                answers += [await told.get() for _ in holders]
                if time.monotonic() > deadline:
                    break
            release.set()
        return answers.count(None), next(filter(None, answers), None)

    @asynccontextmanager
    async def _started(self, deal: Deal) -> AsyncIterator[Game]:
        """A started game of this deal. The first wait for a free session is announced."""
        async with AsyncExitStack() as stack:
            token = WAIT_FOR_A_SESSION.set(self._has_waited)
            try:
                game = await stack.enter_async_context(started(deal.make()))
            except Full as full:
                self._say(f"{full}; waiting for others to close one")
                self._has_waited = True
                WAIT_FOR_A_SESSION.set(True)
                game = await stack.enter_async_context(started(deal.make()))
            finally:
                WAIT_FOR_A_SESSION.reset(token)
            yield game


def guess(game: Game, rng: random.Random, calls: bool) -> str:
    """Random play. Where moves are free text, a line, a word or a number of the opening is the likeliest to be one.

    Where there are tools, a reply that `calls` none is often the last.
    """
    if (bot := game.bots["random"]) is not Environment.bots["random"]:
        with guarding(game):
            return spell_move(game, bot(game.view(), rng))
    text = "\n".join(message["content"] for message in opening_of(game))
    if calls and (tools := tools_of(game)):
        function = rng.choice(tools)["function"]
        parameters = {"type": "object"} | (function.get("parameters") or {})
        words = " ".join(re.findall(r"\w+", rng.choice([text, json.dumps(parameters)])))
        return tool_call(function["name"], **Actions(parameters, as_tool=True).draw(rng, words))
    most = max(map(int, re.findall(r"\b\d{1,6}\b", text)), default=9)
    lines = [line for line in text.splitlines() if line.strip()]
    return rng.choice(rng.choice([lines, lines, text.split(), [str(rng.randint(0, most))]]) or ["?"])
