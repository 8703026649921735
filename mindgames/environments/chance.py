"""Global random generators that belong to one episode, for code that has no generator of its own."""

import random
import sys
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import numpy as np

from mindgames.core.guard import in_slices

T = TypeVar("T")


class _Global(NamedTuple):
    read: Callable[[], Any]
    write: Callable[[Any], Any]
    state: Any


class Chance:
    """An episode's own states of `random`, NumPy and torch (CPU). Threads and tasks that it starts do not get them."""

    def __init__(self, seed: int) -> None:
        np.random.RandomState(bits := np.random.MT19937(0)).seed(seed % 2**32)
        self._numpy: dict[str, Any] = {"has_gauss": False}
        self._globals = [
            _Global(random.getstate, random.setstate, random.Random(seed).getstate()),
            _Global(np.random.get_bit_generator, np.random.set_bit_generator, bits),  # type: ignore[attr-defined]
        ]
        if torch := sys.modules.get("torch"):
            state = torch.Generator().manual_seed(seed % 2**63).get_state()
            self._globals.append(_Global(torch.default_generator.get_state, torch.default_generator.set_state, state))

    async def around(self, work: Coroutine[Any, Any, T]) -> T:
        """Await `work` with these states in place between its awaits, and never while other code runs."""
        return await in_slices(work, self._in_place)

    @contextmanager
    def _in_place(self) -> Iterator[None]:
        """NumPy draws normals in pairs, and forgets the spare one as its generator is swapped. Ours is kept."""
        self._swap()
        try:
            if self._numpy["has_gauss"]:
                np.random.set_state(self._numpy)
            yield
        finally:
            self._numpy = np.random.get_state(legacy=False)
            self._swap()

    def _swap(self) -> None:
        for place, (read, write, state) in enumerate(self._globals):
            self._globals[place] = _Global(read, write, read())
            write(state)
