"""A tool call as text, and as a chat message. Policies turn their models' forms into this text, so games read one."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from pydantic_core import from_json

from mindgames.core.text import without_thinking

Message = dict[str, Any]
"""A chat message: `role` and `content`. Calls and their results have OpenAI's form."""

OPENER, CLOSER = "<tool_call>", "</tool_call>"
MAX_CALLS_IN_A_REPLY = 64
TOOL_NAME = re.compile(r"[\w-]{1,64}", re.ASCII)  # what APIs accept
_NO_NAME = "unreadable"
_END = re.compile(rf"{CLOSER}|(?={OPENER})|\Z")
_SPACE = re.compile(r"\s*")
_DECODER = json.JSONDecoder()


class Call(NamedTuple):
    name: str
    arguments: dict[str, Any]
    fault: str | None = None  # why it is malformed
    text: str = ""  # as it was written, between its tags


def tool_call(name: str, /, **arguments: Any) -> str:
    """The reply that calls a tool. Join several to make them in one turn."""
    return f"{OPENER}{json.dumps({'name': name, 'arguments': arguments}, ensure_ascii=False)}{CLOSER}"


def spell_calls(calls: Iterable[Call]) -> str:
    return "".join(
        OPENER + call.text + CLOSER if call.fault else tool_call(call.name, **call.arguments) for call in calls
    )


def read_calls(reply: str) -> list[Call]:
    return split_calls(reply)[1]


def split_calls(reply: str) -> tuple[str, list[Call]]:
    """A reply without its calls, and the calls. Those in its reasoning are not made, and stay where they are."""
    if OPENER not in reply or OPENER not in (answer := without_thinking(reply)):
        return reply, []
    words, calls, place = [reply[: max(reply.rfind(answer), 0)]], list[Call](), 0
    while (opener := answer.find(OPENER, place)) >= 0:
        if len(calls) == MAX_CALLS_IN_A_REPLY:
            return "".join(words), [
                Call(_NO_NAME, {}, f"a reply may make at most {MAX_CALLS_IN_A_REPLY} calls", answer)
            ]
        start = opener + len(OPENER)
        end = next(_END.finditer(answer, _past_json(answer, start)))
        words.append(answer[place:opener].rstrip())
        calls.append(_read(answer[start : end.start()].strip()))
        place = end.end()
    return "".join(words) + answer[place:].rstrip(), calls


def _past_json(text: str, start: int) -> int:
    """An argument may hold the closing tag."""
    try:
        return _DECODER.raw_decode(text, next(_SPACE.finditer(text, start)).end())[1]
    except (ValueError, RecursionError):
        return start


def _read(text: str) -> Call:
    name = _NO_NAME
    try:
        call = from_json(text.encode())
        if not (isinstance(call, dict) and TOOL_NAME.fullmatch(str(call.get("name") or ""))):
            return Call(name, {}, 'the call names no tool; write {"name": NAME, "arguments": {...}}', text)
        name, given = str(call["name"]), call.get("arguments", call.get("parameters"))
        arguments = from_json(given.strip() or "{}") if isinstance(given, str) else {} if given is None else given
        json.dumps(arguments, allow_nan=False)
    except ValueError as error:
        return Call(name, {}, f"the call is not valid JSON: {str(error)[:100]}", text)
    if not isinstance(arguments, dict):
        return Call(name, {}, "the call's arguments must be a JSON object", text)
    return Call(name, arguments, None, text)


def assistant_message(reply: str, place: int, has_tools: bool, echo: Mapping[str, Any] | None = None) -> Message:
    """A reply as message number `place`. A provider gets back its `echo`: its call ids, signatures and reasoning.

    Stored episodes leave these messages out, so what this gives must never change. A malformed call has no arguments
    in it, since APIs refuse a conversation that holds one.
    """
    words, calls = split_calls(reply) if has_tools else (reply, [])
    if not calls:
        return {"role": "assistant", "content": reply}
    theirs = iter((echo or {}).get("tool_calls", ()))
    functions = ({"name": call.name, "arguments": json.dumps(call.arguments, ensure_ascii=False)} for call in calls)
    made = [
        {"id": f"call{number:05}", "type": "function", "function": function} | next(theirs, {})
        for number, function in enumerate(functions, place)
    ]
    return {"role": "assistant", "content": words, **(echo or {}), "tool_calls": made}


def answering(said: Message, answers: list[Message], otherwise: str) -> list[Message]:
    """`answers`, with a result for each call of `said` ahead of the rest. A call that has none gets `otherwise`."""
    rest, results = list(answers), []
    for call in said.get("tool_calls", ()):
        content = rest.pop(0)["content"] if rest and rest[0]["role"] == "tool" else otherwise
        results.append({"role": "tool", "tool_call_id": call["id"], "content": content})
    return results + rest
