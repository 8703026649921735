"""Whether an answer equals the right one. Words, codes, units and plain numbers are settled here, the rest by workers.

math-verify takes whatever it is given for algebra, by which `listen` is `silent` and a date is a difference.
"""

import re
import time
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction

from mindgames.games.qa import units, workers
from mindgames.games.qa.notation import plain, without_commas

_NUMBER = re.compile(
    r"([-+]?(?:[0-9]++(?:\.[0-9]++)?|\.[0-9]++))(?:(?:[eE]| *\\(?:times|cdot) *10\^\{?)([-+]?[0-9]{1,3})\}?)?"
)
_WORDS = re.compile(
    r"(?=.*[^\W\d_]{3})(?!sqrt|infinity$|[A-Z]{3} [0-9])[^\W\d_](?:[^\W\d_]| [0-9]++|[ '.,&!?-])*+|(?i:no)"
)
_CODE = re.compile(
    r"\+?[0-9]++(?: ?-+ ?[0-9]++)++|[0-9]++(?:(?:\.[0-9]++){2,}+|(?:/[0-9]++){2,}+)|0[0-9]++/[0-9]++"  # date or version
    r"|(?=.*[A-Z]{2})\w[\w.#-]*+|[0-9]++[A-Z]"  # identifier
    r"|(?=\(?[A-Z].*[A-Z]|[A-Z][a-z])(?:[A-Z][a-z]?|[ ()]|_?[0-9])++(?:\^[0-9]?[-+])?"  # chemical formula
    r"|[0-9]++ (?!(?:and|or) |sqrt)[a-zA-Z][a-zA-Z ]*+[0-9]++"  # as in `3 remainder 2`
    r"|.*(?:(?<![\\a-zA-Z])(?!sqrt|(?<=[0-9])[eE][0-9])[a-zA-Z]++[0-9]|\\[bp]?mod).*"  # algebra has no `H2` or `e4`
)
_DATES = ("%Y %m %d", "%B %d %Y", "%d %B %Y", "%b %d %Y", "%d %b %Y")
_CLOCK = re.compile(r"([0-9]{1,2})(:[0-9]{2})?")
_FRACTION = re.compile(r"\\frac\{([^{}]++)\}\{([^{}]++)\}|([0-9]++)/([0-9]++)")


def equal(gold: str, answer: str, seconds: float) -> bool | None:
    """Whether the answer equals `gold`, or None if a worker ran out of time."""
    gold, answer = plain(gold), plain(answer)
    right, given = (" ".join(each.replace(units.TEXT, "").split()) for each in (gold, answer))
    if _unspaced(right) == _unspaced(given):
        return True
    if _date(right) or _date(given):
        return _date(right) == _date(given)
    if _WORDS.fullmatch(right):
        return right.casefold() == given.casefold()
    if re.fullmatch(r"\(?([a-e])\)? \(?\1\)?", f"{right} {given}", re.IGNORECASE):  # the letter of a choice
        return True
    return _same_quantity(without_commas(gold), without_commas(answer), seconds)


def _same_quantity(gold: str, answer: str, seconds: float) -> bool | None:
    right, wanted = units.split(gold, expected=bool(units.split(answer)[1]))
    given, stated = units.split(answer, expected=bool(wanted))
    if len(set(wanted)) > 1 or len(set(stated)) > 1:  # each value goes with its own unit, so order counts
        if wanted and stated and (len(wanted) != len(stated) or not all(map(units.Unit.fits, wanted, stated))):
            return False
        return _same_parts(*(re.split(r",? and |, |;", each.strip("()")) for each in (right, given)), seconds=seconds)
    if wanted and stated and not wanted[0].fits(stated[0]):
        return False
    readings = [(right, given)]
    if len(wanted + stated) == 1:
        (unit,) = wanted + stated
        if unit.has("percent"):
            readings = [*readings, (_hundredth(right), given)] if wanted else _percent_for_number(right, given)
        elif (unit.has("am") or unit.has("pm")) and (clock := _CLOCK.fullmatch(right if wanted else given)):
            by_24_hours = f"{int(clock[1]) % 12 + 12 * unit.has('pm')}{clock[2] or ':00'}"
            readings.append((by_24_hours, given) if wanted else (right, by_24_hours))
    if any(unit.has("am") or unit.has("pm") for unit in wanted + stated):
        readings.append((right.removesuffix(":00"), given.removesuffix(":00")))
    verdicts = [_same_value(*reading, seconds) for reading in dict.fromkeys(readings)]
    return True in verdicts or (None if None in verdicts else False)


def _percent_for_number(right: str, given: str) -> list[tuple[str, str]]:
    """A right answer up to 1 is a share, and any other counts percents: 0.6 is not 0.6%, and 60 is not 6000%."""
    value = given.rpartition("=")[2].strip()
    size = _number(value)
    is_count = not value.startswith("\\frac") if size is None else abs(size) >= 1
    is_share = size is None or abs(size) <= 100
    return [(right, given)] * is_count + [(right, _hundredth(given))] * is_share


def _hundredth(text: str) -> str:
    name, sign, value = text.rpartition("=")
    return f"{name}{sign}\\frac{{{value}}}{{100}}"


def _same_value(right: str, given: str, seconds: float) -> bool | None:
    if _unspaced(right) == _unspaced(given):
        return True
    numbers = _number(right), _number(given)
    if numbers[0] is not None and numbers[1] is not None:
        return _close(numbers[0], numbers[1])
    if any(_CODE.fullmatch(re.sub(r"(?<=[_^])\{([^{}]*+)\}", r"\1", each)) for each in (right, given)):
        one, other = (re.sub(r"[{} ]|(?<=[a-zA-Z)])_(?=\{?[0-9])", "", each) for each in (right, given))
        return one in (other, other.lower()) or other == one.lower()  # `co2` is `CO2`, but `Co2` is not
    if ":" in right + given:  # a time or a ratio: 3:30 is not 1:10
        return _same_parts(_terms(right), _terms(given), seconds=seconds)
    return workers.verify(right, given, seconds)


def _same_parts(right: list[str], given: list[str], *, seconds: float) -> bool | None:
    if len(right) != len(given):
        return False
    verdicts = (_same_value(one.strip(), other.strip(), seconds) for one, other in zip(right, given, strict=True))
    return next((verdict for verdict in verdicts if not verdict), True)


def _terms(ratio: str) -> list[str]:
    ratio = ratio.rpartition("=")[2].strip()
    return list(filter(None, found.groups())) if (found := _FRACTION.fullmatch(ratio)) else ratio.split(":")


def _number(text: str) -> Fraction | None:
    found = _NUMBER.fullmatch(text)
    return Fraction(f"{found[1]}e{found[2] or 0}") if found else None


def _close(right: Fraction, given: Fraction) -> bool:
    """The rule of `symbolic._close`, for numbers that need no worker."""
    is_round = any(each == Fraction(f"{Decimal(each.numerator) / each.denominator:.3e}") for each in (right, given))
    return abs(right - given) <= min(Fraction(5, 10**7), abs(right) / (10**12 if is_round else 10**5))


def _date(text: str) -> tuple[int, ...] | None:
    """The date that the text spells, where the order of day and month is plain."""
    if not re.fullmatch(r"[0-9]{4}([-/])[0-9]+\1[0-9]+|(?=.*[a-zA-Z]{3})[\w ,.]{5,24}", text):
        return None
    parts = [part for part in re.findall(r"[^\W_]+", text) if part != "of"]
    for form in _DATES:
        with suppress(ValueError):
            return time.strptime(" ".join([*parts, "0004"][:3] if len(parts) < 3 else parts), form)[:3]
    return None


def _unspaced(text: str) -> str:
    """A space between digits stays, and so does one that ends a command."""
    return re.sub(r"(\\[a-zA-Z]++ (?=[a-zA-Z])|(?<=[0-9]) (?=[0-9]))| ", r"\1", text)
