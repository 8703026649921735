"""The one move that a reply commits to. A game says where its moves are named, and this says which of them is meant.

To read a wrong move is worse than to read none. Reading takes time in proportion to the reply.
"""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from enum import IntEnum
from itertools import pairwise, takewhile
from typing import NamedTuple

from mindgames.core import wording
from mindgames.core.marks import FromJson, marks

MOST_READ = 200  # the last of a reply's marks, and of its mentions
_DEEPEST = 2  # a box in a tag
_WORD = re.compile(r"[^\W_]")


class Rank(IntEnum):
    """How firmly a reply states a move."""

    DOUBTED = 0  # an example, a possibility, one of several, or refused
    NAMED = 1
    WORKING = 2  # a step of a calculation: no answer itself, and a different answer before it is none either
    CHOSEN = 3  # `I will play 2`
    ALONE = 4  # on a line of its own
    LABELLED = 5  # `Action: play 2`
    BOXED = 6  # or in JSON
    TAGGED = 7


class Mention(NamedTuple):
    start: int
    end: int
    move: str | None  # None for what is meant as a move, and is none
    rank: Rank = Rank.NAMED  # at which the words round it decide
    bracketed: bool = False  # in its game's own brackets, so it counts in any sentence if it has no rival
    lead: str = ""
    tail: str = ""


Find = Callable[[str, bool], Iterable[Mention]]
"""A game's moves in a piece of text, in order. It is told whether the piece is the inside of a mark."""


def final_move(text: str, find: Find, from_json: FromJson | None = None) -> str | None:
    return found.move if (found := final_statement(text, find, from_json)) else None


def final_statement(text: str, find: Find, from_json: FromJson | None = None, depth: int = 0) -> Mention | None:
    """The last statement of a move, unless it is at odds with one before it, or with the words after it."""
    mentions, end = deque[Mention](maxlen=MOST_READ), 0
    for mark in [*deque(marks(text, from_json) if depth < _DEEPEST else (), MOST_READ), None]:
        found = deque(find(text[end : mark and mark.start], depth > 0 and not (end or mark)), MOST_READ)
        mentions.extend(each._replace(start=each.start + end, end=each.end + end) for each in found)
        if mark:
            start, end, kind, inside = mark
            inner = final_statement(inside, find, from_json, depth + 1) if inside else None
            if inner or kind == "tag" or inside is None or any(find(inside, True)):  # a box may hold a formula
                mentions.append(Mention(start, end, inner and inner.move, Rank.TAGGED if kind == "tag" else Rank.BOXED))
    if len(mentions) == 1 and (only := mentions[0]).move and text[only.start : only.end] == text.strip():
        return only._replace(rank=max(only.rank, Rank.ALONE))  # as most replies in training are
    statements = [_ranked(text, mention) for mention in mentions]
    for index, (one, other) in enumerate(pairwise(statements[:])):
        if one.move and one.move != other.move and wording.beside(text[one.end : other.start]):
            statements[index : index + 2] = (each._replace(rank=Rank.DOUBTED) for each in (one, other))
    return _last(text, statements)


def as_mention(text: str, move: str | None, rank: Rank = Rank.NAMED) -> Mention:
    """The mention of a move that fills the whole text."""
    return Mention(len(text) - len(text.lstrip()), len(text.rstrip()), move, rank)


def labelled(text: str) -> Iterator[tuple[int, int]]:
    """Where what follows each label begins, and where its line ends. For moves that have no spelling of their own."""
    for start in dict.fromkeys(label.end(1) for label in deque(wording.BEFORE_AN_ANSWER.finditer(text), MOST_READ)):
        yield start, len(text) if (end := text.find("\n", start)) < 0 else end


def _ranked(text: str, mention: Mention) -> Mention:
    start, end, _, rank, bracketed, *_ = mention
    if Rank.NAMED < rank < Rank.BOXED:
        return mention
    (intro, own), tail = wording.lead_of(text, start), wording.tail_of(text, end)
    item = wording.ITEM.match(own)
    opens = item or not _WORD.search(own)
    lead, marked = intro if opens else own, rank >= Rank.BOXED
    remark = bool(wording.REMARK.match(tail) or (bracketed and text[end : end + 3].lstrip()[:1].isupper()))
    chosen = (wording.CHOOSES.search(lead) and remark) or (bracketed and wording.CHOOSES_LOOSELY.search(lead))
    if wording.doubts(lead, tail, marked):
        rank = Rank.DOUBTED
    elif marked or (wording.LABELS.search(lead) and (len(tail.split()) < 3 or not opens)):
        rank = max(rank, Rank.LABELLED)
    elif not opens and wording.supposes(lead):
        rank = Rank.DOUBTED
    elif item:
        bracketed = bracketed or remark
    elif opens and wording.fills_its_line(text, start, end):
        rank = Rank.ALONE if bracketed or wording.introduces(lead) else Rank.NAMED
    elif (chosen or (opens and remark)) and not wording.DEFERS.search(lead):
        rank = Rank.CHOSEN
    return mention._replace(rank=rank, bracketed=bracketed, lead=lead, tail=tail)


def _last(text: str, statements: list[Mention]) -> Mention | None:
    firm = [each for each in statements if each.rank >= (Rank.CHOSEN if each.move else Rank.ALONE)]
    firm = [each for each in firm if each.rank >= Rank.BOXED or not wording.ANOTHERS.search(each.lead)] or firm
    if not firm:
        firm = [each for each in statements if each.rank == Rank.NAMED and each.move]
        if not firm or not all(each.bracketed and each.move == firm[0].move for each in firm):
            return None
    last = firm[-1]
    repeats = list(takewhile(lambda each: each.move == last.move, reversed(firm)))
    last = last._replace(rank=max(each.rank for each in repeats))
    # A tag is where the answer was asked for, so one that cannot be read has no fallback.
    rivals = [each for each in firm if each.move != last.move and (each.move or each.rank == Rank.TAGGED > last.rank)]
    later = [each for each in statements if each.start >= last.end]
    if not last.move or not all(any(_replaces(text, rival, each) for each in repeats) for rival in rivals):
        return None
    if any(each.move != last.move and _disputes(last, each) for each in later):
        return None
    after = text[max(each.end for each in (last, *later) if each.move == last.move) :]
    superseded = last.rank < Rank.LABELLED and wording.FINAL_ANSWER.search(after)
    return None if superseded or wording.taken_back(after) else last


def _replaces(text: str, old: Mention, new: Mention) -> bool:
    if new.rank > old.rank:
        return True
    between = text[max(old.end, new.start - 10 * wording.NEARBY) : new.start]
    corrected = bool(wording.CORRECTS.search(between))
    concluded = corrected or bool(wording.CONCLUDES.search(new.lead))
    if old.rank == Rank.TAGGED:
        return new.rank == Rank.TAGGED and (corrected or wording.introduces(new.lead))
    if new.rank == Rank.CHOSEN:
        return concluded if old.rank == Rank.CHOSEN else corrected and old.rank < Rank.BOXED
    if new.rank < Rank.BOXED <= old.rank:
        return corrected
    # Working may have boxes in it, and a reply may think again before its last line. A list of options does neither.
    thought_again = len(wording.plain(between).split()) > len(new.lead.split()) + 2 and not _WORD.search(text, new.end)
    return concluded or ((new.rank == Rank.BOXED or thought_again) and not wording.NEXT_OPTION.search(between))


def _disputes(chosen: Mention, later: Mention) -> bool:
    """Whether a different move that is named after the choice puts it in doubt."""
    if later.rank == Rank.WORKING or not later.move or wording.DISMISSES.match(later.tail):
        return later.rank == Rank.WORKING
    unexplained = chosen.rank <= Rank.CHOSEN and later.rank == Rank.NAMED and not wording.EXPLAINS.search(later.lead)
    return unexplained or bool(wording.RIVALS.search(later.lead))
