"""An environment on a server that speaks HTTP, and its session."""

import json
from functools import cache, cached_property
from http import HTTPStatus
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
from pydantic import Field

from mindgames.core import IllegalMove, Outage
from mindgames.core.errors import AnyCase
from mindgames.core.reach import Adjustable
from mindgames.environments.base import Environment, EnvironmentOptions
from mindgames.environments.session import (
    KEEP_ALIVE_SECONDS,
    LOOPBACK,
    MAX_ANSWER_BYTES,
    Full,
    KeyVariable,
    Session,
    checked_address,
)


class RemoteOptions(EnvironmentOptions):
    typed_only = ("api_key_env",)

    errors: Adjustable[Annotated[Literal["outage", "invalid"], AnyCase]] = Field(
        "outage", description="What it means when the environment raises on an action: `invalid` blames the reply"
    )
    api_key_env: KeyVariable = Field(
        None, description="The variable that holds the server's key, which is sent as a bearer token"
    )


class Answer(NamedTuple):
    status: int
    text: str

    @property
    def ok(self) -> bool:
        return self.status < HTTPStatus.MULTIPLE_CHOICES

    def __str__(self) -> str:
        return f"HTTP {self.status}: {' '.join(self.text[:300].split())}"


class WebSession(Session):
    """A session with its own cookies and connection. No redirect is followed, since the key would go with it."""

    lost = (OSError, aiohttp.ClientError)

    @cached_property
    def http(self) -> aiohttp.ClientSession:
        tracing = aiohttp.TraceConfig()
        tracing.on_request_redirect.append(self._refuse_redirect)  # a WebSocket's handshake has no setting for that
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(keepalive_timeout=KEEP_ALIVE_SECONDS),
            cookie_jar=aiohttp.CookieJar(unsafe=True, quote_cookie=False),  # or it keeps none from an IP address
            headers={"Authorization": f"Bearer {self.key}"} if self.key else None,
            proxy=_proxy(self.address),
            timeout=aiohttp.ClientTimeout(),
            trace_configs=[tracing],
        )

    async def _refuse_redirect(self, _session: Any, _context: Any, seen: aiohttp.TraceRequestRedirectParams) -> None:
        seen.response.close()
        raise self.outage(f"{seen.url.path} redirects, which is not followed; give the address that it leads to", True)

    async def request(self, route: str, body: Any = None) -> Answer:
        """Send a GET, or with a body a POST. A refused key, a full server and an outage are raised."""
        method = "GET" if body is None else "POST"
        async with self.http.request(method, self.address + route, json=body) as response:
            content = bytearray()
            async for chunk in response.content.iter_any():
                content += chunk
                if len(content) > MAX_ANSWER_BYTES:
                    raise self.too_large()
            answer = Answer(response.status, self.without_key(content.decode(errors="replace")))
            self.check(route, answer, "Retry-After" in response.headers)
            return answer

    def check(self, route: str, answer: Answer, may_retry: bool = False) -> None:
        if answer.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            raise self.locked_out(f"{route} answered {answer}")
        if answer.status == HTTPStatus.TOO_MANY_REQUESTS or (may_retry and not answer.ok):
            raise Full(f"{self.address} has no free session ({answer})", self._options.replays)
        if answer.status > HTTPStatus.NOT_IMPLEMENTED or answer.status == HTTPStatus.REQUEST_TIMEOUT:
            raise self.outage(f"{route} answered {answer}")

    def json(self, text: str, source: str) -> dict[str, Any]:
        try:
            if isinstance(value := json.loads(text), dict):
                return value
        except (ValueError, RecursionError):
            pass
        raise self.outage(f"{source} gave {text[:80]!r}, which is no JSON object")

    def too_large(self) -> Outage:
        return self.outage(f"an answer is larger than the limit of {MAX_ANSWER_BYTES >> 20} MB")

    async def leave(self) -> None:
        if http := vars(self).pop("http", None):
            await http.close()


class RemoteEnvironment(Environment):
    options: RemoteOptions
    options_class = RemoteOptions
    address: ClassVar[str]
    session: Session | None = None  # from `reset` on

    @classmethod
    @cache
    def at(cls, address: str) -> type[Self]:
        members = {"address": checked_address(address), "__module__": cls.__module__, "__doc__": cls.__doc__}
        return type(cls.__name__, (cls,), members)

    def raised(self, message: str) -> Exception:
        """The error for an action on which the environment's code raised. The option `errors` says who is to blame."""
        if self.options.errors == "invalid":
            return IllegalMove(message)
        assert self.session
        cure = "if that is how it refuses an action, set the option errors=invalid"
        return self.session.outage(f"the environment raised on an action ({message[:200]}); {cure}")

    async def close(self) -> None:
        if self.session:
            await self.session.close()


@cache
def _proxy(address: str) -> str | None:
    parts = urlsplit(address)
    is_direct = LOOPBACK.match(address) or proxy_bypass(parts.netloc)
    return None if is_direct else getproxies().get(parts.scheme)
