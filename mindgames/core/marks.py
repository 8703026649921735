"""The marks that set an answer apart from the words round it: tags, boxes and JSON."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

_JSON_TEXT = r'[^{}"\\]++|"(?:[^"\\]++|\\.)*+"'
_MARK = re.compile(
    # A stop string may take a tag's end.
    r"< ?(?P<name>answer|action|move)(?: [^<>]{0,80})?>(?P<tag>(?:(?!< ?/? ?(?P=name)\b).)*+)(?:< ?/ ?\w++ ?>)?"
    r"|\\(?:boxed|fbox) ?\{|\\boxed (?P<bare>-?[\w.]*\w)"
    rf"|(?P<json>\{{(?=\s*+\")(?:{_JSON_TEXT}|\{{(?:{_JSON_TEXT})*+\}})*+\}})",
    re.IGNORECASE | re.DOTALL,
)
_BRACE = re.compile(r"\\.|[{}]")
_MOVE_KEYS = ("action", "move", "final_answer", "answer")

FromJson = Callable[[str, dict[str, Any]], str]
"""Words a move, given the field that names it and all of the object's fields."""


class Mark(NamedTuple):
    start: int
    end: int
    kind: Literal["tag", "box", "json"]
    inside: str | None  # None in a box that is left open


def marks(text: str, from_json: FromJson | None = None) -> Iterator[Mark]:
    """The outermost ones, in order."""
    end, closing = 0, _closing_braces(text) if "box" in text else {}
    while found := _MARK.search(text, end):
        start, end = found.span()
        if found["name"]:
            yield Mark(start, end, "tag", found["tag"])
        elif found["json"]:
            if (move := _json_move(found["json"], from_json)) != "" or from_json:  # other JSON may be an answer itself
                yield Mark(start, end, "json", move)
        elif (close := closing.get(end - 1)) and not found["bare"]:
            yield Mark(start, close + 1, "box", text[end:close])
            end = close + 1
        else:
            yield Mark(start, end, "box", found["bare"])


def _closing_braces(text: str) -> dict[int, int]:
    opened, closing = list[int](), {}
    for brace in _BRACE.finditer(text):
        if brace[0] == "{":
            opened.append(brace.start())
        elif brace[0] == "}" and opened:
            closing[opened.pop()] = brace.start()
    return closing


def _json_move(text: str, from_json: FromJson | None) -> str | None:
    def within(data: dict[str, Any], keys: tuple[str, ...]) -> str:
        fields = {key.lower(): value for key, value in data.items()}
        move = next((fields[key] for key in keys if key in fields), "")
        if isinstance(move, dict):
            return within(move, (*keys, "type"))
        if move != "":
            return from_json(str(move), fields) if from_json else str(move)
        return next(filter(None, (within(each, keys) for each in fields.values() if isinstance(each, dict))), "")

    try:
        return within(json.loads(text, strict=False), _MOVE_KEYS)
    except (ValueError, RecursionError):
        return None
