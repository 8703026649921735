"""The answers that a row accepts, out of a worked solution or a list."""

import re
from collections.abc import Sequence
from contextlib import suppress
from fractions import Fraction
from itertools import combinations
from typing import Any

from mindgames.games.qa.cells import Unanswerable, parsed, text
from mindgames.games.qa.options import AnswerList
from mindgames.games.qa.reading import MAX_ANSWER_CHARS, last_box, spelling, tidy

LIST_ADVICE = "answer_list=any accepts any one entry, answer_list=all wants them all"
_AFTER_HASHES = re.compile(r"(?:\A|\s)####(?!#)([^\n]*+)\Z")
_SURELY_SPELT = re.compile(r"[A-Z]|-?\d[\d,./]*+")  # most answers, which are thus spared a trial reading
_NUMBER = re.compile(r"-?[0-9]{1,30}(?:[./][0-9]{1,30})?")
_FRACTION = re.compile(r"\\[dt]?frac\{([0-9]++)\}\{([0-9]++)\}")
_WORD = re.compile(r"(?<![\\\w])[^\W\d_]{2}")
_MOST_COMPARED = 20


def entries(cell: Any, column: str, meaning: AnswerList | None) -> list[str]:
    """The texts in a cell: one, a list's, SQuAD's `text`, or TriviaQA's `value` and `aliases`."""
    if isinstance(cell, str) and meaning in ("any", "all") and is_saved_list(cell):
        cell = parsed(cell)
    if isinstance(cell, dict) and isinstance(aliases := cell.get("aliases"), list):
        cell = [cell.get("value"), *aliases]
    cell = _only_field(cell)
    texts = [text(_only_field(each), column) for each in (cell if isinstance(cell, list) else [cell])]
    return [", ".join(texts)] if meaning == "all" else list(dict.fromkeys(filter(None, texts))) or [""]


def _only_field(cell: Any) -> Any:
    """The one field of a mapping, besides a span's place. Any other field may say that the text is wrong."""
    fields = [each for name, each in cell.items() if name != "answer_start"] if isinstance(cell, dict) else []
    return fields[0] if len(fields) == 1 else cell


def is_saved_list(cell: Any) -> bool:
    """Whether a cell is a list of texts that was saved as text. `[1, 2]` is not, since it may be an interval."""
    listed = parsed(cell) if isinstance(cell, str) else None
    return isinstance(listed, list) and bool(listed) and all(isinstance(each, str) for each in listed)


def look_like_parts(texts: Sequence[str]) -> bool:
    """Whether two texts differ in value, as the roots 2 and 3 do. `0.5` and `1/2` are one answer, as are two names."""
    for one, other in combinations(texts[:_MOST_COMPARED], 2):
        ones, others = _numbers(one), _numbers(other)
        if _WORD.search(one) or _WORD.search(other):  # `1972` is also `14 December 1972`
            if not (set(ones) <= set(others) or set(others) <= set(ones)):
                return True
        elif ones != others or not (ones or one.casefold() == other.casefold()):
            return True
    return False


def _numbers(answer: str) -> list[Fraction]:
    with suppress(ZeroDivisionError):
        written = _FRACTION.sub(r"\1/\2", re.sub(r"(?<=\d),(?=\d{3}\b)", "", answer))
        return [Fraction(number) for number in _NUMBER.findall(written)]
    return []


def marked(solution: str) -> str | None:
    """A worked solution's final answer: in its last answer tag, after GSM8K's `####`, or in MATH's last box."""
    _, opener, rest = solution.rpartition("<answer>")
    if opener and "</answer>" in rest:
        inside = rest.partition("</answer>")[0]
        return marked(inside) or inside
    if hashes := _AFTER_HASHES.search(solution, max(solution.rfind("\n"), 0, len(solution) - 2 * MAX_ANSWER_CHARS)):
        return hashes[1]
    return last_box(solution)


def is_prose(solution: str) -> bool:
    return len(solution.split(maxsplit=5)) > 5


def accepted(texts: Sequence[str], column: str, as_math: bool) -> list[str]:
    """The final answer of each text. One alias that no reply could give does not spoil the others."""
    found, problems = list[str](), list[Unanswerable]()
    for each in texts:
        try:
            found.append(_final(each, column, as_math))
        except Unanswerable as problem:
            problems.append(problem)
    if not found:
        raise problems[0]
    return list(dict.fromkeys(found))


def _final(solution: str, column: str, as_math: bool) -> str:
    final = marked(solution)
    if final is None and as_math and ("\\boxed" in solution or (column == "solution" and is_prose(solution))):
        raise Unanswerable(f"{column!r} has no final answer in \\boxed{{}}, in <answer> or after ####")
    if not (answer := tidy(solution if final is None else final)):
        raise Unanswerable(f"{column!r} is empty or missing")
    if len(answer) > MAX_ANSWER_CHARS:
        raise Unanswerable(f"the answer is longer than {MAX_ANSWER_CHARS:,} characters; put its result in \\boxed{{}}")
    if not (_SURELY_SPELT.fullmatch(answer) or spelling(answer)):
        raise Unanswerable(f"no reply could give the answer {answer[:80]!r}, since it holds a reply's own markers")
    return answer
