"""Where requests go, with which key, and how often."""

import os
import time
from dataclasses import dataclass, field
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

from mindgames.core import InputError

ATTEMPTS = 20
TIMEOUT = 3600.0  # a thinking model can take many minutes over one move, and a dropped reply is still billed
OPENAI_URL = "https://api.openai.com/v1"
OPENROUTER_URL = "https://openrouter.ai/api/v1"
_HEADER_OF_VARIABLE = {"OPENAI_ORG_ID": "OpenAI-Organization", "OPENAI_PROJECT_ID": "OpenAI-Project"}
_SHORTEST_SECRET = 12  # a local server's key is often a word such as `dummy`, which a reply may hold by chance


@dataclass(frozen=True, slots=True)
class Endpoint:
    url: str = field(repr=False)
    key: str = field(repr=False)

    @staticmethod
    def find(url: str | None = None, key: str | None = None) -> "Endpoint":
        """Fill in what is not given from `OPENAI_BASE_URL`, and `OPENROUTER_API_KEY` or `OPENAI_API_KEY`."""
        url = (url or os.environ.get("OPENAI_BASE_URL") or OPENAI_URL).strip().rstrip("/")
        host = _host(url)
        if key is None:
            own = os.environ.get("OPENROUTER_API_KEY") if host == "openrouter.ai" else None
            key = own or os.environ.get("OPENAI_API_KEY", "")
        key = key.strip()
        if not key and host in ("openrouter.ai", "api.openai.com"):
            raise InputError(f"{host} needs a key: set OPENAI_API_KEY, or OPENAI_BASE_URL for a server of your own")
        if not (key.isascii() and key.isprintable()):
            raise InputError("the API key holds a character that no key has; copy it again")
        return Endpoint(url.removesuffix("/chat/completions"), key)

    def address(self, route: str) -> str:
        parts = urlsplit(self.url)
        return parts._replace(path=f"{parts.path.rstrip('/')}/{route}").geturl()

    @property
    def headers(self) -> dict[str, str]:
        """A password in the URL takes the key's place."""
        headers = {"Authorization": f"Bearer {self.key}"} if self.key and "@" not in urlsplit(self.url).netloc else {}
        if self.is_openai:
            headers |= {name: os.environ[each] for each, name in _HEADER_OF_VARIABLE.items() if os.environ.get(each)}
        return headers

    @property
    def proxy(self) -> str | None:
        """The proxy that `HTTPS_PROXY` and its kin name. A cluster's proxy cannot reach this machine's loopback."""
        direct = self.is_local or proxy_bypass(_host(self.url))
        proxy = None if direct else getproxies().get(urlsplit(self.url).scheme)
        return f"http://{proxy}" if proxy and "://" not in proxy else proxy

    @property
    def is_local(self) -> bool:
        return _host(self.url) in ("localhost", "127.0.0.1", "::1")

    @property
    def is_openai(self) -> bool:
        return _host(self.url) == "api.openai.com"

    @property
    def identity(self) -> str:
        """What a run must keep to resume. A server on this machine may come back on another port."""
        return "local" if self.is_local else str(self)

    def redact(self, text: str) -> str:
        """Endpoints quote a key that they refuse, and their words reach logs and records."""
        return text.replace(self.key, "***") if len(self.key) >= _SHORTEST_SECRET else text

    def __str__(self) -> str:
        """The address without a password or query."""
        parts = urlsplit(self.url)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def _host(url: str) -> str:
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return parts.hostname
    except ValueError:
        pass
    raise InputError(f"the base URL is not an http or https address such as {OPENROUTER_URL}")


class Pacer:
    """Spaces requests evenly, retries included. Policies that share one share its rate."""

    def __init__(self, requests_per_minute: float) -> None:
        self._gap = 60 / requests_per_minute
        self._next = 0.0

    def delay(self) -> float:
        """Book the next free moment, and return the seconds until it."""
        now = time.monotonic()
        start = max(now, self._next)
        self._next = start + self._gap
        return start - now
