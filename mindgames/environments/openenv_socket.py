"""A session on an OpenEnv server: JSON over a WebSocket."""

import asyncio
import json
import time
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import aiohttp

from mindgames.core.tools import Schema
from mindgames.environments.base import as_object
from mindgames.environments.session import MAX_ANSWER_BYTES, Full
from mindgames.environments.web import Answer, WebSession

_SCHEMA_SECONDS = 30.0  # for which the episodes of a process share an answer from `/schema`
_schemas: dict[str, tuple[float, Schema]] = {}
_asking: defaultdict[tuple[str, asyncio.AbstractEventLoop], asyncio.Lock] = defaultdict(asyncio.Lock)


class Greeting(NamedTuple):
    schemas: Schema  # of an `action` and an `observation`
    functions: list[Schema]  # of an environment in MCP's style
    answer: dict[str, Any]  # to `reset`


class Socket(WebSession):
    """One episode's WebSocket. A lost one is not reopened, since the server would silently begin a new episode."""

    _socket: aiohttp.ClientWebSocketResponse | None = None

    async def greet(self, arguments: Mapping[str, Any]) -> Greeting:
        await self._hang_up()
        schemas = await self._schemas()
        try:
            self._socket = await self.http.ws_connect(
                f"{self.address}/ws", max_msg_size=MAX_ANSWER_BYTES, timeout=aiohttp.ClientWSTimeout(ws_close=1.0)
            )
        except aiohttp.WSServerHandshakeError as error:
            self.check("/ws", Answer(error.status, error.message), "Retry-After" in (error.headers or ()))
            raise self.outage(f"/ws answered HTTP {error.status}") from None
        self._heard: asyncio.Queue[str | Exception] = asyncio.Queue()
        self._listening = asyncio.create_task(self._listen(self._socket, self._heard))
        answer = await self.send("reset", arguments)
        if answer.get("code") == "CAPACITY_REACHED":
            raise Full(f"{self.address} has all of its {answer.get('max_sessions')} sessions open")
        if "code" in answer:
            raise self.outage(f"reset failed: {answer.get('message')}")
        kind = as_object(as_object(schemas["action"].get("properties")).get("type"))
        return Greeting(schemas, await self._functions() if kind.get("const") == "call_tool" else [], answer)

    async def send(self, kind: str, data: Mapping[str, Any]) -> dict[str, Any]:
        """Send a message and give the answer's data, which has a `code` if it is an error."""
        assert self._socket
        with suppress(ConnectionError):  # a full server says so and hangs up, before it is asked anything
            await self._socket.send_str(json.dumps({"type": kind, "data": data}))
        if isinstance(heard := await self._heard.get(), Exception):
            raise heard
        answer = self.json(heard, "/ws")
        given = as_object(answer.get("data"))
        if answer.get("type") == "error":
            return {"code": "ERROR"} | given
        if kind != "mcp" and "observation" not in given:
            raise self.outage(f"/ws gave {heard[:80]!r}, which is no observation")
        return given

    async def leave(self) -> None:
        try:
            if self._socket and not self._socket.closed:
                await self._socket.send_str('{"type": "close"}')
                await asyncio.shield(self._listening)  # the server hangs up once the session is free for the next
        finally:
            await self._hang_up()
            await super().leave()

    async def _hang_up(self) -> None:
        if self._socket:
            self._listening.cancel()
            await self._socket.close()

    async def _listen(self, socket: aiohttp.ClientWebSocketResponse, heard: asyncio.Queue[str | Exception]) -> None:
        """Receive all the time, since aiohttp answers pings only while it waits for a message."""
        while (message := await socket.receive()).type is aiohttp.WSMsgType.TEXT and heard.empty():
            heard.put_nowait(self.without_key(message.data))
        is_large = getattr(message.data, "code", None) == aiohttp.WSCloseCode.MESSAGE_TOO_BIG
        heard.put_nowait(self.too_large() if is_large else self.outage("the session was lost"))

    async def _schemas(self) -> Schema:
        async with _asking[self.address, asyncio.get_running_loop()]:
            if time.monotonic() > _schemas.get(self.address, (0.0,))[0]:
                answer = await self.request("/schema")
                if not answer.ok or not as_object((schemas := self.json(answer.text, "/schema")).get("action")):
                    raise self.outage(f"this is no OpenEnv server, for /schema answered {answer}", answer.status < 500)
                _schemas[self.address] = time.monotonic() + _SCHEMA_SECONDS, schemas
        return _schemas[self.address][1]

    async def _functions(self) -> list[Schema]:
        """List the tools over MCP. The action `list_tools` would count as a step, and may be refused."""
        answer = await self.send("mcp", {"jsonrpc": "2.0", "id": 1, "method": "tools/list"})
        if not (isinstance(tools := as_object(answer.get("result")).get("tools"), list) and tools):
            raise self.outage(f"it lists no tools: {answer}")
        return [
            {
                "name": str(tool.get("name")),
                "description": tool.get("description") or "",
                "parameters": as_object(tool.get("inputSchema", tool.get("input_schema"))) | {"type": "object"},
            }
            for tool in map(as_object, tools)
        ]
