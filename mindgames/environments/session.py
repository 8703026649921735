"""One episode's session on a server: waiting for a free one, timeouts, the key, and closing."""

import asyncio
import json
import os
import re
import time
from abc import ABC, abstractmethod
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import cache
from typing import Annotated, Any, ClassVar, Protocol, TypeVar

from pydantic import AfterValidator

from mindgames.core import InputError, Outage
from mindgames.core.reach import Adjustable
from mindgames.environments.network import on_network, to_the_end

T = TypeVar("T")
MAX_ANSWER_BYTES = 16 * 2**20
KEEP_ALIVE_SECONDS = 2  # uvicorn closes an idle connection after 5, and a request sent just then would be lost
LOOPBACK = re.compile(r"(?i)https?://(localhost\b|127\.|\[::1\])")  # such an address is never reached by a proxy
WAIT_FOR_A_SESSION: ContextVar[bool] = ContextVar("wait_for_a_session", default=True)
"""Whoever counts a server's sessions turns this off, and gets `Full`."""

_LONGEST_WAIT = 1800.0  # seconds for a free session, while this process holds none
_TRIES_A_SECOND = 4  # of all who wait for one server
_CLOSING_SECONDS = 5.0
_SHORTEST_KEY = 8  # a shorter one is in ordinary text too, and is struck only from errors
_STRUCK = "[key]"
_ADDRESS = re.compile(r"https?://([\w.-]+|\[[\da-f:.]+\])(:\d{1,5})?(/[^\s]*)?", re.IGNORECASE)


def _named(variable: str | None) -> str | None:
    if variable is not None and not re.fullmatch(r"[A-Z_][A-Z0-9_]*", variable):
        # The text is not repeated: the likeliest mistake is to give the key itself.
        raise InputError("api_key_env takes the name of a variable, in capitals, such as MY_SERVER_KEY")
    return variable


KeyVariable = Adjustable[Annotated[str | None, AfterValidator(_named)]]


class Full(Outage):
    """The server has no free session."""


class SessionOptions(Protocol):
    """The options that a session reads."""

    @property
    def timeout(self) -> float: ...
    @property
    def replays(self) -> int: ...
    @property
    def api_key_env(self) -> str | None: ...


def checked_address(address: str) -> str:
    """Refuse an address that may hold a key, since it goes into every record. The error does not repeat it."""
    if re.search(r"[@?#]", address):
        cure = "put the key in a variable, and name that with the option api_key_env"
        raise InputError(f"a server's address may hold no user, password or query; {cure}")
    if not _ADDRESS.fullmatch(address):
        raise InputError(f"{address[:80]!r} is no address of a server; write it as http://127.0.0.1:8000")
    return address


class Session(ABC):
    """The episode calls `open`, `ask` and `close`. The work that they are given runs in the network's thread."""

    lost: ClassVar[tuple[type[Exception], ...]] = (OSError,)  # what its client raises in an outage
    ends_with_verifier = False  # each episode calls the server's verifier, which may be a paid judge

    def __init__(self, address: str, options: SessionOptions) -> None:
        self.address, self._options = address, options
        self.key = os.environ.get(options.api_key_env or "", "").strip()
        if options.api_key_env and not self.key:
            raise InputError(f"the variable that api_key_env names is not set, so {address} cannot be given its key")
        if not (self.key.isascii() and self.key.isprintable()):
            raise InputError("the variable that api_key_env names holds a line break, or more than ASCII")
        self._opening: asyncio.Task[Any] | None = None
        self._is_open = False

    async def open(self, greet: Callable[[], Awaitable[T]]) -> T:
        """Open the session by `greet`, which is tried again for as long as it raises `Full`."""
        return await on_network(self._open(greet, WAIT_FOR_A_SESSION.get()))

    async def ask(self, work: Callable[[], Awaitable[T]]) -> T:
        return await on_network(self._in_time(work))

    async def close(self) -> None:
        """Close the session. This never raises, since by now the episode has its reward or a fault of its own."""
        await to_the_end(self._close())

    @abstractmethod
    async def leave(self) -> None:
        """Release whatever `greet` has opened, even if that failed halfway or never began."""

    def outage(self, cause: str, lasts: bool = False) -> Outage:
        """An `Outage` with the key struck out. If it `lasts` until the user acts, the episode is not played again."""
        cause = re.sub(r"//[^/\s]*@", "//", self.without_key(cause))  # a proxy's password
        words = " ".join((re.sub(rf"\b{re.escape(self.key)}\b", _STRUCK, cause) if self.key else cause).split())[:500]
        return Outage(f"{self.address}: {words}", 0 if lasts else self._options.replays)

    def locked_out(self, cause: str) -> Outage:
        cure = "check its key" if self.key else "put its key in a variable, and name that with api_key_env"
        return self.outage(f"{cause}; {cure}", lasts=True)

    def without_key(self, text: str) -> str:
        """The text with the key struck out, since a server may repeat it in an error or an observation."""
        for spelling in _spellings(self.key):
            text = text.replace(spelling, _STRUCK)
        return text

    async def _in_time(self, work: Callable[[], Awaitable[T]]) -> T:
        try:
            async with asyncio.timeout(self._options.timeout):
                return await work()
        except TimeoutError:
            raise self.outage(f"no answer in {self._options.timeout:g} s; the option timeout sets that") from None
        except self.lost as error:
            raise self.outage(str(error) or type(error).__name__) from None

    async def _open(self, greet: Callable[[], Awaitable[T]], waits: bool) -> T:
        queue, began = _queues[self.address], time.monotonic()
        if waits and queue.waiting:
            await queue.wait(at_the_front=False)
        while True:
            # A session that the server is making must be heard of even after Ctrl-C, or nobody could close it.
            self._opening = asyncio.create_task(self._in_time(greet))
            try:
                greeting = await asyncio.shield(self._opening)
            except Full as full:
                if not waits:
                    raise
                if not queue.held and time.monotonic() - max(began, queue.last_freed) > _LONGEST_WAIT:
                    raise Outage(f"{full}, and none came free in {_LONGEST_WAIT / 60:g} minutes", 0) from None
                await queue.wait(at_the_front=True)
            else:
                self._is_open = True
                queue.held += 1
                queue.wake()  # there may be room for more
                return greeting

    async def _close(self) -> None:
        opening, self._opening = self._opening, None
        with suppress(Exception):
            if opening:
                await asyncio.wait_for(opening, _CLOSING_SECONDS)
        with suppress(Exception):
            await asyncio.wait_for(self.leave(), _CLOSING_SECONDS)
        queue = _queues[self.address]
        if self._is_open:
            queue.held, queue.last_freed, self._is_open = queue.held - 1, time.monotonic(), False
        queue.wake()


@cache
def _spellings(key: str) -> set[str]:
    """The key as it is, as JSON writes it, and as an address does."""
    in_json = json.dumps(key)[1:-1]
    in_address = re.sub(r"[^\w.~-]", lambda sign: f"%{ord(sign[0]):02X}", key)  # games may not import urllib
    return {key, in_json, in_json.replace("/", r"\/"), in_address} if len(key) >= _SHORTEST_KEY else set()


class _Queue:
    """This process's episodes that wait for one server. Other processes may free a session, so the first polls."""

    def __init__(self) -> None:
        self.waiting: deque[asyncio.Future[None]] = deque()
        self.held, self.last_freed = 0, 0.0

    async def wait(self, at_the_front: bool) -> None:
        turn = asyncio.get_running_loop().create_future()
        self.waiting.insert(0 if at_the_front else len(self.waiting), turn)
        try:
            while not (await asyncio.wait([turn], timeout=1 / _TRIES_A_SECOND))[0] and self.waiting[0] is not turn:
                pass
        finally:
            if not turn.done():
                self.waiting.remove(turn)

    def wake(self) -> None:
        if self.waiting:
            self.waiting.popleft().set_result(None)


_queues: defaultdict[str, _Queue] = defaultdict(_Queue)
