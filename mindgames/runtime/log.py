"""A JSON Lines file that one process appends to, while others may read it and a kill may tear its last line."""

import json
import mmap
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from mindgames.core.episode import MAX_EPISODE_CHARS
from mindgames.core.errors import InputError
from mindgames.core.files import append_line, parse_line, writing


class Log:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._offset, self._number, self._last = 0, 0, b""

    @property
    def where(self) -> str:
        """The place of the record that was read last."""
        return f"{self.path}, line {self._number}"

    def append(self, record: Mapping[str, Any]) -> None:
        append_line(self.path, json.dumps(record))

    def records(self) -> Iterator[dict[str, Any]]:
        """The whole records that have not been read yet, or all of them if the last one that was has changed.

        A resumed trainer cuts its logs short in place, and they may regrow between two looks, so size tells nothing.
        """
        if not self.path.is_file():
            return
        with self.path.open("rb") as file:
            file.seek(self._offset - len(self._last))
            if file.read(len(self._last)) != self._last:
                self._offset, self._number, self._last = file.seek(0), 0, b""
            for piece in iter(partial(file.readline, MAX_EPISODE_CHARS), b""):
                if len(piece) == MAX_EPISODE_CHARS:
                    self._offset, self._last = self._offset + len(piece), b""
                    raise InputError(f"{self.path}: a line is longer than the limit of {MAX_EPISODE_CHARS:,} bytes")
                for line in piece.splitlines(keepends=True):
                    if _is_torn(line):
                        return
                    self._offset, self._number, self._last = self._offset + len(line), self._number + 1, line
                    if text := self._text(line):
                        yield parse_line(text, self.where)

    def mend(self, last_step: int | None = None) -> None:
        """Before appending: cut off a torn line, and the records past `last_step`. Only the file's end is read."""
        if not (self.path.exists() and (end := self.path.stat().st_size)):
            return
        with writing(self.path), self.path.open("r+b") as file:
            self._text(file.readline(MAX_EPISODE_CHARS))  # in UTF-16 the last byte would seem torn
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                while end:
                    line = content[content.rfind(b"\n", 0, end - 1) + 1 : end].splitlines(keepends=True)[-1]
                    if not _is_torn(line) and (last_step is None or self._is_by(last_step, line)):
                        break
                    end -= len(line)
            file.seek(file.truncate(end))
            if end and not line.endswith(b"\n"):
                file.write(b"\n")

    def _is_by(self, step: int, line: bytes) -> bool:
        return bool(step and (text := self._text(line)) and parse_line(text, str(self.path))["step"] <= step)

    def _text(self, line: bytes) -> str:
        try:
            return line.decode("utf-8-sig").strip()
        except UnicodeDecodeError:
            raise InputError(f"{self.path}: not UTF-8 text; save it as UTF-8") from None


def _is_torn(line: bytes) -> bool:
    """A line that lacks only its end is whole."""
    try:
        if not line.endswith((b"\n", b"\r")):
            json.loads(line)
    except (ValueError, RecursionError):
        return True
    return False
