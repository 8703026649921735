"""A game's `start` and `close`."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from inspect import iscoroutinefunction
from typing import Any, TypeVar

from mindgames.core.dialogue import grows
from mindgames.core.errors import MindgamesError
from mindgames.core.game import Game
from mindgames.core.guard import guarded, guarding, resolved
from mindgames.core.sigterm import put_off

T = TypeVar("T")
_starting: dict[int, asyncio.AbstractEventLoop] = {}  # by the game's id


@asynccontextmanager
async def started(game: Game) -> AsyncIterator[Game]:
    """The game is closed whatever ends the block, even a `start` that failed halfway. The first fault is told."""
    if not has_resources(game):
        yield game
        return
    async with put_off() as closing:
        try:
            await _start(game)
            yield game
        except BaseException:
            closing()
            with suppress(MindgamesError):
                await _run(game, "close")
            raise
        closing()
        await _run(game, "close")


def at_the_start(game: Game, look: Callable[[Game], T]) -> T:
    """What a game says of itself may need its resources. It is then started for the look, and closed."""

    def guarded_look() -> T:
        with guarding(game):
            return look(game)

    async def once_started() -> T:
        async with started(game):
            return guarded_look()

    return run_alone(once_started()) if has_resources(game) else guarded_look()


def any_is_starting() -> bool:
    """Whether a game in this event loop is inside its `start`."""
    return asyncio.get_running_loop() in list(_starting.values())


def has_resources(game: Game) -> bool:
    return bool(_hook(game, "start") or _hook(game, "close"))


def run_alone(work: Coroutine[Any, Any, T]) -> T:
    """`asyncio.run`, for plain code that an event loop may have called."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, work).result()
    return asyncio.run(work)


async def _start(game: Game) -> None:
    _starting[id(game)] = asyncio.get_running_loop()
    try:
        await _run(game, "start")
    finally:
        del _starting[id(game)]


async def _run(game: Game, name: str) -> None:
    async def run(hook: Callable[[], Any]) -> None:
        await resolved(hook())

    if hook := _hook(game, name):
        await guarded(game, run(hook))


def _hook(game: Game, name: str) -> Callable[[], Any] | None:
    """A board game may well have a `start` or a `close` that means something else, and is then not async."""
    hook = getattr(type(game), name)
    if hook is getattr(Game, name) or (callable(hook) and hook in game._idle_hooks):
        return None
    return hook.__get__(game) if iscoroutinefunction(hook) or (callable(hook) and grows(game)) else None
