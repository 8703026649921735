"""What one cell of a row holds: text, a list, nested fields or a chat."""

import ast
import json
import math
import re
import unicodedata
from contextlib import suppress
from decimal import Decimal
from typing import Any

Cells = dict[str, Any]

_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\"""")
_QUOTED_LIST = re.compile(rf"\[(?:\s*+(?:{_QUOTED.pattern})\s*+,?)++\s*+\]")
_CHAT = re.compile(r"""\s*+\[\s*+\{\s*+["'](?:role|content|from)["']""")
_ROLES = {"human": "user", "gpt": "assistant", "developer": "system"}


class Unanswerable(ValueError):
    """No reply could be right: the row has no usable answer, or cannot be shown whole."""


def normal_name(name: str) -> str:
    """The one spelling of `Correct Answer` and `correct_answer`."""
    return "_".join(name.lower().split())


def at(cells: Cells, name: str) -> Any:
    """The cell of that name, or else what a path such as `prompt.0.content` leads to. None if there is neither."""
    if name in cells or "." not in name:
        return cells.get(name)
    column, *steps = name.split(".")
    value = cells.get(column)
    for step in steps:
        value = parsed(value)
        if isinstance(value, dict):
            value = next((inner for key, inner in value.items() if normal_name(str(key)) == step), None)
        elif isinstance(value, list) and re.fullmatch(r"-?[0-9]{1,9}", step) and -len(value) <= int(step) < len(value):
            value = value[int(step)]
        else:
            return None
    return value


def is_empty(cell: Any) -> bool:
    if isinstance(cell, str):
        return not cell.strip()
    return cell in (None, [], {}) or (isinstance(cell, float) and math.isnan(cell))


def parsed(cell: Any) -> Any:
    """A list or a mapping that was saved as text, as in a CSV file: in JSON, or as pandas or NumPy writes it."""
    if not (isinstance(cell, str) and (saved := cell.strip()).startswith(("[", "{"))):
        return cell
    # NumPy puts no commas between items, and Python would run such strings together.
    listing = f"[{','.join(_QUOTED.findall(saved))}]" if _QUOTED_LIST.fullmatch(saved) else saved
    for read in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return read(listing)
    return cell


def text(cell: Any, column: str) -> str:
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return ""
    if isinstance(cell, str):
        cell.encode()  # JSON can spell half a character, which no record could hold
        return unicodedata.normalize("NFC", cell.replace("\r\n", "\n").replace("\r", "\n")).strip()
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, int | float | Decimal):
        return f"{Decimal(str(cell)):f}".removesuffix(".0")  # pandas makes 18.0 of 18
    field = f"; name a field of it, as in {column}.{next(iter(cell))}"[:120] if isinstance(cell, dict) and cell else ""
    raise ValueError(f"{column!r} holds a {type(cell).__name__}, where text or a number belongs{field}")


def asked(cell: Any, column: str) -> tuple[str, str]:
    """The system message, if there is one, and the question, from text, a list of paragraphs or a chat."""
    if isinstance(cell, str) and _CHAT.match(cell):
        cell = parsed(cell)
    if not isinstance(cell, list):
        return "", text(cell, column)
    if not all(isinstance(each, dict) for each in cell):
        return "", "\n\n".join(text(each, column) for each in cell)
    messages = [_message(each, column) for each in cell]
    turns = [(role, said) for role, said in messages if role != "system"]
    while turns and turns[-1][0] != "user":  # what follows the last question gives its answer away
        turns.pop()
    question = turns[0][1] if len(turns) == 1 else "\n\n".join(f"{role.title()}: {said}" for role, said in turns)
    return "\n\n".join(said for role, said in messages if role == "system"), question


def _message(message: Cells, column: str) -> tuple[str, str]:
    role, content = message.get("role", message.get("from")), message.get("content", message.get("value"))
    if not isinstance(role, str):
        raise ValueError(f"{column!r} is neither text nor a chat; name a field of it, as in {column}.0.text")
    if isinstance(content, list):
        if not all(isinstance(part, dict) and part.get("type", "text") == "text" for part in content):
            raise Unanswerable(f"{column!r} holds more than text, and only text can be shown")
        content = "\n".join(text(part.get("text"), column) for part in content)
    return _ROLES.get(role.lower(), role.lower()), text(content, column)
