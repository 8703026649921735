"""What the page knows before an episode is opened: the list's rows, the learning curve's points, and notes."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

from mindgames.reports.sources import Source

_DRAWN = ("step", "score", "success", "eval_score", "eval_success")


class Index:
    def __init__(self) -> None:
        self.rows: list[dict[str, Any]] = []
        self.points: list[dict[str, Any]] = []
        self.notes: list[str] = []
        self._copies = Counter[str]()  # two runs may have played a deal alike

    def add(self, entry: Mapping[str, Any], source: Source, number: int) -> str:
        """Give an episode of the source with that number a row, and return the row's id."""
        self._copies[name := entry["id"]] += 1
        name += f"-{self._copies[name]}" * (self._copies[name] > 1)
        place = {"run": source.name, "source": number, "folder": source.folder, "stage": source.stage}
        self.rows.append({**entry, **place, "id": name})
        return name

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def note_unscored(self, source: Source) -> None:
        if source.unscored:
            self.note(f"{source.name}: {source.unscored:,} failed or masked rollouts are left out")

    def since(self, rows: int = 0, points: int = 0) -> dict[str, Any]:
        """All but the first so many rows and points."""
        return {"rows": self.rows[rows:], "points": self.points[points:], "notes": self.notes}


def point_of(line: Mapping[str, Any], run: str) -> dict[str, Any]:
    """What the curve draws of a line of `metrics.jsonl`."""
    numbers = {name: value for name in _DRAWN if isinstance(value := line.get(name), int | float)}
    return {"run": run} | {name: value for name, value in numbers.items() if math.isfinite(value)}
