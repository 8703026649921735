"""The integer in which a piece of working concludes."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from mindgames.core.statement import Mention, Rank, as_mention, final_move
from mindgames.core.text import without_thinking
from mindgames.games.arithmetic.notation import plain

CANONICAL_INTEGER = re.compile("0|-?[1-9][0-9]*")
_INTEGER = re.compile(r"[-+]?[0-9]+")
_MODULUS = re.compile(r"[(\[] ?mod (?:m ?= ?)?(?:\d++|m) ?[)\]]")
_SENTENCE_END = re.compile(r"(?<![:=≡])(?<!\bis)(?<!\banswer)\n(?![=≡])|(?<=[.!?;]) ")
_REASON = re.compile(r"(?<=[\d)])[ ,]{0,3}+(?:\(?(?:because|since|as|where|not)\b|which is in\b|\(\d[^()=]{0,80}+=)")
_DOUBT = re.compile(
    r"\?|n't|\b(?:or|either|maybe|perhaps|possibly|could|might|if|suppose|example|not|no|cannot|wrong|but|check\w*"
    r"|verif\w*|first(?![^,]{0,80}+,)|next|need|said|claim\w*|mistake)\b"
    r"|\b(?:is|was) -?\d++(?:,| and| when the)(?! mod)"
)
_TELLS = re.compile(
    rf"\d|\b(?:zero|one|two|three|four|five|six|seven|eight|nine|ten|\w+teen|\w+ty|now)\b|{_DOUBT.pattern}"
)
_SIGN_OFF = re.compile(r"(?:let me know|(?:i )?hope)\D*+|(?:check|verification|indeed)[:,][^a-z]*+")
_NUMBER = r"(?P<number>[-+]? ?\d++)(?:\.0++)?"
_NOUN = r"(?:(?P<answer>answer|ans)|result|remainder|residue|representative|solution|sum|total)\b"
_IS = r"(?:[=≡]|\b(?:is|equals?|gives|leaves|yields|get|(?:equal|congruent|equivalent|reduces|simplifies) to))"
_THE_END = r"(?:,? (?:mod |when divided by )(?P<modulus>\d++|m))?[^\w\-+^/%<>=≡]*+\Z"
_SO = r"(?:so|thus|therefore|hence|we get|it is|it's|a ?:)[ ,]*+"
_SUM = rf"(?:[^a-z,]|\b[a-z]\b|plus)*{_IS}"
_EQUATION, _BARE, _NAMED = range(3)  # how firmly a sentence concludes; one that says "answer" is firmer still
_CONCLUSIONS = (
    (_NAMED, re.compile(rf"\b{_NOUN}(?:.{{0,80}}?{_IS}| ?:| of| -(?= ))?[ :]*+{_NUMBER}{_THE_END}")),
    (_NAMED, re.compile(rf"\A(?:so )?{_NUMBER} is (?:the|my) (?:final |correct )?{_NOUN}{_THE_END}")),
    (_NAMED, re.compile(rf"(?:\A(?=.*\bmod\b)|%).*{_IS} ?{_NUMBER}{_THE_END}")),
    (_BARE, re.compile(rf"\A(?:(?:{_SO})++(?:{_SUM})?)?[(\[]? ?{_NUMBER}{_THE_END}")),
    (_EQUATION, re.compile(rf"\A{_SUM} ?{_NUMBER}{_THE_END}")),
)
_GOES_ON = re.compile(rf"\A(?:next|now|then|step)\b|[a-z:](?<!\bmod)(?<!\bby)(?<!\band) {_NUMBER}{_THE_END}")
_MAX_SENTENCE_CHARS = 400
_SENTENCES_READ = 50


class _Claim(NamedTuple):
    rank: int
    integer: str


def read_integer(reply: str, modulus: int | None = None) -> str | None:
    """The integer as written, in canonical decimal. It is not reduced, so that a strict verdict can refuse it."""

    def find(piece: str, marked: bool) -> Iterator[Mention]:
        if marked or piece == text:
            bare = CANONICAL_INTEGER.fullmatch(piece.strip())
            yield as_mention(piece, bare[0] if bare else _conclusion(_sentences(piece, modulus)), Rank.CHOSEN)
            return
        for sentence in _sentences(piece, modulus):  # a box may hold working, which goes on after it
            claim, more = _claim(sentence), _GOES_ON.search(sentence[-_MAX_SENTENCE_CHARS:])
            if integer := claim.integer if claim else more and more["number"]:
                yield as_mention(piece, integer, Rank.WORKING)

    return final_move(text := without_thinking(reply), find)


def last_integer(reply: str) -> str | None:
    """The published fallback, which also reads echoes and a trailing `(mod 7)`."""
    integers = _INTEGER.findall(without_thinking(reply))
    return _canonical(integers[-1]) if integers else None


def _canonical(number: str) -> str:
    digits = number.lstrip("+- 0")
    return ("-" if number.startswith("-") else "") + digits if digits else "0"


def _sentences(text: str, modulus: int | None) -> list[str]:
    """The last sentences, with the modulus called `m` wherever it could pass for the result."""
    text = _MODULUS.sub(" mod m", re.sub(r"\bmodulo\b|\bmod(?=\d)", "mod ", plain(text)))
    text = re.sub(rf"\(?\b(?:m|modulus) ?(?:[=:]|is) ?{modulus}\b\)?", "m", text)
    return [" ".join(sentence.split()) for sentence in _SENTENCE_END.split(text)[-_SENTENCES_READ:]]


def _conclusion(sentences: list[str]) -> str | None:
    """The last sentence with a number must state a result, and nothing before or after it may put that in doubt."""
    sentences = [each for each in sentences if re.search(r"\w", each) and not _SIGN_OFF.fullmatch(each)]
    telling = [each for each in sentences if _TELLS.search(each)]
    *earlier, last = map(_claim, telling or [""])
    if not last or (last.rank == _EQUATION and telling[-1] != sentences[-1]):
        return None
    rivals = [claim.rank for claim in earlier if claim and claim.integer != last.integer]
    return None if any(rank > last.rank or rank == last.rank < _NAMED for rank in rivals) else last.integer


def _claim(sentence: str) -> _Claim | None:
    sentence = _REASON.split(sentence, maxsplit=1)[0]
    if len(sentence) > _MAX_SENTENCE_CHARS or _DOUBT.search(sentence):
        return None
    for rank, pattern in _CONCLUSIONS:
        if found := pattern.search(sentence):
            integer, modulus = _canonical(found["number"]), found["modulus"] or "m"
            if modulus != "m" and "≡" not in sentence and not 0 <= int(integer) < int(modulus):
                return None  # `5 mod 7` is a residue with its modulus, but `19 mod 7` is still to be worked out
            return _Claim(rank + bool(found.groupdict().get("answer")), integer)
    return None
