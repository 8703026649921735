"""An evaluation's folder. Every write is an append or a rename, so a kill at any moment leaves it usable."""

import json
import mmap
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from mindgames.core import Episode, InputError, read_episodes
from mindgames.core.episode import EPISODES_FILE, MAX_EPISODE_CHARS
from mindgames.core.files import append_line, locked, read_jsonl, write_whole, writing

FORMAT_VERSION = 1
RUN_FILE = "run.json"
FAILURES_FILE = "failures.jsonl"
_SECRET_NAME = re.compile(r"api.?key|secret|password|authorization|(^|[_-])(token|key)$", re.IGNORECASE)


class Key(NamedTuple):
    """Tells one episode of an evaluation from all the others."""

    deal: int
    repeat: int


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._journals = path / "unfinished"

    @contextmanager
    def claimed(self, settings: Mapping[str, Any]) -> Iterator[None]:
        """Hold the folder for this process, provided that whatever it holds was played with the same settings."""
        with locked(self.path, f"another process is evaluating into {self.path}; wait, or use another folder"):
            try:
                self._agree(json.loads(json.dumps(_without_secrets(settings))))
                with writing(self.path):
                    self._journals.mkdir(exist_ok=True)
                    (self.path / EPISODES_FILE).touch()
                yield
            finally:
                if self._journals.is_dir() and not self.journals():
                    self._journals.rmdir()

    def episodes(self) -> Iterator[Episode]:
        mend(self.path / EPISODES_FILE)
        return read_episodes(self.path)

    def add_episode(self, key: Key, episode: Episode) -> None:
        append_line(self.path / EPISODES_FILE, episode.to_json())
        self.journal(key).unlink(missing_ok=True)

    def failures(self) -> Iterator[dict[str, Any]]:
        return read_records(self.path / FAILURES_FILE)

    def add_failure(self, failure: Mapping[str, Any]) -> None:
        append_record(self.path / FAILURES_FILE, failure)

    def journal(self, key: Key) -> Path:
        return self._journals / f"{key.deal:016x}-{key.repeat}.jsonl"

    def journals(self) -> list[Path]:
        return list(self._journals.glob("*.jsonl"))

    def _agree(self, settings: dict[str, Any]) -> None:
        file, episodes = self.path / RUN_FILE, self.path / EPISODES_FILE
        # A folder that holds no play takes any settings, so that a mistyped model name can simply be corrected.
        if not (self.journals() or (episodes.exists() and episodes.stat().st_size)):
            write_whole(file, json.dumps({"version": FORMAT_VERSION, "settings": settings}, indent=2) + "\n")
            return
        if not file.exists():
            raise InputError(f"{self.path} holds episodes but no {RUN_FILE} to resume them by; use another folder")
        if difference := next(differences(_read_settings(file), settings), None):
            raise InputError(f"{self.path} holds another evaluation: {difference}. Restore that, or use another folder")


def append_record(path: Path, record: Mapping[str, Any]) -> None:
    append_line(path, json.dumps({"version": FORMAT_VERSION, **record}))


def read_records(path: Path) -> Iterator[dict[str, Any]]:
    if path.exists():
        mend(path)
        for number, record in read_jsonl(path, MAX_EPISODE_CHARS):
            _check_version(record, f"{path}, line {number}")
            yield record


def mend(path: Path) -> None:
    """Cut off a last line that a kill left half written. One that lacks only its line end is kept."""
    if not path.stat().st_size:
        return
    with writing(path), path.open("r+b") as file:
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            start = content.rfind(b"\n") + 1
        file.seek(start)
        if last := file.read():
            try:
                json.loads(last)
                file.write(b"\n")
            except ValueError:
                file.truncate(start)


def _read_settings(file: Path) -> dict[str, Any]:
    try:
        record = json.loads(file.read_bytes())
    except ValueError as error:
        raise InputError(f"{file}: not JSON ({error})") from None
    _check_version(record if isinstance(record, dict) else {}, str(file))
    return record.get("settings", {})


def _check_version(record: Mapping[str, Any], where: str) -> None:
    if (version := record.get("version")) != FORMAT_VERSION:
        raise InputError(f"{where}: format version {version!r}, but this release reads version {FORMAT_VERSION}")


def differences(old: Any, new: Any, name: str = "") -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from differences(old.get(key), new.get(key), f"{name}.{key}".lstrip("."))
    elif old != new:
        yield f"{name} was {json.dumps(old)[:200]} and is now {json.dumps(new)[:200]}"


def _without_secrets(value: Any) -> Any:
    """Settings can hold a request body of the user's own, and some gateways take a key there."""
    if isinstance(value, Mapping):
        return {key: "***" if _SECRET_NAME.search(key) else _without_secrets(each) for key, each in value.items()}
    return [_without_secrets(each) for each in value] if isinstance(value, list | tuple) else value
