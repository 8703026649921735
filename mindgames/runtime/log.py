"""A JSON Lines file that one process appends to, while others may read it and a kill may tear its last line."""

import json
import mmap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from mindgames.core.episode import MAX_EPISODE_CHARS
from mindgames.core.files import JsonlReader, append_line, as_text, is_torn, parse_line, writing


class Log(JsonlReader):
    def __init__(self, path: Path) -> None:
        super().__init__(path, MAX_EPISODE_CHARS)

    def append(self, record: Mapping[str, Any]) -> None:
        append_line(self.path, json.dumps(record))

    def records(self) -> Iterator[dict[str, Any]]:
        """The whole records that have not been read yet. A log that has not been begun has none."""
        if self.path.is_file():
            yield from self.read(growing=True)

    def mend(self, last_step: int | None = None) -> None:
        """Before appending: cut off a torn line, and the records past `last_step`. Only the file's end is read."""
        if not (self.path.exists() and (end := self.path.stat().st_size)):
            return
        with writing(self.path), self.path.open("r+b") as file:
            as_text(file.readline(MAX_EPISODE_CHARS), self.path)  # in UTF-16 the last byte would seem torn
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                while end:
                    line = content[content.rfind(b"\n", 0, end - 1) + 1 : end].splitlines(keepends=True)[-1]
                    if not is_torn(line) and (last_step is None or self._is_by(last_step, line)):
                        break
                    end -= len(line)
            file.seek(file.truncate(end))
            if end and not line.endswith(b"\n"):
                file.write(b"\n")

    def _is_by(self, step: int, line: bytes) -> bool:
        return bool(step and (text := as_text(line, self.path)) and parse_line(text, str(self.path))["step"] <= step)
