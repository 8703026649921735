"""The final answer that a reply commits to. Reading takes time in proportion to the reply.

`core.text.stands` is not used: it doubts `the right option is` and `if we add them`, with which solutions often end.
"""

import re
import unicodedata
from collections.abc import Sequence
from string import ascii_uppercase as LETTERS
from typing import NamedTuple

from mindgames.core.text import without_thinking

MAX_ANSWER_CHARS = 1000
BOX, TAG, BARE = "\\boxed{{{}}}", "<answer>{}</answer>", "{}"

_LETTER = re.compile(r"(?:(?:option|choice) )?[(\[]?([a-z])(?:[)\]]?|(?:[)\].:]| -)[.:]? ?(.*))", re.IGNORECASE)
_BRACES = re.compile(r"(?P<box>\\(?:boxed|fbox) ?\{)|\\boxed (?P<bare>-?[\w.]*\w)|\\.|[{}]")
_TAGGED = re.compile(r"<answer>((?:(?!</?answer>).)*+)(</answer>)?", re.IGNORECASE | re.DOTALL)
_OPENED = re.compile(r"\\boxed(?! ?\{\})|<answer>(?!</)", re.IGNORECASE)
_PLAIN = (re.compile(r"-?[0-9]++"), re.compile("[A-Z]"))  # a later label that differs from these is no restatement
_LABEL = re.compile(
    r"\b(?:answer|(?:correct|right|best) (?:option|choice))(?: is\b|\*{0,2}(?::|(?=\r?\n)))"
    r"|(?<!#)####(?!#)(?=[^\n#]*+\s*+\Z)",
    re.IGNORECASE,
)
_STATED = re.compile(r"[\s:*]*+((?:[^\n.]|\.(?!\s|\Z))*+)")
_NEARBY = 80
_BESIDE = re.compile(r"[^\w.]*?(?:[,/]|\b(?:or|and)\b(?: else| maybe| perhaps)?)\W*+", re.IGNORECASE)
_MENTIONED = re.compile(
    r"\b(?:for example|for instance|e\.g\.|such as|like this|not|maybe|perhaps)[^\w\n.]*+\Z", re.IGNORECASE
)
_TAKEN_BACK = re.compile(
    r"[ $]*+\?|\W*+(?:(?:(?:but|oh|wait|hmm|actually)\W++)*+(?:no[,.!]|no\Z|oops|scratch that)"
    r"|(?:(?:but|wait|hmm|actually|which|that|this)\W++)*+(?:is|s) (?:wrong|incorrect|not (?:right|correct)))",
    re.IGNORECASE,
)
_HEDGE = re.compile(r"\?|\b(?:or|not|maybe|perhaps|either)\b", re.IGNORECASE)
_WORD = re.compile(r"(?<![\\\w{])[^\W\d_]{2,}")
_TEXT = re.compile(r"\\(?:text(?:bf|it|rm)?|math(?:bf|rm)|mbox) ?\{([^{}]*+)\}")
_DELIMITERS = (("**", "**"), ("`", "`"), ("$$", "$$"), ("$", "$"), ("\\(", "\\)"), ("\\[", "\\]"))


class Mark(NamedTuple):
    start: int
    end: int
    inside: slice


def tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())


def undelimited(text: str) -> str:
    """Without the Markdown or the signs of math mode around it."""
    for opener, closer in _DELIMITERS:
        inside = text[len(opener) : -len(closer)]
        if text.startswith(opener) and text.endswith(closer) and inside and opener not in inside.replace("\\$", ""):
            text = inside.strip()
    return text


def unwrapped(text: str) -> str:
    """Also without the commands by which LaTeX sets plain words."""
    return tidy(_TEXT.sub(r"\1", undelimited(text)).replace("\\ ", " "))


def loosely(text: str) -> str:
    return unwrapped(text).casefold().removesuffix(".")


def boxes(text: str) -> list[Mark]:
    """Those that hold something, in the order in which they open. There are none if the last is left open."""
    found, last = list[Mark](), -1
    opened: list[re.Match[str] | None] = []
    for token in _BRACES.finditer(text) if "box" in text else ():
        if token["bare"]:
            found.append(Mark(*token.span(), slice(*token.span("bare"))))
        elif token["box"] or token[0] == "{":
            opened.append(token if token["box"] else None)
            last = token.start() if token["box"] else last
        elif token[0] == "}" and opened and (box := opened.pop()) and box.start() == last:
            last = -1
            if text[box.end() : token.start()].strip(" ."):
                found.append(Mark(box.start(), token.end(), slice(box.end(), token.start())))
    return found if last < 0 else []


def read_answer(reply: str, *, words: bool = False) -> str | None:
    """The last box or answer tag, else what follows the last label, else a reply that is nothing but an answer.

    Unless `words` are expected, an answer with no mark of its own must not be a sentence.
    """
    text = without_thinking(reply).strip()
    marks, tags = boxes(text), _tags(text)
    if tags and not (marks and marks[-1].start > tags[-1].start):
        marks = tags
    if not marks:
        if _OPENED.search(text):
            return None
        return _labelled(text, words) if _LABEL.search(text) else _unmarked(text, words)
    if not _meant(text, marks):
        return None
    answer, later = tidy(text[marks[-1].inside]), _labelled(text[marks[-1].end :], words=False)
    if later and any(plain.fullmatch(answer) and plain.fullmatch(later) for plain in _PLAIN):
        return later
    return answer if 0 < len(answer) <= MAX_ANSWER_CHARS else None


def read_letter(answer: str, texts: Sequence[str]) -> str | None:
    """From `B`, `(b)`, `B. Paris` or `Paris`. A letter beside another choice's text names neither."""

    def having(text: str) -> list[str]:
        return [letter for letter, each in zip(LETTERS, texts, strict=False) if loosely(each) == loosely(text)]

    found, whole = _LETTER.fullmatch(unwrapped(answer)), having(answer)
    letter, rest = (found[1].upper(), found[2] or "") if found else ("", "")
    if len(whole) == 1 and (rest or not letter or LETTERS.find(letter) >= len(texts)):
        return whole[0]
    if not letter or re.match(r"(?:or|and|,|/) ?\(?[A-Z]\b|\([A-Z]\)", rest):
        return None
    return letter if not rest or letter in (having(rest) or [letter]) else None


def spelling(answer: str, *preferred: str) -> str | None:
    """A reply that reads as this answer, in the first form that can hold it."""
    replies = (form.format(answer) for form in (*preferred, BOX, TAG))
    return next((reply for reply in replies if read_answer(reply) == answer), None)


def _tags(text: str) -> list[Mark]:
    tags = [tag for tag in _TAGGED.finditer(text) if tag[1].strip(" .")]
    return [Mark(*tag.span(), slice(*tag.span(1))) for tag in tags if tag[2]] if tags and tags[-1][2] else []


def _meant(text: str, marks: list[Mark]) -> bool:
    """Whether the last is not an example, not one of several, and not taken back."""
    last = marks[-1]
    if len(marks) > 1 and tidy(text[marks[-2].inside]) != tidy(text[last.inside]):
        between = text[marks[-2].end : last.start]
        if len(between) < _NEARBY and _BESIDE.fullmatch(between):
            return False
    before, after = text[max(last.start - _NEARBY, 0) : last.start], text[last.end : last.end + _NEARBY]
    return not (_MENTIONED.search(before) or _TAKEN_BACK.match(after))


def _labelled(text: str, words: bool) -> str | None:
    end = max((label.end() for label in _LABEL.finditer(text)), default=None)
    stated = _STATED.match(text, end) if end else None
    if not stated or _TAKEN_BACK.match(text[stated.end() : stated.end() + _NEARBY]):
        return None
    return _unmarked(stated[1].rstrip("* \r"), words)


def _unmarked(text: str, words: bool) -> str | None:
    if len(text) > MAX_ANSWER_CHARS or "\n" in text or not any(map(str.isalnum, text)):
        return None
    answer = undelimited(tidy(text).removesuffix("."))
    return answer if words or not (_HEDGE.search(answer) or len(_WORD.findall(answer)) > 2) else None
