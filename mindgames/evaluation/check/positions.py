"""A game as a seat is about to move, and what must hold there: its contract, its moves and its secrets."""

import copy
import json
import random
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

from mindgames.core import Deal, Game, IllegalMove, Policy, Reply, Request
from mindgames.core.calls import read_calls
from mindgames.core.dialogue import call_fault, grows, runs_calls, tools_of, waits
from mindgames.core.guard import guarded, in_a_thread, resolved
from mindgames.core.lifetime import has_resources, started
from mindgames.core.loop import Referee
from mindgames.evaluation.check.players import NONSENSE, Broken, Player, Verdict

_MOVES_READ = 40
_MOVES_MADE = 4  # fewer, since each takes a game of its own
_REDEALS = 4
_GUESSES = 20


@dataclass(frozen=True, slots=True)
class Position:
    """A deal and the replies so far. A game that holds only data is `kept` too, since copying beats replaying."""

    deal: Deal
    replies: tuple[Reply, ...]
    state: str
    kept: Game | None

    @asynccontextmanager
    async def game(self) -> AsyncIterator[Game]:
        """A game that stands here, for the block to change as it likes."""
        if self.kept is not None:
            yield copy.deepcopy(self.kept)
            return
        async with started(self.deal.make()) as game:
            referee = Referee(game)
            for reply in self.replies:
                if not referee.done:
                    await referee.rule(referee.prompt(), reply)
            if referee.done or _state(game) != self.state:
                cure = "draw from self.rng; share no state"
                raise Broken(f"seed {game.seed} and the same replies led to another position; {cure}")
            yield game


@dataclass
class Watched(Policy):
    """A player of one episode, who lets `watch` see the game before each of its replies."""

    deal: Deal
    player: Player
    watch: Callable[[Game, Callable[[], Position]], Awaitable[None]]
    name: str = "watched"
    replies: list[Reply] = field(default_factory=list)

    async def reply(self, request: Request) -> Reply:
        game = request.game
        await self.watch(game, lambda: self._position(game))
        self.replies.append(await self.player.reply(request))
        return self.replies[-1]

    def _position(self, game: Game) -> Position:
        kept = None
        if not has_resources(game):  # a copy would share them, or outlive them
            with suppress(Exception):
                kept = copy.deepcopy(game)
        return Position(replace(self.deal, seed=game.seed), tuple(self.replies), _state(game), kept)


@dataclass
class DeadEnds:
    """A game that has listed moves may list none at a turn of free text. Then its `random` bot must find one."""

    listed: bool = False

    async def __call__(self, game: Game, here: Callable[[], Position]) -> None:
        if game.legal_moves():
            self.listed = True
        elif self.listed:
            position = here()
            for guess in range(_GUESSES if "random" in game.bots else 0):
                async with position.game() as twin:
                    if not await _refusal(twin, twin.bots["random"](twin.view(), random.Random(guess))):
                        return
            raise Broken(f"{_where(game)}: the game is not done, but has no legal move; end it, or let the seat pass")


async def contract(positions: Sequence[Position]) -> Verdict:
    for position in positions:
        async with position.game() as game:
            await _check_contract(game)
    return "pass", f"prompts, states and illegal moves are in order at {len(positions)} positions"


async def moves(positions: Sequence[Position]) -> Verdict:
    rng, tried = random.Random(0), 0
    for position in positions:
        async with position.game() as game:
            legal = game.legal_moves()
            chosen = [bot(game.view(), rng) for bot in game.bots.values()]
            for move in rng.sample(legal, min(len(legal), _MOVES_READ)) + chosen:
                tried += 1
                _check_reads_back(game, move)
        for move in rng.sample(legal, min(len(legal), _MOVES_MADE)):
            async with position.game() as game:
                await _make(game, move)
    return "pass", f"{tried:,} moves read back as themselves"


async def leaks(positions: Sequence[Position]) -> Verdict:
    rng, changed = random.Random(0), False
    for position in positions:
        async with position.game() as game:
            for _ in range(_REDEALS):
                async with position.game() as twin:
                    twin.redeal(rng)
                    changed |= twin.state() != game.state()
                    await _check_looks_the_same(position, game, twin)
            legal = game.legal_moves()
            for move in random.Random(0).sample(legal, min(len(legal), _MOVES_MADE)):
                await _check_failed_try(position, move)
    if not changed and rng.getstate() == random.Random(0).getstate():
        return "warn", "redeal() shuffled nothing, so nothing was tested"
    return "pass", f"what a seat sees stayed the same over {len(positions) * _REDEALS} redeals"


def _where(game: Game) -> str:
    return f"seed {game.seed}, seat {game.seat}"


def _state(game: Game) -> str:
    return json.dumps([game.seat, game.state()], default=str)


def _snapshot(game: Game) -> str:
    return json.dumps([game.state(), game.prompt(), game.seat, game.done, str(game.score)])


async def _run(game: Game, turn: Callable[[], Any]) -> None:
    """A step or a forfeit, where the play loop would run it."""
    await resolved(await in_a_thread(game, turn) if game.blocking and not waits(game) else turn())


async def _refusal(game: Game, move: str) -> IllegalMove | None:
    """Make the move, or give the reason why the game would not."""

    async def attempt() -> IllegalMove | None:
        try:
            await _run(game, lambda: game.step(move))
        except IllegalMove as illegal:
            return illegal
        return None

    return await guarded(game, attempt())


async def _make(game: Game, move: str) -> None:
    if illegal := await _refusal(game, move):
        raise Broken(f"{_where(game)}: legal_moves() lists {move!r}, but step() refuses it: {illegal}")


async def _check_contract(game: Game) -> None:
    prompt, last_roles = game.prompt(), ("user", "tool") if grows(game) else ("user",)
    texts = isinstance(prompt, list) and all(isinstance(m, dict) and isinstance(m.get("content"), str) for m in prompt)
    if not (texts and prompt and prompt[-1].get("role") in last_roles):
        raise Broken('prompt() must return a list of {"role", "content"} messages that ends with the user\'s')
    before, state = _snapshot(game), game.state()
    if _snapshot(game) != before:
        raise Broken(f"{_where(game)}: prompt() or state() changes the game")
    if legal := game.legal_moves():
        if not await _refusal(game, NONSENSE):
            raise Broken(f"step() took the move {NONSENSE!r}; raise mindgames.IllegalMove")
        if _snapshot(game) != before:
            raise Broken(f"{_where(game)}: an illegal move changed the game before it was refused")
    kept = json.dumps(state)
    await (_make(game, legal[0]) if legal else guarded(game, _run(game, game.forfeit)))
    if json.dumps(state) != kept:
        raise Broken("a move changed what state() had returned earlier, which would rewrite the record; return copies")


def _check_reads_back(game: Game, move: str) -> None:
    if runs_calls(game) and (calls := read_calls(move)):  # these go past the game's `spell` and `parse`
        names = [schema["function"]["name"] for schema in tools_of(game)]
        for fault in filter(None, (call_fault(call, names) for call in calls)):
            raise Broken(f"{_where(game)}: the move {move[:80]!r} is no call of a tool: {fault}")
    elif (read := game.parse(reply := game.spell(move))) != move:
        raise Broken(f"{_where(game)}: the move {move[:80]!r}, sent as {reply[:80]!r}, reads as {read!r}")


async def _check_failed_try(position: Position, move: str) -> None:
    """A try that keeps the turn and leaves `state()` as it was did nothing, so the next seat must not see it."""
    async with position.game() as tried:
        where, seat = _where(tried), tried.seat
        await _make(tried, move)
        if tried.done or _state(tried) != position.state:
            return
        async with position.game() as plain:
            for _ in range(_GUESSES):
                if not (both := sorted({*plain.legal_moves()} & {*tried.legal_moves()})):
                    return
                for twin in plain, tried:
                    await _make(twin, both[len(both) // 2])
                if tried.done or _state(tried) != _state(plain):
                    return
                if tried.seat != seat:
                    if tried.prompt() != plain.prompt():
                        found = f"{where}: seat {tried.seat} can tell that {move!r} was tried, which changed nothing"
                        raise Broken(f"{found}; if the rules announce such a try, record it in state()")
                    return


async def _check_looks_the_same(position: Position, game: Game, twin: Game) -> None:
    for seen, other in zip(game.prompt(), twin.prompt(), strict=True):
        if seen != other:
            others = other["content"].splitlines()
            line = next((line for line in seen["content"].splitlines() if line not in others), seen["content"])
            raise Broken(f"{_where(game)}: the prompt depends on what redeal() shuffles, at {line[:120]!r}")
    if game.legal_moves() != twin.legal_moves():
        raise Broken(f"{_where(game)}: legal_moves() depends on what redeal() shuffles")
    if (view := game.view()) != twin.view():
        async with position.game() as same:
            if view == same.view():  # a class with no `==` cannot be compared
                raise Broken(f"{_where(game)}: view() depends on what redeal() shuffles, so bots can cheat")
