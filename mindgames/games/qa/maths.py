"""Whether an answer equals the right one. Plain numbers and words are settled here, and the rest by math-verify."""

import re
from decimal import Decimal
from fractions import Fraction

from mindgames.games.qa import workers
from mindgames.games.qa.reading import loosely, undelimited

_DIGITS = r"[-+]?(?:[1-9][0-9]{0,2}(?:,[0-9]{3})+|[0-9]+)(?:\.[0-9]+)?"
_NUMBER = re.compile(rf"{_DIGITS}(?:[eE][-+]?[0-9]{{1,3}})?")
_SCIENTIFIC = re.compile(rf"({_DIGITS}) *\\(?:times|cdot) *10\^(?:([0-9])|\{{([-+]?[0-9]{{1,3}})\}})")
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
    if _NUMBER.fullmatch(gold) and _NUMBER.fullmatch(answer):
        right, given = (Fraction(each.replace(",", "")) for each in (gold, answer))
        # Six decimal places, as in math-verify, but not so that every small number passes for 0.
        return abs(right - given) <= min(Fraction(5, 10**7), abs(right) / 10**5)
    return workers.verify(_written_out(gold), _written_out(answer), seconds)


def _latex(text: str) -> str:
    text = undelimited(text).translate(_SIGNS)
    text = counted[1] if (counted := _WITH_UNIT.fullmatch(text)) else text
    text = f"{power[1]}e{power[2] or power[3]}" if (power := _SCIENTIFIC.fullmatch(text)) else text
    return re.sub(r"\\?\$|[€£¥]|\\[()]", "", text).strip().removesuffix(".")


def _written_out(text: str) -> str:
    """In LaTeX the `e` of `1e5` is a factor."""
    return f"{Decimal(text.replace(',', '')):f}" if _NUMBER.fullmatch(text) else text
