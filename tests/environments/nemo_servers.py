"""Servers on loopback, in threads: our own, and a stand-in for those of nemo-gym, which needs a newer Python."""

import asyncio
import json
import threading
import time
import uuid
from contextlib import contextmanager

import pytest

pytest.importorskip("fastapi")
pytest.importorskip("aiohttp")

import uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from openai.types.responses import Response

from mindgames.core import Policy, Reply, play
from mindgames.server.app import build_app, listen
from mindgames.server.settings import ServerSettings


def wait_until(is_so):
    deadline = time.monotonic() + 60
    while not is_so():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@contextmanager
def serving(app, port=0):
    """Gives the name of its game."""
    listener = listen(ServerSettings(game="", port=port))
    server = uvicorn.Server(uvicorn.Config(app, log_level="critical", ws="none"))
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        yield f"nemo:http://127.0.0.1:{listener.getsockname()[1]}"
    finally:
        server.should_exit = True
        thread.join()


def ours(game, **settings):
    return serving(build_app(ServerSettings(game=game, **settings)))


class StandIn:
    """`routes` gives each route's answer, or a function of the body that does. A pair is a status and a body."""

    def __init__(self):
        self.routes, self.heard, self.cookies = {}, [], []
        self.app = FastAPI()
        self.app.post("/{route}")(self._answer)

    def play(self, **routes):
        self.routes, self.heard, self.cookies = routes, [], []

    def bodies(self, route):
        return [body for name, body in self.heard if name == route]

    @property
    def asked(self):
        return [name for name, _ in self.heard]

    async def _answer(self, route: str, request: Request):
        self.heard.append((route, body := await request.json()))
        if "response" in body:
            Response.model_validate(body["response"])  # NeMo Gym's own model is made from this one
        answer = self.routes.get(route, (404, {"detail": "Not Found"}))
        answer = answer(body) if callable(answer) else answer
        status, content = answer if isinstance(answer, tuple) else (200, answer)
        self.cookies.append(request.cookies.get("Server___name") or uuid.uuid4().hex)
        response = JSONResponse(content, status)
        response.set_cookie("Server___name", self.cookies[-1])
        return response


class Script(Policy):
    """Its last reply is repeated. A function is called for its reply, and an exception is raised."""

    name = "script"

    def __init__(self, *replies):
        self.replies = replies

    async def reply(self, request):
        reply = self.replies[min(request.turn, len(self.replies) - 1)]
        reply = reply(request) if callable(reply) else reply
        if isinstance(reply, BaseException):
            raise reply
        return reply if isinstance(reply, Reply) else Reply(reply)


def played(deal, *replies):
    return asyncio.run(play(deal.make(), Script(*replies)))


def cut(text):
    return Reply(text, finish_reason="length")


def written(path, *rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path
