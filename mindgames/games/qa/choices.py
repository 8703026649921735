"""Multiple choice: how files list the choices and name the right one."""

import ast
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from string import ascii_uppercase as LETTERS
from typing import Any, NamedTuple

from mindgames.core import InputError
from mindgames.games.qa.options import AnswerForm
from mindgames.games.qa.reading import loosely

_OFFERED = re.compile(r"\b[A-Z]\b|\b[a-z][).:]")
_UNASKED: tuple[AnswerForm, ...] = ("letter", "index", "text")  # a position looks like an index, so it must be named


class Key(NamedTuple):
    """A row's answer, and the letter that it means in each form that it can be read in."""

    where: str
    answer: str
    meanings: dict[AnswerForm, str]


def listed(cells: list[Any]) -> tuple[list[Any], list[Any]]:
    """The choices and any labels of theirs, from several cells or from one: a list, or ARC's `text` and `label`."""
    value = cells[0] if len(cells) == 1 else cells
    if isinstance(value, str):  # in a CSV file, as JSON or as pandas writes a list
        for read in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                value = read(value)
                break
    texts, labels = value, []
    if isinstance(value, dict):
        texts, labels = (value["text"], value.get("label", [])) if "text" in value else ([*value.values()], [*value])
    while len(cells) > 1 and texts and texts[-1] in ("", None):  # this row has fewer choices than there are columns
        texts = texts[:-1]
    if not (isinstance(texts, list) and isinstance(labels, list) and 2 <= len(texts) <= len(LETTERS)):
        raise ValueError(f'the choices must be a list of 2 to 26, such as ["red", "blue"], not {str(value)[:80]!r}')
    return texts, labels


def shown(question: str, texts: Sequence[str]) -> str:
    return "\n".join([question, "", *(f"{letter}. {text}" for letter, text in zip(LETTERS, texts, strict=False))])


def offered(question: str) -> list[str]:
    """The letters, from A on, of a question that lists its own choices."""
    found = {each[0].upper() for each in _OFFERED.findall(question)}
    return list(takewhile(found.__contains__, LETTERS))


def key(where: str, answer: str, texts: Sequence[str], labels: Sequence[str]) -> Key:
    numbers = [str(number) for number in range(len(texts) + 1)]
    forms: dict[AnswerForm, tuple[str, Sequence[str]]] = {
        "letter": (answer.upper().strip("()."), [label.upper() for label in labels] or list(LETTERS)),
        "index": (answer, [] if answer in labels else numbers),  # some of ARC's rows are labelled from 1
        "position": (answer, numbers[1:]),
        "text": (answer, texts) if answer in texts else (loosely(answer), list(map(loosely, texts))),
    }
    meanings = {
        form: LETTERS[names.index(name)] for form, (name, names) in forms.items() if name in names[: len(texts)]
    }
    return Key(where, answer, meanings)


def letters(keys: Sequence[Key], form: AnswerForm | None) -> list[str]:
    """`2` may be an index or a choice's text. A form that fits all of the file's rows settles which."""
    fitting = [each for each in _UNASKED if all(each in key.meanings for key in keys)]
    forms, found = [form] if form else fitting or _UNASKED, list[str]()
    for where, answer, meanings in keys:
        meant = {meanings[each] for each in forms if each in meanings}
        if len(meant) != 1:
            problem = f"could mean {' or '.join(sorted(meant))}" if meant else "names none of the choices"
            advice = "`answer_form` says whether it is a letter, an index (from 0), a position (from 1) or the text"
            raise InputError(f"{where}: the answer {answer[:80]!r} {problem}; {advice}")
        found += meant
    return found
