"""An action whose form is a JSON schema: how it is offered, read from a reply, and drawn by chance."""

import json
import random
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from mindgames.core import IllegalMove, tool_call
from mindgames.core.calls import read_calls
from mindgames.core.dialogue import call_fault
from mindgames.core.task import random_word
from mindgames.core.tools import Schema
from mindgames.environments.base import as_object

TOOL = "step"
_OBJECT = re.compile(r'\{\s*["}]')
_MOST_OBJECTS = 1000  # that are tried in one reply
_DEEPEST = 6
_DECODER = json.JSONDecoder(strict=False)  # models break lines inside strings


@dataclass(frozen=True, slots=True)
class Actions:
    schema: Schema
    as_tool: bool
    listed: Sequence[Schema] = ()  # the functions of an environment in MCP's style, whose every action calls one

    @staticmethod
    def of(schema: Schema, form: str | None, listed: Sequence[Schema] = ()) -> "Actions":
        """Unless a `form` is asked for, an action that is one free text is the reply itself, and any other a call."""
        own = _tidied(schema)
        as_text = Actions(own, False, listed)
        return as_text if form == "text" or (not form and as_text.text_field) else Actions(own, True, listed)

    @property
    def text_field(self) -> str | None:
        """The name of the only field, if that is a free text."""
        fields = self.schema["properties"]
        free = [name for name, field in fields.items() if field.get("type") == "string" and "enum" not in field]
        return free[0] if free and len(fields) == 1 else None

    def tools(self) -> list[Schema]:
        if not self.as_tool:
            return []
        parameters = {key: value for key, value in self.schema.items() if key != "description"}
        step = {"name": TOOL, "description": self.schema.get("description", "Act."), "parameters": parameters}
        return [{"type": "function", "function": function} for function in self.listed or [step]]

    def instructions(self) -> str:
        if self.as_tool:
            return f"Call {'one tool' if self.listed else f'`{TOOL}` once'} in each reply, until the episode is over."
        if name := self.text_field:
            about = (each.get("description") for each in (self.schema["properties"][name], self.schema))
            return f"Your whole reply is sent as its `{name}`.\n{next(filter(None, about), '')}".strip()
        words = f"End each reply with one action, as a JSON object of this schema:\n{_json(self.schema)}"
        return "\n".join([words, "The tools:", *map(_json, self.listed)]) if self.listed else words

    def read(self, reply: str) -> dict[str, Any]:
        """The action in a reply. Only its first call is made, so that the limit on steps holds."""
        if not self.as_tool and (name := self.text_field):
            return _as_given(reply, name) or {name: reply}
        if not self.as_tool:
            return _last_object(reply, self.schema["properties"])
        if not (calls := read_calls(reply)):
            raise IllegalMove("it calls no tool" if self.listed else f"it does not call `{TOOL}`")
        if fault := call_fault(call := calls[0], [each["name"] for each in self.listed] or [TOOL]):
            raise IllegalMove(fault)
        return (
            {"type": "call_tool", "tool_name": call.name, "arguments": call.arguments}
            if self.listed
            else call.arguments
        )

    def spell(self, action: Mapping[str, Any]) -> str:
        if self.as_tool:
            return tool_call(action["tool_name"], **action["arguments"]) if self.listed else tool_call(TOOL, **action)
        return str(action[name]) if (name := self.text_field) else _json(action)

    def draw(self, rng: random.Random, words: str, legal: Sequence[Any] = ()) -> dict[str, Any]:
        """A random action. Its first field takes a `legal` value, if any are known. Texts come from `words`."""
        function = rng.choice(self.listed) if self.listed else None
        schema = function["parameters"] if function else self.schema
        action = _draw(schema, schema.get("$defs", {}), rng, words, _DEEPEST)
        if legal and action:
            action[next(iter(action))] = rng.choice(legal)
        return {"tool_name": function["name"], "arguments": action} if function else action


def _tidied(schema: Schema) -> Schema:
    """The schema without titles or `metadata`. Each field's type is inlined, since some templates follow no $ref."""
    named, fields = as_object(schema.get("$defs")), {}
    for name, given in as_object(schema.get("properties")).items():
        field = dict(as_object(given))
        field = as_object(named.get(str(field.pop("$ref", "")).rpartition("/")[2])) | field
        fields[name] = {key: value for key, value in field.items() if key != "title"}
    fields.pop("metadata", None)
    left_out = ("title",) if "$ref" in _json(fields) else ("title", "$defs")
    return {key: value for key, value in schema.items() if key not in left_out} | {
        "type": "object",
        "properties": fields,
    }


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _as_given(reply: str, name: str) -> dict[str, Any] | None:
    """The action, if the reply is nothing but its JSON. Prompts for ms-swift's client ask for that."""
    with suppress(ValueError, RecursionError):
        action = _DECODER.decode(reply.removeprefix("```").removeprefix("json").removesuffix("```"))
        if isinstance(action, dict) and action.keys() == {name} and isinstance(action[name], str):
            return action
    return None


def _last_object(reply: str, fields: Mapping[str, Any]) -> dict[str, Any]:
    """The last JSON object that names a field, or else the last of all. If it is broken, no draft replaces it."""
    found: dict[bool, dict[str, Any] | str] = {False: "it holds no JSON object"}
    end = 0
    for _ in range(_MOST_OBJECTS):
        if not (opener := _OBJECT.search(reply, end)):
            if isinstance(last := found[max(found)], str):
                raise IllegalMove(last)
            return last
        end = opener.end()
        try:
            value, end = _DECODER.raw_decode(reply, opener.start())
            json.dumps(value, allow_nan=False, ensure_ascii=False).encode()
        except (ValueError, RecursionError) as error:
            value, end = f"its JSON is not valid: {getattr(error, 'msg', error)}", max(end, getattr(error, "pos", 0))
        names = value if isinstance(value, dict) else re.findall(r'"(\w+)"', reply[opener.start() : end + 100])
        found[any(name in fields for name in names)] = value
    raise IllegalMove(f"it holds more than {_MOST_OBJECTS:,} JSON objects")


def _draw(schema: Any, named: Mapping[str, Any], rng: random.Random, words: str, depth: int) -> Any:
    if not (depth and isinstance(schema, dict)):
        return None
    if "$ref" in schema:
        return _draw(named.get(schema["$ref"].rpartition("/")[2]), named, rng, words, depth - 1)
    if kinds := [each for each in schema.get("anyOf") or schema.get("oneOf") or () if each != {"type": "null"}]:
        return _draw(rng.choice(kinds), named, rng, words, depth - 1)
    if values := [schema["const"]] if "const" in schema else schema.get("enum"):
        return rng.choice(values)
    match schema.get("type"):
        case "object":
            fields = schema.get("properties", {})
            names = schema.get("required") or list(fields)[:1]
            return {name: _draw(fields.get(name), named, rng, words, depth - 1) for name in names}
        case "array":
            count = min(schema.get("minItems", 1), 100)
            return [_draw(schema.get("items"), named, rng, words, depth - 1) for _ in range(count)]
        case "integer" | "number":
            low = int(schema.get("minimum", schema.get("exclusiveMinimum", -1) + 1))
            high = int(schema.get("maximum", schema.get("exclusiveMaximum", low + 4) - 1))
            return rng.randint(min(low, high), high)
        case "boolean":
            return rng.random() < 0.5
    return random_word(words, rng)[:40]  # an environment that quotes it would double it at each step
