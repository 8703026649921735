"""Tests a game against its contract by playing it with bots, before any model is paid to find the faults."""

import asyncio
import copy
import json
import os
import random
import subprocess
import sys
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from mindgames.core import Episode, Game, IllegalMove, InputError, PolicyError, game_class, make
from mindgames.core.loop import MAX_TURNS
from mindgames.core.scaffolds import Scaffolds, scaffold_options
from mindgames.evaluation.check_notes import leak, other_move
from mindgames.evaluation.check_players import NONSENSE, Player, Table, lazy_players, own_players, taking_notes
from mindgames.evaluation.stats import mean_interval

_WATCHED_DEALS = 10
_NOTED_DEALS = 3
_POSITIONS = 150
_MOVES_READ = 40
_MOVES_MADE = 4  # fewer, since each takes a copy of the game
_REDEALS = 4

Status = Literal["pass", "warn", "skip", "FAIL"]
Verdict = tuple[Status, str]


@dataclass(frozen=True, slots=True)
class Finding:
    check: str
    status: Status
    detail: str


class _Broken(Exception):
    """The game breaks the contract in the way that the message says."""


class Checker:
    def __init__(self, name: str, options: dict[str, Any], deals: int, max_prompt_chars: int) -> None:
        if missing := game_class(name).__abstractmethods__:
            raise InputError(f"{name} has yet to define {', '.join(sorted(missing))}")
        self.sample = make(name, **options)
        self.table = Table(name, options)
        self.deals, self.max_prompt_chars = deals, max_prompt_chars
        self.seeds = range(min(deals, _WATCHED_DEALS))

    def findings(self) -> Iterator[Finding]:
        """One for each check, as it ends."""
        playable = True
        for title in CHECKS:
            finding = self.run(title) if playable else Finding(title, "skip", "mend the failure above first")
            playable &= finding.status != "FAIL" or title not in ("termination", "contract")
            yield finding

    def run(self, title: str) -> Finding:
        try:
            return Finding(title, *CHECKS[title](self))
        except _Broken as broken:
            return Finding(title, "FAIL", str(broken))
        except PolicyError:
            raise  # a judge or a sandbox is down, which says nothing about the game
        except InputError as error:
            return Finding(title, "FAIL", str(error))
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            return Finding(title, "FAIL", f"{type(error).__name__}: {error} ({frame.filename}, line {frame.lineno})")

    @cached_property
    def episodes(self) -> list[Episode]:
        """A few episodes by every player that we have."""
        episodes = []
        for player in own_players(self.sample) + lazy_players(self.sample):
            for seed in self.seeds:
                episodes.append(asyncio.run(self.table.play(seed, [player])))
                if len(episodes[-1].turns) >= MAX_TURNS:
                    raise _Broken(f"{player.name} is still playing seed {seed} after {MAX_TURNS:,} turns; add a limit")
        return episodes

    @cached_property
    def positions(self) -> list[Game]:
        """Copies of the game as a seat is about to move, spread over those episodes."""
        chance = _POSITIONS / sum(len(episode.turns) for episode in self.episodes)
        rng, positions = random.Random(0), []

        def watch(game: Game) -> None:
            if rng.random() < chance:
                positions.append(copy.deepcopy(game))

        for player in own_players(self.sample) + lazy_players(self.sample):
            for seed in self.seeds:
                asyncio.run(self.table.play(seed, [Player(player.name, player.choose, watch)]))
        return positions

    @cached_property
    def apart(self) -> bool:
        """Whether the seats have rewards of their own."""
        return self.sample.competitive or any(len(set(episode.rewards)) > 1 for episode in self.episodes)

    def termination(self) -> Verdict:
        if not all(episode.turns for episode in self.episodes):
            raise _Broken("the game is done before its first turn")
        longest = max(len(episode.turns) for episode in self.episodes)
        return "pass", f"{len(self.episodes)} episodes all ended by turn {longest}"

    def contract(self) -> Verdict:
        for position in self.positions:
            _check_position(copy.deepcopy(position))
        return "pass", f"prompts, states and illegal moves are in order at {len(self.positions)} positions"

    def determinism(self) -> Verdict:
        players = own_players(self.sample)
        expected = [episode.to_json() for episode in self.episodes[: len(players) * len(self.seeds)]]
        if self.table.records(len(self.seeds)) != expected:
            raise _Broken("a seed gave another episode when played beside others; draw from self.rng; share no state")
        if self._records_from_another_process() != expected:
            raise _Broken("a seed gave another episode in another process; sort a set before you use its order")
        if len(self.seeds) > 1 and len({json.dumps(episode.turns[0].state) for episode in self.episodes}) == 1:
            return "warn", f"all {len(self.seeds)} seeds start from the same state(), so held-out deals are not new"
        return "pass", "a seed gives the same episode alone, interleaved and in another process"

    def _records_from_another_process(self) -> list[str]:
        """The trainer and the rollout server are two processes, in which strings hash differently."""
        job = json.dumps([self.table.name, self.table.options, len(self.seeds)])
        hash_seed = "2" if os.getenv("PYTHONHASHSEED") == "1" else "1"
        argv, variables = [sys.executable, "-m", Table.__module__], os.environ | {"PYTHONHASHSEED": hash_seed}
        other = subprocess.run(argv, input=job, capture_output=True, text=True, env=variables)
        if other.returncode:
            raise _Broken(f"it failed in another process: {other.stderr.strip()[-200:]}")
        return json.loads(other.stdout.splitlines()[-1])

    def moves(self) -> Verdict:
        rng, tried = random.Random(0), 0
        for position in self.positions:
            legal = position.legal_moves()
            chosen = [bot(position.view(), rng) for bot in position.bots.values()]
            for move in rng.sample(legal, min(len(legal), _MOVES_READ)) + chosen:
                tried += 1
                reply = position.spell(move)
                if (read := position.parse(reply)) != move:
                    raise _Broken(
                        f"{_where(position)}: the move {move[:80]!r}, sent as {reply[:80]!r}, reads as {read!r}"
                    )
            for move in rng.sample(legal, min(len(legal), _MOVES_MADE)):
                _check_accepted(copy.deepcopy(position), move)
        return "pass", f"{tried:,} moves read back as themselves"

    def prompt_length(self) -> Verdict:
        sizes = (
            (sum(len(message["content"]) for message in turn.messages), episode.seed, number)
            for episode in self.episodes
            for number, turn in enumerate(episode.turns, start=1)
        )
        size, seed, number = max(sizes)
        longest = f"the longest prompt has {size:,} characters (seed {seed}, turn {number})"
        if size > self.max_prompt_chars:
            raise _Broken(f"{longest}; shorten it to {self.max_prompt_chars:,}, or raise --max-prompt-chars")
        return "pass", longest

    def leaks(self) -> Verdict:
        if type(self.sample).redeal is Game.redeal:
            return "skip", "the game has no redeal(); write one if a seat must not see something"
        rng, changed = random.Random(0), False
        for position in self.positions:
            for _ in range(_REDEALS):
                twin = copy.deepcopy(position)
                twin.redeal(rng)
                changed |= twin.state() != position.state()
                _check_looks_the_same(position, twin)
        if not changed and rng.getstate() == random.Random(0).getstate():
            return "warn", "redeal() shuffled nothing, so nothing was tested"
        return "pass", f"what a seat sees stayed the same over {len(self.positions) * _REDEALS} redeals"

    def notes(self) -> Verdict:
        """Plays the same games with notes off and on, whichever the options ask for."""
        if "notes" not in scaffold_options(self.sample.options_class):
            return "skip", "the game has an option `notes` of its own, so the play loop keeps none"
        off, on = (Table(self.table.name, self.table.options | {"notes": each}) for each in (False, True))
        written = 0
        for player in own_players(self.sample):
            for seed in self.seeds[:_NOTED_DEALS]:
                plain = asyncio.run(off.play(seed, [player]))
                noted = asyncio.run(on.play(seed, [taking_notes(player)]))
                if found := leak(noted):
                    raise _Broken(f"seed {seed}: {found}")
                if found := other_move(plain, noted):
                    status: Status = "FAIL" if Scaffolds.of(self.sample.options).notes else "warn"
                    return status, f"seed {seed}: {found}; if the game's own replies use <note>, leave notes off"
                written += len(noted.turns)
        return "pass", f"{written:,} notes reached only the seat that wrote them, and changed no move"

    def lazy_policies(self) -> Verdict:
        """Each lazy player takes a seat from the best bot, on the same deals. If seats share rewards, it takes all."""
        best, warnings, closest = own_players(self.sample)[0], [], []
        lazy = [player for player in lazy_players(self.sample) if player.name != best.name]
        for seat in range(self.sample.seats if self.apart else 1):
            standard = [episode.rewards[seat] for episode in self._contest(best, best, seat)]
            for player in lazy:
                episodes = self._contest(player, best, seat)
                rewards = [episode.rewards[seat] for episode in episodes]
                gain = mean_interval([reward - other for reward, other in zip(rewards, standard, strict=True)])
                mean, place = sum(rewards) / self.deals, f" in seat {seat}" if self.apart else ""
                account = f"{player.name} earns {mean:.3f}{place}, and {best.name} {mean - gain.mean:.3f}"
                if best.name == "bot:expert":
                    # A tie with a blind bot is no hidden fault, since every evaluation shows that bot's score.
                    disclosed = player.name.removeprefix("bot:") in self.sample.blind_bots
                    profits = gain.low > 0 or (gain.mean == gain.high == 0 and not disclosed)
                    suspect = gain.mean >= 0
                else:  # beating random play is a fault only for a player that never finishes or never moves
                    idle = player.name == "nonsense" or all(episode.truncated for episode in episodes)
                    profits, suspect = idle and gain.low > 0, False
                if profits:
                    raise _Broken(f"{account}; training would learn that")
                warnings += [account] * suspect
                closest.append((gain.mean, account))
        if warnings:
            return "warn", "; ".join(warnings)
        if best.name != "bot:expert":
            return "warn", "only nonsense and stalling were tested; add an `expert` bot to test blind play"
        return "pass", f"the closest: {max(closest)[1]}"

    def _contest(self, player: Player, others: Player, seat: int) -> list[Episode]:
        seats = [player if each == seat or not self.apart else others for each in range(self.sample.seats)]

        async def play_all() -> list[Episode]:
            return [await self.table.play(seed, seats) for seed in range(self.deals)]

        return asyncio.run(play_all())


CHECKS: dict[str, Callable[[Checker], Verdict]] = {
    "termination": Checker.termination,
    "contract": Checker.contract,
    "determinism": Checker.determinism,
    "moves": Checker.moves,
    "prompt length": Checker.prompt_length,
    "leaks": Checker.leaks,
    "notes": Checker.notes,
    "lazy policies": Checker.lazy_policies,
}


def _where(game: Game) -> str:
    return f"seed {game.seed}, seat {game.seat}"


def _snapshot(game: Game) -> str:
    return json.dumps([game.state(), game.prompt(), game.seat, game.done, str(game.score)])


def _check_position(game: Game) -> None:
    prompt = game.prompt()
    texts = isinstance(prompt, list) and all(isinstance(m, dict) and isinstance(m.get("content"), str) for m in prompt)
    if not (texts and prompt and prompt[-1].get("role") == "user"):
        raise _Broken('prompt() must return a list of {"role", "content"} messages that ends with the user\'s')
    before, state = _snapshot(game), game.state()
    if _snapshot(game) != before:
        raise _Broken(f"{_where(game)}: prompt() or state() changes the game")
    if legal := game.legal_moves():
        try:
            game.step(NONSENSE)
        except IllegalMove:
            if _snapshot(game) != before:
                raise _Broken(f"{_where(game)}: an illegal move changed the game before it was refused") from None
        else:
            raise _Broken(f"step() took the move {NONSENSE!r}; raise mindgames.IllegalMove")
    kept = json.dumps(state)
    if legal:
        _check_accepted(game, legal[0])
    else:
        game.forfeit()
    if json.dumps(state) != kept:
        raise _Broken("a move changed what state() had returned earlier, which would rewrite the record; return copies")


def _check_accepted(game: Game, move: str) -> None:
    try:
        game.step(move)
    except IllegalMove as illegal:
        raise _Broken(f"{_where(game)}: legal_moves() lists {move!r}, but step() refuses it: {illegal}") from None


def _check_looks_the_same(game: Game, twin: Game) -> None:
    for seen, other in zip(game.prompt(), twin.prompt(), strict=True):
        if seen != other:
            others = other["content"].splitlines()
            line = next((line for line in seen["content"].splitlines() if line not in others), seen["content"])
            raise _Broken(f"{_where(game)}: the prompt depends on what redeal() shuffles, at {line[:120]!r}")
    if game.legal_moves() != twin.legal_moves():
        raise _Broken(f"{_where(game)}: legal_moves() depends on what redeal() shuffles")
    view = game.view()
    if view != twin.view() and view == copy.deepcopy(view):  # a class with no `==` cannot be compared
        raise _Broken(f"{_where(game)}: view() depends on what redeal() shuffles, so bots can cheat")
