"""Reading what an OpenAI-compatible endpoint sends back, and deciding what each failure calls for."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Annotated, Any

from pydantic import BaseModel, FiniteFloat, ValidationError, WrapValidator

from mindgames.core import ContextFull, InputError, PolicyError, Usage
from mindgames.core.errors import MindgamesError

MAX_RETRY_AFTER = 3600.0
_KEEP_ALIVES = re.compile(r"(?:\s++|:[^\n]*+)*+")
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")
_CONTEXT = re.compile(r"maximum (context|model) length|max_model_len|context (window|size)", re.IGNORECASE)
_OUTPUT_BUDGET = re.compile(r"max_tokens|max_completion_tokens|in the (completion|output)|[1-9]\d* output tokens")
_BAD_MODEL = re.compile(r"not a valid model", re.IGNORECASE)
# The stable class of an error outranks its status, which inside an HTTP 200 may be missing.
_STATUS_OF_TYPE = {
    "authentication": 401,
    "invalid_api_key": 401,
    "payment_required": 402,
    "insufficient_quota": 402,
    "model_not_found": 404,
    "rate_limit_exceeded": 429,
    "provider_overloaded": 503,
    "provider_unavailable": 502,
    "timeout": 408,
}


class Temporary(Exception):
    """The same request may well succeed later."""

    def __init__(self, reason: str, retry_after: float | None = None) -> None:
        super().__init__(reason)
        self.retry_after = retry_after


class NoRoomForBudget(ContextFull):
    """The prompt and `max_tokens` together pass the context. The prompt alone may fit."""


class OutOfCredit(MindgamesError):
    """The account can pay for no more requests for now. The run stops, and can be resumed."""


class RequestFailed(PolicyError):
    """A turn got no reply. Its attempts may have been billed all the same."""

    def __init__(self, reason: str, usage: Usage) -> None:
        super().__init__(reason)
        self.usage = usage


def _or_unknown(value: Any, read: Callable[[Any], Any]) -> Any:
    try:
        return read(value)
    except ValidationError:
        return None


_OPTIONAL = WrapValidator(_or_unknown)  # an odd shape in a field that no move depends on must not void a paid reply


class ApiError(BaseModel):
    code: int | str | None = None
    type: str | None = None
    message: Any = None
    metadata: dict[str, Any] | None = None


class _Function(BaseModel):
    name: str | None = None
    arguments: Any = None


class ToolCall(BaseModel):
    function: _Function = _Function()


class ChatMessage(BaseModel):
    content: str | list[dict[str, Any]] | None = None
    reasoning: Annotated[str | None, _OPTIONAL] = None
    reasoning_content: str | None = None
    reasoning_details: Annotated[list[dict[str, Any]] | None, _OPTIONAL] = None
    refusal: str | None = None
    tool_calls: list[ToolCall] | None = None

    @property
    def text(self) -> str:
        if isinstance(self.content, list):
            return "".join(str(part.get("text", "")) for part in self.content if part.get("type") == "text")
        return self.content or self.refusal or ""

    @property
    def thoughts(self) -> str:
        details = (str(part.get("text") or part.get("summary") or "") for part in self.reasoning_details or [])
        return self.reasoning or self.reasoning_content or "".join(details)


class Choice(BaseModel):
    message: ChatMessage | None = None
    finish_reason: str | None = None
    error: ApiError | str | None = None


class _Details(BaseModel):
    reasoning_tokens: int | None = None


class Billed(BaseModel):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    completion_tokens_details: _Details | None = None
    cost: Annotated[FiniteFloat | None, _OPTIONAL] = None

    @property
    def reasoning_tokens(self) -> int | None:
        return self.completion_tokens_details.reasoning_tokens if self.completion_tokens_details else None


class Completion(BaseModel):
    choices: list[Choice] | None = None
    usage: Annotated[Billed | None, _OPTIONAL] = None
    provider: Annotated[str | None, _OPTIONAL] = None
    error: ApiError | str | None = None


def parse(body: str) -> Completion:
    """A body that is no completion, such as a proxy's HTML, becomes an error with that text."""
    body = _KEEP_ALIVES.sub("", body, count=1)
    try:
        # A reply that was cut inside an emoji holds half a surrogate pair, which nothing can encode again.
        text = json.dumps(json.loads(body), ensure_ascii=False)
        return Completion.model_validate_json(_LONE_SURROGATE.sub("\ufffd", text))
    except (ValueError, RecursionError):
        return Completion(error=f"not a chat completion: {body[:200]!r}")


def accept(completion: Completion, status: int, headers: Mapping[str, str], body: str) -> Choice:
    """The choice to play, or the exception that says what to do instead."""
    choice = completion.choices[0] if completion.choices else Choice()
    error = completion.error or choice.error
    if error or status != 200 or choice.finish_reason == "error":
        error = error or (body if status != 200 else "the provider failed part-way")
        raise _classify(ApiError(message=error) if isinstance(error, str) else error, status, _retry_after(headers))
    message = choice.message or ChatMessage()
    if not (message.text.strip() or message.tool_calls or choice.finish_reason == "length"):
        raise Temporary(f"an empty reply (finish reason {choice.finish_reason})")
    return choice


def total(bills: Iterable[Billed], seconds: float, price: tuple[float, float] | None) -> Usage:
    """Sum the attempts at one turn. `price`, per million tokens in and out, stands in where no cost is reported."""
    sums: dict[str, Any] = {}
    for bill in bills:
        if bill.cost is None and price and bill.prompt_tokens is not None:
            bill.cost = (bill.prompt_tokens * price[0] + (bill.completion_tokens or 0) * price[1]) / 1e6
        for name in ("prompt_tokens", "completion_tokens", "reasoning_tokens", "cost"):
            if (value := getattr(bill, name)) is not None:
                sums[name] = sums.get(name, 0) + value
    return Usage(**sums, seconds=round(seconds, 4))


def _classify(error: ApiError, status: int, retry_after: float | None) -> Exception:
    metadata = error.metadata or {}
    types = [str(each) for each in (metadata.get("error_type"), error.code, error.type)]
    if status == 200 and str(error.code).isdecimal():
        status = int(str(error.code))
    status = next((_STATUS_OF_TYPE[each] for each in types if each in _STATUS_OF_TYPE), status)
    # OpenRouter words a provider's failure as "Provider returned error", and keeps the cause in `raw`.
    message = " ".join(f"{error.message or ''} {metadata.get('raw') or ''}"[:2000].split())
    reason = f"HTTP {status}: {''.join(filter(str.isprintable, message))[:300]}"
    if "context_length_exceeded" in types or (status in (200, 400, 413, 422) and _CONTEXT.search(message)):
        return NoRoomForBudget(reason) if _OUTPUT_BUDGET.search(message) else ContextFull(reason)
    if status == 401:
        return InputError(f"the endpoint refused the API key ({reason})")
    if status == 404 or (status == 400 and _BAD_MODEL.search(message)):
        return InputError(f"the endpoint does not serve this model; check its name and the base URL ({reason})")
    if status == 402 and metadata.get("limit_source") != "openrouter_in_flight_budget":
        return OutOfCredit(f"the account is out of credit ({reason})")
    if status in (200, 402, 408, 409, 429) or status >= 500:
        if retry_after is not None and retry_after > MAX_RETRY_AFTER:
            return OutOfCredit(f"the endpoint asks for a pause of {retry_after / 3600:.1f} hours ({reason})")
        return Temporary(reason, retry_after)
    return PolicyError(reason)


def _retry_after(headers: Mapping[str, str]) -> float | None:
    """The header holds seconds or a date."""
    value = headers.get("retry-after", "")
    with suppress(ValueError):
        return max(0.0, float(value))
    with suppress(ValueError, TypeError):
        return max(0.0, (parsedate_to_datetime(value) - datetime.now(UTC)).total_seconds())
    return None
