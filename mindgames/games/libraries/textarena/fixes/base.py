"""What the fixes share."""

from collections.abc import Mapping, Sequence
from typing import Any

from textarena import Env, ObservationType


class Fix(Env):
    """Goes ahead of a game's class among its bases, so `self` is TextArena's environment and `super()` its code."""

    @property
    def table(self) -> dict[str, Any]:
        return self.state.game_state

    @property
    def seat(self) -> int:
        return self.state.current_player_id

    def refuse(self, reason: str) -> None:
        """Never returns: `Position` makes this raise."""
        self.state.set_invalid_move(reason)

    def tell(self, text: str) -> None:
        self.state.add_observation(text, ObservationType.GAME_MESSAGE)

    def show(self, board: str) -> None:
        self.state.add_observation(board, ObservationType.GAME_BOARD, to_id=self.seat)

    def reword(self, wrong: str, right: str) -> None:
        """Replace a text in the messages that no seat has read yet."""
        for messages in self.state.observations.values():
            messages[:] = [(sender, text.replace(wrong, right), kind) for sender, text, kind in messages]

    def end(self, rewards: Sequence[float], reason: str) -> None:
        self.state.rewards, self.state.done = dict(enumerate(rewards)), True
        self.state.game_info[0]["reason"] = reason

    def highest_wins(self, totals: Mapping[int, float], reason: str) -> None:
        """The seats with the highest total win. It is a draw if all are level."""
        best, level = max(totals.values()), len(set(totals.values())) == 1
        self.end([0 if level else 1 if totals[seat] == best else -1 for seat in sorted(totals)], reason)


class TurnLimit(Fix):
    """The game tests its limit before it counts the turn, and so gives one more than its rules say."""

    def reset(self, num_players: int, seed: int) -> None:
        super().reset(num_players, seed)
        self.state.max_turns -= 1
