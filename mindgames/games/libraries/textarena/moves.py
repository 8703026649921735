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

from mindgames.core.statement import Mention, Rank, final_statement, labelled
from mindgames.core.wording import ANOTHERS

_MOST_LISTED = 300
_MOST_TURN_CHARS = 3000
_NEARBY = 80

_TOKEN = re.compile(r"( ?)(<[^>]+>|\w+\??|\S)")
_GAP = r"(?:[ ,:$>→\\]|->|\*\*){0,4}+"
_JOINS = re.compile(r"(?:[\s,;'`*-]|\d{1,3}[.)]|and|then){0,12}+")
_LISTED = re.compile(r"^[^\w\n]{0,9}?(?:\d++[.)] [^\w\n]{0,9}?)?\[", re.MULTILINE)
_OFFER, _ANSWER = (re.compile(rf"\[[ *]*+(?:{words})\b[^\[\]]{{0,250}}+\]", re.I) for words in ("offer", "accept|deny"))
_IMAGINED = re.compile(r"\n[^\w\n]*?\[(?:game\]|player ?\d++\][^\n\[]{0,200}+\[)|\A\W*?\[game\]", re.IGNORECASE)
_REJECT = re.compile(r"\[reject\]", re.IGNORECASE)
_QUOTES = re.compile(r"(?:\bthe|\bthe (?:trade|offer)|'s) *+\Z")
# Brackets that hold no move, and not a misspelt one either.
_REMARK = re.compile(r"\[\W*+(?:game|player|move|action|(?:[a-z]++\W++){3}|\w{1,2}[♠♥♦♣])", re.IGNORECASE)
_SENDER = re.compile(r"^[ *]*+\[(?:game|player ?\d++)\](?=[^\n\[]{0,200}+\[| *+[A-Z])", re.IGNORECASE | re.MULTILINE)


@dataclass(frozen=True, slots=True)
class _Slot:
    pattern: str
    spell: Callable[[str], str]
    values: Sequence[str]
    complete: bool = True  # no legal move has any other value


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _blank(found: re.Match[str]) -> str:
    return " " * len(found[0])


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
        r"\w[\w ,.>→-]{0,200}+",
        lambda text: _one_line(text.replace("→", " -> ")),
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
        self._several, self._trades = several, several and "<offer>" in templates
        # Any other brackets are found too: they may hold the move that was meant, misspelt.
        patterns = [*(form.pattern.pattern for form in self._forms), r"\[[^\[\]\n]{1,80}+\]"]
        self._bracketed = re.compile("|".join(patterns), re.IGNORECASE | re.ASCII)

    def draw(self, rng: random.Random) -> str:
        forms = rng.choices(self._forms, k=rng.randint(1, 2) if self._several else 1)
        return " ".join(form.spell([rng.choice(slot.values) for slot in form.slots]) for form in forms)

    @cached_property
    def every(self) -> list[str]:
        """All the moves, or none where they are too many to try."""
        count = sum(math.prod(len(slot.values) for slot in form.slots) for form in self._forms)
        if self._several or count > _MOST_LISTED or not all(s.complete for form in self._forms for s in form.slots):
            return []
        return [form.spell(each) for form in self._forms for each in itertools.product(*(s.values for s in form.slots))]

    def named_in(self, text: str) -> list[str]:
        return list(dict.fromkeys(move for move, _, _ in self._mentions(text) if move))

    def read(self, text: str) -> tuple[str, str] | None:
        """The move that `text` commits to, and the words round it."""
        unsigned = _SENDER.sub(_blank, text)
        parts = self._stated(unsigned)
        # A model may go on to imagine the game's answer. But some replay the game so far, and only then move.
        first = self._stated(unsigned[: game.start()]) if (game := _IMAGINED.search(text)) else []
        if first and first[-1].rank >= Rank.CHOSEN:
            if not parts or _SENDER.match(text, text.rfind("\n", 0, parts[0].start) + 1):
                parts = first
            elif first[-1].move != parts[-1].move:
                parts = []
        for start, end in sorted({part[:2] for part in parts}, reverse=True):
            text = f"{text[:start]} {text[end:]}"
        return (" ".join(str(part.move) for part in parts), text) if parts else None

    def _stated(self, text: str) -> list[Mention]:
        if self._trades:
            return self._trade(text)
        if (proposal := text.rfind("[Propose]")) > 0:  # a new proposal rejects the old one by itself
            text = _REJECT.sub(_blank, text[:proposal]) + text[proposal:]
        found = final_statement(text, self._find)
        if found and self._several and found.rank < Rank.LABELLED and _LISTED.search(text, 0, found.start):
            return []  # the turn may have begun on an earlier line
        return [found] if found else []

    def _trade(self, text: str) -> list[Mention]:
        """The answer to an offer and a new offer are one turn, however far apart they stand."""

        def without(other: re.Pattern[str]) -> Mention | None:
            def find(piece: str, marked: bool) -> list[Mention]:
                return [each for each in self._find(piece, marked) if not other.match(each.move or "")]

            return final_statement(other.sub(_blank, text.replace("?", ".")), find)

        answer, offer = without(_OFFER), without(_ANSWER)
        if offer and offer.rank <= Rank.CHOSEN and _QUOTES.search(offer.lead):
            offer = None
        if not (answer and offer):
            return list(filter(None, [answer or offer]))
        if _JOINS.fullmatch(text[min(answer.end, offer.end) : max(answer.start, offer.start)]):
            return [answer, offer]
        if answer.start > offer.start:
            return [offer if answer.rank == Rank.NAMED or ANOTHERS.search(answer.lead) else answer]
        is_near = offer.start - answer.end < _NEARBY
        is_firm = answer.rank >= (Rank.ALONE if offer.rank >= Rank.BOXED else Rank.CHOSEN)
        return [answer, offer] if is_near or is_firm else [offer]

    def _find(self, text: str, marked: bool) -> list[Mention]:
        """A move needs no brackets where it is all that a reply, a mark or a label holds."""
        rows, in_rows = list[Mention](), self._several and not self._trades
        for move, start, end in self._mentions(text):
            if in_rows and move and rows and rows[-1].move and _JOINS.fullmatch(text, rows[-1].end, start):
                row = rows.pop()
                start, move = row.start, f"{row.move} {move}" if len(row.move or "") < _MOST_TURN_CHARS else ""
            if move or not _REMARK.match(text, start, end):
                rows.append(Mention(start, end, move or None, bracketed=True))
        for start, end in [(0, len(text)), *labelled(text)]:
            bare = text[start:end].strip(" \n*`'\".!") if end - start < _NEARBY else ""
            if bare and "[" not in bare and (move := self._spelt(f"[{bare}]")):
                rows.append(Mention(start, end, move))
        return sorted(rows, key=lambda row: row.start)

    def _mentions(self, text: str) -> Iterator[tuple[str, int, int]]:
        return ((self._spelt(found[0]), *found.span()) for found in self._bracketed.finditer(text))

    def _spelt(self, text: str) -> str:
        return next((form.spell(found.groups()) for form in self._forms if (found := form.pattern.fullmatch(text))), "")


moves_of = lru_cache(maxsize=512)(Moves)
