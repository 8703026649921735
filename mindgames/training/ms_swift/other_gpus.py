"""Planning for GPUs that this machine does not have, as `--gpu-memory` asks."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from mindgames.core import InputError

MIB = 2**20
_SIZE = re.compile(r"(\d{1,9}(?:\.\d{1,9})?) *(?:(g|m)(?:i?b)?)?", re.ASCII | re.IGNORECASE)
_MOST_GB = 1024
_MIB_IN_A_SOLD_GB = 81559 / 80  # what nvidia-smi reports of an "80 GB" H100
_LOSE_TO_ECC = (16, 24, 48)  # a T4, L4, A10, A40 or L40S gives a sixteenth of its memory to error correction

_size: ContextVar[int | None] = ContextVar("planned_gpu_size", default=None)


def planned_size() -> int | None:
    """The bytes of each GPU, inside `planning_for`."""
    return _size.get()


@contextmanager
def planning_for(size: str | None) -> Iterator[None]:
    """Inside, every GPU has this size, and a model's small files may be fetched. None changes nothing."""
    token = _size.set(None if size is None else _bytes(size))
    try:
        yield
    finally:
        _size.reset(token)


def _bytes(size: str) -> int:
    """GB and GiB both name a card as it is sold. MiB are nvidia-smi's, and exact."""
    if found := _SIZE.fullmatch(size.strip()):
        number = float(found[1])
        if (found[2] or "g").lower() == "g":
            number *= 960 if number in _LOSE_TO_ECC else _MIB_IN_A_SOLD_GB
        if 1000 <= number <= _MOST_GB * 1024:
            return round(number) * MIB
    raise InputError(
        f"--gpu-memory {size[:80]!r}: write the size of one GPU, from 1 to {_MOST_GB} GB,"
        " as it is sold (80, 141GB) or as nvidia-smi gives it (81559MiB)"
    )
