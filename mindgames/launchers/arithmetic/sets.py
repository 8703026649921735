"""The arithmetic experiment's train set, and the evaluation sets that share no question with it."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from typing import Any

from mindgames.core import Deal, InputError, training_seed
from mindgames.core.files import write_whole
from mindgames.datasets.files import write_rows
from mindgames.datasets.rows import row_from_deal
from mindgames.games.arithmetic.rules import LEVELS
from mindgames.runs.folder import TrainingFolder

_TRAIN_SEED = 2026
_EVAL_SEEDS_PER_LEVEL = 1_000_000
_DRAWS_PER_QUESTION = 50


@dataclass(frozen=True, slots=True)
class Design:
    """All that decides the sets' rows."""

    train_per_level: int
    eval_per_level: int
    eval_levels: list[int]
    options: dict[str, Any]
    version: int = 1


class Sets:
    def __init__(self, design: Design, folder: TrainingFolder) -> None:
        self.design, self.folder = design, folder
        self.path = folder.path / "data"
        self.train = self.path / "train.jsonl"
        self.every_level = folder.path / "evaluation.jsonl"  # the evaluation sets in one file, as a recipe takes them
        self._stamp = folder.path / "experiment.json"  # written last
        self._stamp_text = json.dumps(asdict(design), sort_keys=True)

    def are_written(self) -> bool:
        """Refuse to replace sets that training has begun on, since its results would no longer be theirs."""
        stamp = self._stamp.read_text(encoding="utf-8") if self._stamp.exists() else None
        if stamp != self._stamp_text and self.folder.recipe.exists():
            held = f"an experiment with {stamp}" if stamp else "another kind of run"
            raise InputError(f"{self.folder.path} holds {held}; ask for the same, or use another folder")
        return stamp == self._stamp_text and self.train.exists() and self.every_level.exists()

    def write(self) -> None:
        evaluations = {level: self._evaluation_rows(level) for level in self.design.eval_levels}
        self._stamp.unlink(missing_ok=True)
        write_rows(self.train, (row for level in LEVELS for row in self._train_rows(level)))
        files = {self.path / "eval" / f"difficulty_{level}.jsonl": rows for level, rows in evaluations.items()}
        for file, rows in files.items():
            write_rows(file, rows)
        for stale in set(self.path.glob("eval/difficulty_*.jsonl")) - files.keys():
            stale.unlink()
        write_rows(self.every_level, (row for rows in evaluations.values() for row in rows))
        write_whole(self._stamp, self._stamp_text)

    def _evaluation_rows(self, level: int) -> list[dict[str, Any]]:
        """Distinct questions. They do not depend on the train set, so every run is measured on the same ones."""
        count, first = self.design.eval_per_level, level * _EVAL_SEEDS_PER_LEVEL
        rows: dict[tuple[str, int], dict[str, Any]] = {}
        for row in self._rows(level, range(first, first + count * _DRAWS_PER_QUESTION)):
            rows.setdefault(_question(row), row)
            if len(rows) == count:
                return list(rows.values())
        raise InputError(f"level {level} holds out about {len(rows)} questions; set --eval-per-level to that or less")

    def _train_rows(self, level: int) -> Iterator[dict[str, Any]]:
        return self._rows(level, (training_seed(_TRAIN_SEED, level, n) for n in range(self.design.train_per_level)))

    def _rows(self, level: int, seeds: Iterable[int]) -> Iterator[dict[str, Any]]:
        """The question is spelt out beside each deal, so that the files are of use without this package."""
        for seed in seeds:
            deal = Deal("arithmetic", seed, self.design.options | {"difficulty": level})
            state = deal.make().state()
            yield row_from_deal(deal) | {key: state[key] for key in ("question", "expression", "modulus", "answer")}


def _question(row: dict[str, Any]) -> tuple[str, int]:
    return row["expression"], row["modulus"]
