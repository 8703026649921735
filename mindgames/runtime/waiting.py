"""Waiting for work that may fail, or never end."""

import asyncio
import gc
import threading
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from typing import TypeVar

import tenacity

T = TypeVar("T")
_OBJECTS_BETWEEN_COLLECTIONS = 20_000


async def all_or_none(work: Iterable[Awaitable[T]]) -> list[T]:
    """As `asyncio.gather`, but the first failure stops the rest, since each further turn may be paid for."""
    tasks = [asyncio.ensure_future(each) for each in work]
    together = asyncio.gather(*tasks)
    together.add_done_callback(asyncio.Future.exception)  # or one that nobody waits for any more is logged
    try:
        return await asyncio.shield(together)  # a task that is cancelled twice is stopped as it closes its game
    finally:
        await _cancel(tasks)


async def guarded(work: Awaitable[T], guard: Awaitable[T]) -> T:
    """Await `work`, unless `guard` raises first."""
    tasks = [asyncio.ensure_future(work), asyncio.ensure_future(guard)]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return next(task for task in tasks if task.done()).result()
    finally:
        await _cancel(tasks)


async def _cancel(tasks: Sequence[asyncio.Future[T]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


def retried(
    call: Callable[[], T], pauses: Sequence[float], worth_it: Callable[[BaseException], bool]
) -> Callable[[], T]:
    """A function or a coroutine function that is tried once more after each of the pauses, in seconds."""
    waits, tries = tenacity.wait_chain(*map(tenacity.wait_fixed, pauses)), tenacity.stop_after_attempt(len(pauses) + 1)
    return tenacity.retry(retry=tenacity.retry_if_exception(worth_it), wait=waits, stop=tries, reraise=True)(call)


def in_thread(call: Callable[[], T]) -> Future[T]:
    """Run `call` in a thread that, unlike an executor's, does not keep the process from ending."""
    future: Future[T] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(call())
            except Exception as error:
                future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


@contextmanager
def seldom_collecting() -> Iterator[None]:
    """With hundreds of episodes in play, looking for garbage at Python's own rate takes a third of the time."""
    first, *later = gc.get_threshold()
    gc.set_threshold(first and max(first, _OBJECTS_BETWEEN_COLLECTIONS), *later)
    try:
        yield
    finally:
        gc.set_threshold(first, *later)
