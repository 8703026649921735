"""The routes by which a trainer plays on a rollout server, and their way to the process that holds the games."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import Executor, Future
from http import HTTPStatus
from itertools import count
from typing import Any

from fastapi import FastAPI, HTTPException
from fastapi.responses import StreamingResponse
from swift.infer_engine import RequestConfig

from mindgames.swift.flags import GAMES_ROUTE, PAUSE_ROUTE, PLAY_ROUTE, RESUME_ROUTE

_COLLECT_EVERY = 0.02


class Relay:
    """Passes each request on to a method of `OpenGames`. Only `thread` uses the worker's pipe."""

    def __init__(self, app: FastAPI, deploy: Any, thread: Executor) -> None:
        self._deploy, self._thread, self._tickets = deploy, thread, count()
        self._queues: dict[int, asyncio.Queue[bytes | None]] = {}
        self._collecting: asyncio.Task[None] | None = None
        self._is_used = False
        app.post(PLAY_ROUTE)(self.play)
        app.post(PAUSE_ROUTE)(self.pause)
        app.post(RESUME_ROUTE)(self.resume)
        app.get(GAMES_ROUTE)(self.games)

    async def play(self, infer_requests: list[dict[str, Any]], request_config: RequestConfig) -> StreamingResponse:
        """Answers each row as it ends. If the trainer goes, so do its games, since each turn may be paid for."""
        ticket, queue = next(self._tickets), asyncio.Queue[bytes | None]()
        rows = [{"messages": each.get("messages", []), **each["data_dict"]} for each in infer_requests]
        self._queues[ticket] = queue

        async def answers() -> AsyncIterator[bytes]:
            left = len(rows)
            try:
                while left and (frame := await queue.get()):
                    left -= 1
                    yield frame
            finally:
                del self._queues[ticket]
                if left:
                    self._send("cancel", ticket)

        try:
            await self._call("submit", ticket, rows, request_config)
        except BaseException:
            del self._queues[ticket]
            raise
        if not self._collecting or self._collecting.done():
            self._collecting = asyncio.create_task(self._collect())
        return StreamingResponse(answers())

    async def pause(self, version: int) -> None:
        await self._call("pause", version)

    async def resume(self) -> None:
        await self._call("resume")

    async def games(self) -> int:
        return await self._call("count") if self._is_used else 0

    def reset(self) -> None:
        """Call this on `thread`. It skips a server that has played no games, which would log an error."""
        if self._is_used:
            self._ask("reset", ())

    async def _collect(self) -> None:
        try:
            while self._queues:
                for ticket, frame in await self._call("collect"):
                    if ticket in self._queues:
                        self._queues[ticket].put_nowait(frame)
                await asyncio.sleep(_COLLECT_EVERY)
        finally:  # the worker has died, or nobody waits
            for queue in self._queues.values():
                queue.put_nowait(None)

    async def _call(self, name: str, *args: Any) -> Any:
        if not (answer := await asyncio.wrap_future(self._send(name, *args))):  # ms-swift logs an error, and says None
            raise HTTPException(HTTPStatus.INTERNAL_SERVER_ERROR, f"`{name}` failed; the server's log has the cause")
        return answer[0]

    def _send(self, name: str, *args: Any) -> Future[Any]:
        return self._thread.submit(self._ask, name, args)

    def _ask(self, name: str, args: Sequence[Any]) -> Any:
        self._is_used, worker = True, self._deploy.connections[0]
        worker.send({"type": "call", "method": "manage", "args": (name, *args)})
        return worker.recv()
