"""The routes, and the limits on what they accept."""

import json
import logging
import re
import socket
from collections.abc import Callable

import uvicorn
from fastapi import FastAPI, HTTPException, Request, Response
from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.types import Message, Receive, Scope, Send

from mindgames.core import Game, InputError, PolicyError
from mindgames.core.errors import GameError
from mindgames.core.loop import Referee
from mindgames.environments.responses import NATIVE
from mindgames.server import metrics, native, protocols
from mindgames.server.protocols import Body
from mindgames.server.sessions import Form, Sessions
from mindgames.server.settings import ServerSettings

COOKIE = "mindgames_session"
_AGGREGATE_BODIES = 16  # that request holds a line for every rollout of a run, so it may be this many times larger
_KEEP_ALIVE_SECONDS = 120  # longer than clients keep an idle connection, so that none sends on one we are closing
_KEY = re.compile(r"[\w-]{1,64}", re.ASCII)

logger = logging.getLogger(__name__)


class _App(FastAPI):
    """Every answer repeats the cookie, since NeMo Gym's simple agent keeps only those of the latest one.

    That agent plays on after an error, and a middleware would not see the answer to an unexpected one.
    """

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_cookie(message: Message) -> None:
            if message["type"] == "http.response.start" and (key := _key(HTTPConnection(scope))):
                MutableHeaders(scope=message).setdefault("set-cookie", _cookie(key))
            await send(message)

        await super().__call__(scope, receive, send_with_cookie)


def build_app(settings: ServerSettings) -> FastAPI:
    protocols.check_game(settings)
    limit = int(settings.max_body_mb * 2**20)
    sessions = Sessions(settings.max_sessions, settings.session_seconds, room=limit)
    app = _App(
        title="mindgames", docs_url=None, redoc_url=None, openapi_url=None, lifespan=lambda _: sessions.serving()
    )

    async def opened(
        request: Request, game: Game, row: Body, form: Form, greeting: Callable[[Referee], Body]
    ) -> Response:
        def greet(referee: Referee) -> Body:
            protocols.refuse_tools(game)  # some have theirs only once they are started
            return native.greeting(referee, row) if NATIVE in row else greeting(referee)

        key, body = await sessions.open(game, "native" if NATIVE in row else form, greet, _key(request))
        response = _json(body)
        response.headers["set-cookie"] = _cookie(key)
        return response

    @app.exception_handler(InputError)
    async def refuse(request: Request, error: InputError) -> Response:
        return _json({"detail": str(error)}, 400)

    @app.exception_handler(PolicyError)
    async def fail(request: Request, error: PolicyError) -> Response:
        return _json({"detail": str(error)}, 502)  # a game's judge is down: an error, never a reward

    @app.exception_handler(GameError)
    async def abandon(request: Request, error: GameError) -> Response:
        sessions.close(_key(request))  # its game is in an unknown state, so `/verify` must not score it
        logger.error("%s\n%s", error, error.traceback)
        return _json({"detail": str(error), "game": error.game, "seed": error.seed}, 500)

    @app.exception_handler(Exception)
    async def crash(request: Request, error: Exception) -> Response:
        sessions.close(_key(request))
        cause = f"{type(error).__name__}: {str(error)[:200]}"
        return _json({"detail": f"{settings.game} failed with {cause}; the server's log has the traceback"}, 500)

    @app.get("/")
    @app.get("/health")
    async def health() -> Response:
        return _json({"status": "ok", "game": settings.game, "sessions": len(sessions)})

    @app.post("/seed_session")
    async def seed_session(request: Request) -> Response:
        row = await _read(request, limit)
        game = protocols.deal_game(row, settings, native.whole_seed(row), counts_calls=NATIVE in row)
        protocols.check_scaffolds(protocols.with_tool(game), row)
        return await opened(request, game, row, "tools", lambda _: {"observation": game.state()["board"]})

    @app.post("/reset")
    async def reset(request: Request) -> Response:
        row = await _read(request, limit)
        game = protocols.deal_game(row, settings, native.whole_seed(row))
        return await opened(request, game, row, "gymnasium", lambda referee: protocols.reset(referee, row))

    @app.post("/step")
    async def step(request: Request) -> Response:
        body = await _read(request, limit)
        async with sessions.using(_key(request)) as session:
            if session is None:
                raise InputError("no such session: it has ended or expired; call /seed_session or /reset first")
            if session.form == "native":
                result = await native.step(session, body, settings)
            elif session.form == "gymnasium" and "response" in body:  # with the tool, a model writes the body
                result = await protocols.gymnasium_step(session, body["response"], settings)
            else:
                return _json(await protocols.tool_step(session, body.get("actions")))
            if session.referee.done:
                sessions.close(_key(request))
            return _json(result)

    @app.post("/verify")
    async def verify(request: Request) -> Response:
        row = await _read(request, limit)
        async with sessions.using(_key(request)) as session:
            sessions.close(_key(request))
            return _json(row | await protocols.verify(session, row, settings))

    @app.post("/close")
    async def close(request: Request) -> Response:
        return _json({"closed": sessions.close(_key(request))})

    @app.post("/aggregate_metrics")
    async def aggregate_metrics(request: Request) -> Response:
        return _json(metrics.aggregate(await _read(request, limit * _AGGREGATE_BODIES)))

    return app


def listen(settings: ServerSettings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.port), family=family)
    except OSError as error:
        advice = "choose another --host or --port"
        raise InputError(f"cannot listen on {settings.host}:{settings.port}: {error.strerror}; {advice}") from None
    # Connections inherit this. Without it each answer waits about 40 ms between its headers and its body.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def run(app: FastAPI, listener: socket.socket) -> None:
    """Serve until interrupted. One process, since sessions live in its memory."""
    uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_keep_alive=_KEEP_ALIVE_SECONDS)).run([listener])


def _key(request: HTTPConnection) -> str:
    key = request.cookies.get(COOKIE, "")
    return key if _KEY.fullmatch(key) else ""


def _cookie(key: str) -> str:
    return f"{COOKIE}={key}; HttpOnly; Path=/; SameSite=lax"


async def _read(request: Request, limit: int) -> Body:
    content = bytearray()
    declared = int(request.headers.get("content-length", 0))
    if declared <= limit:
        async for chunk in request.stream():
            content += chunk
            if len(content) > limit:
                break
    if max(declared, len(content)) > limit:
        raise HTTPException(413, f"the body is larger than {limit:,} bytes; see --max-body-mb")
    try:
        body = json.loads(content or b"{}")
    except (ValueError, RecursionError):
        raise InputError("the body is not JSON, or is nested too deeply") from None
    if not isinstance(body, dict):
        raise InputError("the body must be a JSON object")
    return body


def _json(body: Body, status: int = 200) -> Response:
    # FastAPI's own encoder raises on half a surrogate pair or an infinite log-prob, and `/verify` must echo both.
    return Response(json.dumps(body), status, media_type="application/json")
