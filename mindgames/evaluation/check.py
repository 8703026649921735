"""Tests a game against its contract by playing it with bots, before any model is paid to find the faults."""

import asyncio
import copy
import json
import os
import random
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from mindgames.core import Deal, Episode, Game, IllegalMove, InputError, PolicyError, game_class, make
from mindgames.core.loop import MAX_TURNS
from mindgames.core.scaffolds import Scaffolds, scaffold_options
from mindgames.evaluation.check_players import (
    NONSENSE,
    Player,
    Status,
    Verdict,
    interleaved_records,
    lazy_players,
    own_players,
    play_seed,
    taking_notes,
)
from mindgames.evaluation.check_prompts import blank_move, leaked_note, move_changed_by_note, placeholders
from mindgames.evaluation.check_rewards import RewardChecks

_WATCHED_DEALS = 10
_NOTED_DEALS = 3
_POSITIONS = 150
_MOVES_READ = 40
_MOVES_MADE = 4  # fewer, since each takes a copy of the game
_REDEALS = 4
_SCANNED_DEALS, _SCANNED_TURNS, _SCANNED_SECONDS = 100, 2000, 10  # of random play, in search of a dead end
_GUESSES = 20
_HELD_TURNS = 20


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
        if self.sample.paid:
            raise InputError(f"each move of {name} costs money, and bots would make thousands; leave its judge out")
        self.deal = Deal(name, options=options)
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
                episodes.append(play_seed(self.deal, seed, player))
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
                play_seed(self.deal, seed, Player(player.name, player.choose, watch))
        return positions

    @cached_property
    def rewards(self) -> RewardChecks:
        apart = self.sample.competitive or any(len(set(episode.rewards)) > 1 for episode in self.episodes)
        return RewardChecks(self.deal, self.sample, self.deals, apart)

    def termination(self) -> Verdict:
        self._look_for_a_dead_end()
        if not all(episode.turns for episode in self.episodes):
            raise _Broken("the game is done before its first turn")
        longest = max(len(episode.turns) for episode in self.episodes)
        return "pass", f"{len(self.episodes)} episodes all ended by turn {longest}"

    def _look_for_a_dead_end(self) -> None:
        """Few deals may lead to one, so a short game is dealt more often here."""
        player, turns, deadline = own_players(self.sample)[-1], 0, time.monotonic() + _SCANNED_SECONDS
        for seed in range(_SCANNED_DEALS if self.sample.legal_moves() or self.sample.seats > 1 else 0):
            # To list the moves at every turn is slow, so a game's own bot is watched only once it has been refused.
            episode = play_seed(self.deal, seed, player) if "random" in self.sample.bots else None
            if not episode or episode.invalid:
                episode = play_seed(self.deal, seed, Player(player.name, player.choose, _dead_end_watch()))
            if (turns := turns + len(episode.turns)) > _SCANNED_TURNS or time.monotonic() > deadline:
                return

    def contract(self) -> Verdict:
        for position in self.positions:
            _check_position(copy.deepcopy(position))
        return "pass", f"prompts, states and illegal moves are in order at {len(self.positions)} positions"

    def determinism(self) -> Verdict:
        players = own_players(self.sample)
        expected = [episode.to_json() for episode in self.episodes[: len(players) * len(self.seeds)]]
        if asyncio.run(interleaved_records(self.deal, len(self.seeds))) != expected:
            raise _Broken("a seed gave another episode when played beside others; draw from self.rng; share no state")
        if self._records_from_another_process() != expected:
            raise _Broken("a seed gave another episode in another process; sort a set before you use its order")
        if len(self.seeds) > 1 and len({json.dumps(episode.turns[0].state) for episode in self.episodes}) == 1:
            return "warn", f"all {len(self.seeds)} seeds start from the same state(), so held-out deals are not new"
        return "pass", "a seed gives the same episode alone, interleaved and in another process"

    def _records_from_another_process(self) -> list[str]:
        """The trainer and the rollout server are two processes, in which strings hash differently."""
        job = json.dumps([self.deal.game, self.deal.options, len(self.seeds)])
        hash_seed = "2" if os.getenv("PYTHONHASHSEED") == "1" else "1"
        argv, variables = [sys.executable, "-m", Player.__module__], os.environ | {"PYTHONHASHSEED": hash_seed}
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

    def prompt_text(self) -> Verdict:
        played = self.episodes[: len(own_players(self.sample)) * len(self.seeds)]
        for episode in played:
            if found := blank_move(episode):
                raise _Broken(f"seed {episode.seed}: {found}")
        return placeholders(played) or ("pass", "no prompt holds an unfilled placeholder or a blank move")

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
            _check_failed_tries(position)
        if not changed and rng.getstate() == random.Random(0).getstate():
            return "warn", "redeal() shuffled nothing, so nothing was tested"
        return "pass", f"what a seat sees stayed the same over {len(self.positions) * _REDEALS} redeals"

    def notes(self) -> Verdict:
        """Plays the same games with notes off and on, whichever the options ask for."""
        if "notes" not in scaffold_options(self.sample.options_class):
            return "skip", "the game has an option `notes` of its own, so the play loop keeps none"
        off, on = (Deal(self.deal.game, options=self.deal.options | {"notes": each}) for each in (False, True))
        written = 0
        for player in own_players(self.sample):
            for seed in self.seeds[:_NOTED_DEALS]:
                plain = play_seed(off, seed, player)
                noted = play_seed(on, seed, taking_notes(player))
                if found := leaked_note(noted):
                    raise _Broken(f"seed {seed}: {found}")
                if found := move_changed_by_note(plain, noted):
                    status: Status = "FAIL" if Scaffolds.of(self.sample.options).notes else "warn"
                    return status, f"seed {seed}: {found}; if the game's own replies use <note>, leave notes off"
                written += len(noted.turns)
        return "pass", f"{written:,} notes reached only the seat that wrote them, and changed no move"

    def lazy_policies(self) -> Verdict:
        for episode in self.episodes:
            _check_stall(episode)
        return self.rewards.lazy_policies()

    def forfeits(self) -> Verdict:
        return self.rewards.forfeits(self.episodes)


CHECKS: dict[str, Callable[[Checker], Verdict]] = {
    "termination": Checker.termination,
    "contract": Checker.contract,
    "determinism": Checker.determinism,
    "moves": Checker.moves,
    "prompt length": Checker.prompt_length,
    "prompt text": Checker.prompt_text,
    "leaks": Checker.leaks,
    "notes": Checker.notes,
    "forfeits": Checker.forfeits,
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


def _dead_end_watch() -> Callable[[Game], None]:
    """A game that has listed moves may list none at a turn of free text. Then its `random` bot must find one."""
    listed = False

    def watch(game: Game) -> None:
        nonlocal listed
        if game.legal_moves():
            listed = True
        elif listed:
            for guess in range(_GUESSES if "random" in game.bots else 0):
                with suppress(IllegalMove):
                    copy.deepcopy(game).step(game.bots["random"](game.view(), random.Random(guess)))
                    return
            raise _Broken(f"{_where(game)}: the game is not done, but has no legal move; end it, or let the seat pass")

    return watch


def _check_stall(episode: Episode) -> None:
    """A seat that holds the turn to the step limit must lose. It is not luck: no other seat could end the game."""
    seat, others = episode.turns[-1].seat, list(episode.rewards)
    held = episode.turns[-max(len(episode.turns) // 2, _HELD_TURNS) :]
    if episode.truncated and len(held) >= _HELD_TURNS and all(turn.seat == seat and not turn.error for turn in held):
        own = others.pop(seat)
        if episode.competitive and others and own >= max(others):
            stall = f"{episode.policies[seat]} holds seat {seat}'s turn to the step limit"
            raise _Broken(
                f"seed {episode.seed}: {stall}, and earns {own:g} to the others' {max(others):g}; it must lose"
            )


def _check_failed_tries(game: Game) -> None:
    """A try that keeps the turn and leaves `state()` as it was did nothing, so the next seat must not see it."""
    rng, legal = random.Random(0), game.legal_moves()
    for move in rng.sample(legal, min(len(legal), _MOVES_MADE)):
        tried = copy.deepcopy(game)
        tried.step(move)
        if tried.done or (tried.seat, tried.state()) != (game.seat, game.state()):
            continue
        plain = copy.deepcopy(game)
        for _ in range(_GUESSES):
            if not (both := sorted({*plain.legal_moves()} & {*tried.legal_moves()})):
                break
            for twin in plain, tried:
                twin.step(both[len(both) // 2])
            if tried.done or (tried.seat, tried.state()) != (plain.seat, plain.state()):
                break
            if tried.seat != game.seat:
                if tried.prompt() != plain.prompt():
                    found = f"{_where(game)}: seat {tried.seat} can tell that {move!r} was tried, which changed nothing"
                    raise _Broken(f"{found}; if the rules announce such a try, record it in state()")
                break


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
