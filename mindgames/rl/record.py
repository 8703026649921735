"""A run's own record: a line of figures for each step, and a few of its episodes, less their token ids."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from mindgames.core import Episode
from mindgames.core.episode import EPISODES_FILE, METRICS_FILE, ROLLOUTS_FOLDER
from mindgames.core.files import append_line, sync, writing
from mindgames.rl.packed import without_tokens
from mindgames.runtime.log import Log

METRICS_VERSION = 1


def read_steps(metrics_file: Path) -> list[dict[str, Any]]:
    return [line for line in Log(metrics_file).records() if isinstance(line.get("step"), int)]


class StepRecord:
    def __init__(self, folder: Path, first_step: int = 0) -> None:
        """Open the record, keeping the lines up to `first_step`: a resumed run plays the later steps again."""
        self._metrics = Log(folder / METRICS_FILE)
        self._episodes = Log(folder / ROLLOUTS_FOLDER / EPISODES_FILE)
        for log in (self._metrics, self._episodes):
            with writing(log.path):
                log.path.parent.mkdir(parents=True, exist_ok=True)
                log.path.touch()
            log.mend(first_step)

    def sync(self) -> None:
        sync(*(path for log in (self._metrics, self._episodes) for path in (log.path, log.path.parent)))

    def write(self, step: int, figures: Mapping[str, Any], episodes: Iterable[Episode] = ()) -> None:
        for episode in episodes:
            append_line(self._episodes.path, replace(without_tokens(episode), step=step).to_json())
        self._metrics.append({"version": METRICS_VERSION, "step": step, **figures})
