"""The rows that NeMo Gym's collector writes. Only three keys are in every row, so None is what a row does not say."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, FiniteFloat

from mindgames.core import InputError, Message
from mindgames.core.errors import stored
from mindgames.datasets.rows import deal_from_row
from mindgames.environments.rows import read_seed

ROLLOUTS_FILE = "rollouts.jsonl"
_REQUEST = "responses_create_params"

Item = dict[str, Any]


def _as_items(value: Any) -> Any:
    if isinstance(value, str):
        return [{"role": "user", "content": value}]
    # Aviary's agent stores the conversation again after each step.
    return value[-1] if isinstance(value, list) and value and isinstance(value[-1], list) else value


class _Request(BaseModel):
    instructions: str | None = None
    input: Annotated[list[Item], BeforeValidator(_as_items)] = []


class _Usage(BaseModel):
    output_tokens: int | None = None


class _Response(BaseModel):
    model: str | None = None
    output: Annotated[list[Item], BeforeValidator(_as_items)]
    usage: _Usage | None = None


class _Row(BaseModel):
    responses_create_params: _Request
    response: _Response
    reward: FiniteFloat


@dataclass(slots=True)
class RolloutTurn:
    """One reply of the model, whose prompt is the first `seen` messages."""

    seen: int
    reasoning: list[str] = field(default_factory=list)
    said: list[str] = field(default_factory=list)
    calls: list[str] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "\n".join([*self.said, *self.calls])


@dataclass(frozen=True, slots=True, kw_only=True)
class Rollout:
    game: str | None  # or the agent that played
    seed: int | None
    options: dict[str, Any]
    task: int | None
    repeat: int | None
    model: str | None
    reward: float
    score: float | None
    success: bool | None
    truncated: bool | None
    tokens: int | None
    messages: list[Message]
    turns: list[RolloutTurn]

    @property
    def group(self) -> str | None:
        """A key that the rollouts of one task share. Equal prompts do not show that, since a server deals later."""
        known = self.task is not None or self.seed is not None
        return json.dumps([self.task, self.game, self.seed, self.options], sort_keys=True) if known else None


def is_rollout(row: Mapping[str, Any]) -> bool:
    return _REQUEST in row


def read_rollout(row: Mapping[str, Any], where: str) -> Rollout | None:
    """The row's rollout, or None for one that failed or was masked, whose reward stands for no play."""
    if row.get("mask_sample") or row.get("_ng_failure_class"):
        return None
    if "response" not in row:
        raise InputError(f"{where}: no `response`, so this is a task; name the file that the rollouts were written to")
    with stored(where):
        checked = _Row.model_validate(row)
    deal = None
    with suppress(InputError):  # another environment's row may use our keys in a sense of its own
        deal = deal_from_row(row)
    request, response, info = checked.responses_create_params, checked.response, _typed(row, "info", dict) or {}
    rules = [{"role": "system", "content": request.instructions}] if request.instructions else []
    messages = [*rules, *map(_message, request.input)]
    turns = _turns(response.output, messages)
    task = _whole(row, "_ng_task_index")
    # Before NeMo Gym numbered its tasks, its agents kept the usage of the last request alone.
    usage = response.usage if task is not None or len(turns) == 1 else None
    return Rollout(
        game=deal.game if deal else _typed(_typed(row, "agent_ref", dict) or {}, "name", str),
        seed=deal.seed if deal else _whole(row, "seed"),
        options=deal.options if deal else {},
        task=task,
        repeat=_whole(row, "_ng_rollout_index"),
        model=response.model,
        reward=checked.reward,
        score=_typed(info, "score", int, float),
        success=_typed(row if row.get("success") is not None else info, "success", bool),
        truncated=_typed(row, "truncated", bool),
        tokens=usage.output_tokens if usage else None,
        messages=messages,
        turns=turns,
    )


def _typed(values: Mapping[str, Any], key: str, *kinds: type) -> Any:
    """Each environment adds keys of its own, so one of another type is not ours to read."""
    value = values.get(key)
    return value if type(value) in kinds else None


def _whole(row: Mapping[str, Any], key: str) -> int | None:
    with suppress(InputError):
        return read_seed(row.get(key))
    return None


def _turns(output: list[Item], messages: list[Message]) -> list[RolloutTurn]:
    """Split the output into replies, and add all of it to `messages`."""
    turns: list[RolloutTurn] = []
    for by_model, items in groupby(output, _is_models):
        if not by_model:
            messages += map(_message, items)
            continue
        turns.append(turn := RolloutTurn(len(messages)))
        for item in items:
            if item.get("type") == "reasoning":
                turn.reasoning.append(_text(item.get("summary") or item.get("content")))
            else:
                (turn.said if "role" in item else turn.calls).append(_message(item)["content"])
        messages.append({"role": "assistant", "content": turn.text})
    return turns


def _is_models(item: Item) -> bool:
    return item["role"] == "assistant" if "role" in item else not str(item.get("type")).endswith("_output")


def _message(item: Item) -> Message:
    if "role" in item:
        return {"role": str(item["role"]), "content": _text(item.get("content"))}
    if item.get("type") == "function_call":
        return {"role": "assistant", "content": f"{item.get('name')}({_text(item.get('arguments'))})"}
    return {"role": "assistant" if _is_models(item) else "tool", "content": _text(item.get("output", item))}


def _text(content: Any) -> str:
    """A part that is not text, such as an image, shows its type."""
    if isinstance(content, list) and all(isinstance(part, dict) for part in content):
        return "\n".join(str(part.get("text", part.get("refusal", f"[{part.get('type')}]"))) for part in content)
    return content if isinstance(content, str) else "" if content is None else json.dumps(content, ensure_ascii=False)
