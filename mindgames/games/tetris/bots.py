"""The expert, and the two baselines that never look at the board."""

import random
from collections import deque
from functools import lru_cache

from mindgames.games.tetris.rules import ACTIONS, BOXES, Board, Piece
from mindgames.games.tetris.view import View


# The blind bots have nothing to look at between pieces. Long turns keep a cap on tool calls from understating them.
def always_down(view: View, rng: random.Random) -> str:
    return " ".join(["down"] * view.board.width * (view.board.height - 1))


def blind_script(view: View, rng: random.Random) -> str:
    """For each column of a fixed round: go to the left wall, step right to that column, and go down."""
    width, height = view.board.width, view.board.height
    script = []
    for column in range(width) if BOXES[view.box_type] == ("dot",) else (0, width - 1):
        script += ["left"] * (width - 1) + ["right"] * column + ["down"] * (height - 1)
    return " ".join(script)


def expert(view: View, rng: random.Random) -> str:
    """Take the piece, in one turn, to the resting place that leaves the best board."""
    return _best_route(view.board, view.piece)


@lru_cache(maxsize=16_384)
def _best_route(board: Board, piece: Piece) -> str:
    routes = _routes(board, piece)
    return " ".join(routes[min(routes, key=lambda place: (_faults(board, place), len(routes[place])))])


def _routes(board: Board, start: Piece) -> dict[Piece, tuple[str, ...]]:
    """The shortest way to each place where the piece can lock, sideways first."""
    locked: dict[Piece, tuple[str, ...]] = {}
    reached: dict[Piece, tuple[str, ...]] = {start: ()}
    queue = deque([start])
    while queue:
        piece = queue.popleft()
        for action in ACTIONS:
            place, locks = board.push(piece, action)
            if locks:
                locked.setdefault(place, (*reached[piece], action))
            elif place not in reached:
                reached[place] = (*reached[piece], action)
                queue.append(place)
    return locked


def _faults(board: Board, place: Piece) -> tuple[int, ...]:
    """What is wrong with locking here, gravest first."""
    after, lines = board.lock(place)
    return -lines, after.overflowed, _holes(after), -place.y, _edges(after)


def _holes(board: Board) -> int:
    holes = roof = 0
    for row in board.rows:
        holes += (roof & ~row).bit_count()
        roof |= row
    return holes


def _edges(board: Board) -> int:
    """How often rows change between filled and empty, walls being filled. Few edges keep the gaps wide."""
    walls = 1 | 1 << board.width + 1
    walled = (row << 1 | walls for row in board.rows)
    return sum((row ^ row >> 1).bit_count() for row in walled)
