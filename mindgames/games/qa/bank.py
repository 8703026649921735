"""Questions and their answers, made of a table's rows, checked, and kept for as long as the file stays the same."""

import hashlib
import json
import math
import re
import threading
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from itertools import chain
from typing import Any, NamedTuple

from mindgames.core import InputError
from mindgames.games.qa import choices
from mindgames.games.qa.options import LAYOUT, Comparison, QAOptions
from mindgames.games.qa.reading import MAX_ANSWER_CHARS, boxes, read_letter, spelling, tidy
from mindgames.games.qa.tables import Record, records, version_of

MAX_ROWS = 1_000_000
MAX_QUESTION_CHARS = 100_000
MAX_TOTAL_CHARS = 500_000_000
_KEPT = 64  # files, for a mix that draws from many in turn
_BANKS: dict[tuple[Any, ...], "Bank"] = {}
_READING = threading.Lock()
_AFTER_HASHES = re.compile(r"(?:\A|\s)####(?!#)([^\n]*+)\Z")
_SURELY_SPELT = re.compile(r"[A-Z]|-?\d[\d,./]*+")  # most answers, which are thus spared a trial reading
_DECIMAL_COMMA = re.compile(r"-?[\d.]++,\d++")


class Row(NamedTuple):
    question: str  # as it is asked, with its choices
    answer: str  # for a multiple choice, the letter
    choices: tuple[str, ...] = ()
    others: tuple[str, ...] = ()  # further answers that are accepted
    system: str = ""  # the file's own system message


@dataclass(frozen=True, slots=True)
class Bank:
    rows: tuple[Row, ...]
    compare: Comparison
    contents: str


class _Columns(NamedTuple):
    question: str
    answer: str
    choices: list[str]


class _Unanswered(ValueError):
    """The row has no answer that a reply could match."""


def bank_of(options: QAOptions) -> Bank:
    key = (*version_of(options.file), options.compare, *(getattr(options, name) for name in LAYOUT))
    with _READING:
        _BANKS[key] = bank = _BANKS.pop(key, None) or _read(options)
        if len(_BANKS) > _KEPT:
            del _BANKS[next(iter(_BANKS))]
    return bank


def _read(options: QAOptions) -> Bank:
    filled = _filled(records(options.file, options.subset, options.split))
    if (first := next(filled, None)) is None:
        raise InputError(f"{options.file}: holds no questions")
    columns = _columns(first, options)
    compare = options.compare or ("choice" if columns.choices else "math")
    if options.answer_form and not columns.choices:
        raise InputError(f"{options.file}: `answer_form` is for rows with choices; set `choices_column`")
    rows, keys, size = list[Row](), list[choices.Key](), 0
    for record in chain([first], filled):
        try:
            row, labels = _row(record, columns, compare)
        except _Unanswered as problem:
            if options.skip_unanswered:
                continue
            raise InputError(f"{record.where}: {problem}; skip_unanswered=true leaves such rows out") from None
        except ValueError as problem:
            raise InputError(f"{record.where}: {problem}") from None
        rows.append(row)
        size += len(row.question) + len(row.answer)
        if len(rows) > MAX_ROWS or size > MAX_TOTAL_CHARS:
            raise InputError(f"{record.where}: past the limit of {MAX_ROWS:,} rows or {MAX_TOTAL_CHARS:,} characters")
        if columns.choices:
            keys.append(choices.key(record.where, row.answer, row.choices, labels))
    if not rows:
        raise InputError(f"{options.file}: no row has an answer")
    if columns.choices:
        letters = choices.letters(keys, options.answer_form)
        rows = [row._replace(answer=letter) for row, letter in zip(rows, letters, strict=True)]
    digest = hashlib.sha256()
    for row in rows:
        digest.update(json.dumps([row.question, row.answer]).encode())
    return Bank(tuple(rows), compare, f"{len(rows)} rows with the digest {digest.hexdigest()[:16]}")


def _filled(table: Iterable[Record]) -> Iterator[Record]:
    """With names in one spelling, and without the empty rows and repeated headers that spreadsheets leave."""
    for record in table:
        cells = {_plain(name): cell for name, cell in record.cells.items()}
        texts = {name: _plain(cell) if isinstance(cell, str) else cell for name, cell in cells.items()}
        if any(text not in (None, "", name) for name, text in texts.items()):
            yield record._replace(cells=cells)


def _plain(name: str) -> str:
    return name.strip().lower()


def _columns(first: Record, options: QAOptions) -> _Columns:
    def find(option: str, given: str | None, *usual: str) -> str:
        names = [given] if given else usual
        if found := next((name for name in map(_plain, names) if name in first.cells), None):
            return found
        present = ", ".join(map(repr, first.cells))[:300]
        raise InputError(f"{options.file}: the first row has {present}, but no {names[0]!r}; set `{option}`")

    question = find("question_column", options.question_column, "question", "problem")
    answer = find("answer_column", options.answer_column, "answer", "answerKey", "solution")
    if options.compare not in (None, "choice"):
        if options.choices_column:
            raise InputError(f"{options.file}: `choices_column` is for compare=choice, not {options.compare}")
        return _Columns(question, answer, [])
    named = options.choices_column or ("choices" if first.cells.get("choices") else "")
    return _Columns(question, answer, [find("choices_column", name) for name in named.split(",") if name.strip()])


def _row(record: Record, columns: _Columns, compare: Comparison) -> tuple[Row, list[str]]:
    """The row, with its answer as the file gives it, and the file's own labels for its choices."""
    question = _text(record.cells.get(columns.question), columns.question)
    if not question:
        raise ValueError(f"{columns.question!r} is empty or missing")
    answer = _final_answer(_text(record.cells.get(columns.answer), columns.answer), columns.answer, compare)
    texts, labels = list[str](), list[str]()
    if columns.choices:
        listed = choices.listed([record.cells.get(name) for name in columns.choices])
        texts, labels = ([tidy(_text(each, "choices")) for each in part] for part in listed)
        question = choices.shown(question, texts)
    elif compare == "choice":
        letter = read_letter(answer, ())
        if not letter or letter not in choices.offered(question):
            raise ValueError(f"the question offers no choice {answer[:80]!r}; give a letter, or set `choices_column`")
        answer = letter
    elif compare == "math" and record.decimal_commas and _DECIMAL_COMMA.fullmatch(answer):
        raise ValueError(
            f"the comma in {answer!r} may be a decimal mark; write a point, or a space after a list's comma"
        )
    if len(question) > MAX_QUESTION_CHARS:
        raise ValueError(f"the question is longer than the limit of {MAX_QUESTION_CHARS:,} characters")
    return Row(question, answer, tuple(texts)), labels


def _text(cell: Any, column: str) -> str:
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return ""
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, int | float | Decimal):
        return f"{Decimal(str(cell)):f}".removesuffix(".0")  # pandas makes 18.0 of 18
    if not isinstance(cell, str):
        raise ValueError(f"{column!r} holds a {type(cell).__name__}, where text or a number belongs")
    cell.encode()  # JSON can spell half a character, which no record could hold
    return unicodedata.normalize("NFC", cell.replace("\r\n", "\n").replace("\r", "\n")).strip()


def _final_answer(text: str, column: str, compare: Comparison) -> str:
    """Of a worked solution, what follows GSM8K's `####` or lies in MATH's last box."""
    if hashes := _AFTER_HASHES.search(text, max(text.rfind("\n"), 0, len(text) - 2 * MAX_ANSWER_CHARS)):
        text = hashes[1]
    elif found := boxes(text):
        text = text[found[-1].inside]
    elif compare == "math" and ("\\boxed" in text or (column == "solution" and len(text.split()) > 5)):
        raise _Unanswered(f"{column!r} has no final answer in \\boxed{{}} or after ####")
    if not (answer := tidy(text)):
        raise _Unanswered(f"{column!r} is empty or missing")
    if len(answer) > MAX_ANSWER_CHARS:
        raise _Unanswered(f"the answer is longer than {MAX_ANSWER_CHARS:,} characters; put its result in \\boxed{{}}")
    if not (_SURELY_SPELT.fullmatch(answer) or spelling(answer)):
        raise _Unanswered(f"no reply could give the answer {answer[:80]!r}, since it holds a reply's own markers")
    return answer
