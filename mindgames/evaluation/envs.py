"""The `envs` block of `summary.json`: each game's figures under the names that the Hanabi launchers' scripts read."""

from collections import Counter, defaultdict
from typing import Any

from mindgames.core import Episode

ENV_NAMES = {"hanabi": "Hanabi-v0-train"}


class EnvFigures:
    """The figures of one game. Those scripts expect each Hanabi seat's score and reward to be the kept score."""

    def __init__(self) -> None:
        self._episodes = self._shared = self._perfect = 0
        self._score = 0.0
        self._endings: Counter[str] = Counter()
        self._seated: Counter[int] = Counter()
        self._seats: dict[int, dict[str, float]] = defaultdict(lambda: defaultdict(float))

    def add(self, episode: Episode) -> None:
        kept = episode.metrics.get("kept_score")
        rewards = episode.rewards if kept is None else [kept] * len(episode.rewards)
        self._episodes += 1
        self._endings[episode.ending.value] += 1
        if not episode.judged:
            return
        if all_equal := len(set(rewards)) == 1:
            self._shared += 1
            self._score += episode.score if kept is None else kept
            self._perfect += episode.success
        for seat, reward in enumerate(rewards):
            turns = [turn for turn in episode.turns if turn.seat == seat]
            figures = {
                "avg_reward": reward,
                "avg_turn_count": len(turns),
                "invalid_rate": any(turn.error is not None for turn in turns),
                "win_rate": not all_equal and reward == max(rewards),
                "loss_rate": reward < max(rewards),
                "draw_rate": all_equal and len(rewards) > 1,
            }
            self._seated[seat] += 1
            for name, value in figures.items():
                self._seats[seat][name] += value

    def figures(self) -> dict[str, Any]:
        return {
            "episodes": self._episodes,
            "avg_score_if_coop": self._score / self._shared if self._shared else None,
            "perfect_score_rate_if_coop": self._perfect / self._shared if self._shared else None,
            "end_reasons": dict(self._endings.most_common()),
            "by_player": {
                str(seat): {name: total / self._seated[seat] for name, total in totals.items()}
                for seat, totals in self._seats.items()
            },
        }
