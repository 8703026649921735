"""Telling English sentences from a heap of words, by the small words that hold a sentence together."""

import re
from itertools import groupby, pairwise


def _words(text: str) -> set[str]:
    return set(text.split())


_ARTICLES = _words("a an the my your our their its")
_LINKS = _words("and or but of to in on at for with from by into as than if when while because")
_OTHERS = _words("i you he she it we they is are was were be been has have had do does that this which what")
_NEVER_AFTER_AN_ARTICLE = _ARTICLES | _LINKS | _OTHERS | set(".,;:!?")
_SMALL = _ARTICLES | _LINKS | _OTHERS | _words("so not no can will may me us them her his each all some up out")
_TOKEN = re.compile(r"[^\W_]+(?:['’-][^\W_]+)*|[.,;:!?](?!\w)|\n")
_NO_FULL_STOP = re.compile(r"\b(?:e\.g|i\.e|[ap]\.m|etc|vs|\d)\.|\.\.\.")
_LEAST_SMALL, _LEAST_DISTINCT = 0.15, 0.3  # shares of the words
_LONGEST_RUN = 9  # of words with no small word or mark between them
_LONGEST_UNPUNCTUATED = 19  # words, in a reply with no mark or line break: the proxy pays for length from 20
_WORDS_FOR_A_SLIP = 50


def is_salad(reply: str) -> bool:
    """Whether a reply is a list of keywords, a loop or shuffled text. Nonsense that is grammatical passes."""
    tokens = _TOKEN.findall(_NO_FULL_STOP.sub("x,", reply))
    words = [token.lower() for token in tokens if token[0].isalnum()]
    runs = groupby(tokens, lambda token: token[0].isalnum() and token.lower() not in _SMALL)
    has_capitals = not reply.islower()
    slips = sum(_is_slip(*pair, has_capitals) for pair in pairwise(tokens))
    return (
        sum(word in _SMALL for word in words) < _LEAST_SMALL * len(words)
        or len(set(words)) < _LEAST_DISTINCT * len(words)
        or any(is_run and len(list(run)) > _LONGEST_RUN for is_run, run in runs)
        or len(tokens) == len(words) > _LONGEST_UNPUNCTUATED
        or slips > len(words) // _WORDS_FOR_A_SLIP
    )


def _is_slip(first: str, second: str, has_capitals: bool) -> bool:
    if first in _ARTICLES or first == "The":
        return second.lower() in _NEVER_AFTER_AN_ARTICLE
    if first == ".":
        return has_capitals and second.islower()
    if first in ("and", "or", "but", "of"):
        return second in ("or", "but", ".")
    return first == second and first in _LINKS
