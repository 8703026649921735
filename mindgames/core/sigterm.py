"""Putting SIGTERM off until the games in play are closed. Schedulers stop a run with it, and so does our launcher."""

import asyncio
import os
import signal
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

_open: dict[object, asyncio.Task[Any] | None] = {}  # for each game, the task to cancel, or None once it is closing
_received = threading.Event()


@asynccontextmanager
async def put_off() -> AsyncIterator[Callable[[], None]]:
    """The signal cancels the block, and ends the process once all such blocks are left.

    The block calls what this gives as it begins to close, and is then left to finish. A program that handles the
    signal by itself is left to do so.
    """
    is_ours = signal.getsignal(signal.SIGTERM) in (signal.SIG_DFL, _cancel_all)
    if not is_ours or threading.current_thread() is not threading.main_thread():
        yield lambda: None
        return
    await _wait_for_the_end()
    signal.signal(signal.SIGTERM, _cancel_all)
    _open[key := object()] = asyncio.current_task()
    try:
        yield lambda: _open.update({key: None})
    finally:
        del _open[key]
        if not _open:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            if _received.is_set():
                signal.raise_signal(signal.SIGTERM)
        await _wait_for_the_end()


async def _wait_for_the_end() -> None:
    """A task that went on would open another game, or have its caller cancel those that are still closing."""
    while _received.is_set():
        await asyncio.sleep(1)


def _cancel_all(*_: object) -> None:
    def cancel(key: object) -> None:
        if task := _open.get(key):
            task.cancel()

    if not _received.is_set():  # torchrun passes on a signal that its ranks have had already
        _received.set()
        for key, task in list(_open.items()):
            if task:
                task.get_loop().call_soon_threadsafe(cancel, key)


def _forget() -> None:
    """A tool may fork a process, and must be able to terminate it."""
    _open.clear()
    if signal.getsignal(signal.SIGTERM) is _cancel_all:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget)
