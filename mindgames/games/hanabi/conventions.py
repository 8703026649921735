"""What hints mean to the expert. It all rests on common knowledge, so every seat draws the same conclusions."""

from collections.abc import Sequence
from functools import lru_cache

from mindgames.games.hanabi.cards import RANKS, CardSet, present, within
from mindgames.games.hanabi.rules import Event, Needs, Table, View, knowledge_after, needs, replaced

Notes = tuple[CardSet, ...]
"""What each card of a hand can be, if the hints about it kept to the conventions."""

_SHORT_HAND = 3


def is_short_handed(view: View) -> bool:
    """Short hands get conventions that need no memory, so that a small model can learn them from single turns."""
    return view.rules.hand_size <= _SHORT_HAND


def table_notes(view: View, forgets: bool) -> tuple[Notes, ...]:
    """The notes on every hand."""
    if not view.history:
        return view.table.knowledge
    if not forgets:
        return _remembered(view.history)
    notes = tuple(still_in_play(hand, view.table) for hand in view.table.knowledge)
    last = view.history[-1]
    if last.target != view.seat:
        return notes
    return replaced(notes, view.seat, read_short(notes[view.seat], last.clue, last.touched, view.table, next_up=True))


def chop(hand: Notes, wanted: Needs) -> int | None:
    """The slot that a seat discards: the likeliest to be useless, the oldest of equals, never one known to matter."""
    slot, least = None, 2.0
    for index, cards in enumerate(hand):
        if not (within(cards, wanted.critical) or within(cards, wanted.playable)):
            useful = (cards & wanted.useful).bit_count() / cards.bit_count()
            if useful < least:
                slot, least = index, useful
    return slot


def has_play(hand: Notes, wanted: Needs) -> bool:
    return any(cards and within(cards, wanted.playable) for cards in hand)


def read_short(hand: Notes, clue: str, touched: Sequence[int], table: Table, *, next_up: bool) -> Notes:
    """A colour hinted to the next seat says to play the newest such card now. Any other hint only informs."""
    wanted, after = needs(table), knowledge_after(hand, clue, touched)
    if clue in RANKS or not next_up or has_play(after, wanted):
        return after
    return _newest_is_playable(after, touched, wanted)


def read_long(hand: Notes, clue: str, touched: Sequence[int], table: Table, *, next_up: bool) -> Notes:
    """A hint says to play the newest card that it touches, unless it proves a play or saves the next discard."""
    wanted, after = needs(table), knowledge_after(hand, clue, touched)
    if has_play(tuple(new for old, new in zip(hand, after, strict=True) if not within(old, wanted.playable)), wanted):
        return after
    if clue in RANKS and next_up and not has_play(hand, wanted):
        slot = chop(hand, wanted)
        if slot is not None and slot in touched and after[slot] & wanted.critical & ~wanted.playable:
            return replaced(after, slot, after[slot] & (wanted.critical | wanted.playable))
    return _newest_is_playable(after, touched, wanted)


def _newest_is_playable(hand: Notes, touched: Sequence[int], wanted: Needs) -> Notes:
    for slot in reversed(touched):
        if hand[slot] & wanted.playable and not within(hand[slot], wanted.playable):
            return replaced(hand, slot, hand[slot] & wanted.playable)
    return hand


@lru_cache(maxsize=4096)  # a bot keeps no state, and without this each turn would replay the whole game
def _remembered(history: tuple[Event, ...]) -> tuple[Notes, ...]:
    event = history[-1]
    notes = _remembered(history[:-1]) if len(history) > 1 else event.before.knowledge
    if event.kind == "hint":
        next_up = event.target == (event.seat + 1) % len(notes)
        hand = read_long(notes[event.target], event.clue, event.touched, event.before, next_up=next_up)
        notes = replaced(notes, event.target, hand)
    else:
        kept = notes[event.seat][: event.slot] + notes[event.seat][event.slot + 1 :]
        notes = replaced(notes, event.seat, kept + event.after.knowledge[event.seat][len(kept) :])
    # A partner with other conventions can make a note impossible. What the hints said outright is still true.
    left = present(event.after.left)
    return tuple(
        tuple([cards & left or said & left for cards, said in zip(hand, knowledge, strict=True)])
        for hand, knowledge in zip(notes, event.after.knowledge, strict=True)
    )


def still_in_play(hand: Notes, table: Table) -> Notes:
    left = present(table.left)
    return tuple([cards & left for cards in hand])
