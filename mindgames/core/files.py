"""JSON Lines in, whole files out, and one process to a folder."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from mindgames.core.errors import InputError


def read_jsonl(path: Path, max_chars: int) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each object with its line number. Blank lines are skipped; a line past `max_chars` is refused."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            for number, line in enumerate(iter(lambda: file.readline(max_chars + 2), ""), start=1):
                if len(line.rstrip("\n")) > max_chars:
                    raise InputError(f"{path}, line {number}: longer than the limit of {max_chars:,} characters")
                if line.strip():
                    yield number, _parse(line, f"{path}, line {number}")
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def _parse(line: str, where: str) -> dict[str, Any]:
    try:
        value = json.loads(line)
    except RecursionError:
        raise InputError(f"{where}: nested too deeply") from None
    except ValueError as error:
        raise InputError(f"{where}: not JSON ({getattr(error, 'msg', error)}); write one object a line") from None
    if not isinstance(value, dict):
        raise InputError(f"{where}: expected one JSON object a line, found {type(value).__name__}")
    return value


def write_whole(path: Path, text: str) -> None:
    """Replace `path` in one step, so that a kill leaves either the old file or the new one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    draft.write_text(text, encoding="utf-8", newline="\n")
    draft.replace(path)


@contextmanager
def locked(folder: Path, refusal: str) -> Iterator[None]:
    """Make `folder` and hold it, or raise `refusal` at once. The system releases the lock when its holder dies."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(folder / ".lock", blocking=False).acquire()
    except Timeout:
        raise InputError(refusal) from None
    with held:
        yield
