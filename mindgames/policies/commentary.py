"""What the seats did, in words for a person at the table.

Only moves and forfeits are told. A reply may hold reasoning or a note, and a refused move or its reason may give
away hidden cards.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mindgames.core import Game, Turn, without_thinking
from mindgames.core.episode import Dropout
from mindgames.core.loop import MAX_UNJUDGED
from mindgames.terminal import plain


class Remark(NamedTuple):
    turn: float  # a dropout lies between two
    seat: int
    move: str | None  # None for a forfeit
    cause: str = "it has no try left"  # of a forfeit

    def __str__(self) -> str:
        """On one line, so that a move cannot pass for another seat's."""
        if self.move is None:
            return f"Seat {self.seat} forfeits: {self.cause}."
        return f"Seat {self.seat}: {plain(' '.join(without_thinking(self.move).split()))}"


def remarks(turns: Sequence[Turn], retries: int) -> Iterator[Remark]:
    """Every move and every forfeit, whether or not the other seats may know of it."""
    invalid = unjudged = 0
    for number, turn in enumerate(turns):
        if turn.seat != turns[number - 1].seat:
            invalid = unjudged = 0
        invalid += turn.error is not None
        unjudged += turn.unjudged is not None
        is_move = turn.error is None and turn.unjudged is None
        if is_move or invalid > retries or unjudged == MAX_UNJUDGED:
            yield Remark(number, turn.seat, turn.move if is_move else None)
            invalid = unjudged = 0


def commentary(game: Game, turns: Sequence[Turn], dropouts: Sequence[Dropout]) -> list[Remark]:
    """The remarks, with one for each dropout in its place."""
    told = [Remark(each.after - 0.5, each.seat, None, "it has run out of context") for each in dropouts]
    told += remarks(turns, game.options.retries)
    return sorted(told, key=lambda remark: remark.turn)


def news(game: Game, seat: int, turns: Sequence[Turn], dropouts: Sequence[Dropout]) -> list[Remark]:
    """What the seat may be told of all that has happened since its last reply.

    Unless the game says that its moves are public, that is only its own forfeit. Another seat's may stand for a
    sealed bid of 0, and the mere fact that a seat had a turn may give away its role.
    """
    last = max((number for number, turn in enumerate(turns) if turn.seat == seat), default=-1)
    since = (remark for remark in commentary(game, turns, dropouts) if remark.turn >= last)
    return [remark for remark in since if (remark.move is None if remark.seat == seat else is_public(game))]


def is_public(game: Game) -> bool:
    return game.moves_are_public is True  # a game may use the name for something of its own
