"""One episode of a TextArena game."""

import math
import random
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from contextlib import suppress
from enum import Enum
from typing import Any, ClassVar, NamedTuple

from pydantic import Field

from mindgames.core import Game, IllegalMove, InputError, Options
from mindgames.core.episode import Message
from mindgames.core.text import without_thinking
from mindgames.games.libraries.textarena.fixes.rules import corrected
from mindgames.games.libraries.textarena.library import Position
from mindgames.games.libraries.textarena.moves import Moves, moves_of
from mindgames.games.libraries.textarena.profiles import Profile, Turn

_THE_GAME = -1
_DRAWS = 20_000
_CYCLE = 4  # a move is idle if it is among this many that the seat made last
_MOST_RECORDED = 52  # a pack of cards. Longer lists are histories, which every turn's record would repeat
_SMALL_TALK = ("Hello there.", "Let us work together.", "Trust me.", "I do not believe you.", "Go on.")
_NAMED_BOUND = re.compile(r"(?<=\.\.)[A-Za-z_]+")
_BRACED = re.compile(r"\{([^{}]*+)\}")
# Talk must not hold a move, a sender's label or a chat template's special token.
_HARMLESS = str.maketrans("[]{}<", "()()‹")
_LEFT_OUT = "(Some earlier messages are left out.)"
_YOUR_TURN = "It is your turn."


class TextArenaOptions(Options):
    display_options = ("prompt_chars",)

    prompt_chars: int = Field(11_000, ge=1, description="The oldest messages are left out of a longer prompt")
    talk_chars: int = Field(1_000, ge=1, description="In a game of talk, the other seats get this much of a reply")


class View(NamedTuple):
    prompt: list[Message]
    guesses: Callable[[random.Random], Iterator[str]]  # moves in the game's spelling, legal or not
    legal: Callable[[Iterable[str]], Iterable[str]]  # those of them that the seat can tell are legal


class _Line(NamedTuple):
    text: str
    kind: str  # "game", "seat" or "board"


def _random_move(view: View, rng: random.Random) -> str:
    return next(iter(view.legal(view.guesses(rng))), None) or next(view.guesses(rng))


class TextArenaGame(Game):
    """`game_class` makes a subclass for each of TextArena's ids."""

    bots = {"random": _random_move}
    family: ClassVar[str]
    profile: ClassVar[Profile]
    environment: ClassVar[Any]
    settings: ClassVar[dict[str, Any]]

    def __init__(self, seed: int, options: Any) -> None:
        super().__init__(seed, options)
        self.seats = options.players
        self._position = Position(self.environment, self.settings, seed)
        try:
            self._position.deal(self.seats, seed)
        except (AssertionError, ValueError) as error:
            if self.seats == self.profile.players:
                raise
            raise InputError(f"textarena:{type(self).__name__}: players={self.seats}: {error}") from None
        self._steps, self._head_start = 0, self._progress()
        self._rewards, self._ruling = [0.0] * self.seats, ""
        self._played: list[list[str]] = [[] for _ in range(self.seats)]
        self._rules = [""] * self.seats
        self._logs: list[list[_Line]] = [[] for _ in range(self.seats)]
        self._catch_up()
        self._rules = [corrected(self.family, rules, self._position.env) for rules in self._rules]

    def prompt(self) -> list[Message]:
        lines = [*(line.text for line in self._logs[self.seat]), _YOUR_TURN]
        return [{"role": "system", "content": self._rules[self.seat]}, {"role": "user", "content": "\n".join(lines)}]

    def parse(self, reply: str) -> str | None:
        text, turn = without_thinking(reply), self._turn
        if turn is Turn.TALK_IN_BRACES:
            return f"{{{self._talk(' '.join(_BRACED.findall(text)))}}}"
        read = None if turn is Turn.TALK else self._moves.read(text)
        if read:
            move, words = read
            return move if turn is Turn.MOVE else f"{self._talk(words)} {move}".lstrip()
        only_talks = turn is Turn.TALK or (turn is Turn.TALK_AND_ANY_MOVE and "[" not in text)
        return (self._talk(text) or None) if only_talks else None

    def closed(self, reply: str) -> str:
        """Talk has no end but its stop token. A move is closed by the end of a first line that holds nothing else."""
        if self._turn is not Turn.MOVE:
            return ""
        line = reply.strip().partition("\n")[0].strip()
        alone = line.startswith("[") and line.endswith("]") and self.parse(line) == self.parse(reply)
        return line if alone and not self.profile.several else super().closed(reply)

    def step(self, move: str) -> list[float]:
        if self.done:
            raise IllegalMove("the game is over")
        if self._turn is Turn.MOVE and self.parse(move) != move:  # some games take any text for their default move
            raise IllegalMove("it names no move")
        before, self._position = self._position.env.state.game_state, self._position.after(move)
        self._steps += 1
        self._played[self.seat].append(move)
        state = self._position.env.state
        self._catch_up(is_last=state.done or self._steps >= self.options.max_steps)
        if state.done:
            state.game_state.update({name: before[name] for name in self.profile.round_counters if name in before})
            paid = state.rewards or {}
            return self._end([self._as_reward(paid.get(seat)) for seat in range(self.seats)])
        if self._steps >= self.options.max_steps:
            self.truncated, stallers = True, _stallers(self._played)
            blame = "".join(f"; seat {seat} stalled" for seat in stallers)
            # Where no seat is to blame all lose, since a draw would pay the one that is behind to drag the game out.
            return self._lose(stallers or range(self.seats), f"{self._steps} moves were made{blame}")
        return [0.0] * self.seats

    def forfeit(self) -> list[float]:
        """TextArena's own ruling pays some puzzles for nonsense, and never ends some games of many seats."""
        return self._lose([self.seat], f"seat {self.seat} forfeited")

    def legal_moves(self) -> list[str]:
        if self.done or self._turn is not Turn.MOVE or self.profile.refusals_tell:
            return []
        return list(self._legal(self._listed()))

    def view(self) -> View:
        return View(self.prompt(), self._guesses, self._legal)

    def state(self) -> dict[str, Any]:
        env, state = self._position.env, self._position.env.state
        return {
            "steps": self._steps,
            "board": self._board(),
            "attributes": {name: each for name, each in vars(env).items() if type(each) is int},
            "game_state": _as_json(state.game_state),
            "rewards": list(self._rewards),
            "outcome": _as_json(state.game_info[0].get("reason")),
        }

    def why_ended(self) -> str | None:
        return self._ruling or self._position.env.state.game_info[0].get("reason")

    def final_view(self, seat: int) -> str:
        return "\n".join(line.text for line in self._logs[seat])

    @property
    def score(self) -> list[float]:
        return list(self._rewards)

    @property
    def success(self) -> list[bool]:
        if self.seats == 1:
            return [self._rewards[0] >= self.profile.solved]
        return [reward == max(self._rewards) > 0 for reward in self._rewards]

    @property
    def _turn(self) -> Turn:
        return self.profile.turn(self._position.env)

    @property
    def _moves(self) -> Moves:
        env, moves = self._position.env, self.profile.moves
        templates = moves if isinstance(moves, str) else moves(env)
        return moves_of(_NAMED_BOUND.sub(lambda name: str(getattr(env, name[0])), templates), self.profile.several)

    def _progress(self) -> float:
        return self._position.env._get_percentage_completion() if self.profile.keeps_progress else 0.0

    def _board(self) -> str:
        return next((line.text for line in self._logs[self.seat] if line.kind == "board"), "")

    def _listed(self) -> list[str]:
        """Moves among which are all the legal ones, where they are few enough to try."""
        listing, moves = self.profile.listing, self._moves
        return moves.named_in(listing(self._position.env, self._board())) if listing else moves.every

    def _legal(self, moves: Iterable[str]) -> Iterable[str]:
        if self.profile.refusals_tell or self.profile.listing:
            return moves
        return self._position.accepted(moves)

    def _guesses(self, rng: random.Random) -> Iterator[str]:
        if self._turn in (Turn.TALK, Turn.TALK_IN_BRACES):
            lines = rng.sample(_SMALL_TALK, len(_SMALL_TALK))
            yield from (line if self._turn is Turn.TALK else f"{{{line}}}" for line in lines)
            return
        moves, listed = self._moves, self._listed()
        draws = 1 if self.profile.listing else _DRAWS  # an empty listing means that no move is left
        drawn = rng.sample(listed, len(listed)) if listed else (moves.draw(rng) for _ in range(draws))
        yield from (move for move in drawn if not self.profile.several or self.parse(move) == move)  # not two answers

    def _talk(self, text: str) -> str:
        """A seat's talk on one line, so that it cannot pose as a message of the game's."""
        line = " ".join(text.split())[: self.options.talk_chars].translate(_HARMLESS)
        return "".join(filter(str.isprintable, line)).strip()

    def _as_reward(self, paid: Any) -> float:
        with suppress(TypeError, ValueError):
            if math.isfinite(reward := float(paid)):
                return self.profile.pays(reward)
        return self.profile.lost

    def _lose(self, guilty: Iterable[int], ruling: str) -> list[float]:
        """The guilty seats lose. So do their allies, and so do the seats that were out already."""
        env, side, seats = self._position.env, self.profile.side, range(self.seats)
        losers = {*guilty, *getattr(env.state, "elimination_order", ()), *env.state.game_state.get("death_turn", ())}
        if side:
            losers = {seat for seat in seats if any(side(env, seat) == side(env, loser) for loser in losers)}
        self._ruling, lost = ruling, self.profile.lost + self._progress() - self._head_start
        sharers = 1 if side else self.seats - len(losers)
        return self._end([lost if seat in losers else 1 / sharers for seat in seats])

    def _end(self, rewards: list[float]) -> list[float]:
        self.done, self._rewards = True, rewards
        return list(rewards)

    def _catch_up(self, is_last: bool = False) -> None:
        state = self._position.env.state
        for seat, messages in self._position.messages().items():
            log, new = self._logs[seat], list[_Line]()
            for sender, text, kind in messages:
                if isinstance(kind, str):  # three games give their arguments in another order
                    sender, text, kind = text, kind, sender
                text = "".join(text)  # Tak sends a tuple
                if kind.name == "PROMPT":
                    self._rules[seat] = f"{self._rules[seat]}\n\n{text}".strip()
                    continue
                if kind.name == "PLAYER_ACTION" and sender == _THE_GAME:
                    sender = self.seat
                new += self._lines(sender, text, kind.name == "GAME_BOARD")
            if is_last and not any(line.kind == "board" for line in new):  # many games send none after the last move
                log = [line for line in log if line.kind != "board"]
                if board := self.profile.final_board(self._position.env, seat):
                    new += self._lines(_THE_GAME, f"Final board:\n{board}", is_board=True)
            room = self.options.prompt_chars - len(self._rules[seat]) - len(_LEFT_OUT) - len(_YOUR_TURN) - 1
            self._logs[seat] = _fitted(log + new, room)
        self.seat = state.current_player_id

    def _lines(self, sender: int, text: str, is_board: bool) -> list[_Line]:
        if sender != _THE_GAME:
            name = self._position.env.state.role_mapping.get(sender, f"Player {sender}")
            return [_Line(f"[{name}] {text}", "seat")]
        marked = re.search(self.profile.board, text) if self.profile.board else None
        start = 0 if is_board else marked.start() if marked else len(text)
        parts = {"game": text[:start], "board": text[start:]}
        return [_Line(f"[GAME] {part.rstrip()}", kind) for kind, part in parts.items() if part.strip()]


def _stallers(played: list[list[str]]) -> list[int]:
    """The seats that spent the game on a few moves, over and over, while another seat did not."""
    idle = [sum(move in moves[max(at - _CYCLE, 0) : at] for at, move in enumerate(moves)) for moves in played]
    return [seat for seat, moves in enumerate(played) if idle[seat] > max(len(moves) / 3, 2 * min(idle) + 2)]


def _fitted(log: list[_Line], room: int) -> list[_Line]:
    """The last board and the newest messages. Seats and game share the room, lest talk push out what was revealed."""
    board = next((line for line in reversed(log) if line.kind == "board"), None)
    lines = [line for line in log if (line.kind != "board" or line is board) and line.text != _LEFT_OUT]
    size = {kind: sum(len(line.text) + 1 for line in lines if line.kind == kind) for kind in ("game", "seat", "board")}
    cut = bool(log) and log[0].text == _LEFT_OUT
    while sum(size.values()) > room:
        kinds = sorted(("seat", "game"), key=size.__getitem__, reverse=True)
        oldest = next((line for kind in kinds for line in lines[:-1] if line.kind == kind), None)
        if oldest is None:
            break
        lines.remove(oldest)
        size[oldest.kind] -= len(oldest.text) + 1
        cut = True
    return [_Line(_LEFT_OUT, "game")] * cut + lines


def _as_json(value: Any, depth: int = 6) -> Any:
    if isinstance(value, Enum):
        return value.name
    if value is None or isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, Sized) and len(value) > _MOST_RECORDED:
        return f"{len(value)} items"
    if depth and isinstance(value, Mapping):
        return {str(key): _as_json(each, depth - 1) for key, each in value.items()}
    if depth and isinstance(value, Iterable):
        items = [_as_json(each, depth - 1) for each in value]
        return sorted(items, key=str) if isinstance(value, set | frozenset) else items
    return _as_json(vars(value), depth - 1) if depth and hasattr(value, "__dict__") else type(value).__name__
