"""Tetris as NeMo Gym's tool-calling agents play it: one conversation, and a `step` tool."""

import json
from typing import Any

from mindgames.core import IllegalMove, Message
from mindgames.core.calls import Call, read_calls, tool_call
from mindgames.core.dialogue import Dialogue
from mindgames.core.tools import Schema
from mindgames.games.tetris.game import Tetris, TetrisOptions
from mindgames.games.tetris.replies import read_action, split_move
from mindgames.games.tetris.rules import ACTIONS, published_reward
from mindgames.games.tetris.story import NEXT_CALL
from mindgames.games.tetris.view import RULES, describe_box, terse_prompt

MAX_CALLS = 10
STEP_TOOL = {
    "name": "step",
    "description": "Make actions in order and see the board. An empty list only shows the board.",
    "parameters": {
        "type": "object",
        "properties": {"actions": {"type": "array", "items": {"type": "string"}, "description": "Left, Right or Down"}},
        "required": ["actions"],
        "additionalProperties": False,
    },
    "strict": True,
}
_LOOK = "look"  # a call with no actions
_STOP = "stop"  # a reply with no call


def opening(options: TetrisOptions) -> list[Message]:
    """How the conversation starts. It shows no board, since NeMo Gym's agent sends it before the game is dealt."""
    width, height = options.dim_board
    task = (
        f"The board is {width} wide and {height} tall. Pieces in this game: {describe_box(options.box_type)}.\n"
        "Call `step` with an empty list to see the board. Then keep calling it, with as many actions at a time as you"
        " like, until it answers that the game is done."
    )
    return [{"role": "system", "content": RULES}, {"role": "user", "content": task}]


def step_result(game: Tetris, since: int) -> dict[str, Any]:
    """The tool's answer to the call that began after `since` actions."""
    history = [
        {
            "action_id": list(ACTIONS).index(outcome.action),
            "action_label": outcome.action.title(),
            "reward": published_reward(1, outcome.lines),
            "done": game.done and number == len(game.history),
            "info": {
                "success": outcome.lines > 0,
                "dropped": outcome.dropped,
                "action_is_valid": True,
                "action_is_effective": outcome.effective,
            },
        }
        for number, outcome in enumerate(game.history, start=1)
    ]
    made = game.history[since:]
    return {
        "observation": game.state()["board"],
        "reward": published_reward(len(made), sum(outcome.lines for outcome in made)),
        "total_reward": game.score,
        "done": game.done,
        "steps": history[since:],
        "history": history,
    }


def _read_call(call: Call) -> str | None:
    names = call.arguments.get("actions")
    if call.name != STEP_TOOL["name"] or not isinstance(names, list):
        return None
    actions = [action for name in names if (action := read_action(name))]
    return (" ".join(actions) or _LOOK) if len(actions) == len(names) else None


def _arguments(call: str) -> dict[str, list[str]]:
    return {"actions": [] if call == _LOOK else call.title().split()}


class ToolTetris(Tetris, Dialogue):
    """A move is a reply's calls, as in `look; left down`, or `stop` for a reply with none, which ends the game."""

    def __init__(self, seed: int, options: TetrisOptions) -> None:
        super().__init__(seed, options)
        self._opening = terse_prompt(self.view()) if options.style == "terse" else opening(options)
        self.calls = 0
        self._stopped = self._abandoned = False

    def tool_schemas(self) -> list[Schema]:
        return [{"type": "function", "function": STEP_TOOL}]

    def prompt(self) -> list[Message]:
        return self._opening + self._after_opening

    def parse(self, reply: str) -> str | None:
        made = read_calls(reply)
        calls = [call for each in made if (call := _read_call(each))]
        return (NEXT_CALL.join(calls) or _STOP) if len(calls) == len(made) else None

    def spell(self, move: str) -> str:
        if move == _STOP:
            return "I stop here."
        return "".join(tool_call("step", **_arguments(call)) for call in move.split(NEXT_CALL))

    def step(self, move: str) -> float:
        if self.done:
            raise IllegalMove("the game is over")
        if move == _STOP:
            self._stopped = True
            return self._abandon()
        calls = [call if call == _LOOK else " ".join(split_move(call)) for call in str(move).split(NEXT_CALL)]
        reward, answers = 0.0, []
        for call in calls:
            since = len(self.history)
            reward += 0.0 if call == _LOOK else super().step(call)
            answers.append({"role": "tool", "content": self._show(since)})
            reward += self._count_call()
            if self.done:
                break
        self._record_exchange(self.spell(NEXT_CALL.join(calls)), answers)
        return round(reward, 6)

    def _show(self, since: int) -> str:
        is_terse = self.options.style == "terse"
        return terse_prompt(self.view())[-1]["content"] if is_terse else json.dumps(step_result(self, since))

    def penalize(self) -> float:
        return super().penalize() + self._count_call()

    def forfeit(self) -> float:
        return self._abandon()

    def _count_call(self) -> float:
        self.calls += 1
        if self.done or self.calls != self.options.tool_calls:
            return 0.0
        self.truncated = True
        return self._abandon()

    def _abandon(self) -> float:
        """Walking away from a game costs what stalling from here would."""
        self.done = self._abandoned = True
        return published_reward(self.max_steps - self.steps, 0)

    @property
    def score(self) -> float:
        """Giving up is charged as stalling is. NeMo Gym's own figure pays more for that than for a loss."""
        return published_reward(self.max_steps, self.lines) if self._abandoned else super().score

    def metrics(self) -> dict[str, float]:
        return super().metrics() | {
            "nemo_gym_reward": super().score,
            "tool_calls": self.calls,
            "call_cap_rate": float(self.calls == self.options.tool_calls),
            "stop_rate": float(self._stopped),
        }


Tetris.by_tools = ToolTetris
