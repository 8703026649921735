"""One episode's use of an MCP server.

Over HTTP an episode has a session of its own. For a command it has a process of its own, which starts at its first
call. Its place among `max_processes` is taken at `start`, since a batch sampler waits for every turn in progress.
"""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from httpx2 import codes
from mcp import types

from mindgames.core import IllegalMove, Outage
from mindgames.environments.mcp_connection import Connection, Failure
from mindgames.environments.mcp_options import McpOptions, is_address
from mindgames.environments.mcp_tools import Offer, offers, text_of
from mindgames.environments.network import on_network
from mindgames.environments.session import Full, Session

# All that the `mcp` package's server (2.4) says of an exception. After a deliberate `ToolError` it gives the reason.
_CRASH = re.compile(r"(Error executing tool \S+: )*Error executing tool [^\s:]+")
_IF_IT_REFUSES = "if that is how it refuses a call, raise ToolError there, or set the option errors=invalid"
_STDERR_CHARS = 300
_TOO_LARGE = 413  # a status whose name differs between releases


@dataclass(slots=True)
class _Server:
    """What this process's episodes share of one MCP server."""

    listed: list[types.Tool] | None = None  # once, so that a prompt needs no process and never changes
    offered: dict[object, dict[str, Offer]] = field(default_factory=dict)
    shared: Connection | None = None
    places: int = 0  # episodes that have a connection of their own


_servers: defaultdict[tuple[str, str], _Server] = defaultdict(_Server)


class McpSession(Session):
    _options: McpOptions

    def __init__(self, options: McpOptions, taken: Collection[str]) -> None:
        """`taken` are the names of the task's own tools."""
        super().__init__(str(options.mcp), options)
        self._taken, self._server = tuple(taken), _servers[self.address, self.key]
        self._connection: Connection | None = None
        self._has_place = False
        self.tools: dict[str, Offer] = {}

    async def start(self) -> None:
        await self.open(self._greet)

    async def call(self, name: str, arguments: dict[str, Any]) -> str:
        """The text of a tool's result. An error that the model is to read is raised as `IllegalMove`."""
        assert (connection := self._connection)
        try:
            await on_network(connection.open())  # its wait for a turn to start is no part of the call's timeout
        except Failure as failure:
            raise self._explained(failure) from None
        return await self.ask(partial(self._call, connection, self.tools[name].own_name, arguments))

    async def leave(self) -> None:
        connection, self._connection = self._connection, None
        try:
            if connection:
                connection.users -= 1
                if not connection.users:
                    self._retire(connection)
                    await connection.close()
        finally:
            self._server.places -= self._has_place
            self._has_place = False

    def outage(self, cause: str, lasts: bool = False) -> Outage:
        """A server that has never answered is most likely named wrongly, and then waiting would not help."""
        lasts |= self._server.listed is None and not cause.startswith("HTTP 5")
        if connection := self._connection:
            self._retire(connection)
            if said := " ".join(self.without_key(connection.stderr).split())[-_STDERR_CHARS:]:
                cause = f"{self.without_key(cause)[:180]}; its stderr ends: {said}"
        return super().outage(cause, lasts)

    async def _greet(self) -> None:
        try:
            await self._take_a_connection()
        except Failure as failure:
            outage = self._explained(failure)
            await self.leave()
            raise outage from None

    async def _take_a_connection(self) -> None:
        server, options, is_command = self._server, self._options, not is_address(self.address)
        if server.listed is None:
            server.listed = await self._join(shared=True).tools()
        if (choice := (options.mcp_tools, self._taken)) not in server.offered:
            server.offered[choice] = offers(server.listed, *choice, self.without_key)
        self.tools = server.offered[choice]
        shares = options.mcp_shared
        if shares is None:
            shares = is_command and all(each.only_reads for each in self.tools.values())
        if not shares:
            await self.leave()
            if is_command and server.places >= options.max_processes:
                raise Full(f"{self.address} has its {options.max_processes} processes; max_processes sets that", 0)
        connection = self._connection or self._join(shares)
        if not is_command:
            await connection.open()

    def _join(self, shared: bool) -> Connection:
        server, options = self._server, self._options
        connection = shared and server.shared
        self._connection = connection or Connection(self.address, options.timeout, options.api_key_env, self.key)
        self._connection.users += 1
        if shared:
            server.shared = self._connection
        else:
            server.places, self._has_place = server.places + 1, True
        return self._connection

    def _retire(self, connection: Connection) -> None:
        """Stop sharing this connection, so that later episodes open another."""
        if self._server.shared is connection:
            self._server.shared = None

    async def _call(self, connection: Connection, name: str, arguments: dict[str, Any]) -> str:
        try:
            result = await connection.call(name, arguments)
        except Failure as failure:
            is_wrong = failure.code == types.INVALID_PARAMS or failure.status == _TOO_LARGE
            if is_wrong or (failure.code is not None and self._options.errors == "invalid"):
                raise IllegalMove(self.without_key(str(failure))) from None
            if failure.code is None:
                raise self._explained(failure) from None
            raise self.outage(f"{name} raised ({self.without_key(str(failure))[:60]}); {_IF_IT_REFUSES}") from None
        text = self.without_key(text_of(result))
        if result.is_error and self._options.errors == "outage" and _CRASH.fullmatch(text):
            raise self.outage(f"{name} raised, and only the server's log says why; {_IF_IT_REFUSES}")
        if result.is_error:
            raise IllegalMove(text)
        return text

    def _explained(self, failure: Failure) -> Outage:
        cause, status = " ".join(self.without_key(str(failure)).split())[:300], failure.status
        if status in (codes.UNAUTHORIZED, codes.FORBIDDEN):
            return self.locked_out(cause)
        if status == codes.TOO_MANY_REQUESTS or (status == codes.SERVICE_UNAVAILABLE and "session" in cause):
            return Full(f"{self.address} has no free session ({cause})", self._options.replays)
        if status in (codes.NOT_FOUND, codes.METHOD_NOT_ALLOWED) and self._server.listed is None:
            cause += "; give the address of its Streamable HTTP endpoint, which often ends in /mcp"
        return self.outage(cause)
