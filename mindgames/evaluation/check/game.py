"""Tests a game against its contract by playing it with bots, before any model is paid to find the faults."""

import asyncio
import inspect
import json
import random
import re
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from mindgames.core import Deal, Episode, Game, InputError, PolicyError, Task, game_class, make
from mindgames.core.dialogue import Dialogue, grows, tools_of
from mindgames.core.lifetime import at_the_start
from mindgames.core.loop import MAX_TURNS
from mindgames.core.scaffolds import Scaffolds, scaffold_options
from mindgames.evaluation.check import positions, tools
from mindgames.evaluation.check.players import (
    Broken,
    Player,
    Status,
    Verdict,
    interleaved_records,
    lazy_players,
    own_players,
    play_seed,
    repeating,
    taking_notes,
)
from mindgames.evaluation.check.positions import DeadEnds, Position, Watched
from mindgames.evaluation.check.process import in_another_process
from mindgames.evaluation.check.prompts import (
    blank_move,
    leaked_note,
    mixed_conversations,
    move_changed_by_note,
    new_chars,
    placeholders,
)
from mindgames.evaluation.check.rewards import RewardChecks, check_stall

_WATCHED_DEALS = 10
_SCAFFOLDED_DEALS = 3  # played again with notes, and as conversations
_KEPT_TURNS = 100  # of such a conversation
_POSITIONS = 150
_SCANNED_DEALS, _SCANNED_TURNS, _SCANNED_SECONDS = 100, 2000, 10  # of random play, in search of a dead end


@dataclass(frozen=True, slots=True)
class Finding:
    check: str
    status: Status
    detail: str


class Checker:
    def __init__(self, name: str, options: dict[str, Any], deals: int, max_prompt_chars: int) -> None:
        if missing := game_class(name).__abstractmethods__:
            raise InputError(f"{name} has yet to define {', '.join(sorted(missing))}")
        self.sample = make(name, **options)
        if self.sample.paid:
            raise InputError(f"each move of {name} costs money, and bots would make thousands; leave its judge out")
        self.options, self.scaffolds = options, scaffold_options(self.sample.options_class)
        # The option changes no move, as its own check shows, so the others see each prompt as the game wrote it.
        self.deal = self._deal_with(conversation=False) if "conversation" in self.scaffolds else self._deal_with()
        self.deals, self.max_prompt_chars = deals, max_prompt_chars
        self.seeds = range(min(deals, _WATCHED_DEALS))

    def findings(self) -> Iterator[Finding]:
        """A finding for each check, as it ends."""
        playable = True
        for title in CHECKS:
            finding = self.run(title) if playable else Finding(title, "skip", "mend the failure above first")
            playable &= finding.status != "FAIL" or title not in ("termination", "contract")
            yield finding

    def run(self, title: str) -> Finding:
        finding = self._run(title)
        if title == "termination" and (hooks := _unrun_hooks(self.sample)):
            advice = f"nothing runs {' or '.join(hooks)}; to have each episode do so, write `async def`"
            return Finding(title, "FAIL" if finding.status == "FAIL" else "warn", f"{finding.detail}; {advice}")
        return finding

    def _run(self, title: str) -> Finding:
        try:
            return Finding(title, *CHECKS[title](self))
        except Broken as broken:
            return Finding(title, "FAIL", str(broken))
        except PolicyError:
            raise  # a judge or a sandbox is down, which says nothing about the game
        except InputError as error:
            return Finding(title, "FAIL", str(error))
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            return Finding(title, "FAIL", f"{type(error).__name__}: {error} ({frame.filename}, line {frame.lineno})")

    def _deal_with(self, **changes: Any) -> Deal:
        return Deal(self.sample.name, options=self.options | changes)

    @cached_property
    def lazy(self) -> list[Player]:
        return at_the_start(self.deal.make(), lazy_players)

    @cached_property
    def episodes(self) -> list[Episode]:
        """A few episodes by every player that we have."""
        episodes = []
        for player in own_players(self.sample) + self.lazy:
            for seed in self.seeds:
                episodes.append(play_seed(self.deal, seed, player))
                if len(episodes[-1].turns) >= MAX_TURNS:
                    raise Broken(f"{player.name} is still playing seed {seed} after {MAX_TURNS:,} turns; add a limit")
        return episodes

    @cached_property
    def positions(self) -> list[Position]:
        """A sample of the positions in `episodes`."""
        chance = _POSITIONS / sum(len(episode.turns) for episode in self.episodes)
        rng, sample = random.Random(0), []

        async def watch(game: Game, here: Callable[[], Position]) -> None:
            if rng.random() < chance:
                sample.append(here())

        for player in own_players(self.sample) + self.lazy:
            for seed in self.seeds:
                play_seed(self.deal, seed, Watched(self.deal, player, watch))
        return sample

    @cached_property
    def rewards(self) -> RewardChecks:
        apart = self.sample.competitive or any(len(set(episode.rewards)) > 1 for episode in self.episodes)
        return RewardChecks(self.deal, self.sample, self.deals, apart)

    def termination(self) -> Verdict:
        self._look_for_a_dead_end()
        if not all(episode.turns for episode in self.episodes):
            raise Broken("the game is done before its first turn")
        longest = max(len(episode.turns) for episode in self.episodes)
        return "pass", f"{len(self.episodes)} episodes all ended by turn {longest}"

    def _look_for_a_dead_end(self) -> None:
        """Few deals may lead to one, so a short game is dealt more often here."""
        player, turns, deadline = own_players(self.sample)[-1], 0, time.monotonic() + _SCANNED_SECONDS
        may_have_one = at_the_start(self.deal.make(), lambda game: game.seats > 1 or game.legal_moves())
        for seed in range(_SCANNED_DEALS if may_have_one else 0):
            # To list the moves at every turn is slow, so a game's own bot is watched only once it has been refused.
            episode = play_seed(self.deal, seed, player) if "random" in self.sample.bots else None
            if not episode or episode.invalid:
                episode = play_seed(self.deal, seed, Watched(self.deal, player, DeadEnds()))
            if (turns := turns + len(episode.turns)) > _SCANNED_TURNS or time.monotonic() > deadline:
                return

    def contract(self) -> Verdict:
        return asyncio.run(positions.contract(self.positions))

    def determinism(self) -> Verdict:
        players = own_players(self.sample)
        expected = [episode.to_json() for episode in self.episodes[: len(players) * len(self.seeds)]]
        if asyncio.run(interleaved_records(self.deal, len(self.seeds))) != expected:
            raise Broken("a seed gave another episode when played beside others; draw from self.rng; share no state")
        if in_another_process(interleaved_records, self.deal, len(self.seeds)) != expected:
            raise Broken("a seed gave another episode in another process; sort a set before you use its order")
        starts = {each.question or json.dumps([each.turns[0].state, each.turns[0].messages]) for each in self.episodes}
        if len(self.seeds) > 1 and len(starts) == 1:
            alike = f"all {len(self.seeds)} seeds start alike, so held-out deals are not new"
            where = "question_key()" if isinstance(self.sample, Task) else "state()"
            return "warn", f"{alike}; if they differ in what is hidden, show that in {where}"
        return "pass", "a seed gives the same episode alone, interleaved and in another process"

    def moves(self) -> Verdict:
        return asyncio.run(positions.moves(self.positions))

    def tools(self) -> Verdict:
        if not (schemas := at_the_start(game := self.deal.make(), tools_of)):
            return "skip", "the game offers none"
        if isinstance(game, Dialogue) and any(tool.arguments is None for tool in game.offered_tools().values()):
            return "skip", f"{len(schemas)} tools are offered, and made-up calls could change what their server keeps"
        return tools.tools(self.deal, schemas, self.episodes)

    def prompt_length(self) -> Verdict:
        sizes = (
            (size, episode.seed, number)
            for episode in self.episodes
            for number, size in enumerate(new_chars(episode), start=1)
        )
        size, seed, number = max(sizes)
        what = "the most that a turn adds is" if grows(self.sample) else "the longest prompt has"
        longest = f"{what} {size:,} characters (seed {seed}, turn {number})"
        if size > self.max_prompt_chars:
            raise Broken(f"{longest}; shorten it to {self.max_prompt_chars:,}, or raise --max-prompt-chars")
        return "pass", longest

    def prompt_text(self) -> Verdict:
        played = self.episodes[: len(own_players(self.sample)) * len(self.seeds)]
        for episode in played:
            if found := blank_move(episode):
                raise Broken(f"seed {episode.seed}: {found}")
        return placeholders(played) or ("pass", "no prompt holds an unfilled placeholder or a blank move")

    def leaks(self) -> Verdict:
        if type(self.sample).redeal is Game.redeal:
            return "skip", "the game has no redeal(); write one if a seat must not see something"
        return asyncio.run(positions.leaks(self.positions))

    def notes(self) -> Verdict:
        """Plays the same games with notes off and on, whichever the options ask for."""
        if "notes" not in self.scaffolds:
            return "skip", "the game has an option `notes` of its own, so the play loop keeps none"
        off, on = self._deal_with(notes=False), self._deal_with(notes=True)
        written = 0
        for player in own_players(self.sample):
            for seed in self.seeds[:_SCAFFOLDED_DEALS]:
                plain = play_seed(off, seed, player)
                noted = play_seed(on, seed, taking_notes(player))
                if found := leaked_note(noted):
                    raise Broken(f"seed {seed}: {found}")
                if found := move_changed_by_note(plain, noted):
                    status: Status = "FAIL" if Scaffolds.of(self.sample.options).notes else "warn"
                    return status, f"seed {seed}: {found}; if the game's own replies use <note>, leave notes off"
                written += len(noted.turns)
        return "pass", f"{written:,} notes reached only the seat that wrote them, and changed no move"

    def conversation(self) -> Verdict:
        """Sends every player's replies again, with the option on."""
        if "conversation" not in self.scaffolds:
            return "skip", "the game has an option `conversation` of its own, so the play loop keeps none"
        on, prompts = self._deal_with(conversation=True), 0
        for plain in (episode for episode in self.episodes if episode.seed < _SCAFFOLDED_DEALS):
            kept = play_seed(on, plain.seed, repeating(plain, _KEPT_TURNS))
            if found := mixed_conversations(plain, kept, _KEPT_TURNS):
                raise Broken(f"seed {plain.seed}: {found}")
            prompts += len(kept.turns)
        return "pass", f"{prompts:,} prompts held their seat's earlier turns and no other's, and no move changed"

    def lazy_policies(self) -> Verdict:
        for episode in self.episodes:
            check_stall(episode)
        return self.rewards.lazy_policies(self.lazy)

    def forfeits(self) -> Verdict:
        return self.rewards.forfeits(self.episodes)


CHECKS: dict[str, Callable[[Checker], Verdict]] = {
    "termination": Checker.termination,
    "contract": Checker.contract,
    "determinism": Checker.determinism,
    "moves": Checker.moves,
    "tools": Checker.tools,
    "prompt length": Checker.prompt_length,
    "prompt text": Checker.prompt_text,
    "leaks": Checker.leaks,
    "notes": Checker.notes,
    "conversation": Checker.conversation,
    "forfeits": Checker.forfeits,
    "lazy policies": Checker.lazy_policies,
}


def _unrun_hooks(game: Game) -> list[str]:
    """A `start` or a `close` that is not async. One that the game's files use is a part of its rules."""
    found = []
    for name in () if grows(game) else ("start", "close"):
        hook = inspect.getattr_static(game, name)
        if inspect.isfunction(hook) and not inspect.iscoroutinefunction(hook) and hook.__code__.co_argcount == 1:
            with suppress(OSError, TypeError):  # a class may have no source
                bases = (base for base in type(game).__mro__ if base not in Game.__mro__)
                source = "".join(inspect.getsource(inspect.getmodule(base) or base) for base in bases)
                if not re.search(rf"[.'\"]{name}\b", source.replace(inspect.getsource(hook), "")):
                    found.append(f"{name}()")
    return found
