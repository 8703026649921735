"""Tetris as a `Game`: its options, turns and rewards."""

import random
import re
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, field_validator

from mindgames.core import Game, IllegalMove, Message, Options
from mindgames.core.errors import AnyCase
from mindgames.games.tetris.bots import always_down, blind_script, expert
from mindgames.games.tetris.replies import read_move, split_move
from mindgames.games.tetris.rules import ACTIONS, Board, Outcome, Supply, published_reward
from mindgames.games.tetris.story import why_ended
from mindgames.games.tetris.view import View, full_prompt, terse_prompt

MAX_SIDE = 40
_Side = Annotated[int, Field(ge=2, le=MAX_SIDE)]


class TetrisOptions(Options):
    display_options = ("style",)

    dim_board: tuple[_Side, _Side] = Field((4, 4), description=f"Width and height, as [4,4] or 4x4; 2 to {MAX_SIDE}")
    box_type: int = Field(3, ge=0, le=3, description="The pieces: 0 or 1, a dot; 2, I and -; 3, I, - and O")
    max_steps: int | None = Field(None, ge=1, le=200_000, description="Actions in a game; by default 2 x W x H x H")
    style: Annotated[Literal["full", "terse"], AnyCase] = Field(
        "full", description="`terse` is a few words, for small models"
    )
    tool_calls: int | None = Field(None, ge=1, le=1000, description="Play by at most this many calls of a tool")

    @field_validator("dim_board", mode="before")
    @classmethod
    def _read_size(cls, size: Any) -> Any:
        sides = re.split("[x×,]", size.lower().strip("[]() ")) if isinstance(size, str) else size
        if not isinstance(sides, list | tuple) or len(sides) != 2:
            raise ValueError("give a width and a height, as in 4x4")
        return sides


class Tetris(Game):
    """Steer pieces that neither rotate nor fall until a row is full."""

    options_class = TetrisOptions
    bots = {"expert": expert, "always_down": always_down, "blind_script": blind_script}
    blind_bots = ("always_down", "blind_script")
    by_tools: ClassVar["type[Tetris]"]  # tools.py sets it
    options: TetrisOptions

    def __new__(cls, seed: int = 0, options: TetrisOptions | None = None) -> "Tetris":
        # The form of play is an option, not a second game, so that an episode's record is enough to deal it again.
        return super().__new__(cls.by_tools if options and options.tool_calls else cls)

    def __init__(self, seed: int, options: TetrisOptions) -> None:
        super().__init__(seed, options)
        width, height = options.dim_board
        self.max_steps = options.max_steps or 2 * width * height * height
        self.board = Board(width, (0,) * height)
        self._supply = Supply(self.rng, options.box_type, width)
        self.piece = self._supply.draw()
        self.history: list[Outcome] = []
        self.steps = 0  # actions made, and those lost to forfeits
        self.lines = 0

    def view(self) -> View:
        return View(self.board, self.piece, self.options.box_type, self.steps, self.max_steps)

    def prompt(self) -> list[Message]:
        return terse_prompt(self.view()) if self.options.style == "terse" else full_prompt(self.view())

    def parse(self, reply: str) -> str | None:
        return read_move(reply)

    def spell(self, move: str) -> str:
        return move if self.options.style == "terse" else f"<answer>{move}</answer>"

    def final_view(self, seat: int) -> str:
        return self.view().board.render()

    def legal_moves(self) -> list[str]:
        return [] if self.done else list(ACTIONS)

    def step(self, move: str) -> float:
        """Make each action in turn. Those left when the game ends are dropped."""
        if self.done:
            raise IllegalMove("the game is over")
        actions = split_move(move)
        before = self.steps
        for action in actions:
            self._act(action)
            if self.done:
                break
        return published_reward(self.steps - before, self.lines)

    def forfeit(self) -> float:
        """Lose as many actions as any piece needs. The piece stays put: dropping it would win games for nonsense."""
        lost = min(self.board.width + self.board.height, self.max_steps - self.steps)
        self._spend(lost)
        return published_reward(lost, 0)

    def _act(self, action: str) -> None:
        before = self.piece
        self.piece, locks = self.board.push(before, action)
        if locks:
            self.board, self.lines = self.board.lock(self.piece)
            self.done = self.success or self.board.overflowed
            if not self.board.overflowed:
                self.piece = self._supply.draw()
        self.history.append(Outcome(action, self.lines, locks, (self.piece.x, self.piece.y) != (before.x, before.y)))
        self._spend(1)

    def _spend(self, steps: int) -> None:
        self.steps += steps
        if self.steps >= self.max_steps and not self.done:
            self.done = self.truncated = True

    @property
    def score(self) -> float:
        return published_reward(self.steps, self.lines)

    @property
    def success(self) -> bool:
        return self.lines > 0

    def state(self) -> dict[str, Any]:
        return {
            "board": self.board.render(self.piece),
            "piece": self.piece.shape,
            "steps": self.steps,
            "lines": self.lines,
            "success": self.success,
        }

    def why_ended(self) -> str:
        return why_ended(self.metrics(), self.truncated, gave_up=not self.board.overflowed)

    def metrics(self) -> dict[str, float]:
        actions = len(self.history)
        blocked = sum(not (outcome.effective or outcome.dropped) for outcome in self.history)
        downs = sum(outcome.action == "down" for outcome in self.history)
        return {
            "lines": self.lines,
            "actions": actions,
            "pieces": sum(outcome.dropped for outcome in self.history),
            "blocked_rate": blocked / max(actions, 1),
            "down_rate": downs / max(actions, 1),
        }

    def redeal(self, rng: random.Random) -> None:
        self.rng.seed(rng.getrandbits(64))
