"""The one thread in which sessions talk to their servers.

A sampler may hold the event loop of the episodes for minutes. In that loop a session would answer no ping, so its
server would drop it, and a timeout would count the sampler's time.
"""

import asyncio
import atexit
import os
import threading
from collections.abc import Coroutine
from concurrent import futures
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")
_EXIT_SECONDS = 15.0
_unfinished: set[futures.Future[Any]] = set()
_starting = threading.Lock()


async def on_network(work: Coroutine[Any, Any, T]) -> T:
    """Run `work` in the network's thread. Cancelling this call cancels the work."""
    return await asyncio.wrap_future(_submit(work))


async def to_the_end(work: Coroutine[Any, Any, T]) -> T:
    """`on_network`, for work that goes on if this is cancelled, and that the process waits for as it exits."""
    _unfinished.add(future := _submit(work))
    future.add_done_callback(_unfinished.discard)
    return await asyncio.shield(asyncio.wrap_future(future))


def _submit(work: Coroutine[Any, Any, T]) -> futures.Future[T]:
    with _starting:
        loop = _loop(os.getpid())
    return asyncio.run_coroutine_threadsafe(work, loop)


@cache
def _loop(process: int) -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="environments", daemon=True).start()
    atexit.register(lambda: futures.wait(_unfinished.copy(), _EXIT_SECONDS))
    return loop
