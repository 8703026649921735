"""OpenEnv's servers, as `openenv:URL`: JSON over a WebSocket, which is the session."""

import asyncio
import json
import random
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any, Literal, NamedTuple

import aiohttp
from pydantic import Field

from mindgames.core import Deal, IllegalMove
from mindgames.core.errors import AnyCase
from mindgames.core.tools import Schema
from mindgames.environments.actions import Actions
from mindgames.environments.base import Outcome
from mindgames.environments.rows import env_config, read_seed, row_deal
from mindgames.environments.session import MAX_ANSWER_BYTES, Full
from mindgames.environments.web import Answer, RemoteEnvironment, RemoteOptions, WebSession

_SCHEMA_SECONDS = 30.0  # for which the episodes of a process share an answer from `/schema`
_schemas: dict[str, tuple[float, Schema]] = {}


class OpenEnvOptions(RemoteOptions):
    display_options = ("actions",)

    actions: Annotated[Literal["tool", "text"] | None, AnyCase] = Field(
        None, description="How actions are offered. Unless set: `text` if an action is one free text, or else `tool`"
    )
    config: dict[str, Any] | None = Field(None, description="What `reset` is given besides the seed")
    show: str | None = Field(None, description="The observation's fields to show, as in a,b. Unless set: not metadata")


class Socket(WebSession):
    """It is never opened a second time: the server would begin a new episode on it without a word."""

    _socket: aiohttp.ClientWebSocketResponse | None = None

    async def greet(self, arguments: Mapping[str, Any]) -> tuple[Schema, dict[str, Any]]:
        """The form of an action, and the answer to `reset`."""
        await self._hang_up()
        schema = await self._action_schema()
        try:
            self._socket = await self.http.ws_connect(f"{self.address}/ws", max_msg_size=MAX_ANSWER_BYTES)
        except aiohttp.WSServerHandshakeError as error:
            self.check("/ws", Answer(error.status, error.message))
            raise self.outage(f"/ws answered HTTP {error.status}") from None
        self._heard: asyncio.Queue[str | Exception] = asyncio.Queue()
        self._listening = asyncio.create_task(self._listen(self._socket))
        answer = await self.send("reset", arguments)
        if answer.get("code") == "CAPACITY_REACHED":
            raise Full(f"{self.address} has all of its {answer.get('max_sessions')} sessions open")
        if "code" in answer:
            raise self.outage(f"reset failed: {answer.get('message')}")
        return schema, answer

    async def send(self, kind: str, data: Mapping[str, Any]) -> dict[str, Any]:
        """The answer's data. That of an error has a `code`."""
        assert self._socket
        with suppress(ConnectionError):  # a full server says so and hangs up, before it is asked anything
            await self._socket.send_str(json.dumps({"type": kind, "data": data}))
        if isinstance(heard := await self._heard.get(), Exception):
            raise heard
        answer = self.json(self.without_key(heard), "/ws")
        if not isinstance(given := answer.get("data"), dict):
            raise self.outage(f"/ws gave {heard[:80]!r}, which is no message of OpenEnv's")
        return {"code": "ERROR"} | given if answer.get("type") == "error" else given

    async def leave(self) -> None:
        try:
            if self._socket and not self._socket.closed:
                await self._socket.send_str('{"type": "close"}')
                await asyncio.shield(self._listening)  # the server hangs up once the session is free for the next
        finally:
            await self._hang_up()
            await super().leave()

    async def _hang_up(self) -> None:
        if self._socket:
            self._listening.cancel()
            await self._socket.close()

    async def _listen(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        """All the time, since aiohttp answers pings only while it is asked for a message."""
        heard = self._heard
        while (message := await socket.receive()).type is aiohttp.WSMsgType.TEXT and heard.empty():
            heard.put_nowait(message.data)
        is_large = getattr(message.data, "code", None) == aiohttp.WSCloseCode.MESSAGE_TOO_BIG
        heard.put_nowait(self.too_large() if is_large else self.outage("the session was lost"))

    async def _action_schema(self) -> Schema:
        if time.monotonic() > _schemas.get(self.address, (0.0,))[0]:
            answer = await self.request("/schema")
            if not (answer.ok and isinstance(schema := self.json(answer.text, "/schema").get("action"), dict)):
                raise self.outage(f"this is no OpenEnv server, for /schema answered {answer}", lasts=True)
            _schemas[self.address] = time.monotonic() + _SCHEMA_SECONDS, schema
        return _schemas[self.address][1]


class View(NamedTuple):
    actions: Actions
    words: str
    legal: list[Any]


def _random(view: View, rng: random.Random) -> str:
    return view.actions.spell(view.actions.draw(rng, view.words, view.legal))


class OpenEnv(RemoteEnvironment):
    """An environment on an OpenEnv server."""

    options: OpenEnvOptions
    options_class = OpenEnvOptions
    bots = {"random": _random}
    session: Socket

    def __init__(self, seed: int, options: OpenEnvOptions) -> None:
        super().__init__(seed, options)
        self._actions = Actions.of({}, "text")
        self._observation: Any = {}
        self._lost_by_giving_up = 0.0

    @classmethod
    def deal_of(cls, row: Mapping[str, Any], given: Deal) -> Deal | None:
        """A row holds what `reset` is given: by itself, or as ms-swift's rows for OpenEnv do."""
        config = env_config(row, keep_case=True)
        if config.get("name", "openenv") != "openenv":
            return None
        plain = {key: value for key, value in row.items() if key != "messages" and value is not None}
        arguments = dict(config.get("reset_kwargs") or {}) if config else plain
        seed = read_seed(arguments.pop("seed", config.get("seed")))
        return row_deal(given, seed, config=arguments, system_prompt=config.get("system_message"))

    async def reset(self) -> Outcome:
        self.session = Socket(self.address, self.options)
        arguments = (self.options.config or {}) | {"seed": self.own_seed}
        schema, answer = await self.session.open(lambda: self.session.greet(arguments))
        self._actions = Actions.of(schema, self.options.actions)
        self._observation = answer.get("observation")
        messages = [{"role": "system", "content": self._actions.instructions()}, self._shown("user")]
        return Outcome(messages, done=bool(answer.get("done")), info=answer.get("metadata"))

    async def act(self, reply: str) -> Outcome:
        action = self._actions.read(reply)
        answer = await self.session.ask(lambda: self.session.send("step", action))
        match answer.get("code"):
            case None:
                self._observation = answer.get("observation")
            case "VALIDATION_ERROR":
                raise IllegalMove(_faults(answer))
            case "EXECUTION_ERROR":
                raise self.raised(str(answer.get("message")))
            case _:
                raise self.session.outage(f"a step failed: {answer.get('message')}")
        shown = self._shown("tool" if self._actions.as_tool else "user")
        return Outcome(shown, answer.get("reward"), bool(answer.get("done")), answer.get("metadata"))

    def forfeit(self) -> Any:
        """It costs what random play loses from here, or an environment that charges for steps would pay to give up."""
        return self._give_up()

    async def _give_up(self) -> float:
        total = 0.0
        with suppress(IllegalMove):
            for _ in range(self.steps, self.options.max_steps):
                outcome = await self.act(_random(self.view(), self.rng))
                total += self.number(outcome.reward)
                if outcome.done:
                    break
        self.done, self._lost_by_giving_up = True, min(total, 0.0)
        return self._lost_by_giving_up

    @property
    def score(self) -> float:
        return round(super().score + self._lost_by_giving_up, 9)

    def tool_schemas(self) -> list[Schema]:
        return self._actions.tools()

    def view(self) -> View:
        legal = self._observation.get("legal_actions") if isinstance(self._observation, dict) else None
        return View(self._actions, self._shown("user")["content"], legal if isinstance(legal, list) else [])

    def _shown(self, role: str) -> dict[str, str]:
        """Its metadata is for the record, and may give the answer away."""
        fields = self._observation if isinstance(self._observation, dict) else {"observation": self._observation}
        names = [name.strip() for name in self.options.show.split(",")] if self.options.show else list(fields)
        names = [name for name in names if fields.get(name) is not None and (self.options.show or name != "metadata")]
        is_prose = len(names) == 1 and isinstance(fields[names[0]], str)
        text = fields[names[0]] if is_prose else "\n".join(_line(name, fields[name]) for name in names)
        return {"role": role, "content": text or "Nothing is shown."}


def _line(name: str, value: Any) -> str:
    """A board keeps its shape."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return f"{name}:\n{text}" if "\n" in text else f"{name}: {text}"


def _faults(answer: Mapping[str, Any]) -> str:
    errors = [each for each in answer.get("errors") or () if isinstance(each, dict)][:3]
    faults = [f"{'.'.join(map(str, each.get('loc', ())))}: {each.get('msg')}" for each in errors]
    return "; ".join(faults) or str(answer.get("message"))


game_class = OpenEnv.at
