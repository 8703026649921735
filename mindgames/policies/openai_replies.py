"""Reading what an OpenAI-compatible endpoint sends back: the answer, and the bill."""

import json
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field

from mindgames.core import Usage
from mindgames.core.calls import CLOSER, OPENER, read_calls, spell_calls, split_calls
from mindgames.core.reading import BROKEN_OFF
from mindgames.core.text import split_thinking
from mindgames.policies.openai_errors import LENIENT, ApiError, Temporary, classify

_KEEP_ALIVES = re.compile(r"(?:\s++|:[^\n]*+)*+")
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")
# Finish reasons, in lower case. A reply with any other was broken off.
_COMPLETE = {"", "stop", "stop_sequence", "end_turn", "eos", "eos_token", "tool_calls", "tool_use", "function_call"}
_OUT_OF_TOKENS = {"length", "max_tokens", "max_output_tokens", "model_length", "model_context_window_exceeded"}
_EMPTY_THOUGHT = 16  # tokens: the markers around no thought at all are billed as reasoning too
_HIDDEN = "(not shown by the endpoint)"


def _as_error(value: Any) -> Any:
    """Some endpoints put an empty error beside every good reply."""
    if isinstance(value, dict):
        return value if any(value.values()) else None
    return {"message": value} if value else None


_Error = Annotated[ApiError | None, BeforeValidator(_as_error)]
_Text = Annotated[str | None, LENIENT]
_Count = Annotated[int | None, Field(ge=0, lt=10**12), LENIENT]
_Money = Annotated[float | None, Field(ge=0, lt=1e12), LENIENT]


class _Function(BaseModel):
    name: str | None = None
    arguments: Any = None


class _ToolCall(BaseModel):
    function: _Function = _Function()
    id: _Text = None
    extra_content: Any = None  # Gemini's thought signature
    thought_signature: Any = None


class _Message(BaseModel):
    content: str | list[dict[str, Any]] | None = None
    reasoning: _Text = None
    reasoning_content: _Text = None
    reasoning_details: Annotated[list[dict[str, Any]] | None, LENIENT] = None
    extra_content: Any = None
    refusal: _Text = None
    tool_calls: list[_ToolCall] | None = None

    @property
    def text(self) -> str:
        return self._parts("text", "output_text") if isinstance(self.content, list) else self.content or ""

    @property
    def thoughts(self) -> str:
        details = "".join(str(part.get("text") or part.get("summary") or "") for part in self.reasoning_details or [])
        return self.reasoning or self.reasoning_content or details or self._parts("thinking", "reasoning")

    @property
    def echo(self) -> dict[str, Any] | None:
        """What must come back with these tool calls, unchanged. An empty `reasoning_content` must too."""
        if not self.tool_calls:
            return None
        calls = [{name: value for name, value in call if value and name != "function"} for call in self.tool_calls]
        wanted = {"reasoning_content", "reasoning_details", "extra_content"}
        return {name: value for name, value in self if name in wanted and value is not None} | {"tool_calls": calls}

    def _parts(self, *types: str) -> str:
        parts = self.content if isinstance(self.content, list) else []
        return "".join(_words(part) for part in parts if part.get("type") in types)


def _words(part: Any) -> str:
    if isinstance(part, dict):
        return _words(part.get("text") or part.get("thinking"))
    return "".join(map(_words, part)) if isinstance(part, list) else str(part or "")


class _Choice(BaseModel):
    message: _Message | None = None
    finish_reason: str | None = None
    native_finish_reason: _Text = None  # the provider's own, which OpenRouter may pass on as `stop`
    error: _Error = None
    token_ids: Annotated[list[int] | None, LENIENT] = None  # vLLM's, where they were asked for


class _TokenDetails(BaseModel):
    reasoning_tokens: _Count = None


class _CostDetails(BaseModel):
    upstream_inference_cost: _Money = None


class _Billed(BaseModel):
    prompt_tokens: _Count = None
    completion_tokens: _Count = None
    total_tokens: _Count = None
    reasoning_tokens: _Count = None
    completion_tokens_details: Annotated[_TokenDetails | None, LENIENT] = None
    cost: _Money = None
    is_byok: Annotated[bool | None, LENIENT] = None
    cost_details: Annotated[_CostDetails | None, LENIENT] = None


class Completion(BaseModel):
    choices: Annotated[list[_Choice] | None, LENIENT] = None
    usage: Annotated[_Billed | None, LENIENT] = None
    provider: _Text = None
    error: _Error = None

    @property
    def is_from_vllm(self) -> bool:
        return any("token_ids" in choice.model_fields_set for choice in self.choices or ())

    def bill(self, price: tuple[float, float] | None = None) -> Usage:
        """`price`, per million tokens in and out, stands in where no cost is reported."""
        billed = self.usage or _Billed()
        prompt, completion = billed.prompt_tokens, billed.completion_tokens
        reasoning = (billed.completion_tokens_details or billed).reasoning_tokens
        # Gemini counts thinking in the total alone.
        if prompt is not None and (unlisted := (billed.total_tokens or 0) - prompt - (completion or 0)) > 0:
            reasoning = reasoning or (None if completion is None else unlisted)
            completion = (completion or 0) + unlisted
        priced = (prompt * price[0] + (completion or 0) * price[1]) / 1e6 if price and prompt is not None else None
        upstream = (billed.cost_details or _CostDetails()).upstream_inference_cost
        if billed.is_byok or (upstream and not billed.cost and billed.is_byok is None):
            # With the user's own provider key, `cost` is OpenRouter's fee. Otherwise it includes the upstream cost.
            upstream = priced if upstream is None else upstream
            return Usage(prompt, completion, reasoning, None if upstream is None else upstream + (billed.cost or 0.0))
        return Usage(prompt, completion, reasoning, priced if billed.cost is None else billed.cost)


@dataclass(frozen=True, slots=True)
class Answer:
    """A reply that ended well or ran out of tokens, and what it tells of whether the model thought."""

    text: str
    reasoning: str | None
    finish_reason: str | None
    echo: dict[str, Any] | None
    thought_apart: bool  # in a field of its own, or in the bill
    may_have_thought: bool
    reports_thinking: bool  # the endpoint has a field for it, so an empty one means that there was none


def parse(body: str) -> Completion:
    """A body that is no completion, such as a proxy's HTML, becomes an error with that text."""
    body = _KEEP_ALIVES.sub("", body, count=1)
    try:
        value = json.loads(body, parse_float=_finite, parse_constant=_finite)
        if isinstance(value, list) and value:  # Gemini's errors
            value = value[0]
        if isinstance(value, dict) and "message" in value and not (value.get("choices") or value.get("error")):
            value = value | {"error": value}  # SGLang's
        # A reply that was cut inside an emoji holds half a surrogate pair, which nothing can encode again.
        return Completion.model_validate_json(_LONE_SURROGATE.sub("\ufffd", json.dumps(value, ensure_ascii=False)))
    except (ValueError, RecursionError):
        return Completion(error={"message": f"not a chat completion: {body[:200]!r}"})


def accept(completion: Completion, status: int, headers: Mapping[str, str], body: str) -> Answer:
    """The answer to play, or the exception that says what to do instead."""
    choice = completion.choices[0] if completion.choices else _Choice()
    message, error = choice.message or _Message(), completion.error or choice.error
    ending, native = (choice.finish_reason or "").lower(), (choice.native_finish_reason or "").lower()
    if error and "max_tokens_exceeded" in error.types:  # the model's doing, which another attempt would only repeat
        return _answer(_Message(reasoning=message.thoughts), "length", completion.bill())
    if error or status != 200 or completion.choices is None:  # some put the cause in a field of their own
        raise classify(error if error and (error.message or error.code) else _worded(error, body), status, headers)
    if ending not in _COMPLETE | _OUT_OF_TOKENS or native in BROKEN_OFF:
        raise Temporary(f"the reply was broken off ({(native if ending in _COMPLETE else ending)[:80]!r})")
    cut_off = ending in _OUT_OF_TOKENS or native in _OUT_OF_TOKENS
    answer = _answer(message, "length" if cut_off else choice.finish_reason, completion.bill())
    if not (answer.text.strip() or answer.reasoning or cut_off or choice.token_ids):
        raise Temporary(f"an empty reply (finish reason {choice.finish_reason})")
    return answer


def total(bills: Iterable[Usage], seconds: float) -> Usage:
    """Sum the attempts at one turn."""
    sums: dict[str, Any] = {}
    for bill in bills:
        for name in ("prompt_tokens", "completion_tokens", "reasoning_tokens", "cost"):
            if (value := getattr(bill, name)) is not None:
                sums[name] = sums.get(name, 0) + value
    return Usage(**sums, seconds=round(seconds, 4))


def _answer(message: _Message, finish_reason: str | None, bill: Usage) -> Answer:
    inline, text = split_thinking(message.text or message.refusal or "")
    if message.tool_calls:  # any that the text holds too are the same ones, or were not made
        blocks = "".join(OPENER + json.dumps(dict(call.function)) + CLOSER for call in message.tool_calls)
        text = split_calls(text)[0] + spell_calls(read_calls(blocks))
    shown = message.thoughts if message.thoughts.strip() else None
    counted = (bill.reasoning_tokens or 0) > _EMPTY_THOUGHT
    # A reply of hidden reasoning alone must not pass for an empty one, which a game may read as a move.
    reasoning = shown or inline or (_HIDDEN if (counted or message.reasoning_details) and not text.strip() else None)
    unseen = (bill.completion_tokens or 0) > len(text.encode()) + _EMPTY_THOUGHT  # no token is shorter than a byte
    has_field = bool(message.model_fields_set & {"reasoning", "reasoning_content"})
    return Answer(
        text,
        reasoning,
        finish_reason,
        message.echo,
        thought_apart=bool(shown or counted),
        may_have_thought=bool(reasoning or bill.reasoning_tokens or message.reasoning_details or unseen),
        reports_thinking=has_field or bill.reasoning_tokens is not None,
    )


def _worded(error: ApiError | None, body: str) -> ApiError:
    return (error or ApiError()).model_copy(update={"message": body})


def _finite(number: str) -> float | None:
    return float(number) if math.isfinite(float(number)) else None
