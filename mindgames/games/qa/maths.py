"""Whether an answer equals the right one. Plain numbers and words are settled here, and the rest by math-verify."""

import re
from decimal import Decimal

from mindgames.games.qa import workers
from mindgames.games.qa.reading import loosely, undelimited

_DIGITS = r"[-+]?(?:[1-9][0-9]{0,2}(?:,[0-9]{3})+|[0-9]+)(?:\.[0-9]+)?"
_NUMBER = re.compile(rf"{_DIGITS}(?:[eE][-+]?[0-9]{{1,3}})?")
_CHANGES_THE_NUMBER = r"(?:hundred|thousand|[mb]illion|trillion|dozen|percent|squared|cubed|factorial|\w+th|half|third)"
_WITH_UNIT = re.compile(rf"((?:\\?\$)?{_DIGITS}) (?!{_CHANGES_THE_NUMBER}s?\Z)[a-z]{{4,}}")
# math-verify reads letters as a product, by which `listen` is `silent`.
_WORDS = re.compile(r"(?:[^\W\d_]|[ '’.,&-])*?[^\W\d_]{3}(?:[^\W\d_]|[ '’.,&!?-])*+|no")
_SIGNS = str.maketrans({"−": "-", "×": "\\times ", "·": "\\cdot ", "π": "\\pi ", "∞": "\\infty ", "°": "^\\circ "})


def equal(gold: str, answer: str, seconds: float) -> bool | None:
    """None if math-verify ran out of time."""
    if loosely(gold) == loosely(answer):
        return True
    if _WORDS.fullmatch(loosely(gold)):
        return False
    gold, answer = _latex(gold), _latex(answer)
    if gold == answer or all(re.fullmatch(r"-?[0-9]+", each) for each in (gold, answer)):
        return gold == answer
    return workers.verify(gold, answer, seconds)


def _latex(text: str) -> str:
    text = undelimited(text).translate(_SIGNS)
    text = counted[1] if (counted := _WITH_UNIT.fullmatch(text)) else text
    text = re.sub(r"\\?\$|[€£¥]|\\[()]", "", text).strip().removesuffix(".")
    if not _NUMBER.fullmatch(text):
        return text
    number = f"{Decimal(text.replace(',', '')):f}"
    number = number.rstrip("0").removesuffix(".") if "." in number else number
    return "0" if number == "-0" else number
