"""Partners whose conventions are not the expert's. They choose alike, and differ in what a hint asks of its listener.

None has a memory: only a hint to the next seat can ask for a play, and that seat must make it at once.
"""

import random
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from mindgames.games.hanabi.cards import RANKS, Card, holds, within
from mindgames.games.hanabi.conventions import Notes, chop, has_play, still_in_play
from mindgames.games.hanabi.rules import Needs, View, knowledge_after, known_plays, needs, touched_by

_Convention = Callable[[str, Sequence[int], Sequence[int]], Sequence[int]]
"""From a clue, the slots that it touched and the others, the slots to try. The first that could fit is asked for."""


def literal(view: View, rng: random.Random) -> str:
    """A hint means only what it says."""
    return _move(view, lambda clue, touched, others: ())


def by_rank(view: View, rng: random.Random) -> str:
    """A rank asks for the oldest such card, and a colour only informs."""
    return _move(view, lambda clue, touched, others: touched if clue in RANKS else ())


def indirect(view: View, rng: random.Random) -> str:
    """A colour asks for the newest card of another colour, and a rank only informs."""
    return _move(view, lambda clue, touched, others: () if clue in RANKS else others[::-1])


class _Hint(NamedTuple):
    """A hint and its merits. Hints are compared by these fields, in order."""

    safe: bool  # it asks for no misplay
    gives_play: bool
    saves: bool  # the next seat would otherwise discard a last copy
    nears_play: bool  # it says something new of a card that fits
    ruled_out: int
    move: str


def _move(view: View, convention: _Convention) -> str:
    table, wanted, own = view.table, needs(view.table), view.counted()
    if view.history and (last := view.history[-1]).target == view.seat:
        said = still_in_play(table.knowledge[view.seat], table)
        slot = _asked(convention, last.clue, last.touched, said, wanted)
        if slot is not None and own[slot] & wanted.playable:
            return f"play {slot}"
    for slot, cards in enumerate(own):
        if within(cards, wanted.playable):
            return f"play {slot}"
    hint = max(_hints(view, convention), default=None)
    may_discard = table.tokens < view.rules.max_info_tokens
    if hint and (not may_discard or (hint.safe and (hint.gives_play or hint.saves or hint.nears_play))):
        return hint.move
    return f"discard {chop(tuple(own), wanted) or 0}" if may_discard else "play 0"


def _asked(convention: _Convention, clue: str, touched: Sequence[int], said: Notes, wanted: Needs) -> int | None:
    """The slot that a hint asks for. A seat that has a proven play is asked for no other."""
    slots = convention(clue, touched, [slot for slot in range(len(said)) if slot not in touched])
    return None if has_play(said, wanted) else next((slot for slot in slots if said[slot] & wanted.playable), None)


def _hints(view: View, convention: _Convention) -> Iterator[_Hint]:
    table, wanted, others = view.table, needs(view.table), view.others()
    said = {seat: still_in_play(table.knowledge[seat], table) for seat in others}
    untold = wanted.playable
    for seat in others:
        untold &= ~known_plays(view.hands[seat], said[seat], wanted)
    for seat, clue in view.hints():
        hand, before, next_up = view.hands[seat], said[seat], seat == others[0]
        touched = touched_by(clue, hand)
        after = knowledge_after(before, clue, touched)
        asked = _asked(convention, clue, touched, after, wanted) if next_up else None
        plays = known_plays(hand, after, wanted) if asked is None else 1 << hand[asked]
        yield _Hint(
            safe=within(plays, wanted.playable),
            gives_play=bool(plays & untold),
            saves=next_up and _loses_last_copy(hand, before, wanted) and not _loses_last_copy(hand, after, wanted),
            nears_play=any(holds(untold, hand[slot]) and after[slot] != before[slot] for slot in touched),
            ruled_out=sum((old & ~new).bit_count() for old, new in zip(before, after, strict=True)),
            move=f"hint {seat} {clue}",
        )


def _loses_last_copy(hand: Sequence[Card], said: Notes, wanted: Needs) -> bool:
    slot = None if has_play(said, wanted) else chop(said, wanted)
    return slot is not None and holds(wanted.critical, hand[slot])
