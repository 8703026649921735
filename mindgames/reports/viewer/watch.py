"""Runs as they grow. A look reads only the new lines, and a replay is read from its file when it is asked for."""

import secrets
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from mindgames.core import InputError
from mindgames.core.files import Span
from mindgames.reports.sources import Source, find_metrics, find_sources
from mindgames.reports.viewer.index import Index, point_of
from mindgames.reports.viewer.records import entry_of, record_of
from mindgames.runtime.log import Log

Data = dict[str, Any]


class _File(NamedTuple):
    run: str
    path: Path
    inode: int  # an evaluation that is played again is a new file under the old name


class _Tail:
    """What has been kept of each line of one file."""

    def __init__(self, file: _File, source: Source | None) -> None:
        """A file with no `source` holds a run's steps."""
        self.source, self.log, self._run = source, Log(file.path), file.run
        self.lines: list[tuple[Data, Span]] = []
        self.listed = 0  # how many of them the index has
        self.fault: str | None = None

    def read_on(self) -> None:
        try:
            for record in self.log.records():
                if self.log.restarts:
                    return
                if kept := self._kept(record):
                    self.lines.append((kept, self.log.span))
        except InputError as error:  # the next look goes on from the line after it
            self.fault = self.fault or str(error)

    def _kept(self, record: Data) -> Data | None:
        if not self.source:
            return point_of(record, self._run) if isinstance(record.get("step"), int) else None
        played = self.source.read(record, self.log.where)
        return entry_of(played, self.source.seating) if played else None


class Watch:
    """Its index only grows. When a file is cut back, replaced or added, a new index takes its place."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths = paths
        self._tails: dict[_File, _Tail] = {}
        self._begin_index()
        self._look()
        for fault in filter(None, (tail.fault for tail in self._tails.values())):
            raise InputError(fault)

    def news(self, edition: str, rows: int, points: int) -> Data:
        """For a page that has so many rows and points of that edition of the index."""
        faults = []
        try:
            self._look()
        except (InputError, OSError) as error:  # a run may be moving its files just now
            faults.append(str(error))
        faults += [tail.fault for tail in self._tails.values() if tail.fault]
        news = self._index.since(rows, points) if edition == self._edition else self._index.since()
        return news | {"edition": self._edition, "notes": [*self._index.notes, *faults]}

    def replay(self, name: str) -> Data | None:
        """None if the episode has gone."""
        if name not in self._places:
            return None
        file, source, span = self._places[name]
        with suppress(InputError, OSError):
            if played := source.read(Log(file.path).read_at(span), str(file.path)):
                entry, replay = record_of(played, source.seating)
                if name.startswith(entry["id"]):
                    return replay
        self._tails.pop(file, None)  # it was rewritten, and the next look reads it again
        return None

    def _begin_index(self) -> None:
        self._index, self._edition = Index(), secrets.token_hex(8)
        self._places: dict[str, tuple[_File, Source, Span]] = {}
        for tail in self._tails.values():
            tail.listed = 0

    def _look(self) -> None:
        found: list[tuple[str, Path, Source | None]]
        found = [(each.name, each.file, each) for each in find_sources(self._paths, rollouts=True, may_be_empty=True)]
        found += [(run, path, None) for run, path in find_metrics(self._paths).items()]
        tails = {}
        for run, path, source in found:
            if path.is_file():
                file = _File(run, path, path.stat().st_ino)
                tails[file] = self._caught_up(file, source)
        is_new, self._tails = list(tails.items()) != list(self._tails.items()), tails
        if is_new:
            self._begin_index()
        self._index.notes = []
        for number, (file, tail) in enumerate(tails.items()):
            for kept, span in tail.lines[tail.listed :]:
                if tail.source:
                    self._places[self._index.add(kept, tail.source, number)] = file, tail.source, span
                else:
                    self._index.points.append(kept)
            tail.listed = len(tail.lines)
            if tail.source:
                self._index.note_unscored(tail.source)

    def _caught_up(self, file: _File, source: Source | None) -> _Tail:
        if tail := self._tails.get(file):
            tail.read_on()
        is_relabelled = tail and tail.source and source and tail.source.seating != source.seating  # a player has joined
        if not tail or tail.log.restarts or is_relabelled:
            tail = _Tail(file, source)
            tail.read_on()
        return tail
