"""The prompt for small models trained from scratch: few distinct words, each always in the same place."""

from mindgames.games.hanabi.cards import LETTERS, NAMES, CardSet, members, within
from mindgames.games.hanabi.options import Deduction
from mindgames.games.hanabi.prompt import counted, known
from mindgames.games.hanabi.rules import Needs, View, needs


def terse_prompt(view: View, deduction: Deduction) -> tuple[str, str]:
    """The fixed opening, and the seat's view. Seats count on from the viewer, so every seat reads alike."""
    table, wanted = view.table, needs(view.table)
    words = [f"{letter}={height}" for letter, height in zip(LETTERS, table.piles, strict=False)]
    words += [f"tokens={table.tokens}", f"lives={table.lives}", f"deck={table.deck_size}"]
    words += [f"{NAMES[card]}x{table.left[card]}" for card in members(view.rules.kinds)]
    for offset, seat in enumerate(view.others(), start=1):
        words.append(f"+{offset}")
        for card, cards in zip(view.hands[seat], table.knowledge[seat], strict=True):
            words += [NAMES[card], _status(1 << card, wanted), known(cards, deduction)]
        words += ["- - - -"] * (view.rules.hand_size - len(view.hands[seat]))
    words.append("me")
    own = counted(view) if deduction == "counting" else table.knowledge[view.seat]
    for cards, mark in zip(own, _marks(view), strict=True):
        words += [known(cards, deduction), _status(cards, wanted), mark]
    return "hanabi", " ".join([*words, _last_move(view)])


def terse_move(move: str, seat: int, players: int) -> str:
    verb, *rest = move.split()
    if verb != "hint":
        return move
    target, clue = rest
    return f"hint {clue}" if players == 2 else f"hint +{(int(target) - seat) % players} {clue}"


def _status(cards: CardSet, wanted: Needs) -> str:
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
        return ["."] * len(knowledge)
    hint = view.history[-1]
    before = hint.before.knowledge[view.seat]
    return ["new" if slot in hint.touched and before[slot] != cards else "." for slot, cards in enumerate(knowledge)]


def _last_move(view: View) -> str:
    if not view.history:
        return "start"
    last = view.history[-1]
    return f"told={last.clue}" if last.target == view.seat else f"saw={last.kind}"
