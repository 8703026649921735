"""What a record's states mean: why the game ended, what a move did, and what the seat to move was told.

Only `Hanabi.state()` is read, so the episodes of every release are told alike.
"""

from collections import Counter
from typing import Any, NamedTuple

from mindgames.games.hanabi.cards import COLORS, LETTERS, MATCHING, NAMES, CardSet
from mindgames.games.hanabi.options import HanabiOptions
from mindgames.games.hanabi.prompt import known, odds
from mindgames.games.hanabi.rules import Rules, Table, View, needs, touched_by
from mindgames.games.hanabi.terse import status

State = dict[str, Any]


class Narration(NamedTuple):
    words: str
    unseen: str  # the same, without the card that the mover could not see
    mishap: str | None = None


class CardInfo(NamedTuple):
    """What a prompt says of one card."""

    known: str  # as `prompt.known` words it
    remark: str


def why_ended(state: State, success: bool, truncated: bool) -> str:
    if success:
        return "every firework is complete"
    if not state["lives"]:
        return f"no life is left, with the fireworks at {state['kept_score']}"
    return f"the {'replies' if truncated else 'deck'} ran out, with the fireworks at {state['kept_score']}"


def narrate(before: State, after: State, seat: int, move: str | None) -> Narration | None:
    """What a move did, in words. `move` is None for an invalid reply, which does nothing unless it forfeits."""
    verb, target, *clue = (move or "forfeit 0").split()
    if verb == "hint":
        slots = touched_by(clue[0], [NAMES.index(name) for name in before["hands"][int(target)]])
        named = f"rank {clue[0]}" if clue[0].isdigit() else clue[0]
        words = f"Hints {named} to seat {target}: slot{'s' * (len(slots) > 1)} {', '.join(map(str, slots))}."
        return Narration(words, words)
    lost_life, left = after["lives"] < before["lives"], after["lives"] or "none"
    if verb == "forfeit" and not lost_life:
        return None
    letter, rank = before["hands"][seat][int(target)]
    color = COLORS[LETTERS.index(letter)]
    card, unseen = f"{color} {rank}", f"the card in slot {target}"
    if verb == "forfeit":
        words = f"Forfeits {{}} and a life: {left} left."
        return Narration(words.format(card), words.format(unseen), "forfeit")
    if lost_life:
        cost = f"and loses a life: {left} left."
        pile = f"with {color} at {before['fireworks'][letter]}"
        return Narration(f"Misplays {card}, {pile}, {cost}", f"Misplays {unseen} {cost}", "misplay")
    if verb == "play":
        return Narration(f"Plays {card}, which scores.", f"Plays {unseen}, which scores.")
    return Narration(f"Discards {card}.", f"Discards {unseen}.")


def told(state: State, seat: int, options: HanabiOptions) -> list[list[CardInfo]]:
    """By seat and slot: what the prompt of `seat` says beside each card."""
    view = _view(state, seat, options.rules)
    counting, wanted, unseen = options.deduction == "counting", needs(view.table), view.unseen()
    knowledge = list(view.table.knowledge)
    if counting:
        knowledge[seat] = tuple(view.counted())

    def remark(holder: int, slot: int, cards: CardSet) -> str:
        if options.style == "terse":
            return status(cards if holder == seat else 1 << view.hands[holder][slot], wanted)
        return odds(cards, wanted, unseen) if counting and holder == seat else ""

    return [
        [CardInfo(known(cards, options.deduction), remark(holder, slot, cards)) for slot, cards in enumerate(hand)]
        for holder, hand in enumerate(knowledge)
    ]


def _view(state: State, seat: int, rules: Rules) -> View:
    """The seat's view of a stored state, with no history and no count of the last round."""
    piles, discards = state["fireworks"], tuple(map(NAMES.index, state["discards"]))
    played = [NAMES.index(f"{letter}{rank + 1}") for letter, height in piles.items() for rank in range(height)]
    left = Counter(rules.cards) - Counter([*played, *discards])
    table = Table(
        piles=tuple(piles.values()),
        tokens=state["info_tokens"],
        lives=state["lives"],
        deck_size=state["deck_size"],
        discards=discards,
        left=tuple(left[card] for card in range(len(NAMES))),
        knowledge=tuple(tuple(map(_cards, hand)) for hand in state["knowledge"]),
        turns_left=rules.players,
    )
    hands = (() if holder == seat else tuple(map(NAMES.index, hand)) for holder, hand in enumerate(state["hands"]))
    return View(rules, seat, table, tuple(hands), ())


def _cards(label: str) -> CardSet:
    """Hints rule out whole colours and whole ranks, so a label such as `RG12` loses nothing."""
    colors = sum(MATCHING[color] for letter, color in zip(LETTERS, COLORS, strict=True) if letter in label)
    return colors & sum(MATCHING[rank] for rank in label if rank.isdigit())
