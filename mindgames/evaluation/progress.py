"""Where an evaluation stands. The run writes it, and a display reads it from another thread."""

import time
from dataclasses import dataclass, field

from mindgames.evaluation.folder import FAILURES_FILE
from mindgames.rl.budget import Budget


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
    budget: Budget = field(default_factory=Budget)  # of all the command's folders
    retries: int = 0
    last_retry: str | None = None
    failures_in_a_row: int = 0  # with no reply between them
    _last_failure: str | None = None
    _started: float | None = None
    _turns_at_start: int = 0

    @property
    def left(self) -> int:
        return self.total - self.finished

    def start(self) -> None:
        self._started, self._turns_at_start = time.monotonic(), self.turns

    def fail(self, error: Exception) -> None:
        self.failed += 1
        self._last_failure = str(error)

    def shortfall(self) -> str:
        """Why some episodes are left, and what to do about it."""
        failures = f"{self.failed} failed (see {FAILURES_FILE}), the last with: {self._last_failure}"
        done = f"{self.finished} of {self.total} episodes are finished"
        return f"{done}; {self.budget.stopped or failures}\nRun the same command to continue; no paid turn is lost."

    def retry(self, reason: str) -> None:
        self.retries += 1
        self.last_retry = reason

    def seconds_left(self) -> float | None:
        """An estimate by turns, because many workers end their episodes in waves. None until one has ended."""
        if self._started is None or not self.finished or self.turns == self._turns_at_start:
            return None
        left = self.left - self.failed
        turns_left = left * self.finished_turns / self.finished - (self.turns - self.finished_turns)
        return max(turns_left, left) * (time.monotonic() - self._started) / (self.turns - self._turns_at_start)
