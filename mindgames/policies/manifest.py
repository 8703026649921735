"""Whether a saved model or checkpoint is still what was written. No weights are loaded."""

import hashlib
import json
import os
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO

from mindgames.core.files import sync_all, write_whole

_TENSORS = (".safetensors", ".pt", ".pth", ".bin", ".distcp")
_READ_WHOLE = 64 * 2**20
_BLOCK, _BLOCKS = 4096, 256


def write_manifest(manifest: Path, state: Mapping[str, Any]) -> None:
    """Once the rest of its folder is on the disk, write `state` with a digest of each file of tensors there."""
    folder = manifest.parent
    sync_all(folder)
    tensors = (file for file in sorted(folder.rglob("*")) if file.suffix in _TENSORS)
    files = {file.relative_to(folder).as_posix(): _digest(file) for file in tensors}
    write_whole(manifest, json.dumps({**state, "files": files}))


def damage(manifest: Path, only: str = "*", *, required: bool = True) -> str | None:
    """What is wrong with the manifest's folder, if anything. `only` is a pattern for the tensor files that count."""
    if required and not manifest.is_file():
        return f"it lacks {manifest.name}"
    folder = manifest.parent
    for file in (*folder.glob(manifest.name), *folder.glob("*config.json"), *folder.glob("trainer_state.json")):
        if not _is_object(file):
            return f"{file.name} is not whole"
    listed = json.loads(manifest.read_bytes()).get("files") if manifest.is_file() else None
    if not isinstance(listed, dict):  # it is optional, and without it only a file's form can tell
        torn = (file for file in folder.rglob(only) if file.suffix in _TENSORS and not _has_its_end(file))
        return next((f"{file.name} is not whole" for file in torn), None)
    for name in (name for name in listed if Path(name).match(only)):
        if not (folder / name).is_file():
            return f"it lacks {name}"
        if _digest(folder / name) != listed[name]:
            return f"{name} is not what was saved"
    return None


def add_to_digest(digest: Any, path: Path) -> None:
    """A large file gives a block of each tensor: training changes them throughout, and a full read takes minutes."""
    size = path.stat().st_size
    digest.update(b"%b %d" % (os.fsencode(path.name), size))
    with path.open("rb") as file:
        if size <= _READ_WHOLE:
            digest.update(hashlib.file_digest(file, "sha256").digest())
            return
        starts = (start for start, _ in _tensor_spans(file))
        for place in sorted({*range(0, size, size // _BLOCKS), size - _BLOCK, *starts}):
            digest.update(os.pread(file.fileno(), _BLOCK, place))


def _digest(path: Path) -> str:
    status = path.stat()
    return _digest_of_version(path, status.st_ino, status.st_size, status.st_ctime_ns)


@lru_cache(maxsize=4096)
def _digest_of_version(path: Path, *_: int) -> str:
    add_to_digest(digest := hashlib.sha256(), path)
    return digest.hexdigest()[:16]


def _is_object(file: Path) -> bool:
    with suppress(ValueError):
        return isinstance(json.loads(file.read_bytes()), dict)
    return False


def _has_its_end(path: Path) -> bool:
    if path.suffix != ".safetensors":
        return path.suffix == ".distcp" or zipfile.is_zipfile(path)  # torch's archives end with their index
    with path.open("rb") as file:
        return max((end for _, end in _tensor_spans(file)), default=None) == path.stat().st_size


def _tensor_spans(file: BinaryIO) -> list[tuple[int, int]]:
    """Where each tensor of a safetensors file starts and ends. Any other file has none."""
    length = int.from_bytes(file.read(8), "little")
    with suppress(ValueError, KeyError, TypeError, AttributeError):
        header = json.loads(file.read(length)) if length < _READ_WHOLE else {}
        offsets = (each["data_offsets"] for name, each in header.items() if name != "__metadata__")
        return [(8 + length + abs(start), 8 + length + end) for start, end in offsets]
    return []
