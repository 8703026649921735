"""Which columns hold the question, its choices and its answer. What may be part of a question is never just dropped."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import takewhile
from string import ascii_lowercase
from typing import Any, NamedTuple

from mindgames.games.qa import answers, choices
from mindgames.games.qa.cells import Cells, Unanswerable, asked, at, is_empty, normal_name, parsed, text
from mindgames.games.qa.options import AnswerList, QAOptions

HEAD = 20  # rows by which the columns are chosen
_CHATS = ("prompt", "messages", "conversations", "query")
_QUESTIONS = ("question.stem", "question", "problem", "question_stem", "question_text", *_CHATS, "instruction", "input")
_STEMS = ("ctx", "goal", "sentence")  # HellaSwag's, PIQA's and WinoGrande's, which the choices complete
_PASSAGES = ("context", "article", "passage", "paragraph", "story", "narrative")
_BEFORE = ("instruction", "background", "scenario", "situation", *_PASSAGES, "table", "premise", "body")
_FINALS = ("final_answer", "reward_model.ground_truth", "ground_truth", "expected_answer", "correct_answer")
_ANSWERS = ("answer", "answerkey", "solution", *_FINALS, "answers", "golden_answers", "possible_answers", "target")
# With no choices to name, these would be the numbers of classes.
_KEYS = ("answer_index", "answer_idx", "correct_index", "correct_option", "correct", "cop", "label", "gold")
_LISTS = ("choices", "question.choices", "options", "answer_choices", "answer_options", "endings")
_HAS_PARTS = "is_multiple_answer"  # by which OlympiadBench says that a list holds the parts of one answer
_SERIES = re.compile(r"(.*?)_?([a-z]|[0-9]{1,2})")
_CHOICE = re.compile(r"|op|opt|option|choice|alternative|ending|sol|(?:mc_)?answer")
_WRONG = re.compile(r"(?:(?:incorrect|wrong)(?:_?(?:answer|choice|option))?|distractor)s?_?[0-9]*")
_MEDIA = re.compile(r"(?:image|img|picture|figure|diagram|audio|video)s?_?(?:[0-9]+|path|url|file)?")
_PLACEHOLDER = re.compile(r"<(?:image|img|audio|video)[ _]?[0-9]*>")
_PART = re.compile(rf"(?:.*_)?(?:{'|'.join(_BEFORE)}|input|text|code|document|setup|stem|history)s?")
_ASIDE = re.compile(
    "answer|solution|explan|rational|reason|steps|cot|thought|respon|output|hint|note|comment|feedback|support|revis"
    "|source|licen|title|topic|subject|categor|tag|keyword|skill|canary|origin|system|alias|accept"
)
_LABEL = re.compile(r"[A-Za-z_-]*+(?: [A-Za-z]++)?")  # a `context` of `algebra` only sorts the rows
_MAY_SORT = ("background", "scenario", "situation", "context", "table", "setup")


class Columns(NamedTuple):
    question: tuple[str, ...]
    answer: str
    choices: tuple[str, ...] | None  # None: those that each row has
    named: bool  # the user chose the question's columns, so nothing is added and no other column is doubted
    answer_list: AnswerList | None
    from_zero: bool = False  # something other than the answers says that they count the choices from 0


def columns_of(head: Sequence[Cells], options: QAOptions) -> Columns:
    """The file's columns, as its first rows show them."""
    if options.compare not in (None, "choice") and options.choices_column:
        raise ValueError(f"`choices_column` is for compare=choice, not {options.compare}")
    listed = _named(head, "choices_column", options.choices_column) if options.choices_column else None
    has_choices = bool(listed) or any(_choice_columns(cells, "") for cells in head)
    if options.question_column:
        question = _named(head, "question_column", options.question_column)
    else:
        question = (_usual(head, "question_column", _QUESTIONS + _STEMS * has_choices),)
    if options.answer_column:
        answer, *more = _named(head, "answer_column", options.answer_column)
        if more:
            raise ValueError("`answer_column` takes one column")
    else:
        answer = _answer_column(head, _KEYS if has_choices else ("label",) * (question[0] in _CHATS))
    columns = Columns(question, answer, listed, bool(options.question_column), _list_meaning(head, answer, options))
    if listed is None:
        columns = columns._replace(choices=None if _needs_choices(head, columns, options) else ())
    if not columns.named:
        _refuse_unused_prose(head, columns)
    first = choice_columns(head[0], columns)
    if not (first or options.compare in ("math", "text")):
        _refuse_unused_choices(head, columns)
    # MMLU and HellaSwag count from 0, which a few of their rows need not show. Nor can a row or two of any list.
    like_mmlu = len(first) == 1 and len(head) < (HEAD if {"subject", "endings"} & head[0].keys() else 3)
    numbered = bool(first) and first[0].endswith("0")
    return columns._replace(from_zero=like_mmlu or numbered or answer.endswith(("index", "idx")))


def question_of(cells: Cells, columns: Columns) -> tuple[str, str]:
    """The row's system message, and its question with the text that belongs to it."""
    parts = [asked(at(cells, name), name) for name in columns.question]
    system, question = ("\n\n".join(filter(None, each)) for each in zip(*parts, strict=True))
    name = columns.question[-1]
    if not question:
        raise ValueError(f"{name!r} is empty or missing")
    for other in ("system_prompt", "system") if name in _CHATS else ("system_prompt",):
        system = system or text(cells.get(other), other)
    known, doubtful, media = _neighbours(tuple(cells))
    if shown := next((each for each in media if cells[each] and not is_empty(parsed(cells[each]))), None):
        problem = f"the question comes with {shown!r}, and only text can be shown"
        if _PLACEHOLDER.search(question):
            raise Unanswerable(problem)
        if not columns.named:
            raise Unanswerable(f"{problem}; question_column={name} asks without it")
    if columns.named:
        return system, question
    before, after = list[str](), list[str]()
    for other in (*known, *doubtful):
        cell = cells[other]
        if other == columns.answer or is_empty(cell) or other == name or _adds_nothing(other, cell, question):
            continue
        paragraphs = cell if isinstance(cell, list) else [cell]
        if other in doubtful or any(isinstance(each, list | dict) for each in paragraphs):
            raise ValueError(_may_belong(other, name))
        (after if other == "input" else before).append(asked(cell, other)[1])
    return system, "\n\n".join([*before, question, *after])


def answers_of(cells: Cells, columns: Columns) -> list[str]:
    has_parts = str(cells.get(_HAS_PARTS)).lower() in ("true", "1")
    return answers.entries(at(cells, columns.answer), columns.answer, "all" if has_parts else columns.answer_list)


def choice_columns(cells: Cells, columns: Columns) -> tuple[str, ...]:
    return _choice_columns(cells, columns.answer) if columns.choices is None else columns.choices


def _choice_columns(cells: Cells, answer: str) -> tuple[str, ...]:
    if listed := next((name for name in _LISTS if not is_empty(parsed(at(cells, name)))), None):
        return (listed,)
    series, wrong = _choice_names(tuple(cells))
    if any(not is_empty(cells[name]) for name in series):
        return series
    wrong = tuple(name for name in wrong if not is_empty(cells[name]))
    # One `wrong_answer` beside `answer` is a pair of preferences.
    several = len(wrong) > 1 or any(isinstance(parsed(cells[name]), list) for name in wrong)
    return (answer, *wrong) if wrong and (several or answer.startswith("correct")) else ()


@lru_cache(maxsize=64)
def _choice_names(names: tuple[str, ...]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The columns that hold a choice each, and those that hold wrong answers."""
    series = next((found for stem, found in _series(names).items() if _CHOICE.fullmatch(stem)), ())
    return series, tuple(filter(_WRONG.fullmatch, names))


def _series(names: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """The runs of columns whose names end in a, b, c or 0, 1, 2 or 1, 2, 3, by their stem."""
    stems: dict[str, dict[str, str]] = {}
    for found in filter(None, map(_SERIES.fullmatch, names)):
        stems.setdefault(found[1], {})[found[2]] = found[0]
    return {
        stem: run
        for stem, ends in stems.items()
        for order in (range(1, 27), range(26), ascii_lowercase)
        if len(run := tuple(ends[end] for end in takewhile(ends.__contains__, map(str, order)))) > 1
    }


@lru_cache(maxsize=64)
def _neighbours(names: tuple[str, ...]) -> tuple[list[str], list[str], list[str]]:
    """By their names, the columns that belong to a question, those that may, and those that are not text."""
    known = [name for name in (*_BEFORE, "input") if name in names]
    doubtful = [name for name in names if _PART.fullmatch(name) and name not in known and not _ASIDE.search(name)]
    return known, doubtful, list(filter(_MEDIA.fullmatch, names))


def _adds_nothing(name: str, cell: Any, question: str) -> bool:
    """Whether a cell is only a label, is in the question already, or is the question again in some template."""
    if not isinstance(cell, str):
        return name not in (*_BEFORE, "input") and not isinstance(cell, list | dict)
    said, question = " ".join(text(cell, name).split()), " ".join(question.split())
    is_label = name in _MAY_SORT and bool(_LABEL.fullmatch(said))
    return is_label or f" {said} " in f" {question} " or (name not in _BEFORE and question in said)


def _may_belong(other: str, question: str) -> str:
    return (
        f"{other!r} may be part of the question; question_column={other},{question} joins the two, "
        f"and question_column={question} leaves it out"
    )


def _named(head: Sequence[Cells], option: str, given: str) -> tuple[str, ...]:
    parts = [given] if normal_name(given) in head[0] else given.split(",")  # a column's own name may hold a comma
    names = [normal_name(name) for name in parts if name.strip()]
    return tuple(_usual(head, option, (name,)) for name in names or [given])


def _usual(head: Sequence[Cells], option: str, names: Sequence[str]) -> str:
    """The first of these columns that holds anything, or else the first that is there."""
    filled = (name for name in names if any(not is_empty(at(cells, name)) for cells in head))
    if found := next(filled, None) or next((name for name in names if name in head[0]), None):
        return found
    present, wanted = ", ".join(map(repr, head[0]))[:300], "question" if names[0] == _QUESTIONS[0] else names[0]
    advice = f"set `{option}`, or `column_names` if a CSV file has no line of names"
    raise ValueError(f"the first row has {present}, but no {wanted!r}; {advice}")


def _answer_column(head: Sequence[Cells], further: tuple[str, ...]) -> str:
    name = _usual(head, "answer_column", _ANSWERS + further)
    if name.endswith("answers") and (key := next((each for each in _KEYS if each in head[0]), None)):
        advice = f"choices_column={name} with answer_column={key} shows them, and answer_column={name} accepts each"
        raise ValueError(f"{name!r} may hold choices; {advice}")
    if name in ("answer", "solution") and any(_is_working(cells.get(name), name) for cells in head):
        with suppress(ValueError):
            return _usual(head, "answer_column", _FINALS + further * (name == "solution"))
    return name


def _is_working(cell: Any, name: str) -> bool:
    if isinstance(cell, str):
        return answers.is_prose(cell) and answers.marked(cell) is None
    return isinstance(cell, list) and name == "solution"


def _list_meaning(head: Sequence[Cells], answer: str, options: QAOptions) -> AnswerList | None:
    if options.answer_list:
        return options.answer_list
    if _HAS_PARTS in head[0]:
        return "any"
    if not all(answers.is_saved_list(at(cells, answer)) for cells in head):
        return None
    lists = [parsed(at(cells, answer)) for cells in head]
    if answer.endswith(("answers", *_FINALS)) and not any(map(answers.look_like_parts, lists)):
        return "any"
    advice = f"{answers.LIST_ADVICE}, and answer_list=text wants that very text"
    raise ValueError(f"{answer!r} holds lists written as text; {advice}")


def _keys(head: Sequence[Cells], columns: Columns) -> list[tuple[Cells, str, str]]:
    """Each row with its question and its answer. A row that cannot be read is reported later, with its place."""
    found = []
    for cells in head:
        with suppress(ValueError):
            key = answers_of(cells, columns)[0]
            found.append((cells, question_of(cells, columns)[1], (answers.marked(key) or key).strip()))
    return found


def _needs_choices(head: Sequence[Cells], columns: Columns, options: QAOptions) -> bool:
    """False if the user wants open questions, or the columns that look like choices only repeat the question."""
    repeats, pointers = [], []
    for cells, question, key in _keys(head, columns):
        if not (names := _choice_columns(cells, columns.answer)):
            continue
        try:
            texts, labels = choices.listed([at(cells, name) for name in names])
        except ValueError:
            return options.compare in (None, "choice")
        letter = choices.letter_of(key, question)
        operands = len(names[0]) == 1 and not letter and all(re.fullmatch(r"[-\d.]+", each) for each in texts)
        listed = names[0] not in _LISTS[:2] and (operands or letter in choices.offered(question))
        repeats.append(listed and all(each in " ".join(question.split()) for each in texts))
        meanings = choices.key("", key, texts, labels).meanings
        pointers.append(bool(meanings) and "text" not in meanings and letter not in choices.offered(question))
    if repeats and all(repeats):
        return False
    if options.compare in ("math", "text") and pointers and all(pointers):
        raise ValueError(f"the answers name choices, which compare={options.compare} would not show; leave it unset")
    return options.compare in (None, "choice")


def _unused(cells: Cells, columns: Columns) -> list[str]:
    used = {name.partition(".")[0] for name in (*columns.question, columns.answer, *choice_columns(cells, columns))}
    return [name for name in cells if name not in used]


def _refuse_unused_prose(head: Sequence[Cells], columns: Columns) -> None:
    """Refuse an unused column of sentences that stand before the question, or hold the numbers that it lacks."""
    rows, order, name = _keys(head, columns), list(head[0]), columns.question[0].partition(".")[0]

    def belongs(other: str, cells: Cells, question: str, key: str) -> bool:
        said = cells.get(other)
        if not (isinstance(said, str) and len(said.split()) > 3) or _adds_nothing(other, said, question):
            return False
        if name in order and order.index(other) < order.index(name) and said.rstrip().endswith((".", "?", "!", ":")):
            return True
        numbers = re.findall(r"\d+", said)
        return bool(numbers) and key[:1].isdigit() and key not in numbers and not re.search(r"\d", question)

    for other in _unused(head[0], columns):
        if not _ASIDE.search(other) and 2 * sum(belongs(other, *row) for row in rows) > len(head):
            raise ValueError(_may_belong(other, columns.question[0]))


def _refuse_unused_choices(head: Sequence[Cells], columns: Columns) -> None:
    """Refuse an unused list, or run of columns, in which every answer would name an entry."""
    rows, unused = _keys(head, columns), _unused(head[0], columns)
    runs = [run for stem, run in _series(unused).items() if stem]

    def fits(names: Sequence[str], cells: Cells, question: str, key: str) -> bool:
        with suppress(ValueError):
            texts, labels = choices.listed([cells.get(name) for name in names])
            meanings = choices.key("", key, texts, labels).meanings
            are_aliases = (columns.answer, names[0]) == ("answer", "answers") and "text" in meanings
            return bool(meanings) and not are_aliases and not all(each in question for each in texts)
        return False

    for names in (*runs, *([name] for name in unused)):
        if rows and (names[0] == "answers" or not _ASIDE.search(names[0])) and all(fits(names, *row) for row in rows):
            given = ",".join(names)
            advice = f"choices_column={given} shows them, and compare=math does not"
            raise ValueError(f"{given!r} may hold choices; {advice}")
