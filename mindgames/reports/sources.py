"""The files that a report or the viewer is asked for. They are only read, so their runs may still be going."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from mindgames.core import Episode, InputError
from mindgames.core.episode import EPISODES_FILE, METRICS_FILE, ROLLOUTS_FOLDER
from mindgames.datasets.rollouts import ROLLOUTS_FILE, Rollout, is_rollout, read_rollout
from mindgames.evaluation.folder import TOURNAMENT_FILE
from mindgames.evaluation.summary import SUMMARY_FILE, Summary, read_summary
from mindgames.evaluation.tournament.standings import read_standings
from mindgames.runs.folder import STAGES, is_training_folder
from mindgames.runtime.log import Log

_OF_OTHER_RUNS = (EPISODES_FILE, TOURNAMENT_FILE, ROLLOUTS_FILE)


class Matchup(NamedTuple):
    """The players at one table of a tournament."""

    labels: list[str]  # by seat
    competitive: bool


@dataclass(slots=True, eq=False)
class Source:
    name: str
    file: Path
    seating: Matchup | None = None
    folder: str | None = None  # the name of its training folder
    stage: str | None = None  # which part of that it is: `before`, `after` or `rollouts`
    unscored: int = 0  # the rollouts that `read` has passed over
    from_nemo_gym: bool | None = None  # the first row tells

    def episodes(self) -> Iterator[Episode | Rollout]:
        log, self.unscored = Log(self.file), 0
        return (played for record in log.records() if (played := self.read(record, log.where)))

    def read(self, record: dict[str, Any], where: str) -> Episode | Rollout | None:
        """None for a rollout that failed or was masked."""
        if self.from_nemo_gym is None:
            self.from_nemo_gym = is_rollout(record)
        if self.from_nemo_gym:
            rollout = read_rollout(record, where)
            self.unscored += rollout is None
            return rollout
        if "version" not in record:
            raise InputError(f"{where}: neither an episode with a format version nor a rollout of NeMo Gym's")
        return Episode.from_dict(record, where)


def stage_summaries(folder: Path) -> dict[str, Summary]:
    """The held-out evaluations that the folder has so far, by stage."""
    folders = {stage: folder / place for stage, place in STAGES.items()}
    return {stage: read_summary(place) for stage, place in folders.items() if (place / SUMMARY_FILE).is_file()}


def home_of(paths: Sequence[Path]) -> Path:
    """Where a page or a report goes by default: in the run's folder if just one is named, or else here."""
    return paths[0] if len(paths) == 1 and paths[0].is_dir() else Path()


def with_sweeps_opened(paths: Sequence[Path]) -> list[Path]:
    """A folder with training folders in it, as a sweep's is, stands for all the runs that it holds."""
    opened = []
    for path in paths:
        inner = list(filter(_is_a_run, path.iterdir())) if path.is_dir() and not _is_a_run(path) else []
        opened += (
            sorted(inner, key=lambda run: natural_key(run.name)) if any(map(is_training_folder, inner)) else [path]
        )
    return opened


def _is_a_run(path: Path) -> bool:
    return is_training_folder(path) or any((path / file).exists() for file in _OF_OTHER_RUNS)


def natural_key(label: str) -> list[Any]:
    """Numbers sort by value, so that level 10 follows level 9."""
    return [float(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+(?:\.\d+)?)", label))]


def find_sources(paths: Sequence[Path], *, rollouts: bool, may_be_empty: bool = False) -> list[Source]:
    """Each path is a file of episodes or rollouts, its folder, or a folder of several: training's or a tournament's."""
    folders = STAGES | ({ROLLOUTS_FOLDER: ROLLOUTS_FOLDER} if rollouts else {})
    sources: list[Source] = []
    for name, path in short_names(paths := with_sweeps_opened(paths)).items():
        file = path / EPISODES_FILE if path.is_dir() else path
        parts = {part: path / folder / EPISODES_FILE for part, folder in folders.items()}
        if (path / TOURNAMENT_FILE).is_file():
            sources += _tables(name, path)
        elif file.is_file():
            sources.append(Source(name, file))
        elif (path / ROLLOUTS_FILE).is_file():
            sources.append(Source(name, path / ROLLOUTS_FILE))
        elif not path.exists():
            raise InputError(f"{path}: no such file or folder")
        elif not (may_be_empty or is_training_folder(path) or any(file.is_file() for file in parts.values())):
            raise InputError(f"{path} holds no {EPISODES_FILE}; name the --out folder of `mindgames eval` or `train`")
        else:
            prefix = f"{name}/" if len(paths) > 1 else ""
            sources += [
                Source(prefix + part, file, folder=name, stage=part) for part, file in parts.items() if file.is_file()
            ]
    return sources


def find_metrics(paths: Sequence[Path]) -> dict[str, Path]:
    """The `metrics.jsonl` of each training folder that has one, by the folder's name."""
    files = {name: path / METRICS_FILE for name, path in short_names(with_sweeps_opened(paths)).items()}
    return {name: file for name, file in files.items() if file.is_file()}


def _tables(name: str, folder: Path) -> Iterator[Source]:
    standings = read_standings(folder)
    for table in standings.tables:
        seating = Matchup([standings.players[player].label for player in table.seats], standings.competitive)
        yield Source(name, folder / table.folder / EPISODES_FILE, seating=seating)


def short_names(paths: Sequence[Path]) -> dict[str, Path]:
    """Name each path by the part of it that the others do not share."""
    places = {Path(os.path.abspath(path.parent if path.name == EPISODES_FILE else path)): path for path in paths}
    shared = os.path.commonpath([place.parent for place in places])
    return {place.relative_to(shared).as_posix(): path for place, path in places.items()}
