"""The prompt for small models trained from scratch: few words, each of which becomes a token."""

from functools import lru_cache

from mindgames.games.hanabi.cards import LETTERS, NAMES, RANKS, CardSet, within
from mindgames.games.hanabi.options import Deduction
from mindgames.games.hanabi.prompt import known
from mindgames.games.hanabi.rules import Event, Needs, View, needs


def terse_prompt(view: View, deduction: Deduction, moves: int | None = None) -> tuple[str, str]:
    """The fixed opening, and the seat's view. Seats count on from the viewer, so every seat reads alike.

    A card is two words, which both begin with its place: `me0` for the viewer's oldest, `+1/2` for the next seat's
    third. One says what hints leave possible, and the other whether the card fits. The last `moves` follow; with None,
    one word sums up the last.
    """
    view = view if moves is None else view.recalling(moves)
    table, wanted = view.table, needs(view.table)
    words = [f"{letter}={height}" for letter, height in zip(LETTERS, table.piles, strict=False)]
    words += [f"tokens={table.tokens},lives={table.lives}", f"deck={table.deck_size}"]
    for offset, seat in enumerate(view.others(), start=1):
        for slot, (card, cards) in enumerate(zip(view.hands[seat], table.knowledge[seat], strict=True)):
            place = f"+{offset}/{slot}"
            words += [f"{place}={NAMES[card]},{status(1 << card, wanted)}", f"{place}:{_known(cards, deduction)}"]
    own = view.counted() if deduction == "counting" else table.knowledge[view.seat]
    for slot, (cards, mark) in enumerate(zip(own, _marks(view), strict=True)):
        words += [f"me{slot}={mark},{status(cards, wanted)}", f"me{slot}:{_known(cards, deduction)}"]
    past = [_last_move(view)] if moves is None else [_listed(event, view) for event in view.history]
    return "hanabi", " ".join([*words, *past])


def terse_move(move: str, seat: int, players: int) -> str:
    verb, *rest = move.split()
    if verb != "hint":
        return move
    target, clue = rest
    return f"hint {clue}" if players == 2 else f"hint +{(int(target) - seat) % players} {clue}"


@lru_cache(maxsize=4096)
def _known(cards: CardSet, deduction: Deduction) -> str:
    """Each colour and rank has a column of its own, so that words which mean nearly the same look nearly the same."""
    possible = known(cards, deduction)
    return "".join(sign if sign in possible else "_" for sign in (*RANKS, *LETTERS)).rstrip("_")


def status(cards: CardSet, wanted: Needs) -> str:
    if within(cards, wanted.playable):
        return "fits"
    if cards & wanted.playable:
        return "maybe"
    if not cards & wanted.useful:
        return "dead"
    return "last" if within(cards, wanted.critical) else "later"


def _marks(view: View) -> list[str]:
    """`new` for each own card whose colour or rank the last move named for the first time."""
    knowledge = view.table.knowledge[view.seat]
    if not view.history or view.history[-1].target != view.seat:
        return ["old"] * len(knowledge)
    hint = view.history[-1]
    before = hint.before.knowledge[view.seat]
    return ["new" if slot in hint.touched and before[slot] != cards else "old" for slot, cards in enumerate(knowledge)]


def _last_move(view: View) -> str:
    if not view.history:
        return "start"
    last = view.history[-1]
    return f"told={last.clue}" if last.target == view.seat else f"saw={last.kind}"


def _listed(event: Event, view: View) -> str:
    """A past move as two words: `+1>me=red @01` or `me>play=R1 @0`. One word each would be too many to learn."""
    mover, target = (
        "me" if seat == view.seat else f"+{(seat - view.seat) % view.rules.players}"
        for seat in (event.seat, event.target)
    )
    if event.kind == "hint":
        return f"{mover}>{target}={event.clue} @{''.join(map(str, event.touched))}"
    return f"{mover}>{event.kind}={NAMES[event.card]} @{event.slot}"
