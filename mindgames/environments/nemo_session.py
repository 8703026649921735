"""A session on a NeMo Gym resource server: a cookie, and the signs that the server has forgotten it."""

import asyncio
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from http import HTTPStatus
from typing import Any, Literal

from mindgames.core import Outage
from mindgames.environments.base import as_object
from mindgames.environments.responses import NATIVE, Item, message_item, response
from mindgames.environments.session import SessionOptions
from mindgames.environments.web import Answer, WebSession

Protocol = Literal["tools", "gymnasium"]
OPENING_ROUTES: dict[Protocol, str] = {"tools": "/seed_session", "gymnasium": "/reset"}

_WATCH_SECONDS = 0.25  # no server restarts so quickly
_NO_ROUTE = (HTTPStatus.NOT_FOUND, HTTPStatus.METHOD_NOT_ALLOWED)
_DOWN = (HTTPStatus.BAD_GATEWAY, HTTPStatus.SERVICE_UNAVAILABLE, HTTPStatus.GATEWAY_TIMEOUT)
# It must match from the start, since a complaint may go on to quote the reply.
_NO_SESSION = re.compile(
    r"(no such|no active|unknown|missing) session\b|no active [\w ]{1,30}\. call /seed_session"
    r"|([\w-]+ )?session (cookie )?(is |has )?(not (initiali[sz]ed|found|active)|already closed|expired|missing)",
    re.IGNORECASE,
)


class NemoSession(WebSession):
    protocol: Protocol | None = None  # once it is open
    is_native = False  # the server is `mindgames serve`

    def __init__(self, address: str, options: SessionOptions, row: Item) -> None:
        super().__init__(address, options)
        self._row = row
        self._farewell: tuple[str, Item] | None = None  # the request that would free it
        self._watch: _Watch | None = None
        self._outages_before = 0

    async def greet(self, protocols: Sequence[Protocol], native: Item) -> Answer:
        """Open a session by the first of the `protocols` that the server speaks, and give its answer."""
        for protocol in protocols:
            answer = await self.request(OPENING_ROUTES[protocol], self._row | {NATIVE: native})
            # Where one route serves every tool, it takes the other protocol's opening for a call.
            if answer.status not in _NO_ROUTE and not _says_no_session(answer):
                break
        else:
            routes = " or ".join(OPENING_ROUTES[protocol] for protocol in protocols)
            cure = "is it a NeMo Gym resource server?" if len(protocols) > 1 else "leave the option protocol out"
            raise self.outage(f"it has no {routes} ({answer}); {cure}", lasts=True)
        if answer.ok:
            self._opened(protocol, fields(answer))
        return answer

    def _opened(self, protocol: Protocol, greeting: Item) -> None:
        self.protocol, self.is_native = protocol, NATIVE in greeting
        self.ends_with_verifier = protocol == "tools" and not self.is_native
        self._watch = _Watch.joined(self.address, self._options)
        self._outages_before = self._watch.outages
        if self.is_native or info_of(greeting).get("supports_explicit_close") is True:
            self._farewell = "/close", {}
        elif protocol == "tools":  # `/close_session` is for sessions that an environment server has named
            self._farewell = "/verify", self._row | {"response": response([message_item("", 0)])}

    async def post(self, route: str, body: Item) -> Answer:
        return await self.ask(lambda: self._post(route, body))

    async def _post(self, route: str, body: Item) -> Answer:
        answer = await self.request(route, body)
        if route == "/verify" and answer.ok:
            self._farewell = None
        if self._watch and self._watch.outages != self._outages_before:
            raise self.outage("the server went down in mid-episode, so the session was lost")
        if _says_no_session(answer):
            raise self.outage(f"the session was lost ({route} answered {answer})")
        return answer

    async def leave(self) -> None:
        try:
            if farewell := self._farewell:
                self._farewell = None
                await self.request(*farewell)
        finally:
            if watch := self._watch:
                self._watch = None
                await watch.part()
            await super().leave()


class _Watch(WebSession):
    """Counts the times that a server is found down, for as long as this process has sessions on it.

    A cookie outlives its server (nemo-gym 0.7), and many then play on from an empty state: blackjack pays a loss.
    """

    def __init__(self, address: str, options: SessionOptions) -> None:
        super().__init__(address, options)
        self.outages = self._sessions = 0
        self._asking = asyncio.create_task(self._keep_asking())

    @classmethod
    def joined(cls, address: str, options: SessionOptions) -> "_Watch":
        if address not in _watches:
            _watches[address] = cls(address, options)
        _watches[address]._sessions += 1
        return _watches[address]

    async def part(self) -> None:
        self._sessions -= 1
        if not self._sessions:
            del _watches[self.address]
            self._asking.cancel()
            await self.leave()

    def check(self, route: str, answer: Answer, may_retry: bool = False) -> None:
        if answer.status in _DOWN and not may_retry:
            raise ConnectionError

    async def _keep_asking(self) -> None:
        """Poll `/health`. There is no timeout, since a busy server has lost nothing."""
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            try:
                await self.request("/health")
            except self.lost:
                self.outages += 1
            except Outage:  # such as a redirect, which a server that is up may answer with
                pass


_watches: dict[str, _Watch] = {}


def fields(answer: Answer) -> Item:
    """The answer's JSON object, or an empty one if it is anything else."""
    with suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(answer.text), dict):
            return value
    return {}


def info_of(body: Item) -> Item:
    return as_object(body.get("info"))


def complaint(answer: Answer) -> str:
    """The cause of a refusal. FastAPI's list of faults quotes the whole request, which is left out."""
    detail: Any = fields(answer).get("detail", answer.text)
    if isinstance(detail, list) and all(isinstance(each, dict) for each in detail):
        return "; ".join(f"{'.'.join(map(str, each.get('loc', ())))}: {each.get('msg')}" for each in detail[:3])[:300]
    return " ".join(str(detail)[:300].split())


def _says_no_session(answer: Answer) -> bool:
    """Whether the server says that it has no such session. Some servers say so with status 200."""
    return bool(_NO_SESSION.match(str(fields(answer).get("error")) if answer.ok else complaint(answer)))
