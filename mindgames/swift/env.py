"""ms-swift's `Env` as a game: `swift:NAME`, or `FILE.py:CLASS`."""

import asyncio
import copy
import inspect
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

from pydantic import ConfigDict, Field, field_validator
from swift.infer_engine.protocol import RolloutInferRequest
from swift.rollout import gym_env, multi_turn
from swift.utils import import_external_file

from mindgames.core import Deal, Game, InputError, Message, Options, Outage
from mindgames.core.errors import unknown
from mindgames.core.guard import guarded, patiently, resolved
from mindgames.core.reach import Adjustable
from mindgames.core.registry import game_file
from mindgames.datasets.rows import deal_from_row
from mindgames.environments.base import Environment, EnvironmentOptions, Outcome
from mindgames.environments.chance import Chance
from mindgames.environments.rows import env_config, read_seed, row_deal
from mindgames.swift.flags import listed
from mindgames.swift.limits import WHY_NO_SCHEDULER

_BESIDE_THE_TEXT = ("images", "videos", "audios", "tools")  # columns that ms-swift's template puts in a prompt
_QUERIES = ("query", "prompt", "input", "instruction", "question", "problem")
_NETWORK_LIBRARIES = "aiohttp grpc http httpcore httpx openai requests socket urllib websockets".split()  # noqa: SIM905


class SwiftEnvOptions(EnvironmentOptions):
    """Any further option is a key of `env_config`. No penalty is ours, so that the rewards are the environment's."""

    model_config = ConfigDict(extra="allow")

    invalid_penalty: float = Field(0.0, ge=0, description=Options.model_fields["invalid_penalty"].description)
    config: dict[str, Any] | None = Field(None, description="Its `env_config`. Any option not listed here is added")
    plugin: Adjustable[tuple[str, ...]] = Field((), description="The files that register it, as for --external_plugins")

    @field_validator("plugin", mode="before")
    @classmethod
    def one_or_several(cls, files: Any) -> list[str]:
        return list(map(str, listed(files)))


class SwiftEnv(Environment):
    """An ms-swift `Env`. It is given each reply as ms-swift's own scheduler gives it."""

    options: SwiftEnvOptions
    options_class = SwiftEnvOptions
    verbatim = True
    registered_as: ClassVar[str] = ""
    env_class: ClassVar[type | None] = None

    def __init__(self, seed: int, options: SwiftEnvOptions) -> None:
        super().__init__(seed, options)
        load_plugins(options.plugin)
        if not self.env_class and self.registered_as not in gym_env.envs:
            advice = "name the file that registers it with --set plugin=FILE.py, or write FILE.py:CLASS"
            raise InputError(f"{unknown('ms-swift environment', self.registered_as, gym_env.envs)} ({advice})")
        self.time_limit = 2 * options.timeout  # type: ignore[misc]  # for code that never awaits
        self._env: Any = None
        self._messages: list[Message] = []  # as the environment wrote them, with nothing cut

    @classmethod
    def deal_of(cls, row: Mapping[str, Any], given: Deal) -> Deal | None:
        """As in ms-swift, the name in a row's `env_config` wins. An Env may have the name of a game of ours."""
        load_plugins(tuple(map(str, listed(given.options.get("plugin")))))
        config = env_config(row, keep_case=True)
        name = str(config.get("name", ""))
        is_known = (name or cls.registered_as) in gym_env.envs or (cls.env_class and not name)
        if not is_known and deal_from_row(row):
            return None
        for column in filter(row.get, _BESIDE_THE_TEXT):
            raise InputError(f"the row's {column} would not reach the model, which is shown only what the Env writes")
        if name and not game_file(given.game)[0]:
            given = replace(given, game=f"swift:{name}")
        rest = {key: value for key, value in row.items() if key != "env_config" and value is not None}
        seed = read_seed(config.pop("seed", None))
        return row_deal(given, seed, config=config, row=rest)

    async def reset(self) -> Outcome:
        config = (self.options.config or {}) | (self.options.model_extra or {}) | {"seed": self.own_seed}
        row = copy.deepcopy({**(self.options.row or {}), "env_config": config})
        request = RolloutInferRequest(messages=_prompt_of(row), data_dict=row, uuid=uuid.uuid4().hex)
        self._chance = Chance(self.own_seed)

        def begin() -> Any:
            self._env = (self.env_class or gym_env.envs[self.registered_as])(row["env_config"])
            return self._env.reset(request)

        observation, info, system = self._parts(await self._run(begin), "reset", "observation, info, system message")
        self._messages = [{"role": "system", "content": self._text(system)}] if system else []
        self._messages.append({"role": "user", "content": self._text(observation)})
        return Outcome(list(self._messages), info=info)

    async def act(self, reply: str) -> Outcome:
        self._messages.append({"role": "assistant", "content": reply})
        given = await self._run(lambda: self._env.step([dict(each) for each in self._messages]))
        observation, reward, done, info = self._parts(given, "step", "observation, reward, done, info")
        if done and not isinstance(observation, str):
            return Outcome((), reward, True, info)
        self._messages.append({"role": "user", "content": self._text(observation)})
        return Outcome(self._messages[-1], reward, done, info)

    async def close(self) -> None:
        """Ctrl-C waits for a closing that has begun."""
        closing = asyncio.ensure_future(self._close())
        try:
            await asyncio.shield(closing)
        finally:
            await closing

    async def _close(self) -> None:
        with suppress(Exception):  # as in ms-swift: the episode has its reward by now, or a fault of its own
            await guarded(self, self._run(self._env.close))

    async def _run(self, call: Callable[[], Any]) -> Any:
        async def run() -> Any:
            return await resolved(call())

        try:
            async with patiently(self.options.timeout):
                return await self._chance.around(run())
        except Exception as error:
            if not _is_outage(error):
                raise
            cause = str(error)[:300] or f"no answer in {self.options.timeout:g} s; the option timeout sets that"
            raise Outage(f"{self.name}: {type(error).__name__}: {cause}", self.options.replays) from None

    def _parts(self, given: Any, method: str, wanted: str) -> Any:
        if not (isinstance(given, tuple | list) and len(given) == wanted.count(",") + 1):
            raise self.fault(f"{method} gave {repr(given)[:80]}; an Env gives ({wanted})")
        return given

    def _text(self, given: Any) -> str:
        if not isinstance(given, str):
            raise self.fault(f"the environment shows {repr(given)[:80]}, and only text can be played")
        return given


def _prompt_of(row: Mapping[str, Any]) -> list[Message]:
    """As ms-swift's loader and trainer make it: of a column such as `query` if need be, and without its answer."""
    queries = [{"role": "user", "content": row[name]} for name in _QUERIES if name in row]
    messages = row.get("messages") or queries[:1]
    return messages[:-1] if messages and messages[-1].get("role") == "assistant" else messages


def _is_outage(error: Exception) -> bool:
    library = type(error).__module__.partition(".")[0].rstrip("0123456789")
    return isinstance(error, ConnectionError | TimeoutError) or library in _NETWORK_LIBRARIES


@cache
def load_plugins(files: tuple[str, ...]) -> None:
    """As `--external_plugins` does, so that none runs twice in a process."""
    for file in files:
        if not Path(file).expanduser().is_file():
            raise InputError(f"the plugin {file}: no such file")
        try:
            import_external_file(file)
        except Exception as error:
            raise InputError(f"the plugin {file} fails as it loads: {type(error).__name__}: {error}") from error


@cache
def game_class(name: str) -> type[Game]:
    """The game for a registered Env. Its plugin may be an option, so the name is looked up as a game is dealt."""
    return type(name, (SwiftEnv,), {"registered_as": name, "__module__": __name__, "__doc__": SwiftEnv.__doc__})


def catalogue() -> Iterator[tuple[str, str]]:
    return ((name, kind.__name__) for name, kind in gym_env.envs.items())


@cache
def adapted(kind: Any) -> Any:
    """The game for a class that derives from one of ms-swift's. Any other is returned as it is."""
    if issubclass(kind, multi_turn.RolloutScheduler):
        raise InputError(f"{kind.__name__} cannot be played: {WHY_NO_SCHEDULER}")
    if not issubclass(kind, gym_env.Env):
        return kind
    if inspect.isabstract(kind):
        raise InputError(f"{kind.__name__} has yet to define {', '.join(sorted(kind.__abstractmethods__))}")
    members = {"env_class": kind, "__module__": __name__, "__doc__": kind.__doc__ or SwiftEnv.__doc__}
    return type(kind.__name__, (SwiftEnv,), members)
