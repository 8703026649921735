"""The routes, and the limits on what they accept."""

import json
import socket

import uvicorn
from fastapi import FastAPI, HTTPException, Request, Response

from mindgames.core import InputError, PolicyError
from mindgames.core.loop import Referee
from mindgames.server import protocols
from mindgames.server.protocols import Body
from mindgames.server.sessions import Sessions
from mindgames.server.settings import ServerSettings

COOKIE = "mindgames_session"
_AGGREGATE_BODIES = 16  # that request holds a line for every rollout of a run, so it may be this many times larger
_KEEP_ALIVE_SECONDS = 120  # longer than clients keep an idle connection, so that none sends on one we are closing


def build_app(settings: ServerSettings) -> FastAPI:
    protocols.deal_game({}, settings)  # a wrong game or option fails now, not at the first request
    app = FastAPI(title="mindgames", docs_url=None, redoc_url=None, openapi_url=None)
    sessions = Sessions(settings.max_sessions, settings.session_seconds)
    limit = int(settings.max_body_mb * 2**20)

    def opened(referee: Referee, body: Body) -> Response:
        response = _json(body)
        response.set_cookie(COOKIE, sessions.open(referee), httponly=True)
        return response

    @app.exception_handler(InputError)
    async def refuse(request: Request, error: InputError) -> Response:
        return _json({"detail": str(error)}, 400)

    @app.exception_handler(PolicyError)
    async def fail(request: Request, error: PolicyError) -> Response:
        return _json({"detail": str(error)}, 502)  # a game's judge is down: an error, never a reward

    @app.get("/")
    @app.get("/health")
    async def health() -> Response:
        return _json({"status": "ok", "game": settings.game, "sessions": len(sessions)})

    @app.post("/seed_session")
    async def seed_session(request: Request) -> Response:
        game = protocols.with_tool(protocols.deal_game(await _read(request, limit), settings))
        return opened(Referee(game), {"observation": game.state()["board"]})

    @app.post("/reset")
    async def reset(request: Request) -> Response:
        row = await _read(request, limit)
        referee = Referee(protocols.deal_game(row, settings))
        return opened(referee, protocols.reset(referee, row))

    @app.post("/step")
    async def step(request: Request) -> Response:
        body = await _read(request, limit)
        session = sessions.get(_key(request))
        async with session.lock:
            if "response" in body:
                result = await protocols.gymnasium_step(session, body["response"], settings)
                if session.referee.done:
                    sessions.close(_key(request))
                return _json(result)
            return _json(await protocols.tool_step(session, body.get("actions")))

    @app.post("/verify")
    async def verify(request: Request) -> Response:
        row = await _read(request, limit)
        return _json(row | protocols.verify(sessions.close(_key(request)), row, settings))

    @app.post("/close")
    async def close(request: Request) -> Response:
        return _json({"closed": sessions.close(_key(request)) is not None})

    @app.post("/aggregate_metrics")
    async def aggregate_metrics(request: Request) -> Response:
        return _json(protocols.aggregate(await _read(request, limit * _AGGREGATE_BODIES)))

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


def _key(request: Request) -> str:
    return request.cookies.get(COOKIE, "")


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
