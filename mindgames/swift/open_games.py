"""The games that a trainer has in play on a rollout server. They go on while their weights are replaced."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

_STOPPED = {"error": "its games were stopped, since its engine has died or another trainer has taken it over"}
_LOOK_EVERY, _CLOSING_SECONDS = 1.0, 5.0


class OpenGames:
    """The games in the engine's process. No method waits for a game, since the worker runs one command at a time."""

    def __init__(self, engine: Any, answer: Callable[[dict[str, Any], Any], Awaitable[dict[str, Any]]]) -> None:
        """`engine` is vLLM's. `answer` plays a row, and has the episode's bytes under `packed`."""
        self._engine, self._answer = engine, answer
        self.version: int | None = None  # the optimiser steps behind the weights that a new turn gets
        self._tasks: dict[asyncio.Task[dict[str, Any]], int] = {}  # each with the ticket of its request
        self._finished: list[tuple[int, bytes]] = []
        self._weights_are_whole, self._is_paused = asyncio.Event(), False
        self._weights_are_whole.set()

    async def submit(self, ticket: int, rows: list[dict[str, Any]], config: Any) -> None:
        for place, row in enumerate(rows):
            self._tasks[task := asyncio.create_task(self._play(row, config))] = ticket
            task.add_done_callback(partial(self._finish, place))

    async def _play(self, row: dict[str, Any], config: Any) -> dict[str, Any]:
        await self._weights_are_whole.wait()
        return await self._answer(row, config)

    def _finish(self, place: int, task: asyncio.Task[dict[str, Any]]) -> None:
        self._finished.append((self._tasks.pop(task), framed(place, _STOPPED if task.cancelled() else task.result())))

    async def collect(self) -> list[tuple[int, bytes]]:
        finished, self._finished = self._finished, []
        return finished

    async def cancel(self, ticket: int | None = None) -> None:
        """Cancel the games of one request, or all. A second cancellation would interrupt a game as it closes."""
        for task, own in self._tasks.items():
            if ticket in (None, own) and not task.cancelling():
                task.cancel()

    async def pause(self, version: int) -> None:
        """Pause for a sync. A reply stops where it is, and vLLM rereads it with the new weights before it goes on."""
        self._weights_are_whole.clear()
        if self._tasks:
            self._is_paused = True
            await self._engine.pause_generation(mode="keep", clear_cache=True)
        self.version = version

    async def resume(self) -> None:
        if self._is_paused:
            await self._engine.resume_generation()
        self._is_paused = False
        self._weights_are_whole.set()

    async def reset(self) -> None:
        """Start afresh for a new trainer. The last may have died with games in play, or in mid-sync."""
        await self.cancel()
        await self.resume()
        self.version = None

    async def count(self) -> int:
        """How many games should be moving now."""
        return len(self._tasks) if self._weights_are_whole.is_set() else 0

    async def until_the_engine_dies(self) -> None:
        """Wait until the engine dies, and then close the games, whose calls to it would never return."""
        while not self._engine.errored:
            await asyncio.sleep(_LOOK_EVERY)
        await self.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=_CLOSING_SECONDS)


def framed(place: int, answer: dict[str, Any]) -> bytes:
    """A line of JSON, and after it as many bytes as it says."""
    body = answer.get("packed", b"")
    return f"{json.dumps(answer | {'place': place, 'packed': len(body)})}\n".encode() + body
