"""An evaluation's folder. Every write is an append or a rename, so a kill at any moment leaves it usable."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel

from mindgames.core import Episode, InputError, read_episodes
from mindgames.core.episode import EPISODES_FILE, FORMAT_VERSION, check_version
from mindgames.core.errors import stored
from mindgames.core.files import append_line, locked, read_json, sync, write_whole, writing
from mindgames.core.identity import differences
from mindgames.runtime.log import Log

RUN_FILE = "run.json"
FAILURES_FILE = "failures.jsonl"
TOURNAMENT_FILE = "tournament.json"  # of a folder that holds an evaluation for each seating
_SECRET_NAME = re.compile(r"api.?key|secret|password|authorization|(^|[_-])(token|key)$", re.IGNORECASE)


class Key(NamedTuple):
    """Tells one episode of an evaluation from all the others."""

    deal: int
    repeat: int


class Terms(NamedTuple):
    """What the episodes that a folder holds must have been played under."""

    settings: Mapping[str, Any]
    default_options: Mapping[str, Any]  # the game's
    files: Mapping[str, str]  # the digests of local ones


class _Optional(BaseModel):
    """What `run.json` may hold beside the settings."""

    files: dict[str, str] = {}
    notes: list[dict[str, str]] = []


def held(path: Path) -> AbstractContextManager[None]:
    _check_writable(path)
    return locked(path, f"another process is evaluating into {path}; wait, or use another folder")


def check_free(path: Path) -> None:
    """Raise what `held` would, and make no file."""
    _check_writable(path)
    if (path / ".lock").exists():
        with held(path):
            pass


def _check_writable(path: Path) -> None:
    nearest = next(each for each in (path, *path.absolute().parents) if os.path.exists(each))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError(f"cannot evaluate into {path}: {nearest} is not a folder that can be written to")


class EvaluationFolder:
    """A tournament locks its own folder and gives its seatings `lock=False`, since each lock takes an open file."""

    def __init__(self, path: Path, *, lock: bool = True) -> None:
        self.path, self._lock = path, lock
        self._journals = path / "unfinished"
        self._record: dict[str, Any] = {}

    @contextmanager
    def claimed(self, terms: Terms) -> Iterator[None]:
        """Hold the folder for this process, provided that what it holds was played under these terms."""
        with held(self.path) if self._lock else nullcontext():
            try:
                if (record := self._agreed(terms)) != self._record:
                    self._write(record)
                with writing(self.path):
                    self._journals.mkdir(exist_ok=True)
                    (self.path / EPISODES_FILE).touch()
                yield
            finally:
                if self._journals.is_dir() and not self.journals():
                    self._journals.rmdir()

    def checked(self, terms: Terms) -> Iterator[Episode]:
        """Raise what `claimed` would, and return the finished episodes. Nothing is written or mended."""
        if self._lock:
            check_free(self.path)
        self._agreed(terms)
        log = Log(self.path / EPISODES_FILE)  # it stops at a torn line
        return (Episode.from_dict(record, log.where) for record in log.records())

    def episodes(self) -> Iterator[Episode]:
        Log(self.path / EPISODES_FILE).mend()
        return read_episodes(self.path)

    def add_episode(self, episode: Episode) -> None:
        append_line(self.path / EPISODES_FILE, episode.to_json())

    def sync(self) -> None:
        """Call this before a journal is removed, or a power cut could take both copies of what was paid for."""
        logs = (self.path / name for name in (EPISODES_FILE, FAILURES_FILE))
        sync(*filter(Path.exists, logs), self.path)

    def failures(self) -> Iterator[dict[str, Any]]:
        return read_records(self.path / FAILURES_FILE)

    def add_failure(self, failure: Mapping[str, Any]) -> None:
        append_record(self.path / FAILURES_FILE, failure)

    @property
    def notes(self) -> list[dict[str, str]]:
        return self._record.get("notes", [])

    def add_note(self, note: dict[str, str]) -> None:
        if note not in self.notes:
            self._write(self._record | {"notes": [*self.notes, note]})

    def journal(self, key: Key) -> Path:
        return self._journals / f"{key.deal:016x}-{key.repeat}.jsonl"

    def journals(self) -> list[Path]:
        return list(self._journals.glob("*.jsonl"))

    def journal_keys(self) -> list[Key]:
        names = (re.fullmatch(r"([0-9a-f]{16})-([0-9]+)", path.stem) for path in self.journals())
        return [Key(int(name[1], 16), int(name[2])) for name in names if name]

    def _agreed(self, terms: Terms) -> dict[str, Any]:
        """What `run.json` is to hold."""
        settings, files = json.loads(json.dumps(_without_secrets(terms.settings))), terms.files
        file, episodes = self.path / RUN_FILE, self.path / EPISODES_FILE
        # A folder that holds no play takes any settings, so that a mistyped model name can simply be corrected.
        if not (self.journals() or (episodes.exists() and episodes.stat().st_size)):
            return {"version": FORMAT_VERSION, "settings": settings} | ({"files": dict(files)} if files else {})
        if not file.exists():
            raise InputError(f"{self.path} holds episodes but no {RUN_FILE} to resume them by; use another folder")
        check_version(record := read_json(file), str(file))
        # An option that the game has gained since is at its default in what was played.
        both = record.get("settings", {}), settings
        old, new = (each | {"options": {**terms.default_options, **each.get("options", {})}} for each in both)
        for difference in [sentence for _, sentence in differences(old, new)] + self.changes(files):
            raise InputError(f"{self.path} holds another evaluation: {difference}. Restore that, or use another folder")
        self._record = record
        return record | {"files": record.get("files", {}) | dict(files)} if files else record

    def changes(self, files: Mapping[str, str]) -> list[str]:
        """A sentence for each of these files that has changed since the folder's episodes were played."""
        with stored(file := self.path / RUN_FILE):
            known = _Optional.model_validate(read_json(file)).files if file.exists() else {}
        return [f"{name} has changed" for name, digest in files.items() if known.get(name, digest) != digest]

    def _write(self, record: dict[str, Any]) -> None:
        write_whole(self.path / RUN_FILE, json.dumps(record, indent=2) + "\n")
        self._record = record


def append_record(path: Path, record: Mapping[str, Any]) -> None:
    Log(path).append({"version": FORMAT_VERSION, **record})


def read_records(path: Path) -> Iterator[dict[str, Any]]:
    log = Log(path)
    log.mend()
    for record in log.records():
        check_version(record, log.where)
        yield record


def _without_secrets(value: Any) -> Any:
    """Settings can hold a request body of the user's own, and some gateways take a key there."""
    if isinstance(value, Mapping):
        return {key: "***" if _SECRET_NAME.search(key) else _without_secrets(each) for key, each in value.items()}
    return [_without_secrets(each) for each in value] if isinstance(value, list | tuple) else value
