"""The board, its pieces and what one action does. `x` grows rightwards and `y` downwards."""

import random
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

ACTIONS = {"left": (-1, 0), "right": (1, 0), "down": (0, 1)}  # in the order of NeMo Gym's action ids
ACTION_COST = 0.1
LINE_REWARD = 10.0

SHAPES = {
    "dot": ((0, 0),),
    "I": ((0, 0), (0, -1)),
    "-": ((0, 0), (-1, 0)),
    "O": ((0, 0), (-1, 0), (0, -1), (-1, -1)),
}
BOXES = {0: ("dot",), 1: ("dot",), 2: ("I", "-"), 3: ("I", "-", "O")}


class Piece(NamedTuple):
    """A shape, and where its bottom right cell is."""

    shape: str
    x: int
    y: int = 0

    def cells(self) -> list[tuple[int, int]]:
        """The piece's cells on the board. Those above it are hidden and collide with nothing."""
        return [(self.x + dx, self.y + dy) for dx, dy in SHAPES[self.shape] if self.y + dy >= 0]

    def moved(self, action: str) -> "Piece":
        dx, dy = ACTIONS[action]
        return Piece(self.shape, self.x + dx, self.y + dy)


class Board(NamedTuple):
    """The settled cells: a number for each row from the top, with bit `x` set where column `x` is filled."""

    width: int
    rows: tuple[int, ...]

    @property
    def height(self) -> int:
        return len(self.rows)

    @property
    def overflowed(self) -> bool:
        return self.rows[0] != 0

    def fits(self, piece: Piece) -> bool:
        return piece.y < self.height and all(
            0 <= x < self.width and not self.rows[y] >> x & 1 for x, y in piece.cells()
        )

    def push(self, piece: Piece, action: str) -> tuple[Piece, bool]:
        """Where an action leaves the piece, and whether it locks there."""
        if self.fits(moved := piece.moved(action)):
            piece = moved
        return piece, not self.fits(piece.moved("down"))

    def lock(self, piece: Piece) -> tuple["Board", int]:
        """The board once the piece has settled, and how many lines that cleared."""
        rows = list(self.rows)
        for x, y in piece.cells():
            rows[y] |= 1 << x
        kept = tuple(row for row in rows if row.bit_count() < self.width)
        lines = self.height - len(kept)
        return Board(self.width, (0,) * lines + kept), lines

    def render(self, piece: Piece | None = None) -> str:
        grid = [["#" if row >> x & 1 else "_" for x in range(self.width)] for row in self.rows]
        for x, y in piece.cells() if piece else ():
            grid[y][x] = "X"
        return "\n".join(map("".join, grid))


@dataclass(frozen=True, slots=True)
class Outcome:
    """What one action did."""

    action: str
    lines: int
    dropped: bool  # the piece locked
    effective: bool  # the piece in play, which may be a new one, is somewhere else


def published_reward(actions: int, lines: int) -> float:
    return round(LINE_REWARD * lines - ACTION_COST * actions, 6)


class Supply:
    """The pieces to come. Shapes that have come up less are likelier."""

    def __init__(self, rng: random.Random, box_type: int, width: int) -> None:
        self._rng = rng
        self._width = width
        self._counts = dict.fromkeys(BOXES[box_type], 0)

    def draw(self) -> Piece:
        # These two draws, in this order and even for a lone shape, are what ties a seed to NeMo Gym's game.
        counts = self._counts
        bounds = list(accumulate(5 + max(counts.values()) - count for count in counts.values()))
        roll = self._rng.randint(1, bounds[-1])
        shape = next(shape for shape, bound in zip(counts, bounds, strict=True) if bound >= roll)
        counts[shape] += 1
        leftmost = -min(dx for dx, _ in SHAPES[shape])
        return Piece(shape, self._rng.randint(leftmost, self._width - 1))
