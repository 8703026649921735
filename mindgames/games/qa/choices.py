"""Multiple choice: how files list the choices and name the right one."""

import hashlib
import json
import math
import re
from collections import Counter
from collections.abc import Sequence
from itertools import takewhile
from string import ascii_uppercase as LETTERS
from typing import Any, NamedTuple

from mindgames.core import InputError
from mindgames.games.qa.cells import is_empty, parsed, text
from mindgames.games.qa.options import AnswerForm
from mindgames.games.qa.reading import loosely, tidy

_OFFERED = re.compile(r"\b[A-Z]\b|\b[a-z] ?[).:]", re.ASCII)  # Chinese puts no space before a letter
_BARE_LETTER = re.compile(r"\(?([A-Ja-j])[).]?")
_LABELLED = re.compile(r"\(?([A-Za-z])(?: ?\)|[.:] ) ?(.+)")
_CROSS_REFERENCE = re.compile(r"\b(?i:above|neither|both|(?:all|none) of)\b|\b[A-J]\)?(?:,| and| or| &) \(?[A-J]\b")
_UNASKED: tuple[AnswerForm, ...] = ("letter", "index", "text")


class Key(NamedTuple):
    """A row's answer, and the letter that it means in each form that it can be read in."""

    where: str
    answer: str
    meanings: dict[AnswerForm, str]


def listed(cells: list[Any], fewest: int = 2) -> tuple[list[str], list[str]]:
    """The choices and any labels of theirs, from a cell for each or from one cell with all."""
    value = parsed(cells[0]) if len(cells) == 1 else cells
    texts, labels = _split(value) if isinstance(value, str) else value, []
    if isinstance(value, dict):
        texts, labels = (value["text"], value.get("label", [])) if "text" in value else ([*value.values()], [*value])
    elif isinstance(value, list) and all(isinstance(each, dict) for each in value):
        texts = [each.get("text", each.get("value", each)) for each in value]
        labels = [each[name] for each in value for name in ("label", "key") if name in each]
    while isinstance(texts, list) and texts and is_empty(texts[-1]) and (len(cells) > 1 or texts[-1] is None):
        texts = texts[:-1]  # this row has fewer choices than others
    if not (isinstance(texts, list) and isinstance(labels, list) and fewest <= len(texts) <= len(LETTERS)):
        problem = f'the choices must be a list of 2 to 26, such as ["red", "blue"], not {str(value)[:80]!r}'
        raise ValueError(f"{problem}; compare=math asks without choices")
    return [tidy(text(each, "choices")) for each in texts], [tidy(text(each, "choices")) for each in labels]


def _split(line: str) -> list[str]:
    """`A) 3 B) 4`, or MathQA's `a ) 3 , b ) 4`, cut before each label."""
    first = _LABELLED.match(line := tidy(line))
    if not first or first[1] not in "Aa":
        return []
    starts = [0]
    for letter in LETTERS[1:] if first[1] == "A" else LETTERS[1:].lower():
        label = line[: first.start(2)].strip().replace(first[1], letter)
        if (start := line.find(f" {label}", starts[-1])) < 0:
            break
        starts.append(start)
    if len(starts) == 1:
        return []
    return [line[start:end].strip(" ,;") for start, end in zip(starts, [*starts[1:], None], strict=True)]


def unlabelled(texts: Sequence[str]) -> list[str]:
    """The choices without the letters that a file such as AQuA puts before them, as in `A)21`."""
    found = [each for each in map(_LABELLED.fullmatch, texts) if each]
    in_order = "".join(each[1] for each in found).upper() == LETTERS[: len(texts)]
    return [each[2] for each in found] if in_order else list(texts)


def letter_of(answer: str, question: str) -> str | None:
    """The letter of an answer such as `B` or `(b)`, or `B. Paris` if the question has that line."""
    found = _BARE_LETTER.fullmatch(answer) or _LABELLED.fullmatch(answer)
    return found[1].upper() if found and (found.re is _BARE_LETTER or answer in question) else None


def shown(question: str, texts: Sequence[str]) -> str:
    return "\n".join([question, "", *(f"{letter}. {text}" for letter, text in zip(LETTERS, texts, strict=False))])


def offered(question: str) -> list[str]:
    """The letters, from A on, of a question that lists its own choices."""
    found = {each[0].upper() for each in _OFFERED.findall(question)}
    return list(takewhile(found.__contains__, LETTERS)) if "B" in found else []  # one `A` is an article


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
    if "text" not in meanings:  # the answer or the choices may have a letter in front, as in `B. Paris`
        bare, labelled = unlabelled(texts), _LABELLED.fullmatch(answer)
        if labelled and (labelled[1].upper(), labelled[2]) in zip(LETTERS, bare, strict=False):
            meanings["text"] = labelled[1].upper()
        elif answer in bare:
            meanings["text"] = LETTERS[bare.index(answer)]
    return Key(where, answer, meanings)


def letters(keys: Sequence[Key], form: AnswerForm | None, from_zero: bool) -> list[str]:
    """Each row's letter. `2` may be an index, a position or a choice's text; a form that fits all rows settles it."""

    def fitting(*forms: AnswerForm) -> list[AnswerForm]:
        return [each for each in forms if all(each in key.meanings for key in keys)]

    from_zero = from_zero or any(key.answer == "0" for key in keys)
    forms = [form] if form else fitting(*_UNASKED) or (not from_zero and fitting("position")) or _UNASKED
    found = list[str]()
    for where, answer, meanings in keys:
        meant = {meanings[each] for each in forms if each in meanings}
        problem = f"could mean {' or '.join(sorted(meant))}" if meant else "names none of the choices"
        if not (form or from_zero) and [each for each in forms if each in meanings] == ["index"]:
            meant, problem = set(), "may count from 0 or from 1, since no answer is 0"
        if len(meant) != 1:
            advice = "`answer_form` says whether it is a letter, an index (from 0), a position (from 1) or the text"
            raise InputError(f"{where}: the answer {answer[:80]!r} {problem}; {advice}")
        found += meant
    return found


def lopsided(keys: Sequence[str], counts: Sequence[int]) -> bool:
    """Whether nine keys in ten are one letter, in too many rows for chance. A model would learn just that letter."""
    most = max(Counter(keys).values(), default=0)
    return most >= 0.9 * len(keys) > 0 and (most - 1) * math.log(sum(counts) / len(counts)) > math.log(1000)


def order_matters(question: str, texts: Sequence[str]) -> bool:
    """Whether the choices refer to each other, or the question lists them too."""
    listed_too = len(offered(question)) >= len(texts) and all(each in tidy(question) for each in texts)
    return listed_too or any(map(_CROSS_REFERENCE.search, texts))


def shuffled(question: str, texts: Sequence[str], letter: str) -> tuple[list[str], str]:
    """The choices and the right one's letter, in an order that depends on the row's words and on nothing else."""
    digests = [hashlib.sha256(json.dumps([question, each, sorted(texts)]).encode()).digest() for each in texts]
    order = sorted(range(len(texts)), key=digests.__getitem__)
    return [texts[place] for place in order], LETTERS[order.index(LETTERS.index(letter))]
