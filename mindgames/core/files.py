"""JSON Lines in, whole files and whole lines out, and one process to a folder."""

import errno
import hashlib
import io
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from mindgames.core.errors import DiskFull, InputError, MindgamesError

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_CANNOT_SYNC = (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS)  # some mounted buckets say so, above all of a folder
_TORCH_WRITER = "inline_container.cc"
_NEXT_TO_NO_ROOM = 2**20
_MAX_DIGESTED_ROW_CHARS = 64_000_000
_AROUND_A_LINE = "\ufeff\r\n"  # which count toward no limit


class Span(NamedTuple):
    """Where a line lies in its file, in bytes."""

    start: int
    size: int


class JsonlReader:
    """Reads each object of a JSON Lines file once. Blank lines are skipped; a line past `max_chars` is refused."""

    def __init__(self, path: Path, max_chars: int) -> None:
        self.path, self._max_chars = path, max_chars
        self.number, self._offset, self._last = 0, 0, b""
        self.restarts = 0  # how often the file was found rewritten, and read from its start

    @property
    def where(self) -> str:
        """The place of the object that was read last."""
        return f"{self.path}, line {self.number}"

    @property
    def span(self) -> Span:
        """Of the object that was read last."""
        return Span(self._offset - len(self._last), len(self._last))

    def read_at(self, span: Span) -> dict[str, Any]:
        with self.path.open("rb") as file:
            file.seek(span.start)
            return parse_line(as_text(file.read(span.size), self.path), str(self.path))

    def read(self, *, growing: bool = False) -> Iterator[dict[str, Any]]:
        """The objects that have not been read yet. The torn last line of a file that is `growing` is left for later."""
        with self.path.open("rb") as file:
            # A resumed trainer cuts its logs short in place, and they may regrow between two looks, so size tells
            # nothing. If the line that was read last has changed, the file is read from its start.
            if self._offset:
                file.seek(self._offset - len(self._last))
                if file.read(len(self._last)) != self._last:
                    self.number, self._offset, self._last = 0, file.seek(0), b""
                    self.restarts += 1
            lines = io.TextIOWrapper(file, "utf-8", "surrogateescape", newline="")  # a torn line may end mid-character
            for text in iter(partial(lines.readline, self._max_chars + len(_AROUND_A_LINE)), ""):
                line = text.encode(errors="surrogateescape")
                too_long = len(text.strip(_AROUND_A_LINE)) > self._max_chars
                if growing and not too_long and is_torn(line):
                    return
                self.number, self._offset, self._last = self.number + 1, self._offset + len(line), line
                if too_long:
                    raise InputError(f"{self.where}: longer than the limit of {self._max_chars:,} characters")
                if text := as_text(line, self.path):
                    yield parse_line(text, self.where)


def read_jsonl(path: Path, max_chars: int) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each object of a finished file with its line number."""
    reader = JsonlReader(path, max_chars)
    try:
        yield from ((reader.number, record) for record in reader.read())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def is_torn(line: bytes) -> bool:
    """A line that lacks only its end is whole."""
    try:
        if not line.endswith((b"\n", b"\r")):
            json.loads(line)
    except (ValueError, RecursionError):
        return True
    return False


def as_text(line: bytes, path: Path) -> str:
    try:
        return line.decode("utf-8-sig").strip()
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from None


def parse_line(line: str, where: str) -> dict[str, Any]:
    try:
        value = json.loads(line)
    except RecursionError:
        raise InputError(f"{where}: nested too deeply") from None
    except ValueError as error:
        raise InputError(f"{where}: not JSON ({getattr(error, 'msg', error)}); write one object a line") from None
    if not isinstance(value, dict):
        raise InputError(f"{where}: expected one JSON object a line, found {type(value).__name__}")
    return value


def read_json(file: Path) -> dict[str, Any]:
    """The one object that a small file of ours holds."""
    try:
        return dict(json.loads(file.read_bytes()))
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"{file}: not JSON of ours ({error})") from None


def content_digest(path: Path) -> str:
    """Of the rows if the file is JSON Lines, so that saving it another way is no change; otherwise of the bytes."""
    digest = hashlib.sha256()
    try:
        for _, row in read_jsonl(path, _MAX_DIGESTED_ROW_CHARS):
            digest.update(json.dumps(row, sort_keys=True).encode())
    except InputError:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    return digest.hexdigest()


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Raise `DiskFull`, naming `path`, if the block fails for want of room."""
    try:
        yield
    except MindgamesError:
        raise
    except Exception as error:
        # torch.save says only that its archive came out short.
        if _says_no_room(error) or (_TORCH_WRITER in str(error) and full_disk(path)):
            raise DiskFull(_no_room_for(path)) from error
        raise


def full_disk(folder: Path) -> str | None:
    """What `DiskFull` would say, if there is next to no room now. It tries a write, since free space hides quotas."""
    place = next(each for each in (folder, *folder.absolute().parents) if os.path.isdir(each))
    try:
        with tempfile.TemporaryFile(dir=place) as probe:
            probe.write(os.urandom(_NEXT_TO_NO_ROOM))  # zeros would take no room on a disk that compresses
    except OSError as error:
        return _no_room_for(folder) if _says_no_room(error) else None
    return None


def _says_no_room(error: Exception) -> bool:
    if isinstance(error, OSError) and error.errno:
        return error.errno in _NO_ROOM
    # safetensors, tokenizers and shutil.copytree keep only the system's words.
    return any(os.strerror(number) in str(error) for number in _NO_ROOM)


def _no_room_for(path: Path) -> str:
    return f"the disk is full (or a quota is used up), so {path} cannot be written; make room and run the command again"


@contextmanager
def drafting(path: Path, tag: str = "draft") -> Iterator[Path]:
    """A place for a file or a folder, which takes the name `path` once it is whole on the disk, or else is removed.

    What a kill leaves is removed by the next draft with the same `tag`. Writers that may meet need a tag each.
    """
    draft = path.with_name(f".{path.name}.{tag}")
    _remove(draft)
    try:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield draft
            sync_all(draft)
            put_in_place(draft, path)
    finally:
        _remove(draft)


def put_in_place(new: Path, path: Path) -> None:
    """Rename a file or a folder. A folder that has the name is removed only once the new one has taken it."""
    old = set_aside(path) if new.is_dir() else None
    new.replace(path)
    sync(path.parent)
    if old:
        _remove(old)


def set_aside(folder: Path) -> Path:
    """Free the folder's name, and return where it lies until its replacement is whole."""
    aside = aside_of(folder)
    if folder.is_dir():
        _remove(aside)
        folder.replace(aside)
    return aside


def aside_of(folder: Path) -> Path:
    return folder.with_name(f".{folder.name}.replaced")


def sync(*paths: Path) -> None:
    """Wait until each file's content, or each folder's list of names, would outlast a power cut."""
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            with writing(path):
                os.fsync(descriptor)
        except OSError as error:
            if error.errno not in _CANNOT_SYNC:
                raise
        finally:
            os.close(descriptor)


def sync_all(path: Path) -> None:
    """`sync` all that lies under `path`. safetensors writes for the owner alone, so its files get the folder's mode."""
    inside = [each for each in path.rglob("*") if not each.is_symlink()] if path.is_dir() else []
    for file in (each for each in inside if each.suffix == ".safetensors"):
        with suppress(OSError):  # not every file system has modes
            file.chmod(file.parent.stat().st_mode & 0o666)
    sync(*inside, path)


def _remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()


def write_whole(path: Path, text: str) -> None:
    """Replace `path` in one step, so that a kill or a power cut leaves either the old file or the new one."""
    with drafting(path, tag=str(os.getpid())) as draft:
        draft.write_text(text, encoding="utf-8", newline="\n")


def append_line(path: Path, line: str) -> None:
    """Add all of a line of JSON or none: room may come back, and the next line would then run on from a torn one."""
    if "NaN" in line or "Infinity" in line:  # which JSON has no words for, so jq and browsers would refuse the file
        line = json.dumps(json.loads(line, parse_constant=lambda _: None))
    size = path.stat().st_size if path.exists() else 0
    with writing(path):
        try:
            with path.open("ab") as file:
                file.write(line.encode() + b"\n")
        except OSError:
            with suppress(OSError):
                os.truncate(path, size)
            raise


@contextmanager
def locked(folder: Path, refusal: str) -> Iterator[None]:
    """Make `folder` and hold it, or raise `refusal` at once. The system releases the lock when its holder dies."""
    try:
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
            held = FileLock(folder / ".lock", blocking=False).acquire()
    except Timeout:
        raise InputError(refusal) from None
    with held:
        yield
