"""What a record means: why the game ended, and which of a move's actions were made."""

from collections.abc import Mapping

from mindgames.games.tetris.rules import ACTIONS

NEXT_CALL = "; "  # between the calls of one move, in play by a tool


def why_ended(metrics: Mapping[str, float], truncated: bool, gave_up: bool = False) -> str:
    """`gave_up` is a forfeit in play by a tool, where it ends the game."""
    if lines := int(metrics["lines"]):
        return "a row was cleared" if lines == 1 else f"{lines} rows were cleared"
    if metrics.get("stop_rate"):
        return "a reply made no tool call"
    if truncated:
        return f"the {'tool calls' if metrics.get('call_cap_rate') else 'actions'} ran out"
    return "an invalid reply forfeited the game" if gave_up else "a piece locked in the top row"


def actions_made(move: str, count: int) -> tuple[list[list[str]], int]:
    """The first `count` actions, by call, and how many more the end of the game left unmade."""
    calls = []
    for call in move.split(NEXT_CALL):
        actions = [word for word in call.split() if word in ACTIONS]
        calls.append(actions[: max(count, 0)])
        count -= len(actions)
    return [call for call in calls if call], max(-count, 0)
