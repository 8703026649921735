"""NeMo Gym's resource servers, as `nemo:URL`. We take the place of its simple agent, or of its Gymnasium agent."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from http import HTTPStatus
from typing import Annotated, Any

from pydantic import Field

from mindgames.core import Deal, IllegalMove, Message, Options
from mindgames.core.calls import Call
from mindgames.core.dialogue import NOT_MADE, Exchange, call_fault
from mindgames.core.errors import AnyCase
from mindgames.core.tools import Schema
from mindgames.environments import responses
from mindgames.environments.base import Outcome
from mindgames.environments.nemo_session import NemoSession, Protocol, complaint, fields, info_of
from mindgames.environments.responses import NATIVE, PARAMS, Item
from mindgames.environments.rows import env_config, row_deal
from mindgames.environments.web import Answer, RemoteEnvironment, RemoteOptions

MAX_STEPS = 100
_NO_ROW: Item = {PARAMS: {"input": []}}
_OWN_ROUTES = ("seed_session", "verify", "close_session", "aggregate_metrics")
_AGENTS = ("simple_agent", "gymnasium_agent", "tools_agent")  # how the names of those that we stand in for end
_SAMPLING = ("temperature", "top_p", "max_output_tokens", "reasoning", "text")
_CALLING = ("tool_choice", "parallel_tool_calls", "max_tool_calls")
_REFUSALS = (HTTPStatus.BAD_REQUEST, HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
_NOTHING_SHOWN = "Continue."

logger = logging.getLogger(__name__)


class NemoOptions(RemoteOptions):
    """An invalid reply costs nothing by default, so that the rewards are the server's."""

    invalid_penalty: float = Field(0.0, ge=0, description=Options.model_fields["invalid_penalty"].description)
    max_steps: int | None = Field(  # type: ignore[assignment]
        None, ge=1, le=1000, description=f"The most replies. Unless set: {MAX_STEPS}, but none on `mindgames serve`"
    )
    protocol: Annotated[Protocol | None, AnyCase] = Field(None, description="Unless set: the one that the server has")
    step_cost: float = Field(
        0.1, ge=0, description="Charged for each step left on giving up, where a Gymnasium server refuses no action"
    )


class Nemo(RemoteEnvironment):
    """An environment on a NeMo Gym resource server."""

    options: NemoOptions
    options_class = NemoOptions
    verbatim = True
    session: NemoSession

    def __init__(self, seed: int, options: NemoOptions) -> None:
        super().__init__(seed, options)
        self._row, is_seeded = _with_seed(options.row or _NO_ROW, self.own_seed)
        self._whole_seed = seed if is_seeded else None
        self._given, self._tools = responses.as_chat(self._row)
        self._output: list[Item] = []  # of the whole episode, which `/verify` is sent
        self._bad_reply: str | None = None  # what was wrong with the last one, though it was answered
        self._native_score: float | None = None
        self._gives_up = False

    @classmethod
    def deal_of(cls, row: Mapping[str, Any], given: Deal) -> Deal | None:
        if row.get(PARAMS) is None and env_config(row).get("name"):
            return None
        responses.as_chat(row)  # one that cannot be played fails now, and not hours into a run
        _say_what_is_not_used(row)
        kept, seed = _without_seed(row)
        return row_deal(given, seed, row=kept)

    async def reset(self) -> Outcome:
        session = self.session = NemoSession(self.address, self.options, self._row)
        answer = await session.open(lambda: session.greet(self._protocols(), {"seed": self._whole_seed}))
        if answer.status >= HTTPStatus.INTERNAL_SERVER_ERROR:
            raise session.outage(f"no session could be opened ({answer})")
        if not answer.ok:
            cure = "" if self.options.row else "; give its own rows as the dataset"
            raise self.fault(f"the server refused the row (HTTP {answer.status}: {complaint(answer)}){cure}")
        greeting = fields(answer)
        if session.is_native:
            self._tools = greeting[NATIVE]["tools"]
            return Outcome(greeting[NATIVE]["messages"])
        if session.protocol == "gymnasium":
            return Outcome(_observed(greeting), info=info_of(greeting))
        for name in self._names:
            if name in _OWN_ROUTES:
                raise self.fault(f"the row offers {name} as a tool, and a model must not reach that route")
        return Outcome()  # what `/seed_session` answers is for the agent, and may give the answer away

    def _protocols(self) -> list[Protocol]:
        """The protocols to try, in order."""
        if self.options.protocol:
            return [self.options.protocol]
        agent = _agent(self._row)
        by_tools = "gymnasium" not in agent and (agent.endswith(_AGENTS) or bool(self._tools))
        return ["tools", "gymnasium"] if by_tools else ["gymnasium", "tools"]

    def opening(self) -> list[Message]:
        """The row is its user's own text, so no limit cuts it."""
        messages = responses.for_templates([*self._given, *self._opening])
        if not messages:
            raise self.fault("neither the row nor the server gives a prompt; give the server's own rows as the dataset")
        if messages[-1]["role"] == "assistant":
            raise self.fault("the row's input ends with the assistant's message, so there is nothing to reply to")
        return messages

    def tool_schemas(self) -> list[Schema]:
        return self._tools

    @property
    def _names(self) -> list[str]:
        return [tool["function"]["name"] for tool in self._tools]

    @property
    def _steps_left(self) -> int:
        return (self.options.max_steps or MAX_STEPS) - self.steps

    async def act(self, reply: str) -> Outcome:
        if self.session.is_native:
            return await self._native_turn(reply)
        if self.session.protocol == "tools":
            return await self._tool_turn(reply)
        if self._gives_up:
            return await self._stall()
        outcome = await self._gymnasium_turn(reply)
        return replace(outcome, done=True, truncated=True) if self._steps_left == 1 and not outcome.done else outcome

    def forfeit(self) -> Any:
        """Give up by telling the server, which says what that costs."""
        self._gives_up, self.cut_off = True, False
        return super().forfeit()

    def take_exchange(self) -> Exchange | None:
        exchange, fault, self._bad_reply = super().take_exchange(), self._bad_reply, None
        return exchange and exchange._replace(fault=fault)

    @property
    def score(self) -> float:
        return super().score if self._native_score is None else self._native_score

    async def _tool_turn(self, reply: str) -> Outcome:
        """A reply with no call is the last, and so is one that was cut off."""
        items, calls = responses.output_items(reply, self.steps, bool(self._tools), self.cut_off)
        if self.cut_off or not calls:
            return await self._verify([] if self._gives_up and self._output else items)
        results = [await self._call(call) for call in calls]
        made = [place for place, call in enumerate(calls) if not call.fault]
        self._output += items + [responses.result_item(results[place], self.steps, place) for place in made]
        messages = [{"role": "tool", "content": result} for result in results]
        if self._steps_left > 1:
            return Outcome(messages)
        return replace(await self._verify([]), messages=messages, truncated=True)

    async def _call(self, call: Call) -> str:
        try:
            if fault := call_fault(call, self._names):
                raise IllegalMove(fault)
            return (await self._post(f"/{call.name}", call.arguments)).text
        except IllegalMove as illegal:
            self._bad_reply = self._bad_reply or str(illegal)
            return f"Error: {illegal}"

    async def _verify(self, last: list[Item]) -> Outcome:
        request = self._row | {"response": responses.response([*self._output, *last], self.cut_off)}
        verdict = self._read("/verify", await self._post("/verify", request))
        if verdict.get("reward") is None:
            raise self.fault("/verify gave no reward")
        info = {key: value for key, value in verdict.items() if key not in request and value is not None}
        return Outcome(reward=verdict["reward"], done=True, info=info)

    async def _gymnasium_turn(self, reply: str) -> Outcome:
        items, calls = responses.output_items(reply, self.steps, bool(self._tools), self.cut_off)
        for call in calls:
            if call.fault:
                raise IllegalMove(call.fault)
        step = await self._step(self._row | {"response": responses.response(items, self.cut_off)})
        info = dict(info_of(step))
        results = {each.get("call_id"): each.get("output") for each in info.pop("tool_outputs", None) or ()}
        names = [responses.call_id(self.steps, place) for place in range(len(calls))] if results else []
        messages = [{"role": "tool", "content": str(results.get(name, NOT_MADE))} for name in names] + _observed(step)
        return _outcome(step, messages, info)

    async def _stall(self) -> Outcome:
        """Giving up is played as an empty reply at every step left. Otherwise a game that charges for steps pays it."""
        total, outcome = 0.0, Outcome()
        for left in range(self._steps_left, 0, -1):
            try:
                outcome = await self._gymnasium_turn("")
            except IllegalMove:
                total -= left * self.options.step_cost
                break
            total += self.number(outcome.reward)
            if outcome.done:
                break
        return Outcome(reward=round(min(total, 0.0), 9), done=True, info=outcome.info if total <= 0 else {})

    async def _native_turn(self, reply: str) -> Outcome:
        """Our own server reads the reply as it was written, so its game pays what it would pay here."""
        asked = {"reply": None if self._gives_up else reply, "cut_off": self.cut_off, "is_last": self.is_last_step}
        step = await self._step({NATIVE: asked})
        info = info_of(step)
        self._native_score, self._bad_reply = self.number(info.get("score")), info.get("error")
        return _outcome(step, step["messages"], info)

    async def _step(self, request: Item) -> Item:
        answer = await self._post("/step", request)
        if answer.status in _REFUSALS:
            raise IllegalMove(complaint(answer))
        return self._read("/step", answer)

    async def _post(self, route: str, request: Item) -> Answer:
        answer = await self.session.post(route, request)
        if answer.status >= HTTPStatus.INTERNAL_SERVER_ERROR:
            raise self.raised(complaint(answer))
        return answer

    def _read(self, route: str, answer: Answer) -> Item:
        """The body of an answer that should hold a reward. A refusal or a masked reward is raised."""
        if answer.status == HTTPStatus.UNPROCESSABLE_ENTITY:
            raise self.fault(f"{route} refused the row ({complaint(answer)})")
        if not answer.ok:
            raise self.session.outage(f"{route} answered {answer}")
        body = self.session.json(answer.text, route)
        for part in (body, info_of(body)):
            if part.get("mask_sample") or part.get("_ng_failure_class"):
                cause = part.get("failure_reason") or part.get("failure_kind") or "it gave no reason"
                raise self.session.outage(f"the server says that its reward does not count: {cause}")
        return body


def _observed(body: Item) -> list[Message]:
    return [{"role": "user", "content": str(body["observation"])}] if body.get("observation") else []


def _outcome(step: Item, messages: list[Message], info: Item) -> Outcome:
    done = bool(step.get("terminated") or step.get("truncated"))
    shown = messages if messages or done else _NOTHING_SHOWN
    return Outcome(shown, step.get("reward"), done, info, truncated=done and not step.get("terminated"))


def _without_seed(row: Mapping[str, Any]) -> tuple[Item, int | None]:
    """The row as every copy of its question has it, and its seed. An empty `env_config.seed` marks the seed's place."""
    config = env_config(row, keep_case=True)
    # The collector numbers the rows that it has read. `mindgames data` numbers its own, and spells out their seeds.
    labels = ("game_id", "messages") if config.get("name") else ()
    kept = {key: value for key, value in row.items() if not (key.startswith("_ng_") or key in labels)}
    seed: Any = config.get("seed", row.get("seed"))
    if type(seed) not in (int, float) or not 0 <= seed < 10**20 or seed % 1:
        return {key: value for key, value in kept.items() if key != "seed" or value is not None}, None
    if "seed" in config:
        return kept | {"env_config": config | {"seed": None}}, int(seed)
    del kept["seed"]
    return kept, int(seed)


def _with_seed(row: Item, seed: int) -> tuple[Item, bool]:
    """The row to send, and whether it has this seed and not one of its own."""
    if env_config(row).get("seed") is not None:
        return row, False
    if isinstance(config := row.get("env_config"), dict) and "seed" in config:
        return row | {"env_config": config | {"seed": seed}}, True
    return (row | {"seed": seed}, True) if row.get("seed") is None else (row, False)


def _agent(row: Mapping[str, Any]) -> str:
    return str(agent.get("name") or "") if isinstance(agent := row.get("agent_ref"), Mapping) else ""


def _say_what_is_not_used(row: Mapping[str, Any]) -> None:
    if unused := [key for key in (*_SAMPLING, *_CALLING) if row[PARAMS].get(key) is not None]:
        _say_once(f"the rows' own settings ({', '.join(unused)}) are not used; the model is sampled by this command's")
    if (agent := _agent(row)) and not agent.endswith(_AGENTS):
        _say_once(f"the rows name the agent {agent[:80]!r}, and are played as by NeMo Gym's simple or Gymnasium agent")


@cache
def _say_once(sentence: str) -> None:
    logger.warning("Warning: %s", sentence)


game_class = Nemo.at
