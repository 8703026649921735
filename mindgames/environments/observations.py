"""What a model is shown of an OpenEnv observation. Its metadata is for the record, and may give the answer away."""

import json
import re
from typing import Any

from mindgames.core import InputError
from mindgames.core.errors import unknown
from mindgames.core.tools import Schema
from mindgames.environments.base import as_object

Fields = dict[str, Any]


def shown_fields(observation: Fields, show: str | None) -> Fields:
    """The fields that the model sees. `show` names them, as in `board,metadata.question`; unset, all but metadata."""
    if not show:
        return {name: value for name, value in observation.items() if value is not None and name != "metadata"}
    found = {}
    for path in _paths(show):
        value: Any = observation
        for name in path:
            value = as_object(value).get(name)
        if value is not None:
            found[path[-1]] = value
    return found


def check_opening(observation: Fields, schema: Schema, show: str | None, has_rules: bool) -> None:
    """Refuse an unknown field in `show`, and an opening that shows nothing: the model would be scored all the same."""
    known = as_object(schema.get("properties")) | observation
    for name, *_ in _paths(show or ""):
        if known and name not in known:
            raise InputError(f"show: {unknown('field', name, known)}")
    hidden = [f"metadata.{name}" for name in as_object(observation.get("metadata"))]
    if hidden and not (has_rules or shown_fields(observation, show)):
        names = ", ".join([*shown_fields(observation, None), *hidden][:20])
        cure = f"name those that the model may see with the option show, from {names}; or set system_prompt"
        raise InputError(f"no field of the first observation is shown, since metadata may hold the answer; {cure}")


def as_text(fields: Fields) -> str:
    if len(fields) == 1 and isinstance(only := next(iter(fields.values())), str):
        return only
    return "\n".join(_line(name, value) for name, value in fields.items())


def legend(fields: Fields, schema: Schema) -> list[str]:
    """What the schema says of each field, in its own description or on a line of the class's docstring."""
    in_docstring = dict(re.findall(r"^ +(\w+): (.+(?:\n {5,}\S.*)*)", str(schema.get("description")), re.MULTILINE))
    properties = as_object(schema.get("properties"))
    about = {name: as_object(properties.get(name)).get("description") or in_docstring.get(name) for name in fields}
    return [f"- {name}: {' '.join(str(words).split())}" for name, words in about.items() if words]


def call_result(observation: Fields) -> Fields:
    """The fields of an observation in MCP's style, with the result as plain text."""
    fields = {name: value for name, value in observation.items() if name != "tool_name"}
    if error := as_object(fields.get("error")):
        return fields | {"error": None, "result": f"Error: {error.get('message')}"}
    if isinstance(parts := as_object(fields.get("result")).get("content"), list):
        texts = (part.get("text", f"[{part.get('type')}]") for part in map(as_object, parts))
        fields["result"] = "\n".join(map(str, texts))
    return fields


def _paths(show: str) -> list[list[str]]:
    return [name.split(".") for name in show.replace(",", " ").split()]


def _line(name: str, value: Any) -> str:
    """One field as text. A list of lists gets a line for each row, so that a board keeps its shape."""
    is_board = isinstance(value, list) and value and all(isinstance(row, list) for row in value)
    rows = [json.dumps(row, ensure_ascii=False) for row in (value if is_board and len(value) > 1 else [value])]
    text = value if isinstance(value, str) else "\n".join(rows)
    return f"{name}:\n{text}" if "\n" in text else f"{name}: {text}"
