"""The units of an answer, apart from its value. Two spellings of a unit are the same, and no unit is converted."""

import re
from typing import NamedTuple

TEXT = "\x01"  # stands where `\text{` stood: letters that follow it are no product

# A measure's name, and then its symbols and other spellings.
_METRIC = (
    "meter m metre, gram g gm, second s sec, liter L l litre, joule J, watt W, volt V, ampere A amp, newton N, "
    "pascal Pa, hertz Hz, ohm Ω, mole mol, molar M, electronvolt eV, calorie cal, byte B, tesla T, kelvin K"
)
_OTHER = (
    "decimeter dm, inch in, foot ft feet, yard yd, mile mi, acre, hectare ha, ounce oz, pound, ton tonne, gallon gal, "
    "quart qt, pint pt, cup, teaspoon tsp, tablespoon tbsp, minute min, hour h hr, day, week wk, month mo, year yr, "
    "degree ° deg, radian rad, percent % pct, dollar $ usd buck, cent ¢, euro € eur, yen ¥ jpy, rupee ₹ rs inr, "
    "cad, aud, atmosphere atm, psi, rpm, kwh, bit, nautical, fluid fl, am, pm, bc bce, ad ce"
)
_PREFIXES = {"n": "nano", "µ": "micro", "m": "milli", "c": "centi", "k": "kilo", "M": "mega", "G": "giga", "T": "tera"}
_MEASURES = {each: names[0] for names in map(str.split, f"{_METRIC}, {_OTHER}".split(",")) for each in names} | {
    (long if len(each) > 3 else short) + each: long + names[0]
    for names in map(str.split, _METRIC.split(","))
    for each in names
    for short, long in _PREFIXES.items()
}
_SHORT_FOR = (
    dict.fromkeys(("C", "celsius", "centigrade"), "degree celsius")
    | dict.fromkeys(("F", "fahrenheit"), "degree fahrenheit")
    | {"£": "pound sterling", "gbp": "pound sterling", "lb": "pound weight", "'": "foot", '"': "inch", "sq": "square"}
    | {"mph": "mile / h", "kph": "km / h", "kmph": "km / h", "cc": "cm ^3", "KB": "kB"}
)
_POWERS = {"square": 2, "cubic": 3, "cu": 3, "squared": 2, "cubed": 3}
_SCALES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_SCALE = re.compile(rf"(?<=[0-9])[ {TEXT}]*+({'|'.join(_SCALES)})s?\b", re.IGNORECASE)
# Words that make another number of the one before them, or doubt it.
_NO_UNIT = re.compile(
    r"\b(?:not|no|maybe|perhaps|possibly|wrong|incorrect|if|unless|than|least|most|to|plus|minus|negative|over|root|"
    r"factorial|doubled|halved|repeating|recurring|lakhs?|crores?|[mb]n|two|three|four|five|six|seven|eight|nine|ten)\b"
    rf"|^(?:squared|cubed|(?:{'|'.join(_SCALES)})s?)\b"
    r"|\b(?:half|halves|tens|thirds?|[a-z]*(?:four|f|six|en|eigh|nin|tie|dred|sand|lion)ths?)(?: of\b|$)",
    re.IGNORECASE,
)
_CURRENCY = re.compile(rf"(?:US)?([$€£¥₹]|\b(?:USD|EUR|GBP|JPY|INR|Rs)\b)[. {TEXT}]*+(?=[-.0-9\\])")
_WORD = r"[^\W\d_]++|[°%$€£¥₹¢'\"/]|\^\{?-?[0-9]\}?"
_AFTER_A_VALUE = re.compile(
    rf"(?:(?<=[0-9}})!])|(?<=\\pi))(?P<gap>[ {TEXT}]*+)"
    rf"(?:\((?P<bracketed>(?:{_WORD}|[ .,&{TEXT}-])++)\)"
    rf"|(?![ .*^-])(?P<bare>(?:(?!(?:and|or)\b)(?:{_WORD})|\\cdot|[ .*{TEXT}-])++))"
    r"(?= *+(?:[)\]]? *+(?:$|,)|[;=<>]|\\[}lg]|\\approx|and\b|or\b)|(?<= )(?P<goes_on>)[0-9])"
)
_LONE_NUMBER = re.compile(rf"(?:^|[(\[,={TEXT}]|[a-z] ) *-?[0-9.,]+(?:[eE][-+]?[0-9]+| *\\(?:times|cdot) *10\^\S+)?$")
_BASE = re.compile(rf"(?<=[0-9])_\{{?[ {TEXT}]*+([0-9]++)\}}?$")


class Unit(NamedTuple):
    measures: frozenset[tuple[str, int]]  # each with its power
    words: frozenset[str]  # the rest, such as what is counted

    def fits(self, other: "Unit") -> bool:
        """`slices` fits `slices of pizza`, but `miles` does not fit `miles per hour`."""
        return self.measures == other.measures and (self.words <= other.words or other.words <= self.words)

    def has(self, measure: str) -> bool:
        return (measure, 1) in self.measures


def split(text: str, *, expected: bool = False) -> tuple[str, list[Unit]]:
    """The text without its units, and the units. The `m` of `5m` is a variable, unless a unit is `expected`."""
    signs, units = " ".join(dict.fromkeys(_CURRENCY.findall(text))), list[Unit]()

    def take(found: re.Match[str]) -> str:
        unit = _unit(f"{signs} {found['bracketed'] or found['bare']}")
        goes_on = found["goes_on"] is not None  # as in `5 ft 3 in`
        if not _is_unit(found, expected) or (goes_on and not unit.measures):
            return found[0]
        units.append(unit)
        return ", " if goes_on else " "

    text = _SCALE.sub(lambda found: rf" \times {_SCALES[found[1].lower()]} ", _CURRENCY.sub("", text))
    if base := _BASE.search(text):
        return text[: base.start()].replace(TEXT, "").strip(), [Unit(frozenset({("base", int(base[1]))}), frozenset())]
    text = _AFTER_A_VALUE.sub(take, text).replace(TEXT, "").strip()
    return text, units or ([_unit(signs)] if signs else [])


def _is_unit(found: re.Match[str], expected: bool) -> bool:
    """Whether the letters after a value are neither algebra nor a hedge."""
    phrase = (found["bracketed"] or found["bare"]).replace(TEXT, "").strip()
    words = _words(phrase)
    if not words or _NO_UNIT.search(phrase):
        return False
    first = words[words[0] == "/" and len(words) > 1]
    known = _known(first) is not None
    if TEXT in found[0]:
        return known or len(first) > 1
    if not known:  # `2 eggs`, but not `2 xyz` or `2 abc`
        is_word = re.search("[aeiou]|^[A-Z]+s$|[^x]ys?$", first) and len(first) > 2 and first not in "abcde"
        return bool(found["gap"] and (is_word or found["bracketed"] and any(len(each) > 2 for each in words)))
    if not first.isalpha() or len(first) > 2 or expected:
        return True
    lone = bool(_LONE_NUMBER.search(found.string[: found.start()].rstrip()))
    if len(first) == 2:
        return lone or bool(found["gap"])
    is_product = len(words) > 1 and words[1].isalpha() and len(words[1]) == 1
    return lone and not is_product and (bool(found["gap"]) or words[1:] in (["/", "s"], ["/", "s", "^2"]))


def _words(phrase: str) -> list[str]:
    phrase = re.sub(r"(?<=\b[a-zA-Z])\. ?(?=[a-zA-Z]\b)|[{}]|\bin (?:total|all)\b", "", phrase.replace("\\cdot", " "))
    return re.findall(_WORD, re.sub(r"\bper cent\b", "%", phrase))


def _known(word: str) -> str | None:
    """The measure that a word names, if any. Its exact case is tried first, since `mW` is not `MW`."""
    lower = word.lower()
    spellings = (word, lower, lower.removesuffix("s"), lower.removesuffix("es"))
    found = (_SHORT_FOR.get(each) or _MEASURES.get(each) for each in spellings if len(each) > 1 or each == word)
    return next(filter(None, found), None)


def _unit(phrase: str) -> Unit:
    measures, others = list[tuple[str, int]](), set[str]()
    sign = power = 1
    for word in [part for each in _words(phrase) for part in (_known(each) or each.lower()).split()]:
        if word in ("/", "per", "a", "an", "each", "every"):
            sign = -1
        elif measures and (word[0] == "^" or word in ("squared", "cubed")):
            measures[-1] = (measures[-1][0], measures[-1][1] * (_POWERS.get(word) or int(word[1:])))
        elif word in _POWERS:
            power = _POWERS[word]
        elif word in _MEASURES or word in ("unit", "units"):
            measures.append((_MEASURES.get(word, "unit"), sign * power))
            power = 1
        elif word != "of":
            others.add(re.sub(r"(?:ie|y|e)?s?$", "", word, count=1))  # its singular and its plural alike
    return Unit(frozenset(measures), frozenset(others))
