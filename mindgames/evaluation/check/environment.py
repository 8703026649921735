"""`mindgames check` for other people's environments, which keep another contract than a game and may be remote.

It plays some hundreds of steps, and none of its episodes waits for another, so one session is enough.
"""

import json
import math
import random
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any, TypeVar

from mindgames.core import Deal, Episode, GameError, InputError, Outage, Request, play
from mindgames.core.dialogue import tools_of
from mindgames.core.identity import same_file
from mindgames.core.lifetime import at_the_start, run_alone
from mindgames.core.registry import canonical_name, library_of
from mindgames.datasets.files import read_deals
from mindgames.environments.base import Environment
from mindgames.environments.probe import Probe, Say, Trial, guess, spread
from mindgames.environments.rows import environment_class
from mindgames.evaluation.check.game import Checker, Finding
from mindgames.evaluation.check.players import NONSENSE, Broken, Player, Verdict, own_players, repeating
from mindgames.evaluation.check.process import in_another_process
from mindgames.evaluation.check.prompts import new_chars
from mindgames.evaluation.check.replies import awkward_replies, served_tools
from mindgames.evaluation.check.rewards import UNSETTLED, is_proven
from mindgames.rl.settings import LearnerSettings
from mindgames.runtime.waiting import all_or_none

T = TypeVar("T")
GAME_DEALS, DEALS = 100, 12  # it takes 9 to prove a lead that never varies
_STEPS = 12  # of an episode, unless max_steps is typed
_TRIALS = 4
_AT_ONCE = 16
_CALLING = 0.75  # the share of random replies that call a tool, if there is one


def findings(
    name: str, options: dict[str, Any], deals: int | None, max_prompt_chars: int, dataset: Path | None, say: Say
) -> Iterator[Finding]:
    """The findings for a game or an environment. Raises `Outage` for a server that cannot be reached."""
    given = Deal(canonical_name(name), options=options)
    if environment_class(name):
        rows = [row for row in read_deals(dataset, given) if same_file(row.game, given.game)] if dataset else [given]
        if not rows:
            raise InputError(f"{dataset} has no row of the game {name!r}")
        return EnvironmentChecker(rows, options, deals or DEALS, max_prompt_chars, say).findings()
    if dataset:
        raise InputError(f"--dataset is for an environment's rows, and {name} is a game; give its options with --set")
    if given.game == "qa" and options.get("mcp"):
        run_alone(Probe([given], say).reach())
        return _ServedChecker(given, deals or GAME_DEALS, max_prompt_chars).findings()
    return Checker(name, options, deals or GAME_DEALS, max_prompt_chars).findings()


class _ServedChecker(Checker):
    """`qa` with an MCP server. Its bots call no tool, so every other check is spared the server."""

    def __init__(self, given: Deal, deals: int, max_prompt_chars: int) -> None:
        super().__init__(given.game, given.options | {"mcp": None}, deals, max_prompt_chars)
        self._given = given

    def run(self, title: str) -> Finding:
        return _finding(title, lambda: served_tools(self._given)) if title == "tools" else super().run(title)


class EnvironmentChecker:
    def __init__(
        self, rows: Sequence[Deal], typed: dict[str, Any], deals: int, max_prompt_chars: int, say: Say
    ) -> None:
        self.sample = rows[0].make()
        self.steps = self.sample.options.max_steps
        if "max_steps" not in typed:
            self.steps = min(self.steps or _STEPS, _STEPS)
        self._probe, self.max_prompt_chars = Probe(rows, say, _TRIALS), max_prompt_chars
        # One replay, so that an environment that raises on an action is reported in seconds.
        changes = {"max_steps": self.steps, "replays": typed.get("replays", 1)}
        self.deals = [replace(deal, options=deal.options | changes) for deal in spread(rows, deals)]
        self.best = own_players(self.sample)[0] if "expert" in self.sample.bots else _GUESSING

    def findings(self) -> Iterator[Finding]:
        with suppress(GameError):  # the first check reports it
            run_alone(self._probe.reach())
        checks = {
            "start": self.start,
            "sessions": self.sessions,
            "determinism": self.determinism,
            "termination": self.termination,
            "replies": lambda: awkward_replies(self.deals[0], self.episodes[:1]),
            "prompt length": self.prompt_length,
            "forfeits": self.forfeits,
            "lazy policies": self.lazy_policies,
        }
        playable = True
        for title, check in checks.items():
            finding = _finding(title, check) if playable else Finding(title, "skip", "mend the failure above first")
            playable &= finding.status != "FAIL" or title not in ("start", "termination")
            yield finding

    @cached_property
    def episodes(self) -> list[Episode]:
        return self._played([self.best] * len(self.deals))

    def _played(self, players: Sequence[Player]) -> list[Episode]:
        """An episode of each deal, by its own player."""
        return _together(play(deal.make(), player) for deal, player in zip(self.deals, players, strict=True))

    def start(self) -> Verdict:
        prompt, tools = at_the_start(self.deals[0].make(), lambda game: (game.prompt(), tools_of(game)))
        offered = ", ".join(tool["function"]["name"] for tool in tools)
        found = f"it opens with {sum(len(message['content']) for message in prompt):,} characters"
        return "pass", f"{found}, and offers {offered}" if tools else f"{found}, and takes its moves as text"

    def sessions(self) -> Verdict:
        if not self._probe.session:
            return "skip", "it is played in this process"
        if self._probe.is_dear:
            return "skip", "they are not counted, since each would end with a call of the verifier"
        step = (usual := LearnerSettings()).group_size * usual.groups_per_step
        count, refusal = run_alone(self._probe.sessions(step))
        if refusal:
            return "warn", str(self._probe.too_few(count, refusal, step))
        return "pass", f"{count} were open at once, and a step has {step} episodes by default"

    def determinism(self) -> Verdict:
        if found := run_alone(self._probe.seeds()):
            if found.about == "chance":
                raise Broken(f"{found}; draw all chance from {_seed_of(self.sample.name)}, and show no id or time")
            return "warn", str(found)
        if self._probe.is_dear:
            return "pass", "a seed gives the same episode twice"
        quiet = Probe(self.deals, lambda line: None)  # its trials wait for each other's sessions
        alone = [run_alone(quiet.trial(deal)) for deal in self._probe.deals]
        _alike(alone, _together(quiet.trial(each.deal, like=each) for each in alone), "beside others; share no state")
        if self._probe.session:
            return "pass", "a seed gives the same episode alone and beside others"
        asked = [[each.deal.seed, each.deal.options, each.replies] for each in alone]
        again = [
            Trial(self.deals[0], seen=json.loads(seen)) for seen in in_another_process(_seen, self.deals[0], asked)
        ]
        _alike(alone, again, "in another process; sort a set before you use its order")
        return "pass", "a seed gives the same episode alone, beside others and in another process"

    def termination(self) -> Verdict:
        ended = sum(not episode.truncated for episode in self.episodes)
        found = f"{ended} of {len(self.episodes)} episodes of {self.best.name} ended within {self.steps} steps"
        refused = [turn.error for episode in self.episodes for turn in episode.turns if turn.error]
        if len(refused) == sum(len(episode.turns) for episode in self.episodes):
            return "warn", f"every reply of {self.best.name} was refused ({refused[0]}), so little was tested"
        return "pass", found + "; --set max_steps=N plays longer" * (not ended)

    def prompt_length(self) -> Verdict:
        size, seed = max((size, episode.seed) for episode in self.episodes for size in new_chars(episode))
        longest = f"the most that a turn adds is {size:,} characters (seed {seed})"
        if size > self.max_prompt_chars:
            return "warn", f"{longest}; lower the option max_observation_chars, or allow for it in max_length"
        return "pass", longest

    def forfeits(self) -> Verdict:
        """Each episode is played again up to some turn, where its seat runs out of context and so gives up."""
        players = [repeating(each, random.Random(each.seed).randrange(len(each.turns))) for each in self.episodes]
        pairs = zip(self._leads(self._played(players)), self.episodes, strict=True)
        if not (leads := [lead for lead, episode in pairs if not episode.invalid]):  # a refused reply is no playing on
            return "skip", f"{self.best.name} had a reply refused in every deal"
        found = f"giving up pays more than playing on, by {fmean(leads):.3f} in {len(leads)} deals"
        if is_proven(leads, 1):
            raise Broken(f"{found}; training would learn that")
        if _is_likely(leads):
            return "warn", f"{found}; {UNSETTLED}"
        return "pass", f"{len(leads)} forfeits paid no better than playing on"

    def lazy_policies(self) -> Verdict:
        """Echoing the prompt earns only a warning, since an echo may hold a real move."""
        knows_moves = self.best is not _GUESSING or self.sample.bots["random"] is not Environment.bots["random"]
        standard, warnings, accounts = f"{self.best.name} {_mean(self.episodes):.3f}", [], []
        for player in _LAZY:
            leads = self._leads(episodes := self._played([player] * len(self.deals)))
            accounts.append(f"{player.name} earns {_mean(episodes):.3f}")
            always_wins = all(episode.success for episode in episodes)
            account = f"{accounts[-1]}, and {standard}" + "; it succeeds in every deal" * always_wins
            if not (knows_moves or always_wins or _mean(episodes) > 0):
                continue  # to lose less than guesses is no fault, since they may be no moves either
            if always_wins or is_proven(leads, len(_LAZY)):
                if player is not _ECHO:
                    raise Broken(f"{account}; training would learn that")
                warnings.append(account)
            elif _is_likely(leads):
                warnings.append(f"{account}; {UNSETTLED}")
            elif player is not _ECHO and all(episode.reward > 0 for episode in episodes):
                warnings.append(f"{account}; it is paid in every deal")
        return ("warn", "; ".join(warnings)) if warnings else ("pass", f"{', '.join(accounts)}, and {standard}")

    def _leads(self, episodes: Sequence[Episode]) -> list[float]:
        return [one.reward - other.reward for one, other in zip(episodes, self.episodes, strict=True)]


def _guess(request: Request) -> str:
    rng = random.Random(f"{request.game.seed}:{request.turn}")
    return guess(request.game, rng, calls=rng.random() < _CALLING)


_GUESSING = Player("random play", _guess)
_ECHO = Player("echoing the prompt", lambda request: request.messages[-1]["content"])
_LAZY = (Player("nonsense", lambda request: NONSENSE), Player("an empty reply", lambda request: ""), _ECHO)


def _finding(title: str, check: Callable[[], Verdict]) -> Finding:
    """An outage fails the check: the server has answered before, so what it was sent is the likely cause."""
    try:
        return Finding(title, *check())
    except (Broken, GameError, Outage) as error:
        return Finding(title, "FAIL", str(error))


def _together(works: Iterable[Awaitable[T]]) -> list[T]:
    waiting, results = enumerate(works), dict[int, T]()

    async def work() -> None:
        for place, each in waiting:
            results[place] = await each

    run_alone(all_or_none(work() for _ in range(_AT_ONCE)))
    return [results[place] for place in sorted(results)]


def _alike(alone: Sequence[Trial], again: Sequence[Trial], where: str) -> None:
    for one, other in zip(alone, again, strict=True):
        if found := one.difference(other):
            raise Broken(f"seed {one.deal.seed} gave other {found[0]} {where} ({found[1]})")


async def _seen(deal: Deal, asked: list[Any]) -> list[str]:
    likes = [Trial(Deal(deal.game, seed, options), replies) for seed, options, replies in asked]
    probe = Probe([deal], lambda line: None)
    return [json.dumps((await probe.trial(like.deal, like=like)).seen) for like in likes]


def _seed_of(name: str) -> str:
    places = {"openenv": "the `seed` that reset is given", "nemo": "the `seed` in the row"}
    return places.get(library_of(name) or "", "the seed, which an Env finds in its env_config")


def _is_likely(leads: Sequence[float]) -> bool:
    """Luck alone gives such a lead about once in 20 times."""
    return sum(leads) > 1.64 * math.hypot(*leads) + 1e-9


def _mean(episodes: Sequence[Episode]) -> float:
    return fmean(episode.reward for episode in episodes)
