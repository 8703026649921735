"""Between chat messages and OpenAI's Responses format, in which NeMo Gym's rows and requests are written."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from mindgames.core import InputError, Message
from mindgames.core.calls import TOOL_NAME, Call, answering, spell_calls, split_calls
from mindgames.core.dialogue import NOT_MADE
from mindgames.core.text import split_thinking
from mindgames.core.tools import Schema

Item = dict[str, Any]
PARAMS = "responses_create_params"
NATIVE = "_mindgames"
"""The key by which our client and our server know each other. `server/native.py` says what they then exchange."""

_ROLES = {"developer": "system", "system": "system", "user": "user", "assistant": "assistant"}
_TEXT_IN = {"input_text": "text", "output_text": "text", "text": "text", "refusal": "refusal"}


def as_chat(row: Mapping[str, Any]) -> tuple[list[Message], list[Schema]]:
    """A row's prompt and tools."""
    if not isinstance(params := row.get(PARAMS), Mapping):
        raise InputError(f"a row of NeMo Gym's has an object {PARAMS}, with the prompt in its `input`")
    return _chat_messages(params), list(map(_chat_tool, _objects(params.get("tools") or [], "tools")))


def _chat_tool(tool: Item) -> Schema:
    if (kind := tool.get("type") or "function") != "function":
        raise InputError(f"the row has a tool of type {str(kind)[:80]!r}, and only functions can be offered to a model")
    if not (isinstance(name := tool.get("name"), str) and TOOL_NAME.fullmatch(name)):
        raise InputError(f"a tool needs a name of at most 64 ASCII letters, digits, _ and -, not {str(name)[:80]!r}")
    # `strict` is left out: an API would refuse a schema that breaks its rules, and no local sampler enforces it.
    parameters = tool.get("parameters") or {"type": "object", "properties": {}}
    function = {"name": name, "description": tool.get("description") or "", "parameters": parameters}
    return {"type": "function", "function": function}


def _chat_messages(params: Mapping[str, Any]) -> list[Message]:
    """A row's input as chat messages. Earlier reasoning is left out, as chat templates leave it out."""
    given, instructions = params.get("input"), params.get("instructions")
    messages: list[Message] = [{"role": "system", "content": _text(instructions)}] if instructions else []
    for item in [{"role": "user", "content": given}] if isinstance(given, str) else _objects(given, "input"):
        match item.get("type") or "message":
            case "message" if role := _ROLES.get(str(item.get("role"))):
                messages.append({"role": role, "content": _text(item.get("content"))})
            case "function_call":
                if not messages or messages[-1]["role"] != "assistant":
                    messages.append({"role": "assistant", "content": ""})
                messages[-1].setdefault("tool_calls", []).append(_chat_call(item))
            case "function_call_output":
                result = _text(item.get("output"))
                messages.append({"role": "tool", "tool_call_id": str(item.get("call_id")), "content": result})
            case "reasoning":
                pass
            case kind:
                what = f"a message of role {item.get('role')!r}" if kind == "message" else f"an item of type {kind!r}"
                raise InputError(f"the row's input has {what[:120]}, which has no place in a chat")
    return _with_results_in_order(messages)


def _chat_call(item: Item) -> Item:
    arguments = item.get("arguments") or "{}"
    try:
        is_object = isinstance(json.loads(arguments), dict)
    except (TypeError, ValueError, RecursionError):
        is_object = False
    # As with a model's own malformed call: templates and APIs refuse a conversation that holds one.
    function = {"name": str(item.get("name")), "arguments": arguments if is_object else "{}"}
    return {"id": str(item.get("call_id")), "type": "function", "function": function}


def _with_results_in_order(messages: list[Message]) -> list[Message]:
    """Templates pair results with calls by their order, and the Responses format by their ids."""
    ordered: list[Message] = []
    for place, message in enumerate(messages):
        if message["role"] == "tool":
            continue
        results = []
        for call in message.get("tool_calls", ()):
            found = (each for each in messages[place:] if each.get("tool_call_id") == call["id"])
            results.append(next(found, {"role": "tool", "content": NOT_MADE}))
        ordered += [message, *answering(message, results, NOT_MADE)]
    return ordered


def _text(content: Any) -> str:
    if isinstance(content, str) or content is None:
        return content or ""
    parts = _objects(content, "a message's content")
    for part in parts:
        if (kind := str(part.get("type"))) not in _TEXT_IN:
            raise InputError(f"the row has content of type {kind[:80]!r}, and only text can be played")
    return "".join(str(part.get(_TEXT_IN[part["type"]]) or "") for part in parts)


def _objects(value: Any, name: str) -> list[Item]:
    if not (isinstance(value, list) and all(isinstance(each, dict) for each in value)):
        raise InputError(f"in {PARAMS}, {name} must be a list of objects, not {str(value)[:80]!r}")
    return value


def for_templates(messages: Iterable[Message]) -> list[Message]:
    """Many chat templates take one system message, at the start, and want the user and the model to take turns."""
    merged: list[Message] = []
    for message in messages:
        if message["role"] == "system" and merged and merged[-1]["role"] != "system":
            message = message | {"role": "user"}
        if merged and merged[-1]["role"] == message["role"] and message["role"] in ("system", "user"):
            merged[-1] = merged[-1] | {"content": f"{merged[-1]['content']}\n\n{message['content']}"}
        else:
            merged.append(message)
    return [merged[0] | {"role": "user"}] if len(merged) == 1 and merged[0]["role"] == "system" else merged


def call_id(step: int, place: int) -> str:
    return f"call_{step}_{place}"


def output_items(reply: str, step: int, has_tools: bool, cut_off: bool) -> tuple[list[Item], list[Call]]:
    """A reply as the items that a model's server would give, and its calls. A malformed call stays text."""
    thought, answer = split_thinking(reply)
    words, calls = split_calls(answer) if has_tools else (answer, [])
    words = (words.lstrip() if answer != reply else words) + spell_calls(call for call in calls if call.fault)
    made = [_call_item(call, call_id(step, place)) for place, call in enumerate(calls) if not call.fault]
    reasoning = {"type": "reasoning", "id": f"rs_{step}", "summary": [{"type": "summary_text", "text": thought}]}
    said = [message_item(words, step, cut_off)] if words.strip() or not made else []
    return [*([reasoning] if thought else []), *said, *made], calls


def message_item(text: str, step: int, cut_off: bool = False) -> Item:
    content = [{"type": "output_text", "text": text, "annotations": []}]
    status = "incomplete" if cut_off else "completed"
    return {"type": "message", "id": f"msg_{step}", "role": "assistant", "status": status, "content": content}


def _call_item(call: Call, name: str) -> Item:
    arguments = json.dumps(call.arguments, ensure_ascii=False)
    return {"type": "function_call", "call_id": name, "name": call.name, "arguments": arguments, "status": "completed"}


def result_item(result: str, step: int, place: int) -> Item:
    names = {"id": f"fco_{step}_{place}", "call_id": call_id(step, place)}
    return {"type": "function_call_output", **names, "output": result, "status": "completed"}


def response(output: Sequence[Item], cut_off: bool = False) -> Item:
    """A Responses object around `output`, with every field that NeMo Gym's servers require."""
    return {
        "id": "resp_mindgames",
        "object": "response",
        "created_at": 0,
        "model": "mindgames",
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "status": "incomplete" if cut_off else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if cut_off else None,
        "output": list(output),
    }
