"""Where an evaluation stands. The run writes it, and a display reads it from another thread."""

import time
from dataclasses import dataclass

from mindgames.core import Usage


def plus_cost(spent: float | None, usage: Usage | None) -> float | None:
    if usage is None or usage.cost is None:
        return spent
    return round((spent or 0.0) + usage.cost, 12)  # or ten tenths fall short of a cap of 1


@dataclass(slots=True)
class Progress:
    """Episodes, turns, tokens and spend include what the folder held before. Failures and retries do not."""

    total: int = 0
    finished: int = 0
    failed: int = 0
    turns: int = 0  # answered so far, in unfinished episodes too
    finished_turns: int = 0
    judged: int = 0  # of the finished
    score_sum: float = 0.0
    shows_score: bool = True  # a mean over a tournament's players would say nothing
    tokens: int = 0
    spent: float | None = None
    retries: int = 0
    last_retry: str | None = None
    stopping: str | None = None  # why no further request is being sent
    _started: float | None = None
    _turns_at_start: int = 0

    def start(self) -> None:
        self._started, self._turns_at_start = time.monotonic(), self.turns

    def pay(self, usage: Usage | None) -> None:
        if usage is not None:
            self.tokens += (usage.prompt_tokens or 0) + (usage.completion_tokens or 0)
            self.spent = plus_cost(self.spent, usage)

    def retry(self, reason: str) -> None:
        self.retries += 1
        self.last_retry = reason

    def seconds_left(self) -> float | None:
        """Counted in turns, because many workers end their episodes in waves. Unknown until one episode has ended."""
        if self._started is None or not self.finished or self.turns == self._turns_at_start:
            return None
        left = self.total - self.finished - self.failed
        turns_left = left * self.finished_turns / self.finished - (self.turns - self.finished_turns)
        return max(turns_left, left) * (time.monotonic() - self._started) / (self.turns - self._turns_at_start)
