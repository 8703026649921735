"""A run's own record: a line of figures for each step, and sample episodes."""

import json
import mmap
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from mindgames.core import Episode
from mindgames.core.episode import EPISODES_FILE, METRICS_FILE, ROLLOUTS_FOLDER
from mindgames.core.files import append_line, writing

METRICS_VERSION = 1


class Journal:
    def __init__(self, folder: Path, first_step: int = 0) -> None:
        """Open the record, keeping the lines up to `first_step`: a resumed run plays the later steps again."""
        self._metrics = folder / METRICS_FILE
        self._episodes = folder / ROLLOUTS_FOLDER / EPISODES_FILE
        for path in (self._metrics, self._episodes):
            with writing(path):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.touch()
                os.truncate(path, _end_of_step(path, first_step))

    def write(self, step: int, figures: Mapping[str, Any], episodes: Iterable[Episode] = ()) -> None:
        for episode in episodes:
            append_line(self._episodes, _sample(episode, step).to_json())
        append_line(self._metrics, json.dumps({"version": METRICS_VERSION, "step": step, **figures}))


def _end_of_step(path: Path, step: int) -> int:
    """Where the last whole line up to `step` ends. Steps ascend, so only the lines from there on are read."""
    if not (step and path.stat().st_size):
        return 0
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        end = content.rfind(b"\n") + 1
        while end:
            start = content.rfind(b"\n", 0, end - 1) + 1
            if json.loads(content[start:end])["step"] <= step:
                break
            end = start
    return end


def _sample(episode: Episode, step: int) -> Episode:
    """Samples are for reading, so they leave out the token ids."""
    turns = [replace(turn, reply=replace(turn.reply, tokens=None)) for turn in episode.turns]
    return replace(episode, step=step, turns=turns)
