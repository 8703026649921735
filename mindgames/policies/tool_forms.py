"""How a model is shown tools and results, and how its calls are read."""

import json
from collections.abc import Sequence
from itertools import groupby
from typing import Any

from mindgames.core import Message, tool_call, without_thinking
from mindgames.core.calls import CLOSER, OPENER
from mindgames.core.scaffolds import appended, prefaced
from mindgames.core.tools import Schema

_OFFER = (
    "You can call these tools:\n{tools}\n\n"
    'To call one, write <tool_call>{{"name": NAME, "arguments": {{...}}}}</tool_call> and end your reply.'
    " Its result comes back in <tool_response> tags."
)
_CALL = r'\{\s*"(?:name|type)"'
# Llama 3 writes bare JSON. The split cannot fall inside a call: in a string, the quotes would be escaped.
BARE_JSON: dict[str, Any] = {
    "type": "object",
    "x-regex": (
        rf'^\s*(?:(?P<content>.*?)<\|python_tag\|>\s*(?=\S)|(?={_CALL}.*"(?:parameters|arguments)"))(?P<tool_calls>.*)'
    ),
    "properties": {
        "content": {"type": "string"},
        "tool_calls": {
            "type": "array",
            "x-regex-iterator": rf"(\S.*?)(?:(?<=\}})\s*+;?\s*+(?={_CALL}|\Z)|\Z)",
            "items": {"type": "string"},
        },
    },
}
"""A response schema, for the parser of transformers. Calls stay text, so that a malformed one is not lost."""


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


def with_plain_calls(tokenizer: Any, reply: str, schema: dict[str, Any]) -> str:
    """A reply in its family's form, with its calls rewritten in the form that games read."""
    answer = without_thinking(reply)
    try:
        parsed = tokenizer.parse_response(answer, schema) or {}
    except ValueError:  # the family's parser found a call, and could not read it
        parsed = {"tool_calls": [answer]}
    if not (calls := parsed.get("tool_calls")):
        return reply
    texts = (call if isinstance(call, str) else json.dumps(call.get("function", call)) for call in calls)
    thought = reply[: max(reply.rfind(answer), 0)]
    return thought + (parsed.get("content") or "") + "".join(OPENER + text + CLOSER for text in texts)
