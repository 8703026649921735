"""The secret that a server asks for on every route once it listens beyond loopback.

A run on several nodes makes its own, and hands it on in `MINDGAMES_SERVER_SECRET`. A server and a trainer that are
started apart share the user's, which is a file in the home folder.
"""

import os
import secrets
from collections.abc import Awaitable, Callable, MutableMapping
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any

from mindgames.core import InputError
from mindgames.core.files import writing
from mindgames.runtime.ports import is_loopback

VARIABLE = "MINDGAMES_SERVER_SECRET"
USERS_FILE = "~/.mindgames/server_secret"
ADVICE = f"copy {USERS_FILE} to the trainer's machine, or give both sides the same {VARIABLE}"

Event = MutableMapping[str, Any]


def known() -> str:
    """The secret that this process is given or can read. It is empty if there is none yet."""
    secret, source = os.environ.get(VARIABLE, "").strip(), VARIABLE
    with suppress(OSError, RuntimeError):  # a container may have no home folder, and needs none on loopback
        if not secret:
            secret, source = Path(USERS_FILE).expanduser().read_text("utf-8-sig", "replace").strip(), USERS_FILE
    if not (secret.isascii() and secret.isprintable()):
        raise InputError(f"{source} must be one line of ASCII letters, digits and signs")
    return secret


def of_server(host: str) -> str:
    """The secret that a server on `host` asks for. It is empty on loopback, unless one is given."""
    if is_loopback(host) and not os.environ.get(VARIABLE):
        return ""
    if not known():
        with suppress(FileExistsError):  # another server was quicker
            create(Path(USERS_FILE).expanduser())
    if not (secret := known()):
        raise InputError(f"{USERS_FILE} is empty or cannot be read; delete it, and the server makes a new secret")
    return secret


def create(file: Path) -> str:
    """Write a new secret to a file that only its owner can read."""
    secret = secrets.token_urlsafe()
    with writing(file):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch(0o600, exist_ok=False)
        file.write_text(f"{secret}\n")
    return secret


def header(secret: str | None = None) -> dict[str, str]:
    secret = known() if secret is None else secret
    return {"Authorization": f"Bearer {secret}"} if secret else {}


class RequireSecret:
    """ASGI middleware. ms-swift's own key leaves some routes open, and so does vLLM's."""

    def __init__(self, app: Callable[..., Awaitable[None]], secret: str | None = None) -> None:
        self._app, self._expected = app, header(secret)["Authorization"].encode()

    async def __call__(self, scope: Event, receive: Any, send: Callable[[Event], Awaitable[None]]) -> None:
        given = dict(scope.get("headers", ())).get(b"authorization", b"")
        if scope["type"] == "lifespan" or secrets.compare_digest(given, self._expected):
            await self._app(scope, receive, send)
        elif scope["type"] == "http":
            await send({"type": "http.response.start", "status": HTTPStatus.UNAUTHORIZED.value, "headers": []})
            await send({"type": "http.response.body", "body": b"this server needs its run's secret"})
