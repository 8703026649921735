"""How a model is shown tools and results, and how its calls are read."""

import json
import re
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

from mindgames.core import Message, tool_call
from mindgames.core.calls import CLOSER, OPENER
from mindgames.core.scaffolds import appended, prefaced
from mindgames.core.tools import Schema

_OFFER = (
    "You can call these tools:\n{tools}\n\n"
    'To call one, write <tool_call>{{"name": NAME, "arguments": {{...}}}}</tool_call> and end your reply.'
    " Its result comes back in <tool_response> tags."
)
_BARE_CALL = re.compile(
    r"<\|python_tag\|>\s*+|(?=\{\s*+(?:['\"]?(?:name|type)\b[^{}]{0,200}?(?:parameters|arguments)['\"]?\s*+:"
    r'|"parameters":\s*+\{))'
)
_DECODER = json.JSONDecoder()

Reader = Callable[[str], str]
"""Rewrites the calls of an answer from a family's form into the one that games read. A malformed call stays a call."""


def in_plain_form(messages: list[Message], tools: Sequence[Schema]) -> list[Message]:
    """For a template or an endpoint that has no tools: the system message lists them, and the user gives results."""
    plain: list[Message] = []
    for is_heard, run in groupby(messages, lambda message: message["role"] in ("user", "tool")):
        if is_heard:
            plain.append({"role": "user", "content": "\n".join(map(_as_text, run))})
        else:
            plain += [{"role": message["role"], "content": _as_text(message)} for message in run]
    if not tools:
        return plain
    offer = _OFFER.format(tools="\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in tools))
    return appended(plain[:1], offer) + plain[1:] if plain[0]["role"] == "system" else prefaced(plain, offer)


def _as_text(message: Message) -> str:
    if message["role"] == "tool":
        return f"<tool_response>\n{message['content']}\n</tool_response>"
    functions = (call["function"] for call in message.get("tool_calls", ()))
    return message["content"] + "".join(tool_call(each["name"], **json.loads(each["arguments"])) for each in functions)


def for_templates(messages: list[Message], one_call_each: bool) -> list[Message]:
    """Templates take arguments as objects. Some take one call in a message, and then each precedes its own result."""
    written, waiting = list[Message](), list[Message]()
    for message in messages:
        if calls := [_with_object(call) for call in message.get("tool_calls", ())]:
            kept = 1 if one_call_each else len(calls)
            written.append(message | {"tool_calls": calls[:kept]})
            waiting = [{"role": "assistant", "content": "", "tool_calls": [call]} for call in calls[kept:]]
        else:
            written += [message, *waiting[:1]]
            waiting = waiting[1:]
    return written


def _with_object(call: dict[str, Any]) -> dict[str, Any]:
    return call | {"function": call["function"] | {"arguments": json.loads(call["function"]["arguments"])}}


def read_bare_json(answer: str) -> str:
    """Llama 3 writes a call as a JSON object with no tags."""
    pieces, place = list[str](), 0
    while place < len(answer) and (start := _BARE_CALL.search(answer, place)):
        if OPENER in (words := answer[place : start.start()]):
            break
        try:
            place = _DECODER.raw_decode(answer, start.end())[1]
        except (ValueError, RecursionError):
            place = len(answer)
        pieces += [words.removeprefix(";"), OPENER, answer[start.end() : place], CLOSER]
    return "".join(pieces) + answer[place:]


def read_by_schema(tokenizer: Any, opener: str, answer: str) -> str:
    """Read calls by the tokenizer's `response_schema`. The model's family begins a call with `opener`."""
    if opener not in answer:
        return answer
    try:
        parsed = tokenizer.parse_response(answer) or {}
    except (ValueError, TypeError, RecursionError):
        parsed = {}
    words, *written = answer.split(opener)
    calls = [json.dumps(call.get("function", call), ensure_ascii=False) for call in parsed.get("tool_calls") or ()]
    # The parser passes over what it does not recognise, and the model must hear of that.
    return words + "".join(OPENER + text + CLOSER for text in (calls if len(calls) >= len(written) else written))
