"""The integer that a reply commits to: in its last answer tag, else in its last box, else as its conclusion."""

import re
from collections import deque
from dataclasses import dataclass

from mindgames.core.text import outside_thinking
from mindgames.games.arithmetic.notation import plain

CANONICAL_INTEGER = re.compile("0|-?[1-9][0-9]*")

_OPEN_TAG = re.compile(r"< ?answer(?: [^<>]{0,80})?>", re.IGNORECASE)
_CLOSE_TAG = re.compile(r"< ?/ ?answer\b", re.IGNORECASE)
_BOX = re.compile(r"\\(?:boxed|fbox) ?\{")
_BRACE = re.compile("[{}]")
_GOES_ON = re.compile(r"[ $]*+(?:or|[-+/]|\\times|\\cdot)[ $]*+-?\d")
_BETWEEN_CANDIDATES = re.compile(r"[\s$,;/*\\()\[\]]*+(?:(?:text|quad|or|and|maybe|perhaps|possibly)[\s${}\\(\[*]*+)*+")

_NUMBER = r"(?P<number>(?:[-+] ?)?(?:\d++(?:\.\d++)?+|\.\d++))"
_VALUE = re.compile(rf"[(\[' ]{{0,4}}+{_NUMBER}(?: ?[)\]']){{0,4}}+(?P<mod>,? ?mod (?P<modulus>\d++|m\b))?")
_SPACED_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}(?: \d{3})++")
_INTEGER = re.compile(r"[-+]?[0-9]+")
_DIGIT = re.compile(r"\d")

_MOD_WORD = re.compile(r"(?<![a-z])mod(?:ulo)?(?![a-z]) ?")
_MOD_NOTE = re.compile(r"[(\[] ?mod(?:ulus)? (?:m ?= ?)?(?:\d++|m) ?[)\]]")
_MODULUS_GIVEN = re.compile(r"\b(mod )?(?:m|modulus) ?(?:[:=]|is) ?(\d++)")
_LIST_NUMBER = re.compile(r"^\d{1,2}[.)](?: |$)", re.MULTILINE)
_RUN_ON = re.compile(r"(?:(?<=[:=≡])|(?<=\bis)|(?<=\bor))\n|\n(?=[=≡]|or\b)")
_SENTENCE_END = re.compile(r"\n|(?<=[.!?;]) (?!or\b)")
_ASIDE = re.compile(
    r"(?<=[\d)])[ ,]{0,3}+(?:\((?:because|since|as|from|check)\b[^)]*+\)?|(?:because|since|as|given)\b[^,]*+"
    r"|\(?(?:and |but )?(?:not|rather than|instead of) -?\d++\)?)|(?<=\d) \(\d[^()]{0,80}(?:=|mod )[^()]{1,80}+\)"
)

_RESULT = r"answer|ans|remainder|residue"
_CUE = re.compile(
    r"(?P<congruence>≡|\b(?:congruent|equivalent) to\b)|(?<![<>!])=++>?|->"
    r"|(?P<colon>:)|(?P<copula>'s\b|\b(?:is|was|be)\b)"
    r"|\b(?:conclusion|equals?|gives?|yields?|leaves?|leaving|giving|get|got|obtain|becomes|so|thus|hence|therefore"
    r"|(?:equal|reduces|simplifies|evaluates|comes|out|down) to|results in|left with"
    r"|remainder(?: of)?|answer(?: - )?)\b"
)
_CUES_TRIED = 50
_FILLER = re.compile(r"[ ,:]*+(?:(?:us|just|simply|exactly|indeed|actually|then|also|still|clearly|probably) ){0,3}+")
_NAMES_RESULT = re.compile(rf"\b(?:{_RESULT}|final)\b")
_LABEL = re.compile(rf"\b(?:{_RESULT}|final|result|solution|value|output|correct(?:ed|ion)|mod|a(?=:))\b")
_SUBJECT = re.compile(rf"{_LABEL.pattern}|\d|\b(?:it|this|that|which|expression|sum|total|x)\b")
_NAMED_AFTER = re.compile(rf" is (?:the|my|our) (?:final |correct )?(?:{_RESULT}|result)\b")
_CLEAN_END = re.compile(
    r" ?(?:$|[.,;:!](?! ?-?\d|\.)|[^\w\s.,;:!?(\-+*/^%<>=≡])| (?:\((?![-\d])|- [a-z]{2}|(?:and|which|so|when|after|in|"
    r"i|under|here|for|with|then|as|is (?:the|my|our))\b(?! -?\d++ ?(?:$|[.,;])))"
)
_ALTERNATIVE = re.compile(
    r"\d\W{0,8}+(?:or|maybe|perhaps|possibly)\b\D{0,30}+\d|\b([a-z] ?[=≡]) ?-?\d++(?:,|,? and) \1 ?-?\d++\.?$"
)
_SUPPOSITION = re.compile(r"\?[)' ]{0,4}$|\b(?:if|whether|suppose|assume) (?:the answer|it) (?:is|were)\b")
_FIRST_STEP = re.compile(r"first\b[^=≡]*+[=≡][^=≡a-z]*+$")
_SECOND_THOUGHT = re.compile(r"\b(?:wait|actually|oops|sorry|correction|corrected|mistake|wrong)\b|^no\b")
_CHECK = re.compile(r"\b(?:check|checking|verify|verification|proof)\b|^(?:indeed|note|because|this is because)\b")
_STILL_WORKING = re.compile(
    r"^\W*+(?:now|next|then|but|wait|hmm|finally|step|or|to find|let(?! me know))\b|\d ?[-+^/%] ?[-(\d]|\d mod \d"
    r"|\b(?:need to|wrong|mistake|dividing|divide|reduce|reducing|add|subtract|multiply|cannot|can't|unable)\b"
    r"|(?:[=≡]|\bis|\band|\bthen)$"
)
_NOT_A_VALUE = re.compile(
    r"[<>^/%?|]|\.\.|n't|\b(?:not|no|cannot|than|least|most|between|or|mod|about|negative|minus)\b"
)


@dataclass(frozen=True, slots=True)
class _Claim:
    """What a sentence says that the result is."""

    integer: str | None  # None where it is no single integer
    firm: bool = False  # called the answer, so that later working does not replace it
    bare: bool = False  # the sentence is the number and nothing else


def read_integer(reply: str, modulus: int | None = None) -> str | None:
    """The integer as written, in canonical decimal. It is not reduced, so that a strict verdict can refuse it."""
    *before, text = _OPEN_TAG.split(outside_thinking(reply))
    marked = bool(before)
    if marked:
        text = _CLOSE_TAG.split(text, maxsplit=1)[0]
    if _BOX.search(text):
        text, marked = _last_box(text), True
    if CANONICAL_INTEGER.fullmatch(text.strip()):
        return text.strip()
    text = _without_modulus(plain(text), modulus)
    if marked and _SPACED_THOUSANDS.fullmatch(text):
        return _canonical(text)
    claim = _conclusion(text)
    if claim:
        return claim.integer
    return _only_number(text) if marked else None


def last_integer(reply: str) -> str | None:
    """The published fallback, flaws and all: it reads reasoning, echoes and a trailing `(mod 7)`."""
    integers = _INTEGER.findall(reply)
    return _canonical(integers[-1]) if integers else None


def _canonical(number: str) -> str | None:
    whole, _, fraction = number.replace(" ", "").partition(".")
    if fraction.strip("0"):
        return None
    digits = whole.lstrip("+-").lstrip("0")
    return ("-" if whole.startswith("-") else "") + digits if digits else "0"


def _last_box(text: str) -> str:
    """What the last box holds. It is empty if the box is cut off, or is only part of an expression or a list."""
    *earlier, last = _BOX.split(text)[1:][-2:]
    content, after = _split_box(last)
    if _GOES_ON.match(after):
        return ""
    if earlier:
        other, between = _split_box(earlier[0])
        if other != content and between.strip(" $\n\\[]") and _BETWEEN_CANDIDATES.fullmatch(between):
            return ""
    return content


def _split_box(text: str) -> tuple[str, str]:
    depth = 1
    for brace in _BRACE.finditer(text):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return text[: brace.start()], text[brace.end() :]
    return "", ""


def _without_modulus(text: str, modulus: int | None) -> str:
    """Drop `(mod 7)` and `M = 7`, neither of which is ever the answer."""
    text = _MOD_NOTE.sub("", _MOD_WORD.sub("mod ", text))
    # After `mod M`, only the value tells `19 mod M = 5`, a result, from `19 mod M = 7`, an echo.
    text = _MODULUS_GIVEN.sub(lambda given: given[0] if given[1] and given[2] != str(modulus) else "m", text)
    return re.sub(" {2,}", " ", text).strip()


def _conclusion(text: str) -> _Claim | None:
    """Follow the sentences: a later claim replaces an earlier one, and working that goes on withdraws it."""
    if len(_LIST_NUMBER.findall(text)) > 1 and re.search(r"^1[.)] ", text, re.MULTILINE):
        text = _LIST_NUMBER.sub("then ", text)
    sentences = _SENTENCE_END.split(_RUN_ON.sub(" ", text))
    standing = None
    for sentence in reversed(dict.fromkeys(reversed(sentences))):  # of a sentence said in a loop, only the last time
        if standing and _SECOND_THOUGHT.search(sentence):
            standing = _Claim(standing.integer)
        claim = _claim(_ASIDE.sub("", sentence).strip()) if _DIGIT.search(sentence) else None
        if claim and claim.firm:
            standing = claim
        elif standing and (standing.firm or _CHECK.search(sentence)):
            continue
        elif claim:
            rivals = standing and standing.bare and claim.bare and standing.integer != claim.integer
            standing = _Claim(None, bare=True) if rivals else claim
        elif standing and _STILL_WORKING.search(sentence):
            standing = _Claim(None)
    return standing


def _claim(sentence: str) -> _Claim | None:
    named = _NAMES_RESULT.search(sentence)
    if _ALTERNATIVE.search(sentence):
        return _Claim(None, firm=bool(named))
    if _SUPPOSITION.search(sentence) or (_FIRST_STEP.match(sentence) and not named):
        return None
    # A colon or an `is` states the result only after words that stand for it: not in `the first term is 12`.
    subjects = {"colon": _LABEL.search(sentence), "copula": _SUBJECT.search(sentence)}
    for cue in reversed(deque(_CUE.finditer(sentence), maxlen=_CUES_TRIED)):
        if cue.lastgroup in subjects and not ((subject := subjects[cue.lastgroup]) and subject.start() < cue.start()):
            continue
        filler = _FILLER.match(sentence, cue.end())
        if filler and (value := _VALUE.match(sentence, filler.end())):
            integer = _integer(sentence, value, congruence=bool(cue["congruence"]))
            if named:
                return _Claim(integer, firm=integer is not None)
            return _Claim(None if _STILL_WORKING.search(sentence, value.end()) else integer)
    if value := _VALUE.match(sentence):
        if _NAMED_AFTER.match(sentence, value.end()):
            return _Claim(_integer(sentence, value), firm=True)
        if not sentence[value.end() :].strip(" .;!"):
            return _Claim(_integer(sentence, value), bare=True)
    return None


def _integer(sentence: str, value: re.Match[str], *, congruence: bool = False) -> str | None:
    """The number at `value`, unless it only begins an expression, a list or a count of something."""
    integer = _canonical(value["number"])
    if integer is None or not _CLEAN_END.match(sentence, value.end()):
        return None
    if value["mod"] and not congruence and value["modulus"] != "m":
        # `5 mod 7` is a residue with its modulus, but `19 mod 7` is still to be worked out.
        reduced = not integer.startswith("-") and (len(integer), integer) < (len(value["modulus"]), value["modulus"])
        return integer if reduced else None
    return integer


def _only_number(text: str) -> str | None:
    """A tag or a box needs no wording around its number, provided that it holds just one."""
    numbers = re.finditer(_NUMBER, text)
    number = next(numbers, None)
    if number is None or next(numbers, None) or _NOT_A_VALUE.search(text):
        return None
    before, after = text[: number.start()], text[number.end() :]
    subtracted = number[0][0] in "+-" and re.search(r"\b[a-z] \Z", before)
    attached = re.search(r"(?:\w|[-+] ?\(?)\Z", before) or re.match(
        r"\w| ?[-+=]| (?:times|plus|squared|divided)\b", after
    )
    return None if subtracted or attached else _canonical(number[0])
