"""An action whose form is a JSON schema: how it is offered, read from a reply, and drawn by chance."""

import json
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mindgames.core import IllegalMove, tool_call
from mindgames.core.calls import read_calls
from mindgames.core.dialogue import call_fault
from mindgames.core.task import random_word
from mindgames.core.tools import Schema

TOOL = "step"
_MOST_OBJECTS = 200  # that are tried in one reply
_DEEPEST = 6
_DECODER = json.JSONDecoder()


@dataclass(frozen=True, slots=True)
class Actions:
    schema: Schema
    as_tool: bool

    @staticmethod
    def of(schema: Schema, form: str | None) -> "Actions":
        """Unless a `form` is asked for, an action that is one free text is the reply itself, and any other a call."""
        fields = {name: field for name, field in schema.get("properties", {}).items() if name != "metadata"}
        own = {key: value for key, value in schema.items() if key != "title"} | {"type": "object", "properties": fields}
        as_text = Actions(own, as_tool=False)
        return as_text if form == "text" or (not form and as_text.is_free_text) else Actions(own, as_tool=True)

    @property
    def only_field(self) -> str | None:
        names = list(self.schema["properties"])
        return names[0] if len(names) == 1 else None

    @property
    def is_free_text(self) -> bool:
        field = self.schema["properties"].get(self.only_field, {})
        return field.get("type") == "string" and "enum" not in field

    def tools(self) -> list[Schema]:
        parameters = {key: value for key, value in self.schema.items() if key != "description"}
        function = {"name": TOOL, "description": self.schema.get("description", "Act."), "parameters": parameters}
        return [{"type": "function", "function": function}] if self.as_tool else []

    def instructions(self) -> str:
        if self.as_tool:
            return f"You act in an environment. Make one call of `{TOOL}` in each reply, until the episode is over."
        if self.is_free_text:
            about = self.schema["properties"][self.only_field].get("description", "")
            return f"You act in an environment. Your whole reply is sent as its `{self.only_field}`. {about}".strip()
        schema = json.dumps(self.schema, ensure_ascii=False)
        return f"You act in an environment. End each reply with one action, as a JSON object of this schema:\n{schema}"

    def read(self, reply: str) -> dict[str, Any]:
        """Only a reply's first call is made, so that the limit on steps holds."""
        if self.as_tool:
            calls = read_calls(reply)
            if fault := call_fault(calls[0], [TOOL]) if calls else f"it does not call `{TOOL}`":
                raise IllegalMove(fault)
            return calls[0].arguments
        found = _last_object(reply)
        if self.is_free_text and not (found and found.keys() == {self.only_field}):
            return {str(self.only_field): reply}
        if found is None:
            raise IllegalMove("it holds no JSON object")
        return found

    def spell(self, action: Mapping[str, Any]) -> str:
        if self.as_tool:
            return tool_call(TOOL, **action)
        return str(action[str(self.only_field)]) if self.is_free_text else json.dumps(action, ensure_ascii=False)

    def draw(self, rng: random.Random, words: str, legal: Sequence[Any] = ()) -> dict[str, Any]:
        """One of the `legal` values for the first field, where they are known. Texts are among the `words`."""
        action = _draw(self.schema, self.schema.get("$defs", {}), rng, words, _DEEPEST)
        if legal and action:
            action[next(iter(action))] = rng.choice(legal)
        return action


def _last_object(reply: str) -> dict[str, Any] | None:
    found, place = None, 0
    for _ in range(_MOST_OBJECTS):
        if (place := reply.find("{", place)) < 0:
            return found
        try:
            value, end = _DECODER.raw_decode(reply, place)
            json.dumps(value, allow_nan=False)
            found, place = value, end
        except (ValueError, RecursionError):
            place += 1
    return None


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
    return random_word(words, rng)
