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
from mindgames.core.marks import FromJson, Mark, marks

_MOST_READ = 200  # the last of a reply's marks, and of its mentions
_DEEPEST = 2  # a box in a tag
_NEARBY = 200
_WORD = re.compile(r"[^\W_]")
_OPTION = re.compile(r"\b(?:option|plan) [b-d2-4]\b", re.IGNORECASE)
_LABELLED = re.compile(
    rf"(?=(?:{wording.LABEL}|\b(?:action|move)\**+:|\bI choose\b)((?:[\s:*}}]|\.\.\.|\\\[(?=\s))*+))", re.IGNORECASE
)
_LAST_LABEL = re.compile(r"\bfinal answer\**+:[ *]*+\w", re.IGNORECASE)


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
    bracketed: bool = False  # spelt in its game's own brackets, so it counts in any sentence if it has no rival
    rank: Rank | None = None  # unless given, the words round it decide


Find = Callable[[str, bool], Iterable[Mention]]
"""A game's moves in a piece of text, in order. It is told whether the piece is the inside of a mark."""


class Statement(NamedTuple):
    start: int
    end: int
    move: str | None
    rank: Rank
    lead: str = ""
    tail: str = ""
    bracketed: bool = False


def final_move(text: str, find: Find, from_json: FromJson = lambda move, fields: move) -> str | None:
    found = final_statement(text, find, from_json)
    return found and found.move


def final_statement(
    text: str, find: Find, from_json: FromJson = lambda move, fields: move, depth: int = 0
) -> Statement | None:
    """The last statement of a move, unless it is at odds with one before it, or with the words after it."""

    def inside(mark: Mark) -> Iterator[Mention]:
        found = final_statement(mark.inside, find, from_json, depth + 1) if mark.inside else None
        named = found or mark.inside is None or any(find(mark.inside, True))
        if named or mark.kind == "tag":
            yield Mention(mark.start, mark.end, found and found.move, rank=_RANKS[mark.kind])

    mentions, end = deque[Mention](maxlen=_MOST_READ), 0
    for mark in [*deque(marks(text, from_json) if depth < _DEEPEST else (), _MOST_READ), None]:
        piece = find(text[end : mark and mark.start], depth > 0 and not (end or mark))
        mentions.extend(each._replace(start=each.start + end, end=each.end + end) for each in piece)
        if mark:
            mentions.extend(inside(mark))
            end = mark.end
    if len(mentions) == 1 and mentions[0].rank != Rank.WORKING and text[slice(*mentions[0][:2])] == text.strip():
        return Statement(*mentions[0][:3], mentions[0].rank or Rank.ALONE) if mentions[0].move else None
    return _last(text, _ranked(text, mentions))


def whole(text: str, move: str | None, rank: Rank | None = None) -> Mention:
    """A piece of text that is nothing but a move."""
    return Mention(len(text) - len(text.lstrip()), len(text.rstrip()), move, rank=rank)


def labelled(text: str) -> Iterator[tuple[int, int]]:
    """Where each label's answer begins, and where its line ends. For a game whose moves have no spelling of their own."""
    for start in dict.fromkeys(label.end(1) for label in deque(_LABELLED.finditer(text), _MOST_READ)):
        end = text.find("\n", start)
        yield start, len(text) if end < 0 else end


_RANKS = {"tag": Rank.TAGGED, "box": Rank.BOXED, "json": Rank.BOXED}


def _ranked(text: str, mentions: Iterable[Mention]) -> list[Statement]:
    statements = [_statement(text, mention) for mention in mentions]
    for index, (one, other) in enumerate(pairwise(statements[:])):
        near = one.move != other.move and one.move and other.start - one.end < _NEARBY
        if near and wording.BESIDE.fullmatch(wording.plain(text[one.end : other.start])):
            statements[index : index + 2] = (each._replace(rank=Rank.DOUBTED) for each in (one, other))
    return statements


def _statement(text: str, mention: Mention) -> Statement:
    start, end, move, bracketed, rank = mention
    if rank and rank < Rank.BOXED:
        return Statement(start, end, move, rank)
    (intro, own), tail = wording.lead_of(text, start), wording.tail_of(text, end)
    item = bool(wording.ITEM.match(own))
    opens = item or not _WORD.search(own)
    lead = intro if opens else own
    clause = wording.CONCLUDES.split(lead)[-1]
    remark = bool(wording.REMARK.match(tail))
    hedged = wording.HEDGES.match(tail) or (not rank and wording.HEDGES.search(" ".join(tail.split()[:4])))
    if hedged or wording.OFFERS.search(clause) or wording.DISMISSES.match(tail):
        rank = Rank.DOUBTED
    elif rank:
        pass
    elif wording.LABELS.search(lead) and (len(tail.split()) < 3 or not opens):
        rank = Rank.LABELLED
    elif not opens and wording.SUPPOSES.search(re.split(r"\b(?:so|but|therefore)\b", lead)[-1]):
        rank = Rank.DOUBTED
    elif item:
        rank, bracketed = Rank.NAMED, bracketed or remark
    elif opens and _fills_its_line(text, start, end):
        rank = Rank.ALONE if bracketed or _introduces(lead) else Rank.NAMED
    else:
        chosen = wording.CHOOSES.search(lead) or (bracketed and wording.CHOOSES_LOOSELY.search(lead))
        remark = remark or (bracketed and text[end : end + 3].lstrip()[:1].isupper())
        chosen_now = ((opens and remark) or (chosen and (remark or bracketed))) and not wording.DEFERS.search(lead)
        rank = Rank.CHOSEN if chosen_now else Rank.NAMED
    return Statement(start, end, move, rank, lead, tail, bracketed)


def _introduces(lead: str) -> bool:
    return any(each.search(lead) for each in (wording.INTRODUCES, wording.CONCLUDES, wording.LABELS, wording.CHOOSES))


def _fills_its_line(text: str, start: int, end: int) -> bool:
    before, after = text[max(start - _NEARBY, 0) : start].rpartition("\n")[2], text[end : end + _NEARBY]
    return not _WORD.search(wording.plain(before + " " + after.partition("\n")[0]))


def _last(text: str, statements: list[Statement]) -> Statement | None:
    firm = [each for each in statements if each.rank >= (Rank.CHOSEN if each.move else Rank.ALONE)]
    if not firm:
        firm = [each for each in statements if each.rank == Rank.NAMED and each.move]
        if not firm or not all(each.bracketed and each.move == firm[0].move for each in firm):
            return None
    last = firm[-1]
    repeats = list(takewhile(lambda each: each.move == last.move, reversed(firm)))
    firmest = max(repeats, key=lambda each: each.rank)
    earlier = (each for each in firm[: -len(repeats)] if each.move or each.rank == Rank.TAGGED)
    if not all(each.move == last.move or any(_replaces(text, each, it) for it in repeats) for each in earlier):
        return None
    later = [each for each in statements if each.start >= last.end]
    if any(each.move != last.move and _rivals(text, firmest, each) for each in later):
        return None
    after = text[max(each.end for each in (last, *later) if each.move == last.move) :]
    withdrawn = wording.taken_back(after) or (last.rank < Rank.LABELLED and _LAST_LABEL.search(after))
    return last._replace(rank=firmest.rank) if last.move and not withdrawn else None


def _replaces(text: str, old: Statement, new: Statement) -> bool:
    between = text[max(old.end, new.start - 10 * _NEARBY) : new.start]
    corrected = bool(wording.CORRECTS.search(between))
    concluded = corrected or bool(wording.CONCLUDES.search(new.lead))
    if old.rank == Rank.TAGGED:
        return new.rank == Rank.TAGGED and (corrected or _introduces(new.lead))
    if new.rank > old.rank:
        return True
    if new.rank == Rank.CHOSEN:
        return old.rank == Rank.CHOSEN and concluded
    if new.rank < Rank.BOXED <= old.rank:
        return corrected
    # Working may have boxes in it, and a reply may think again before its last line. A list of options does neither.
    thought_again = len(wording.plain(between).split()) > len(new.lead.split()) + 2 and not _WORD.search(text, new.end)
    return concluded or ((new.rank == Rank.BOXED or thought_again) and not _OPTION.search(between))


def _rivals(text: str, chosen: Statement, later: Statement) -> bool:
    """Whether a different move that is named after the choice puts it in doubt."""
    if later.rank == Rank.WORKING or not later.move or wording.DISMISSES.match(later.tail):
        return later.rank == Rank.WORKING
    unexplained = chosen.rank <= Rank.CHOSEN and later.rank == Rank.NAMED and not wording.EXPLAINS.search(later.lead)
    return unexplained or bool(wording.RIVALS.search(later.lead))
