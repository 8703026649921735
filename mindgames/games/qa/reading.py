"""The answer, or the choice, that a piece of a reply names."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from string import ascii_uppercase as LETTERS

from mindgames.core.marks import marks
from mindgames.core.statement import Mention, Rank, as_mention, final_move, final_statement, labelled
from mindgames.core.text import without_thinking

MAX_ANSWER_CHARS = 1000
BOX, TAG, BARE = "\\boxed{{{}}}", "<answer>{}</answer>", "{}"

_LETTER = re.compile(
    r"(?:(?i:option|choice) )?[(\[]?([A-Za-z])"
    r"(?:[)\]]?[.,]?|(?:[)\].:,]| -| (?=\(|or |and |because|since|as |which))[.:,]? ?(.*))"
)
_ANOTHER = re.compile(r"(?:(?:or|and|maybe|perhaps|[,/&]) ?)++\(?[A-Z]\b|\([A-Z]\)|[A-Z](?:\W*+\Z|[,/)]| (?:or|and)\b)")
_CLAUSE = re.compile(r"[,;] | because | since ")
_LISTED = re.compile(r"^\W{0,5}?[A-Z][.)] ", re.MULTILINE)
_IS_CORRECT = re.compile(
    r"(?:(?:^|(?<=[.,] ))\**(?:[Oo]ption )?\(?([A-Z])\)?\** is correct"
    r"|\b(?:corresponds to|matches) (?:option|choice) \**\(?([A-Z])\)?\**)\.?$",
    re.MULTILINE,
)
_INTEGER = re.compile(r"-?[0-9]++")
_FORMULA = re.compile(r"=\D{0,20}[a-z]|[a-z]\^", re.IGNORECASE)
_SIDE_CASE = re.compile(r"\b(?:if|without|otherwise|would)\b")
_NEXT_QUESTION = re.compile(r"\n\**(?:Q|Question|Problem|User|Human)\**:")
_REASON = re.compile(r",? (?:because|since) ")
_SENTENCE = re.compile(r"(?:[^\n.]|\.(?!\s|\Z))*+")
_HEDGE = re.compile(r"\?|\b(?:or|not|maybe|perhaps|either)\b", re.IGNORECASE)
_WORD = re.compile(r"(?<![\\\w{])[^\W\d_]{2,}")
_TEXT = re.compile(r"\\(?:text(?:bf|it|rm)?|math(?:bf|rm)|mbox) ?\{([^{}]*+)\}")
_DELIMITERS = (("**", "**"), ("`", "`"), ("$$", "$$"), ("$", "$"), ("\\(", "\\)"), ("\\[", "\\]"))


def tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())


def undelimited(text: str) -> str:
    """The text without the Markdown or the signs of math mode around it."""
    for opener, closer in _DELIMITERS:
        inside = text[len(opener) : -len(closer)]
        if text.startswith(opener) and text.endswith(closer) and inside and opener not in inside.replace("\\$", ""):
            text = inside.strip()
    return text


def unwrapped(text: str) -> str:
    """The text, `undelimited` and without the commands by which LaTeX sets plain words."""
    return tidy(re.sub(r"\\([ %&_#$])", r"\1", _TEXT.sub(r"\1", undelimited(text))))


def loosely(text: str) -> str:
    return unwrapped(text).casefold().removesuffix(".")


def last_box(text: str) -> str | None:
    """What the last box of a worked solution holds. None if it is left open."""
    boxes = (mark.inside for mark in reversed([*marks(text)]) if mark.kind == "box")
    return next((inside for inside in boxes if inside is None or inside.strip(" .")), None)


def read_answer(reply: str, *, words: bool = False) -> str | None:
    """The answer that a reply commits to. Unless `words` are expected, an unmarked answer must not be a sentence."""

    def in_marks(piece: str, marked: bool) -> Iterator[Mention]:
        if marked and piece.strip(" .\n"):
            yield as_mention(piece, tidy(piece) if len(piece) <= MAX_ANSWER_CHARS else None)

    def anywhere(piece: str, marked: bool) -> Iterator[Mention]:
        yield from in_marks(piece, marked)
        spans = [] if marked else [(start, _sentence_end(piece, start)) for start, _ in labelled(piece)]
        for start, end in spans:
            answer = _unmarked(_REASON.split(piece[start:end])[0].rstrip("* \r"), words)
            if answer or " or " in piece[start:end]:
                yield Mention(start, end, answer, Rank.LABELLED if "#" in piece[start - 3 : start] else Rank.NAMED)
        if piece == text and not spans:
            yield as_mention(piece, _unmarked(piece, words))

    text = _first_answer(reply)
    if not (box := final_statement(text, in_marks)):
        return final_move(text, anywhere)
    # A label after a box mostly gives it in another form. Only a number corrects it, and only an integer or a formula.
    later = final_statement(text[box.end :], anywhere)
    if later and _INTEGER.fullmatch(str(later.move)) and not _SIDE_CASE.search(later.lead) and box.rank < Rank.TAGGED:
        return later.move if _INTEGER.fullmatch(str(box.move)) or _FORMULA.search(str(box.move)) else box.move
    return box.move


def read_choice(reply: str, texts: Sequence[str], question: str = "") -> str | None:
    """The chosen letter. With no mark or label, it must fill the first line or the last, and not be in a list."""

    def find(text: str, marked: bool) -> Iterator[Mention]:
        if marked and ((letter := read_letter(text, texts)) or _LETTER.fullmatch(_bare(text))):
            yield as_mention(text, letter)
        elif spans := list(labelled(text)):
            for start, end in spans:
                stop = _sentence_end(text, start)
                lettered = _LETTER.fullmatch(_bare(line := text[start:end]))
                letter = read_letter(line, texts) or (None if lettered else read_letter(text[start:stop], texts))
                if letter or lettered:
                    yield Mention(start, stop, letter)
        elif verdicts := list(_IS_CORRECT.finditer(text)):
            yield from (Mention(each.start(), each.end(), each[1] or each[2], Rank.CHOSEN) for each in verdicts)
        else:
            for outer in re.finditer(r"\A.++|^.++\Z", text, re.MULTILINE):
                rest = outer[0].partition(" ")[2].strip(" .*\r")
                is_a_part = outer[0] != text and re.match(r"\(?[a-z]\)", outer[0])
                letter = read_letter(outer[0], texts, loose=not texts and rest in question)  # which lists them itself
                if letter and not (is_a_part or (rest and len(_LISTED.findall(text)) > 1)):
                    yield Mention(outer.start(), outer.end(), letter)

    return final_move(_first_answer(reply), find)


def read_letter(answer: str, texts: Sequence[str], *, loose: bool = True) -> str | None:
    """The letter named by `B`, `(b)`, `B. Paris` or `Paris`. A letter beside another choice's text names neither.

    If `loose`, other words may follow the letter, as in `B because it is the capital`.
    """

    def having(text: str) -> list[str]:
        wanted = {loosely(text), loosely(_CLAUSE.split(text)[0].rstrip(".").strip("()"))}
        return [letter for letter, each in zip(LETTERS, texts, strict=False) if loosely(each) in wanted]

    found = _LETTER.fullmatch(_bare(answer))
    named = [letter for letter, each in zip(LETTERS, texts, strict=False) if loosely(each) == loosely(answer.strip())]
    letter, rest = (found[1].upper(), found[2] or "") if found else ("", "")
    if len(named) == 1 and (rest or not letter or LETTERS.find(letter) >= len(texts)):
        return named[0]
    if not found or (
        (_ANOTHER.match(rest) or re.search(r"\bor (?:maybe|perhaps) \(?[A-Z]\b", rest)) and letter not in having(rest)
    ):
        return None
    return letter if not rest or letter in (having(rest) or [found[1]] * loose) else None


def spelling(answer: str, *preferred: str) -> str | None:
    """A reply that reads as this answer, in the first form that can hold it."""
    replies = (form.format(answer) for form in (*preferred, BOX, TAG))
    return next((reply for reply in replies if read_answer(reply) == answer), None)


def _first_answer(reply: str) -> str:
    """The reply up to any further question, which a base model goes on to ask itself."""
    text = without_thinking(reply).strip()
    first = _NEXT_QUESTION.split(text, maxsplit=1)[0]
    return first if any(marks(first)) or any(labelled(first)) else text


def _bare(text: str) -> str:
    return unwrapped(re.sub(r'\*\*|\\[\[\]()]|"(?=[A-Z]")|(?<=\b[A-Z])"', "", text).strip())


def _sentence_end(text: str, start: int) -> int:
    return found.end() if (found := _SENTENCE.match(text, start, start + 2 * MAX_ANSWER_CHARS)) else start


def _unmarked(text: str, words: bool) -> str | None:
    if len(text) > MAX_ANSWER_CHARS or "\n" in text or not any(map(str.isalnum, text)):
        return None
    answer = undelimited(tidy(text).removesuffix("."))
    return answer if words or not (_HEDGE.search(answer) or len(_WORD.findall(answer)) > 2) else None
