"""Questions and their answers, made of a table's rows, checked, and kept for as long as the file stays the same."""

import hashlib
import json
import re
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any, NamedTuple

from mindgames.core import InputError
from mindgames.games.qa import answers, choices
from mindgames.games.qa.cells import Unanswerable, at, normal_name, parsed, text
from mindgames.games.qa.columns import HEAD, Columns, answers_of, choice_columns, columns_of, question_of
from mindgames.games.qa.options import LAYOUT, Comparison, QAOptions
from mindgames.games.qa.reading import read_letter, tidy
from mindgames.games.qa.tables import Record, records, version_of

MAX_ROWS = 2_000_000  # DAPO-Math-17k repeats its questions to 1.8 million rows
MAX_QUESTION_CHARS = 100_000
MAX_TOTAL_CHARS = 500_000_000
_KEPT = 64  # files, for a mix that draws from many in turn
_BANKS: dict[tuple[Any, ...], "Bank"] = {}
_READING = threading.Lock()
_DECIMAL_COMMA = re.compile(r"-?[\d.]++,\d++")
_YES_OR_NO = {"true": ("yes",), "false": ("no",)}


class Row(NamedTuple):
    question: str  # as it is asked, with its choices
    answer: str  # for a multiple choice, the letter
    choices: tuple[str, ...] = ()
    others: tuple[str, ...] = ()  # further answers that are accepted
    system: str = ""  # the file's own system message


@dataclass(frozen=True, slots=True)
class Bank:
    rows: tuple[Row, ...] = field(compare=False)  # `contents` is their digest, and is quicker to compare
    compare: Comparison
    contents: str


class _Draft(NamedTuple):
    """A row as the file gives it, before the whole file has settled what its answer means."""

    row: Row
    labels: tuple[str, ...] = ()  # the file's own, for the choices
    right_first: bool = False  # the right choice has a column of its own


def bank_of(options: QAOptions) -> Bank:
    key = (*version_of(options.file), options.compare, *(getattr(options, name) for name in LAYOUT))
    with _READING:
        _BANKS[key] = bank = _BANKS.pop(key, None) or _read(options)
        if len(_BANKS) > _KEPT:
            del _BANKS[next(iter(_BANKS))]
    return bank


def _read(options: QAOptions) -> Bank:
    filled = _filled(records(options.file, options.subset, options.split, options.column_names))
    if not (head := list(islice(filled, HEAD))):
        raise InputError(f"{options.file}: holds no questions")
    with _reported(str(options.file), options):
        columns = columns_of([record.cells for record in head], options)
    drafts, order = _drafts(chain(head, filled), columns, options)
    _refuse_parts(drafts, columns)
    compare = options.compare or _comparison(drafts)
    if options.answer_form and not any(draft.row.choices for draft in drafts):
        raise InputError(f"{options.file}: `answer_form` is for rows with choices; set `choices_column`")
    made = _with_choices(drafts, columns, options) if compare == "choice" else {draft: draft.row for draft in drafts}
    if not (rows := [made[draft] for draft in order if draft in made]):
        raise InputError(f"{options.file}: no row has an answer")
    digest = hashlib.sha256()
    for row in rows:
        further = [row.others, row.system] if row.others or row.system else []
        digest.update(json.dumps([row.question, row.answer, *further]).encode())
    if compare == "math" and all(row.answer.lower() in _YES_OR_NO for row in rows):  # as BoolQ's are
        rows = [row._replace(others=row.others + _YES_OR_NO[row.answer.lower()]) for row in rows]
    return Bank(tuple(rows), compare, f"{len(rows)} rows with the digest {digest.hexdigest()[:16]}")


@contextmanager
def _reported(where: str, options: QAOptions) -> Iterator[None]:
    try:
        yield
    except Unanswerable as problem:
        if not options.skip_unanswered:
            raise InputError(f"{where}: {problem}; skip_unanswered=true leaves such rows out") from None
    except ValueError as problem:
        raise InputError(f"{where}: {problem}") from None


def _filled(table: Iterable[Record]) -> Iterator[Record]:
    """The records with names in one spelling, less the empty rows and repeated headers that spreadsheets leave."""
    for record in table:
        cells = {normal_name(name): cell for name, cell in record.cells.items()}
        texts = ((name, normal_name(cell[:200]) if isinstance(cell, str) else cell) for name, cell in cells.items())
        if any(said not in (None, "", name) for name, said in texts):
            yield record._replace(cells=cells)


def _drafts(table: Iterable[Record], columns: Columns, options: QAOptions) -> tuple[dict[_Draft, str], list[_Draft]]:
    """Each different row with its first place, and all the rows in order. Repeats share their memory."""
    places, kept, order, size = dict[_Draft, str](), dict[_Draft, _Draft](), list[_Draft](), 0
    for count, record in enumerate(table, start=1):
        with _reported(record.where, options):
            draft = _draft(record, columns, options.compare)
            order.append(kept.setdefault(draft, draft))
            if order[-1] is draft:
                places[draft], row = record.where, draft.row
                size += sum(map(len, (row.question, row.answer, row.system, *row.choices, *row.others)))
        if count > MAX_ROWS or size > MAX_TOTAL_CHARS:
            raise InputError(f"{record.where}: past the limit of {MAX_ROWS:,} rows or {MAX_TOTAL_CHARS:,} characters")
    return places, order


def _draft(record: Record, columns: Columns, compare: Comparison | None) -> _Draft:
    system, question = question_of(record.cells, columns)
    names, given = choice_columns(record.cells, columns), answers_of(record.cells, columns)
    listed = [at(record.cells, name) for name in names]
    if right_first := columns.answer in names and len(names) > 1:
        if not given[0]:
            raise Unanswerable(f"{columns.answer!r} is empty or missing")
        given, listed = ["A"], _right_first(given[0], listed)
    fewest = 1 if len(names) == 1 else 2  # some revisions of MMLU-Pro have a few rows with one choice
    texts, labels = choices.listed(listed, fewest) if names else ([], [])
    as_math = compare in (None, "math") and not texts
    answer, *others = answers.accepted(given, columns.answer, as_math)
    if as_math and record.decimal_commas and _DECIMAL_COMMA.fullmatch(answer):
        advice = "write a point, or a space after a list's comma"
        raise ValueError(f"the comma in {answer!r} may be a decimal mark; {advice}")
    if len(system) + len(choices.shown(question, texts) if texts else question) > MAX_QUESTION_CHARS:
        raise ValueError(f"the question is longer than the limit of {MAX_QUESTION_CHARS:,} characters")
    return _Draft(Row(question, answer, tuple(texts), tuple(others), system), tuple(labels), right_first)


def _right_first(right: str, cells: list[Any]) -> list[str]:
    """The right choice, then the wrong ones. One that repeats the right choice would be marked wrong, so it goes."""
    one_list = len(cells) == 2 and isinstance(parsed(cells[1]), list)
    texts = [tidy(text(each, "choices")) for each in (parsed(cells[1]) if one_list else cells)]
    return [right, *(each for each in texts if each not in ("", tidy(right)))]


def _refuse_parts(drafts: dict[_Draft, str], columns: Columns) -> None:
    """Refuse lists of answers that look like the parts of one, since one root of two is a wrong answer."""
    lists = [draft for draft in drafts if draft.row.others and not (draft.row.choices or columns.answer_list)]
    doubtful = [draft for draft in lists if answers.look_like_parts([draft.row.answer, *draft.row.others])]
    if 2 * len(doubtful) > len(lists):
        row, where = doubtful[0].row, drafts[doubtful[0]]
        listed = str([row.answer, *row.others])[:80]
        raise InputError(f"{where}: {listed} may be the parts of one answer; {answers.LIST_ADVICE}")


def _comparison(drafts: dict[_Draft, str]) -> Comparison:
    """How the file's answers are compared. If most are letters they name choices, which the questions must list."""
    if any(draft.row.choices for draft in drafts):
        return "choice"
    letters = {draft: letter for draft in drafts if (letter := choices.letter_of(draft.row.answer, draft.row.question))}
    # A few small letters may well be `e`, `i` and a variable.
    if 2 * len(letters) <= len(drafts) or (len(letters) < 3 and all(each.row.answer.islower() for each in letters)):
        return "math"
    unlisted = [draft for draft, letter in letters.items() if letter not in choices.offered(draft.row.question)]
    if 2 * len(unlisted) > len(letters):
        raise InputError(
            f"{drafts[unlisted[0]]}: the answer is the letter {unlisted[0].row.answer!r}, but the question lists no "
            "such choice; set `choices_column`, or compare=text if the letter itself is the answer"
        )
    return "choice" if len(letters) == len(drafts) else "math"


def _with_choices(drafts: dict[_Draft, str], columns: Columns, options: QAOptions) -> dict[_Draft, Row]:
    """Each row with a letter for its answer, and with its choices in its question."""
    rows, keys = dict[_Draft, Row](), dict[_Draft, choices.Key]()
    for draft, where in drafts.items():
        with _reported(where, options):
            if (row := draft.row).others:
                raise Unanswerable("the answer names several choices, and a reply can name only one")
            if row.choices and not draft.right_first:
                if not (key := choices.key(where, row.answer, row.choices, draft.labels)).meanings:
                    raise Unanswerable(f"the answer {row.answer[:80]!r} names none of the choices, or several")
                keys[draft] = key
            elif not row.choices:
                if (letter := read_letter(row.answer, ())) is None or letter not in choices.offered(row.question):
                    problem = f"the question offers no choice {row.answer[:80]!r}, in a file of multiple choice"
                    raise Unanswerable(f"{problem}; give a letter, or set `choices_column`")
                row = row._replace(answer=letter)
            rows[draft] = row
    letters = choices.letters([*keys.values()], options.answer_form, columns.from_zero)
    for draft, letter in zip(keys, letters, strict=True):
        rows[draft] = draft.row._replace(answer=letter)
    counts = [len(row.choices or choices.offered(row.question)) for row in rows.values()]
    if max(counts, default=2) < 2:
        raise InputError(f"{options.file}: no row has more than one choice; compare=math asks without choices")
    shuffle = options.shuffle_choices
    if shuffle is None and choices.lopsided([row.answer for row in rows.values()], counts):
        shuffle = True
    if shuffle and not any(row.choices for row in rows.values()):
        cause = "" if options.shuffle_choices else "nearly every answer is the same letter, and "
        advice = "give them a column, or set shuffle_choices=false"
        raise InputError(f"{options.file}: {cause}choices within a question cannot be shuffled; {advice}")
    return {draft: _shown(row, shuffle, draft.right_first) if row.choices else row for draft, row in rows.items()}


def _shown(row: Row, shuffle: bool | None, right_first: bool) -> Row:
    texts, letter = choices.unlabelled(row.choices), row.answer
    if (right_first and shuffle is not False) or (shuffle and not choices.order_matters(row.question, texts)):
        texts, letter = choices.shuffled(row.question, texts, letter)
    return row._replace(question=choices.shown(row.question, texts), answer=letter, choices=tuple(texts))
