# /// script
# requires-python = ">=3.11,<3.14"
# dependencies = ["openenv==0.10.0"]
#
# [tool.uv]
# # Its web page, its command and its clients for models are most of its size, and a server needs none of them.
# exclude-dependencies = ["gradio", "huggingface-hub", "openai", "typer"]
# ///
"""Small environments on OpenEnv's own server. It needs mcp<2, so it runs apart: `uv run --script THIS`.

It prints its port, and serves until its input closes. An address names an environment and its `Settings`, as in
/walk/capacity-1/delay-0.05, and each address is an app of its own. Beside OpenEnv's routes, each has /counts, and
/reference, which plays the actions that are posted to it through OpenEnv's own client.
"""

import argparse
import asyncio
import logging
import os
import random
import socket
import sys
import threading
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal

import uvicorn
from fastmcp import FastMCP
from openenv.core.env_server import Action, Environment, Observation, State, create_app
from openenv.core.env_server.mcp_environment import MCPEnvironment
from openenv.core.env_server.mcp_types import CallToolAction, CallToolObservation
from openenv.core.generic_client import GenericEnvClient
from pydantic import BaseModel, ConfigDict, Field, field_validator
from starlette.responses import PlainTextResponse

KEY = "sesame-0123456789"
WORDS = ("amber", "birch", "cedar", "delta", "ember", "fjord")


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid")

    id: str = ""  # gives a test an app of its own
    capacity: int = 512
    delay: float = 0.0  # seconds, for each step
    locked: bool = False  # it wants KEY as a bearer token, and repeats whatever token it is given
    seedless: bool = False  # it ignores the seed
    fault: Literal["raise", "hang", "nan", "huge", "long", "echo", "reset", "sloppy"] | None = None
    at: int = 1  # the step of an episode at which the fault strikes
    times: int = 10**9  # how often it does, over all episodes


@dataclass
class Counts:
    open: int = 0
    most_open: int = 0
    steps: int = 0
    faults: int = 0
    schemas: int = 0
    resets: list[dict[str, Any]] = field(default_factory=list)


class Counted(Environment):
    SUPPORTS_CONCURRENT_SESSIONS = True
    settings: Settings
    counts: Counts
    steps, is_open = 0, False

    def reset(self, seed=None, **config):
        if not self.is_open:
            self.is_open = True
            self.counts.open += 1
            self.counts.most_open = max(self.counts.most_open, self.counts.open)
        self.counts.resets.append({"seed": seed, **config})
        if self.settings.fault == "reset" and self.strikes():
            raise RuntimeError("no level could be loaded")
        return self.begin(random.Random(None if self.settings.seedless else seed), **config)

    async def reset_async(self, seed=None, **config):
        return self.reset(seed, **config)

    async def step_async(self, action, **_):
        self.steps += 1
        self.counts.steps += 1
        await asyncio.sleep(self.settings.delay)
        fault = self.settings.fault if self.steps == self.settings.at and self.strikes() else None
        if fault == "raise":
            raise RuntimeError("the engine broke" + f" for {KEY}" * self.settings.locked)
        if fault == "sloppy":
            return Place(text="Its position is missing.")
        if fault == "hang":
            await asyncio.sleep(3)
        observation = await self.answer(action)
        if fault == "nan":
            observation.reward = float("nan")
        if text := {"huge": "x" * 17 * 2**20, "long": "x" * 30_000, "echo": f"Welcome, {KEY}."}.get(fault):
            observation.text, observation.metadata = text, {"said": text[:100]}
        return observation

    async def answer(self, action):
        return self.step(action)

    def strikes(self):
        strikes = bool(self.settings.fault) and self.counts.faults < self.settings.times
        self.counts.faults += strikes
        return strikes

    @property
    def state(self):
        return State(step_count=self.steps)

    def close(self):
        with CLOSING:
            self.counts.open -= self.is_open


CLOSING = threading.Lock()


class Move(Action):
    """Walk one cell."""

    direction: Literal["left", "right"]


class Place(Observation):
    text: str
    position: int
    goal: int


class Walk(Counted):
    """Walk from 0 to a goal up to `far` cells away. A step costs 0.1, and the goal pays 1 instead."""

    forms = Move, Place

    def begin(self, rng, far=3, goal=None):
        self.position, self.goal = 0, goal or rng.choice((-1, 1)) * rng.randint(1, far)
        return self.shown()

    def step(self, action):
        self.position += 1 if action.direction == "right" else -1
        done = self.position == self.goal
        return self.shown(reward=1.0 if done else -0.1, done=done)

    def shown(self, **outcome):
        hidden = {"hint": "for the record only", "success": self.position == self.goal}
        return Place(text="Walk to the goal.", position=self.position, goal=self.goal, metadata=hidden, **outcome)


class CheckedMove(Action):
    direction: str
    note: str = ""

    @field_validator("direction")
    @classmethod
    def known(cls, direction):
        if direction not in ("left", "right"):
            raise ValueError("go left or right")
        return direction


class Picky(Walk):
    """Its actions have a validator of their own."""

    forms = CheckedMove, Place


class Say(Action):
    message: str = Field(description="One word")


class Heard(Observation):
    text: str


class Repeat(Counted):
    """Say each of `rounds` words back. The right ones earn 1 in all."""

    forms = Say, Heard

    def begin(self, rng, rounds=2):
        self.words = rng.choices(WORDS, k=rounds)
        return Heard(text=f"Say {self.words[0]}")

    def step(self, action):
        word, *later = self.words[self.steps - 1 :]
        reward = (word in action.message) / len(self.words)
        return Heard(text=f"Say {later[0]}" if later else "Done", reward=reward, done=not later)


class Paper(Observation):
    question: str


class Call(CallToolAction):
    """A class of its own, which takes no `list_tools`."""


class Sums(Counted, MCPEnvironment):
    """In OpenEnv's MCP style: look a number up with `look_up`, and `submit` it."""

    forms = Call, CallToolObservation

    def __init__(self):
        tools = FastMCP("sums")

        @tools.tool
        async def look_up(name: str) -> int:
            """The number of a name."""
            await asyncio.sleep(3 * (name == "slowly"))
            if name != self.name:
                raise ValueError(f"nobody is called {name}")
            return self.number

        @tools.tool
        def submit(number: int) -> str:
            """Give the answer."""
            self.given = number
            return "Thank you."

        MCPEnvironment.__init__(self, tools)

    def begin(self, rng, in_metadata=False):
        self.name, self.number, self.given = rng.choice(WORDS), rng.randint(10, 99), None
        asked = {"question": f"What is the number of {self.name}?"}
        return Observation(metadata=asked | {"answer": self.number}) if in_metadata else Paper(**asked)

    async def step_async(self, action, **_):
        seen = await MCPEnvironment.step_async(self, action, timeout_s=1)
        seen.reward, seen.done = float(self.given == self.number), self.given is not None
        return seen

    def step(self, action):
        raise NotImplementedError

    _step_impl = step


@cache
def app_at(path):
    name, *parts = path.strip("/").split("/")
    settings, counts = Settings(**dict(part.split("-", 1) for part in parts)), Counts()
    base = {"walk": Walk, "picky": Picky, "repeat": Repeat, "sums": Sums}[name]
    kind = type(base.__name__, (base,), {"settings": settings, "counts": counts})
    app = create_app(kind, *kind.forms, max_concurrent_envs=settings.capacity)
    app.get("/counts")(lambda: counts)

    @app.post("/reference")
    async def reference(asked: dict[str, Any]):
        async with GenericEnvClient(base_url=asked["address"]) as client:
            await client.reset(**asked["reset"])
            return [(await client.step(action)).reward for action in asked["actions"]]

    return app, settings, counts


async def dispatch(scope, receive, send):
    path, _, route = scope["path"].rpartition("/")
    app, settings, counts = app_at(path)
    counts.schemas += route == "schema"
    token = dict(scope["headers"]).get(b"authorization", b"").decode().removeprefix("Bearer ")
    if settings.locked and token != KEY and route != "counts":
        app = PlainTextResponse(f"{token or 'nobody'} may not enter", 401)
    await app(scope | {"root_path": path}, receive, send)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--port", type=int, default=0)
    parser.add_argument("--ping", type=float, default=20.0, help="seconds between pings, and to wait for the answer")
    arguments = parser.parse_args()
    logging.disable(logging.ERROR)  # the faults are meant
    threading.Thread(target=lambda: (sys.stdin.read(), os._exit(0)), daemon=True).start()
    listening = socket.socket(proto=socket.IPPROTO_TCP)  # or asyncio leaves Nagle's delay on
    listening.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    listening.bind(("127.0.0.1", arguments.port))
    listening.listen(2048)
    print(listening.getsockname()[1], os.getpid(), flush=True)
    pings = {"ws_ping_interval": arguments.ping, "ws_ping_timeout": arguments.ping}
    uvicorn.Server(uvicorn.Config(dispatch, lifespan="off", log_level="critical", **pings)).run([listening])


if __name__ == "__main__":
    main()
