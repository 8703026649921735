"""What each failure of an OpenAI-compatible endpoint calls for."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Annotated, Any

from pydantic import BaseModel, NonNegativeFloat, ValidationError, WrapValidator

from mindgames.core import ContextFull, InputError, PolicyError, Usage
from mindgames.core.errors import MindgamesError

MAX_RETRY_AFTER = 3600.0
OWN_SERVER = "use `hf:`, or --serve with no --tool-call-parser, which offer tools to any model"
_NO_CREDIT = "the account is out of credit, or its quota or budget is spent"
_NO_QUOTA = "the account's daily quota is spent, or a longer one, or it has none for this model"
# Few providers give these a code, so they are told by their words. Each is matched in lower case.
_CONTEXT = re.compile(
    r"context[ _](length|window|size|limit)|max(imum)?[ _](model|sequence)[ _]len|too many (input )?tokens"
    r"|\b(prompt|inputs?|conversation|messages)\b[^.]{0,60}(too long|longer than|exceed[^.]{0,60}(tokens|length))"
    r"|(prompt|input) (length|token count)|`inputs` tokens|tokens must be at least 1, got (-|0)"
)
_OUTPUT_BUDGET = re.compile(r"max_(new_|completion_)?tokens|(in|for) the (completion|output)|[1-9]\d* output tokens")
_SPENT = re.compile(
    r"\b(key|budget|spend|spending|usage|credit|billing hard) (limit|cap\b)|credit balance|billing not active|余额不足"
    r"|insufficient (account )?(credit|balance|fund|quota)|\b(out of|no|all available) credits?\b"
    r"|\b(budget|credits?|balance) (is |are |has been |have been )?(exceed|exhaust|deplet|insufficient)"
    r"|exceeded current quota"
)
_SPENT_FOR_LONG = re.compile(
    r"\b(request|token|model|limit)s?\b[^.]{0,20}per[ -](day|week|month)"
    r"|\b(daily|weekly|monthly) ([a-z]{1,12} ){0,2}(quota|limit|allocation)"
)
_BY_THE_MINUTE = re.compile(r"per[ _-]?(min|sec)|\b[rt]pm\b")
# Gemini words all its limits as OpenAI words an empty account, and advises a short pause for all. Their ids differ.
_ANY_QUOTA = "exceeded your current quota"
_DAILY_QUOTA_ID = re.compile(r"[a-z_]per_?day|, limit: 0\b")
_PAUSE = re.compile(
    r"(?:retry_?delay\W{1,12}|(?:retry|try again|reset) (?:in|after) )((?:[\d.]{1,20} ?[a-z]{1,12} ?){1,3})"
)
_PAUSE_PART = re.compile(r"(\d+(?:\.\d+)?) ?(ms|milli|s|m|h)")
_SECONDS = {"ms": 0.001, "milli": 0.001, "s": 1, "m": 60, "h": 3600}
_BAD_KEY = re.compile(r"api[ _-]?key|authorization header")
_BAD_MODEL = re.compile(r"not a valid model|model not exist")
# The stable class of an error outranks its status, which inside an HTTP 200 may be missing.
_STATUS_OF_TYPE = {
    "authentication": 401,
    "authentication_error": 401,
    "invalid_api_key": 401,
    "payment_required": 402,
    "insufficient_quota": 402,
    "token_limit_exceeded": 402,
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


class BadRequest(PolicyError):
    """The endpoint does not take the request as it is."""

    def __init__(self, reason: str, message: str, param: str | None) -> None:
        super().__init__(reason)
        self.message, self._param = message, param

    def names(self, field: str, bare: bool) -> bool:
        """A name that is also a plain word, such as `provider`, counts only in quotes, unless it may be `bare`."""
        start = r"(?<!\w)" if bare or "_" in field else r"(?<=['\"`])"
        echoed = r"\\?['\"]:\s*[\d\[{]"  # some errors quote the whole request
        pattern = rf"{start}{re.escape(field).replace('_', '[_-]?')}(?!\w|{echoed})"
        return field == self._param or bool(re.search(pattern, self.message, re.IGNORECASE))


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


LENIENT = WrapValidator(_or_unknown)  # an odd shape in one field must not void the rest of a paid reply


class _Availability(BaseModel):
    retryable: bool = False
    retry_after: Annotated[NonNegativeFloat | None, LENIENT] = None


class _Metadata(BaseModel):
    error_type: Any = None
    limit_source: Any = None
    raw: Any = None  # OpenRouter words a provider's failure as "Provider returned error", and keeps the cause here
    availability: Annotated[_Availability | None, LENIENT] = None


class ApiError(_Metadata):
    code: Any = None
    type: Any = None
    message: Any = None
    details: Any = None  # Gemini's: which quota it was, and a `retryDelay`
    param: Annotated[str | None, LENIENT] = None
    metadata: Annotated[_Metadata | None, LENIENT] = None

    @property
    def types(self) -> list[str]:
        return [str(each) for each in ((self.metadata or self).error_type, self.error_type, self.code, self.type)]


def classify(error: ApiError, status: int, headers: Mapping[str, str]) -> Exception:
    metadata = error.metadata or error
    availability = error.availability or metadata.availability or _Availability()
    if status == 200 and re.fullmatch(r"[0-9]{3}", str(error.code)):
        status = int(error.code)
    status = next((_STATUS_OF_TYPE[each] for each in error.types if each in _STATUS_OF_TYPE), status)
    message = " ".join(f"{error.message or ''} {metadata.raw or ''}"[:2000].split())
    reason, words = f"HTTP {status}: {''.join(filter(str.isprintable, message))[:300]}", message.lower()
    if "context_length_exceeded" in error.types or (status in (200, 400, 413, 422, 500) and _CONTEXT.search(words)):
        return NoRoomForBudget(reason) if _OUTPUT_BUDGET.search(words) else ContextFull(reason)
    passing = availability.retryable or metadata.limit_source == "openrouter_in_flight_budget"
    whole = f"{error.details or ''} {error.message or ''} {metadata.raw or ''}"[:20_000].lower()
    retry_after = _retry_after(headers) or availability.retry_after or _pause_in(whole)
    unpaid = status == 402 or (status in (400, 403) and metadata.limit_source)
    if not passing and (spent := _NO_CREDIT if unpaid else _spent(whole, error.types, retry_after)):
        return OutOfCredit(f"{spent} ({reason})")
    if passing or status in (200, 408, 409, 429) or status >= 500:
        if retry_after is not None and retry_after > MAX_RETRY_AFTER:
            return OutOfCredit(f"the endpoint asks for a pause of {retry_after / 3600:.1f} hours ({reason})")
        return Temporary(reason, retry_after)
    if status == 401 or (status in (400, 403) and _BAD_KEY.search(words)):
        return InputError(f"the endpoint refused the API key ({reason})")
    if status == 404 or (status == 400 and _BAD_MODEL.search(words)):
        return InputError(f"the endpoint does not serve this model; check its name and the base URL ({reason})")
    if status == 400 and "--tool-call-parser" in words:
        return InputError(f"start vLLM with --enable-auto-tool-choice and a --tool-call-parser; or {OWN_SERVER}")
    return BadRequest(reason, message, error.param) if status in (400, 422) else PolicyError(reason)


def _spent(words: str, types: list[str], retry_after: float | None) -> str | None:
    """What has run out, if no short wait brings it back. Providers send this under any status."""
    if _DAILY_QUOTA_ID.search(words):
        return _NO_QUOTA
    if _BY_THE_MINUTE.search(words):
        return None
    if _SPENT.search(" ".join([words, *types]).replace("_", " ")) or (_ANY_QUOTA in words and retry_after is None):
        return _NO_CREDIT
    return _NO_QUOTA if _SPENT_FOR_LONG.search(words) else None


def _pause_in(words: str) -> float | None:
    """The seconds that an error asks to wait, as in `"retryDelay": "34s"` or "try again in 6m 11.5s"."""
    parts = _PAUSE_PART.findall(found[1]) if (found := _PAUSE.search(words)) else []
    return sum(float(number) * _SECONDS[unit] for number, unit in parts) if parts else None


def _retry_after(headers: Mapping[str, str]) -> float | None:
    """The header holds seconds or a date."""
    value = headers.get("retry-after", "")
    with suppress(ValueError):
        return max(0.0, float(value))
    with suppress(ValueError, TypeError):
        return max(0.0, (parsedate_to_datetime(value) - datetime.now(UTC)).total_seconds())
    return None
