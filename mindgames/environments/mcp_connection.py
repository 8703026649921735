"""A connection to an MCP server, by the `mcp` package's client: over HTTP, or to a process that it starts."""

import asyncio
import logging
import math
import os
import shlex
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from functools import cache
from typing import Any, TextIO

import anyio
import httpx2
from mcp import Client, MCPError, StdioServerParameters, stdio_client, types
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from mindgames.environments.mcp_options import is_address
from mindgames.environments.session import KEEP_ALIVE_SECONDS, LOOPBACK, MAX_ANSWER_BYTES

_MAX_LISTED = 10_000  # tools, or pages of them
_KEPT_STDERR_BYTES = 4000
_CLOSING_SECONDS = 30.0
_NO_HANDSHAKE = (types.UNSUPPORTED_PROTOCOL_VERSION, types.METHOD_NOT_FOUND)
_STARTING = asyncio.Semaphore(max(min(os.cpu_count() or 1, 16), 4))  # more at once would only make each start slower

# The client logs a traceback for each odd line of a server's, which may hold its key, and a line for each request.
for _name in ("mcp.client", "mcp.shared", "client"):
    logging.getLogger(_name).setLevel(logging.CRITICAL)
logging.getLogger("httpx2").setLevel(logging.WARNING)


class Failure(Exception):
    """A request got no result. The message may hold the key."""

    def __init__(self, cause: str, *, status: int = 0, code: int | None = None) -> None:
        super().__init__(cause)
        self.status = status  # of HTTP
        self.code = code  # of an error that came as the answer


class Connection:
    """A connection that opens once, at its first use. Only the network's thread may use it."""

    def __init__(self, server: str, timeout: float, variable: str | None, key: str) -> None:
        self._server, self._timeout, self._variable, self._key = server, timeout, variable, key
        self._client: Client | None = None
        self._error: BaseException = Failure("the connection was closed")
        self._holder: asyncio.Task[None] | None = None
        self._listing: asyncio.Task[list[types.Tool]] | None = None
        self._settled, self._closing, self._scope = asyncio.Event(), asyncio.Event(), anyio.CancelScope()
        self._stderr = b""
        self.users = 0

    @property
    def stderr(self) -> str:
        """The end of what the server's process has written to stderr."""
        return self._stderr.decode(errors="replace").strip()

    async def open(self) -> Client:
        self._holder = self._holder or asyncio.create_task(self._hold())
        await self._settled.wait()
        if not self._client:
            raise _failure(self._error)
        return self._client

    async def tools(self) -> list[types.Tool]:
        if not self._listing:
            self._listing = asyncio.create_task(self._list())
            self._listing.add_done_callback(lambda task: task.cancelled() or task.exception())  # all may have left
        return await asyncio.shield(self._listing)

    async def call(self, name: str, arguments: dict[str, Any]) -> types.CallToolResult:
        client = await self.open()
        with _as_failure():
            return await client.call_tool(name, arguments)

    async def close(self) -> None:
        # A session that a server is making must be heard of, or nobody could close it.
        is_gentle = self._client or is_address(self._server)
        self._scope.deadline = anyio.current_time() + (_CLOSING_SECONDS if is_gentle else 0)
        self._closing.set()
        if self._holder:
            await asyncio.shield(self._holder)

    async def _list(self) -> list[types.Tool]:
        client, tools, cursor = await self.open(), list[types.Tool](), None
        for _ in range(_MAX_LISTED):
            with _as_failure():
                page = await client.list_tools(cursor=cursor)
            tools += page.tools
            if not page.next_cursor:
                return tools
            if len(tools) > _MAX_LISTED or page.next_cursor == cursor:
                break
            cursor = page.next_cursor
        raise Failure("its list of tools does not end")

    async def _hold(self) -> None:
        """The client's scopes must be entered and left in one task, and only a scope may cancel them."""
        try:
            with self._scope:
                async with AsyncExitStack() as stack:
                    self._client = await self._connect(stack)
                    self._settled.set()
                    await self._closing.wait()
            if self._scope.cancelled_caught and not self._closing.is_set():
                self._error = Failure(f"it did not start in {self._timeout:g} s; the option timeout sets that")
        except Exception as error:
            self._error = error
        finally:
            self._client = None
            self._settled.set()

    async def _connect(self, stack: AsyncExitStack) -> Client:
        if is_address(self._server):
            return await self._shake_hands(stack)
        async with _STARTING:
            self._scope.deadline = min(self._scope.deadline, anyio.current_time() + self._timeout)
            client = await self._shake_hands(stack)
        self._scope.deadline = math.inf
        return client

    async def _shake_hands(self, stack: AsyncExitStack) -> Client:
        """The older protocol comes first. That of 2026 has no sessions, by which a server keeps episodes apart."""
        try:
            return await stack.enter_async_context(self._new_client("legacy"))
        except Exception as error:
            failure = _failure(error)
            if failure.code not in _NO_HANDSHAKE and failure.status != httpx2.codes.BAD_REQUEST:
                raise
        return await stack.enter_async_context(self._new_client("auto"))

    def _new_client(self, mode: str) -> Client:
        transport = self._over_http() if is_address(self._server) else self._over_pipes()
        return Client(transport, mode=mode, cache=None, validate_tool_results=False)

    @asynccontextmanager
    async def _over_http(self) -> AsyncIterator[Any]:
        http = httpx2.AsyncClient(
            headers={"Accept-Encoding": "identity"} | ({"Authorization": f"Bearer {self._key}"} if self._key else {}),
            timeout=None,
            limits=httpx2.Limits(keepalive_expiry=KEEP_ALIVE_SECONDS),
            event_hooks={"response": [_check]},
            verify=_certificates(),
            trust_env=not LOOPBACK.match(self._server),
        )
        streams = streamable_http_client(
            self._server, http_client=http, max_sse_event_size=MAX_ANSWER_BYTES, keep_open_on_network_error=True
        )
        async with http, streams as opened:
            yield opened

    @asynccontextmanager
    async def _over_pipes(self) -> AsyncIterator[Any]:
        program, *words = (os.path.expanduser(word) for word in shlex.split(self._server))
        variables = {self._variable: self._key} if self._variable else None
        with self._kept_stderr() as log:
            async with stdio_client(StdioServerParameters(command=program, args=words, env=variables), log) as opened:
                yield opened

    @contextmanager
    def _kept_stderr(self) -> Iterator[TextIO]:
        def read() -> None:
            with suppress(BlockingIOError):
                self._stderr = (self._stderr + os.read(ours, 2**20))[-_KEPT_STDERR_BYTES:]

        (ours, theirs), loop = os.pipe(), asyncio.get_running_loop()
        os.set_blocking(ours, False)
        loop.add_reader(ours, read)
        with open(ours, "rb"), open(theirs, "w") as log:
            try:
                yield log
            finally:
                loop.remove_reader(ours)
                read()


@cache
def _certificates() -> Any:
    """One SSL context for all sessions, since making it takes longer than the rest of a session."""
    return httpx2.create_ssl_context()


class _Refused(httpx2.RequestError):
    """An HTTP answer that we refuse. The client gives it as the cause of the one request that it ends."""

    status = 0


async def _check(response: httpx2.Response) -> None:
    """Bound an answer's size, and keep an error's status. The client does neither."""
    if response.request.method != "POST":
        return
    assert isinstance(response.stream, httpx2.AsyncByteStream)
    response.stream = _Bounded(response.stream)
    if response.is_error:
        text = (await response.aread()).decode(errors="replace")
        with suppress(ValueError):
            error = types.JSONRPCError.model_validate_json(text).error
            if response.status_code == httpx2.codes.BAD_REQUEST:
                return  # the protocol of 2026 sends its errors so
            text = error.message
        refused = _Refused(f"HTTP {response.status_code}: {text}")
        refused.status = response.status_code
        raise refused


class _Bounded(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            if (size := size + len(chunk)) > MAX_ANSWER_BYTES:
                raise _Refused(f"an answer is larger than the limit of {MAX_ANSWER_BYTES >> 20} MB")
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


@contextmanager
def _as_failure() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise _failure(error) from None


def _failure(error: BaseException) -> Failure:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, ConnectionClosedError | SessionNotFoundError):
        if error.__cause__ is None:
            return Failure(f"the connection was lost ({error})")
        error = error.__cause__
    if isinstance(error, MCPError):
        return Failure(error.message, code=error.code)
    if isinstance(error, Failure | _Refused):
        return Failure(str(error), status=error.status)
    return Failure(f"{type(error).__name__}: {error}".removesuffix(": "))
