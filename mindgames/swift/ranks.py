"""What the trainer's ranks hand each other, whether they still hold one model, and how they end."""

import atexit
import os
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from accelerate.utils import gather_object

from mindgames.core.errors import MindgamesError

_PIECE = 1 << 24  # values at a time, since the sum widens each to 8 bytes
_INTEGERS = {2: torch.int16, 4: torch.int32}
T = TypeVar("T")


class RanksDiffer(MindgamesError):
    """Each rank is training a model of its own, and only the first one's is served and saved."""


def from_first(shares: Callable[[int], Sequence[T]]) -> T:
    """The first rank calls `shares` with the number of ranks, and each rank gets its own item of the result."""
    if _count() == 1:
        return shares(1)[0]
    made, box = None if dist.get_rank() else shares(_count()), list[Any]([None])
    dist.scatter_object_list(box, made and list[Any]([None, *made[1:]]))
    return made[0] if made else box[0]


def as_on_first(make: Callable[[], T]) -> T:
    """The first rank alone calls `make`, and every rank gets the result."""
    return from_first(lambda ranks: [make()] * ranks)


def to_first(share: T) -> list[T]:
    """Every rank's share, on the first; nothing on the others."""
    if _count() == 1:
        return [share]
    if dist.get_rank():
        dist.gather_object(share)
        return []
    shares: list[Any] = [None] * _count()
    dist.gather_object(None, shares)
    return [share, *shares[1:]]


def _count() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def weight_versions(model: Any) -> int | None:
    """How many different sets of trained weights the ranks hold. None where ZeRO-3 or FSDP keeps one, in shards."""
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    if any(hasattr(weight, "ds_id") or hasattr(weight, "full_tensor") for weight in trained):
        return None
    if _count() == 1:
        return 1
    return len(set(gather_object([_checksums(trained)])))


def _checksums(weights: Iterable[torch.Tensor]) -> tuple[int, ...]:
    """Sums of the bits, and not of the values, so that the smallest difference counts."""
    bits = (weight.detach().flatten().view(_INTEGERS[weight.element_size()]) for weight in weights)
    return tuple(torch.stack([piece.sum() for each in bits for piece in each.split(_PIECE)]).tolist())


def pause_at_exit() -> None:
    """Give gloo's threads the interpreter lock, which they need to free their last tensors, before Python shuts down.

    One that asks later aborts the process, and so fails a finished run. Destroying the group does not wait for them.
    """
    if "RANK" in os.environ:
        atexit.register(time.sleep, 1)
