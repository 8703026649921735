"""The ways in which a move is spelt."""

import re
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from mindgames.core.statement import MOST_READ, Mention
from mindgames.games.hanabi.cards import COLORS, LETTERS

_LATEX = re.compile(r"\\(?:text[a-z]{0,2}|math[a-z]{2}|boxed|quad)\b|\\[ ,;]")
_LOOKALIKES = str.maketrans("\u2019\u2212\u2013\u2014\rİ", "'--- i")  # the last would grow in lower case
_WORD = re.compile(
    r"(?:player|seat|slot|card|rank|p)(?=[0-9])|[a-z][a-z0-9]*+(?:'[a-z]++)?"
    r"|[+-]?[0-9]++(?:(?:\.\.?|[-/])[0-9]++)*+(?:'?[a-z]++|%)?|[.,;:?!(/\n-]|[^\W_]"
)

_COLOR_WORDS = dict(zip(LETTERS.lower(), COLORS, strict=True)) | {color: color for color in COLORS}
_NUMBERS = ("zero", "one", "two", "three", "four", "five")
_SPELT_NUMBER = re.compile(rf"\b(player|seat|slot|card|rank|number|value|their|[0-9]) ({'|'.join(_NUMBERS)})(?=s?\b)")
_OTHER_COLORS = "purple|orange|black|pink|brown|gr[ae]y|violet|teal|cyan|rainbow|multicolou?r"
_END = r"(?![^ ])"
_COLOR = rf"(?:{'|'.join(_COLOR_WORDS)}|{_OTHER_COLORS}){_END}"
_SLOT_WORD = r"(?:card|slot|position|index)"
_SLOT_MOVE = re.compile(
    rf"(?: [:(])?(?:(?: (?:my|the|from))?(?: {_SLOT_WORD}(?: (?:in|at|from))?){{1,2}}(?: number| :)?)?"
    rf" (?P<slot>-?[0-9]++){_END}"
    rf"(?! (?:cards?|more|{'|'.join(COLORS)}){_END})"
    rf"(?P<several> (?:or|and|,|/)(?: {_SLOT_WORD})? [0-9]++{_END}(?! [a-z]))?"
)
_HINT_PART = re.compile(
    r"(?P<joint>(?: (?:to|about|their|the|that|of|for|on|all|with|and|or|[:,(/-])(?![^ ])){0,3}) (?:"
    rf"(?:player|seat|p)(?: :)? (?P<player>[+-]?[0-9]++)|(?P<offset>\+[0-9]++)"
    r"|(?:my |your )?(?:partner|teammate|them)"
    rf"|(?P<slot>(?:card|slot)s?(?: :)? [0-9]++)"
    rf"|(?:colou?r(?: :)? )?(?P<color>{_COLOR})|colou?r(?: :)? (?P<unknown>[a-z0-9]++)"
    r"|(?:rank|number|value)(?: :)? (?P<rank>-?[0-9]++)|(?P<plural>[0-9])'?s|(?P<number>-?[0-9]++)"
    rf"){_END}"
)
_VERB = re.compile(r"(?<![^\W_])(?:play|discard|hint|reveal|clue|tell)(?![^\W_])")
_AFTER_A_BARE_RANK = re.compile(r"$| (?:[^a-z]|because|since|so|as|now|this|is|would)")
_LAST_WORD = re.compile(r" [a-z]++(?! [a-z])")
_ANOTHER_WORD = re.compile(" [a-z]")
_MAX_HINT_PARTS = 6
_MAX_MOVE_CHARS = 120
_MAX_DIGITS = 9


class _Named(NamedTuple):
    """A move whose words end at `end`. With no `value` it is a move that nobody could make."""

    end: int
    verb: str
    value: str | None  # the slot or the clue
    target: str | None = None  # as written: `1`, `+1` or left out

    def move(self, seat: int, players: int) -> str | None:
        if self.value is None:
            return None
        if self.verb != "hint":
            return f"{self.verb} {self.value}"
        target = self.target or ("+1" if players == 2 else "-1")
        if len(target) > _MAX_DIGITS or not 0 <= int(target) < players:
            return None
        listener = (seat + int(target)) % players if target.startswith("+") else int(target)
        return None if listener == seat else f"hint {listener} {self.value}"


def mentions(text: str, seat: int, players: int) -> Iterator[Mention]:
    """Each place where the text names a move. The patterns read lower-case words with one space between them."""
    text = text.translate(_LOOKALIKES).lower()
    for verb in deque(_VERB.finditer(text), MOST_READ):
        piece = _LATEX.sub(lambda each: " " * len(each[0]), text[verb.start() : verb.start() + _MAX_MOVE_CHARS])
        piece = _SPELT_NUMBER.sub(lambda each: f"{each[1]} {_NUMBERS.index(each[2]):>{len(each[2])}}", piece)
        tokens = list(_WORD.finditer(piece))  # nothing above has moved a word
        words = " ".join(token[0] for token in tokens)
        if named := _slot_move(words, verb[0]) if verb[0] in ("play", "discard") else _hint(words, verb[0]):
            end = verb.start() + tokens[words.count(" ", 0, named.end)].end()
            yield Mention(verb.start(), end, named.move(seat, players))


def _slot_move(words: str, verb: str) -> _Named | None:
    match = _SLOT_MOVE.match(words, len(verb))
    if not match:
        return None
    return _Named(match.end(), verb, None if match["several"] else _number(match["slot"]))


def _hint(words: str, verb: str) -> _Named | None:
    targets: list[str] = []
    clues: list[str | None] = []
    numbers: list[str] = []  # with no word to say whether they are a seat or a rank
    end = len(verb)
    for _ in range(_MAX_HINT_PARTS):
        part = _HINT_PART.match(words, end)
        if not part or ((clues or len(numbers) > 1) and _starts_a_remark(words, part)):
            break
        end = part.end()
        if target := part["player"] or part["offset"]:
            targets.append(target)
        elif color := part["color"] or part["unknown"]:
            clues.append(_COLOR_WORDS.get(color))
        elif rank := part["rank"] or part["plural"]:
            clues.append(_number(rank))
        elif part["number"]:
            (clues if clues else numbers).append(part["number"])
    if numbers and not targets and (clues or len(numbers) > 1):
        targets.append(numbers.pop(0))
    if not targets and len(numbers) == 1 and not _AFTER_A_BARE_RANK.match(words, end):
        unknown_color = _LAST_WORD.match(words, end)
        return _Named(unknown_color.end(), "hint", None) if unknown_color else None
    clues += map(_number, numbers)
    if not clues:
        return None
    clear = len(clues) == 1 and len(targets) <= 1
    return _Named(end, "hint", clues[0] if clear else None, targets[0] if targets else None)


def _starts_a_remark(words: str, part: re.Match[str]) -> bool:
    """After a whole hint, `(red 1)` or `, 2 tokens remain` explains it, while `, rank 3` makes it two hints."""
    joint = part["joint"].split()
    if not joint or joint[-1] in ("to", "or", "/"):
        return False
    return joint[0] not in (",", "and") or _ANOTHER_WORD.match(words, part.end()) is not None


def _number(digits: str) -> str | None:
    return str(int(digits)) if digits.isdigit() and len(digits) <= _MAX_DIGITS else None
