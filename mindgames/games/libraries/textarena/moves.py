"""The spelling of a game's moves, which both reads them from replies and draws them for the random bot.

Forms are divided by `;`. In a form, `<up/w|down/s>` is a choice with its aliases, and `col?` a word that may be left
out. `<0..8>` is a number and `<a..8>` one of the first 8 letters, where `+` after the bound says that more may be
legal. Bounds only guide what is drawn: a move beyond them is still read, so that TextArena can say what is wrong.
"""

import itertools
import math
import random
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

from mindgames.core.text import stands

_MOST_LISTED = 300
_MOST_IN_A_TURN = 300
_NEARBY = 80

_TOKEN = re.compile(r"( ?)(<[^>]+>|\w+\??|\S)")
_GAP = r"(?:[ ,:$>→]|->){0,4}+"
_JOINS = re.compile(r"(?:[\s,;'`*-]|\d{1,3}[.)]|and|then){0,12}+")
_WRAPPED = re.compile(
    r"(?:<(?:answer|action|move)>|\\boxed\{|(?:final )?(?:answer|action|move):)?([^<{}]*)(?:</\w+>|\})?"
)
_DECLINES = re.compile(
    r"(?:n['’]t|\b(?:not|never|cannot|than|over|instead of|without))"
    r"(?: (?:to|want|going|go|with|choose|play|pick|say|do|just))*[ '\"`*]*\Z"
)
_SUMS_UP = re.compile(r"\b(?:final|answer|correct)")


@dataclass(frozen=True, slots=True)
class _Slot:
    pattern: str
    spell: Callable[[str], str]
    values: Sequence[str]
    complete: bool = True  # no legal move has any other value


def _one_line(text: str) -> str:
    return " ".join(text.split())


_GOODS = ("Wheat", "Wood", "Sheep", "Brick", "Ore")
_FREE_SLOTS = {
    "amount": _Slot(
        r"\d{1,6}+(?:\.\d{1,6}+)?+(?![,.]?\d)",
        lambda text: f"{float(text):f}".rstrip("0").rstrip("."),
        ["0.5", "0.75", "1.25", "1.5", *map(str, range(101))],
        False,
    ),
    "guess": _Slot(r"[^\s\[\]<][^\[\]<\n]{0,80}+", _one_line, ("apple", "house", "river", "tiger"), False),
    "offer": _Slot(
        r"\w[\w ,.>-]{0,200}+",
        _one_line,
        [f"{count} {mine} -> 1 {yours}" for mine, yours in itertools.permutations(_GOODS, 2) for count in (1, 2)],
        False,
    ),
    "stacks": _Slot(
        r"[\d(),: \[\]FWC]{1,200}+",
        lambda text: text.upper().replace(" ", ""),
        [f"({row},{column}):[F{seat},F{seat}]" for row in range(4) for column in range(4) for seat in range(2)],
        False,
    ),
}


def _slot(token: str) -> _Slot:
    if not token.startswith("<"):
        word = token.removesuffix("?")
        optional = word != token or word in ",:$"
        return _Slot(f"(?:{re.escape(word)}){'?' * optional}", lambda _: word, [word])
    name = token[1:-1]
    if name in _FREE_SLOTS:
        return _FREE_SLOTS[name]
    first, dots, last = name.removesuffix("+").partition("..")
    if dots and first.isdigit():
        numbers = [str(number) for number in range(int(first), int(last) + 1)]
        return _Slot(r"\d{1,6}+(?!\d)", lambda text: str(int(text)), numbers, not name.endswith("+"))
    if dots:
        letters = [chr(ord(first) + index) for index in range(int(last))]
        return _Slot("[a-z]", str.upper if first.isupper() else str.lower, letters)
    choices = [re.split(r"\b/", choice) for choice in name.split("|")]
    spelt = {alias.lower(): choice[0] for choice in choices for alias in choice}
    pattern = "|".join(map(re.escape, sorted(spelt, key=len, reverse=True)))
    return _Slot(pattern, lambda text: spelt[text.lower()], [choice[0] for choice in choices])


class _Form:
    def __init__(self, template: str) -> None:
        self._spaces, tokens = zip(*_TOKEN.findall(template), strict=True)
        self.slots = [_slot(token) for token in tokens]
        groups = [f"({slot.pattern})" for slot in self.slots]
        ending = "" if template.endswith("]") else r"(?!\w)"
        self.pattern = re.compile(_GAP.join(groups) + ending, re.IGNORECASE | re.ASCII)

    def spell(self, values: Sequence[str]) -> str:
        parts = zip(self._spaces, self.slots, values, strict=True)
        return "".join(space + slot.spell(value) for space, slot, value in parts)


class Moves:
    """With `several`, a turn may hold a row of moves."""

    def __init__(self, templates: str, several: bool) -> None:
        self._forms = [_Form(template.strip()) for template in templates.split(";")]
        self._several = several
        # Any other brackets are found too: they may hold the move that was meant, misspelt.
        patterns = [*(form.pattern.pattern for form in self._forms), r"\[[^\[\]\n]{1,80}+\]"]
        self._bracketed = re.compile("|".join(patterns), re.IGNORECASE | re.ASCII)

    def draw(self, rng: random.Random) -> str:
        forms = rng.choices(self._forms, k=rng.randint(1, 2) if self._several else 1)
        return " ".join(form.spell([rng.choice(slot.values) for slot in form.slots]) for form in forms)

    @cached_property
    def every(self) -> list[str]:
        """Empty where they are too many to try."""
        count = sum(math.prod(len(slot.values) for slot in form.slots) for form in self._forms)
        if self._several or count > _MOST_LISTED or not all(s.complete for form in self._forms for s in form.slots):
            return []
        return [form.spell(each) for form in self._forms for each in itertools.product(*(s.values for s in form.slots))]

    def named_in(self, text: str) -> list[str]:
        return list(dict.fromkeys(move for move, _, _ in self._mentions(text) if move))

    def read(self, text: str) -> tuple[str, str] | None:
        """The move that `text` commits to, and the words round it."""
        mentions = list(self._mentions(text))
        if not mentions:
            return self._bare(text)
        row = [mentions.pop()]
        while self._several and mentions and mentions[-1][0] and _JOINS.fullmatch(text, mentions[-1][2], row[-1][1]):
            row.append(mentions.pop())
        moves, start, end = [move for move, _, _ in reversed(row)], row[-1][1], row[0][2]
        if not all(moves) or len(moves) > _MOST_IN_A_TURN:
            return None
        rival_end = next((after for move, _, after in reversed(mentions) if move and move not in moves), 0)
        lead = text[max(start - _NEARBY, 0) : start].lower()
        if _DECLINES.search(lead) or not stands(text, start, end, doubtful=rival_end > 0):
            return None
        if rival_end and not (_SUMS_UP.search(lead) if self._several else _replaces(text, rival_end, start, end)):
            return None
        return " ".join(moves), f"{text[:start]} {text[end:]}"

    def _mentions(self, text: str) -> Iterator[tuple[str, int, int]]:
        return ((self._spelt(found[0]), *found.span()) for found in self._bracketed.finditer(text))

    def _spelt(self, text: str) -> str:
        return next((form.spell(found.groups()) for form in self._forms if (found := form.pattern.fullmatch(text))), "")

    def _bare(self, text: str) -> tuple[str, str] | None:
        """A reply that is nothing but a move needs no brackets."""
        found = _WRAPPED.fullmatch(text.strip().lower()) if len(text) < _NEARBY else None
        inside = found[1].strip(" \n*`'\".!") if found else ""
        move = inside and self._spelt(f"[{inside}]")
        return (move, "") if move else None


def _replaces(text: str, rival_end: int, start: int, end: int) -> bool:
    """The words that conclude must follow the earlier move: in `I will [bet], hoping they [fold]` they precede it."""
    apart = re.search(r"[\w\n]", text[rival_end:start])
    return bool(apart) and stands(text[rival_end:], start - rival_end, end - rival_end, doubtful=True)


moves_of = lru_cache(maxsize=512)(Moves)
