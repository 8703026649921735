"""OpenEnv's servers, as `openenv:URL`."""

import random
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field

from mindgames.core import Deal, IllegalMove
from mindgames.core.errors import AnyCase
from mindgames.core.tools import Schema
from mindgames.environments.actions import Actions
from mindgames.environments.base import Outcome, as_object
from mindgames.environments.observations import Fields, as_text, call_result, check_opening, legend, shown_fields
from mindgames.environments.openenv_socket import Greeting, Socket
from mindgames.environments.rows import env_config, read_seed, row_deal
from mindgames.environments.web import RemoteEnvironment, RemoteOptions

_DRAWS = 20  # for one random action
_NOTHING = "Nothing is shown."


class OpenEnvOptions(RemoteOptions):
    display_options = ("actions",)

    actions: Annotated[Literal["tool", "text"] | None, AnyCase] = Field(
        None, description="How actions are offered. Unless set: `text` if an action is one free text, or else `tool`"
    )
    config: dict[str, Any] | None = Field(None, description="What `reset` is given besides the seed")
    show: str | None = Field(
        None,
        description="The observation's fields to show, as in board,metadata.question. Unless set: all but metadata",
    )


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
        self._observation: Fields = {}
        self._made: list[dict[str, Any]] = []  # the actions that the server has taken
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
        schemas, functions, answer = await self._open()
        self._actions = Actions.of(schemas["action"], self.options.actions, functions)
        self._observation, about = _observation(answer), as_object(schemas.get("observation"))
        check_opening(self._observation, about, self.options.show, bool(self.options.system_prompt))
        rules = f"You act in an environment. {self._actions.instructions()}"
        if len(fields := shown_fields(self._observation, self.options.show)) > 1 and (lines := legend(fields, about)):
            rules += "\n".join(["\n\nWhat you are shown:", *lines])
        messages = [{"role": "system", "content": rules}, {"role": "user", "content": as_text(fields) or "Begin."}]
        return Outcome(messages, done=bool(answer.get("done")), info=answer.get("metadata"))

    async def act(self, reply: str) -> Outcome:
        answer = await self._take(self._actions.read(reply))
        if "code" in answer:
            raise self.raised(_faults(answer))
        shown = {"role": "tool" if self._actions.as_tool else "user", "content": self._shown() or _NOTHING}
        return Outcome(shown, answer.get("reward"), bool(answer.get("done")), answer.get("metadata"))

    async def _open(self) -> Greeting:
        self.session = Socket(self.address, self.options)
        arguments = (self.options.config or {}) | {"seed": self.own_seed}
        return await self.session.open(lambda: self.session.greet(arguments))

    async def _send(self, action: dict[str, Any]) -> dict[str, Any]:
        return await self.session.ask(lambda: self.session.send("step", action))

    async def _take(self, action: dict[str, Any]) -> dict[str, Any]:
        """Send an action and give the answer, which has a `code` if the environment's own code raised."""
        answer = await self._send(action)
        match answer.get("code"):
            case None:
                self._observation = _observation(answer)
                self._made.append(action)
                error = as_object(self._observation.get("error")) if self._actions.listed else {}
                if error.get("error_type") in ("timeout", "transport_error"):
                    raise self.session.outage(f"a call failed: {error.get('message')}")
                if error.get("error_type") == "execution_error" and self.options.errors == "outage":
                    return {"code": "EXECUTION_ERROR", "message": error.get("message")}
            case "VALIDATION_ERROR" if _blames(answer, action | self._actions.schema["properties"]):
                raise IllegalMove(_faults(answer))
            case "VALIDATION_ERROR" | "EXECUTION_ERROR":
                pass
            # OpenEnv 0.10 cannot write out the error of an action's own validator, and ends the session over that.
            case "SESSION_ERROR" if "serializ" in str(answer.get("message")):
                await self._restore()
                raise IllegalMove("the environment does not accept that action")
            case _:
                raise self.session.outage(f"a step failed: {answer.get('message')}")
        return answer

    async def _restore(self) -> None:
        """Reach the same position in a new session, by the same seed and actions."""
        await self.session.close()
        answer = (await self._open()).answer
        for action in self._made:
            answer = await self._send(action)
        if shown_fields(_observation(answer), None) != shown_fields(self._observation, None):
            raise self.session.outage("an action's validator ended the session, and the seed does not restore it")

    def forfeit(self) -> Any:
        """Giving up costs what random play loses from here. Otherwise it would pay wherever steps cost something."""
        return self._give_up()

    async def _give_up(self) -> float:
        total = 0.0
        for _ in range(self.steps, self.options.max_steps):
            if not (answer := await self._take_any()):
                break
            total += self.number(answer.get("reward"))
            if answer.get("done"):
                break
        self.done, self._lost_by_giving_up = True, min(total, 0.0)
        return self._lost_by_giving_up

    async def _take_any(self) -> dict[str, Any] | None:
        """Take a random action, or give None if all draws are refused. A server that raises on them may be down."""
        raised: dict[str, Any] = {}
        for _ in range(_DRAWS):
            view = self.view()
            with suppress(IllegalMove):
                answer = await self._take(view.actions.draw(self.rng, view.words, view.legal))
                if "code" not in answer:
                    return answer
                raised = answer
        if raised and self.options.errors == "outage":
            raise self.raised(_faults(raised))
        return None

    @property
    def score(self) -> float:
        return round(super().score + self._lost_by_giving_up, 9)

    def tool_schemas(self) -> list[Schema]:
        return self._actions.tools()

    def view(self) -> View:
        lists = (value for name, value in self._observation.items() if name in ("legal_actions", "legal_moves"))
        return View(self._actions, self._shown(), next((each for each in lists if isinstance(each, list)), []))

    def _shown(self) -> str:
        if not self._actions.listed:
            return as_text(shown_fields(self._observation, self.options.show))
        fields = call_result(self._observation)
        return as_text(shown_fields(fields, self.options.show and f"{self.options.show},result"))


def _observation(answer: Mapping[str, Any]) -> Fields:
    given = answer.get("observation")
    return given if isinstance(given, dict) else {"observation": given}


def _errors(answer: Mapping[str, Any]) -> list[tuple[list[str], Any]]:
    """Pydantic's errors in an answer, each as its place and its message."""
    errors = given if isinstance(given := answer.get("errors"), list) else []
    return [(list(map(str, each.get("loc") or ())), each.get("msg")) for each in map(as_object, errors)]


def _blames(answer: Mapping[str, Any], fields: Mapping[str, Any]) -> bool:
    """Whether the error is about the action. The server has the same code for an observation that it could not make."""
    return all(not place or place[0] in fields for place, _ in _errors(answer))


def _faults(answer: Mapping[str, Any]) -> str:
    faults = [f"{'.'.join(place) or 'the action'}: {message}" for place, message in _errors(answer)[:3]]
    return "; ".join(faults) or str(answer.get("message"))


game_class = OpenEnv.at
