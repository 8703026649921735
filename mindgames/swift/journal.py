"""A run's own record: a line of figures for each step, and sample episodes."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from mindgames.core import Episode
from mindgames.core.episode import EPISODES_FILE, METRICS_FILE, ROLLOUTS_FOLDER
from mindgames.core.files import write_whole

METRICS_VERSION = 1


class Journal:
    def __init__(self, folder: Path, first_step: int = 0) -> None:
        """Open the record, keeping the lines up to `first_step`: a resumed run plays the later steps again."""
        self._metrics = folder / METRICS_FILE
        self._episodes = folder / ROLLOUTS_FOLDER / EPISODES_FILE
        for path in (self._metrics, self._episodes):
            lines = path.read_text(encoding="utf-8").split("\n")[:-1] if path.exists() else []  # less any torn end
            write_whole(path, "".join(f"{line}\n" for line in lines if json.loads(line)["step"] <= first_step))

    def write(self, step: int, figures: Mapping[str, Any], episodes: Iterable[Episode] = ()) -> None:
        with self._episodes.open("a", encoding="utf-8") as file:
            file.writelines(f"{_sample(episode, step).to_json()}\n" for episode in episodes)
        with self._metrics.open("a", encoding="utf-8") as file:
            file.write(json.dumps({"version": METRICS_VERSION, "step": step, **figures}) + "\n")


def _sample(episode: Episode, step: int) -> Episode:
    """Samples are for reading, so they leave out the token ids."""
    turns = [replace(turn, reply=replace(turn.reply, tokens=None)) for turn in episode.turns]
    return replace(episode, step=step, turns=turns)
