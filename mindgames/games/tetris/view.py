"""What the player knows, and its two wordings."""

from dataclasses import dataclass

from mindgames.core import Message
from mindgames.games.tetris.rules import BOXES, Board, Piece

LEGEND = "_ is empty, # is settled, X is your piece"
RULES = f"""\
You are playing a small Tetris. Fill one whole row to win.

- The board is drawn top row first: {LEGEND}. A new piece starts in the top row, where a tall one shows only its \
lower half.
- The actions are left, right and down. Each moves the piece one cell, and does nothing if the way is blocked. Pieces \
never rotate, and never fall by themselves.
- After any action, a piece with the floor or a settled cell right under it locks, and the next piece appears. Any \
further actions of yours move that new piece.
- You lose if a piece locks with a cell in the top row, or if your actions run out.
- Each action costs 0.1. Each row cleared earns 10, and the game ends with the first clear."""
_SYSTEM = f"{RULES}\n\nEnd your reply with one or more actions, in order, like this: <answer>left down down</answer>"
_SHAPES = {"dot": "1 cell", "I": "1 wide, 2 tall", "-": "2 wide, 1 tall", "O": "2 wide, 2 tall"}
_WORD_CELLS = 6  # a word of the terse board has at most 2**6 patterns, few enough for a small model to meet them all


@dataclass(frozen=True, slots=True)
class View:
    """All but the pieces to come."""

    board: Board
    piece: Piece
    box_type: int
    steps: int
    max_steps: int


def describe_box(box_type: int) -> str:
    return ", ".join(f'"{shape}" ({_SHAPES[shape]})' for shape in BOXES[box_type])


def full_prompt(view: View) -> list[Message]:
    table = (
        f"Pieces in this game: {describe_box(view.box_type)}\n"
        f"Board, {view.board.width} wide and {view.board.height} tall:\n{view.board.render(view.piece)}\n"
        f'Your piece: "{view.piece.shape}"\n'
        f"Actions left: {view.max_steps - view.steps}"
    )
    return [{"role": "system", "content": _SYSTEM}, {"role": "user", "content": table}]


def terse_prompt(view: View) -> list[Message]:
    """A word for the piece and one for each row that holds anything, so that a fitted tokenizer makes each a token."""
    board, piece = view.board, view.piece
    words = [f"{board.width}x{board.height}", f"box{view.box_type}", f"{piece.shape}@{piece.x},{piece.y}"]
    # Rows count up from the floor, so a word means the same on boards of any height.
    for level, row in enumerate(reversed(board.render().split("\n")), start=1):
        for start in range(0, board.width, _WORD_CELLS):
            if "#" in (cells := row[start : start + _WORD_CELLS]):
                words.append(f"{level}+{start}{cells}" if start else f"{level}{cells}")
    return [{"role": "system", "content": "tetris"}, {"role": "user", "content": " ".join(words)}]
