"""What the seats did, in words for a person at the table.

Only moves and forfeits are told. A reply may hold reasoning or a note, and a refused move or its reason may give
away hidden cards.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mindgames.core import Turn, without_thinking
from mindgames.core.loop import MAX_UNJUDGED
from mindgames.terminal import plain


class Remark(NamedTuple):
    turn: int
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
