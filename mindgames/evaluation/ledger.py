"""What one folder has cost."""

import threading
from collections.abc import Iterator

from mindgames.core import Episode, Usage
from mindgames.evaluation.folder import EvaluationFolder
from mindgames.evaluation.journal import Journal
from mindgames.evaluation.progress import Progress, plus_cost

_PAYING = threading.Lock()  # judges pay from their games' threads


class Ledger:
    """Every payment also counts toward `progress`, which may cover other folders too."""

    def __init__(self, folder: EvaluationFolder, progress: Progress) -> None:
        self._folder, self._progress = folder, progress
        self.spent: float | None = None

    def recall(self) -> Iterator[Episode]:
        """Yield the finished episodes, and count all that was paid before. Journals are read after the last."""
        for episode in self._folder.episodes():
            for turn in episode.turns:
                self.pay(turn.reply.usage)
            yield episode
        for path in self._folder.journals():
            for reply in Journal(path).unused:
                self._progress.turns += 1
                self.pay(reply.usage)
        for record in (*self._folder.failures(), *self._folder.bills()):
            self.pay(Usage(cost=record.get("cost")))

    def pay(self, usage: Usage | None) -> None:
        with _PAYING:
            self.spent = plus_cost(self.spent, usage)
            self._progress.pay(usage)

    def bill(self, cost: float | None) -> None:
        """Count and store a cost that no reply holds, or take it back."""
        if cost:
            self._folder.add_bill(cost)
            self.pay(Usage(cost=cost))
