"""The prompt for pretrained models and people."""

from functools import cache

from mindgames.games.hanabi.cards import COLORS, LETTERS, NAMES, CardSet, holds, members, outline
from mindgames.games.hanabi.options import Deduction
from mindgames.games.hanabi.rules import Event, Rules, View, needs

_RECENT_MOVES = 6
_LEGENDS = {
    "none": "[R ?] is what hints have named of a card: red, rank not named.",
    "hints": "[RG 12] is what hints tell the holder of a card: red or green, rank 1 or 2.",
    "counting": "[RG 12] is what hints tell the holder of a card: red or green, rank 1 or 2."
    " For your own cards, the copies you can see are ruled out too.",
}
_VERBS = {"play": "played", "misplay": "misplayed", "discard": "discarded", "forfeit": "forfeited"}


def full_prompt(view: View, deduction: Deduction) -> tuple[str, str]:
    """The fixed rules, and the seat's view."""
    rules, table = view.rules, view.table
    piles = ", ".join(f"{color} {height}" for color, height in zip(COLORS, table.piles, strict=False))
    lines = [
        f"You are player {view.seat}.",
        f"Piles: {piles}",
        f"Hint tokens: {table.tokens}/{rules.max_info_tokens}. Lives: {table.lives}. Deck: {table.deck_size}.",
        f"Discards: {_discards(view)}",
    ]
    if not table.deck_size:
        lines.append("This is your last turn.")
    for seat in view.others():
        lines.append(f"Player {seat}'s hand:")
        lines += [
            f"{slot}: {NAMES[card]} [{known(cards, deduction)}]"
            for slot, (card, cards) in enumerate(zip(view.hands[seat], table.knowledge[seat], strict=True))
        ]
    lines += ["Your hand:", *_own_hand(view, deduction)]
    if view.history:
        lines.append("Recent moves, latest last, with slots as they were then:")
        lines += [_describe(event, view.seat) for event in view.history[-_RECENT_MOVES:]]
    lines.append(f"Legal moves: {', '.join(view.legal_moves())}")
    return _rules_text(rules, deduction), "\n".join(lines)


def known(cards: CardSet, deduction: Deduction) -> str:
    """A card's possible colours and ranks, as two words."""
    letters, ranks = outline(cards)
    if deduction == "none":
        return f"{letters if len(letters) == 1 else '?'} {ranks if len(ranks) == 1 else '?'}"
    return f"{letters} {ranks}"


def counted(view: View) -> list[CardSet]:
    """What each of the viewer's cards can be, given the hints and every copy in sight."""
    hidden = sum(1 << card for card, copies in enumerate(view.unseen()) if copies)
    return [cards & hidden for cards in view.table.knowledge[view.seat]]


@cache
def _rules_text(rules: Rules, deduction: Deduction) -> str:
    colors = ", ".join(f"{color} ({letter})" for color, letter in zip(COLORS[: rules.colors], LETTERS, strict=False))
    ranks = " ".join(str(rank) for rank in range(1, rules.ranks + 1) for _ in range(rules.copies(rank)))
    return f"""\
You are playing Hanabi, a cooperative card game for {rules.players} players. You see every hand but your own.
Colors: {colors}. Each color has the ranks {ranks}.
The team builds one pile per color, in order from 1 to {rules.ranks}, and scores a point per card played.
On your turn, make one move:
- play SLOT: if the card is next on its pile, it scores; if not, it is discarded and the team loses a life. \
Finishing a pile returns a hint token.
- discard SLOT: returns a hint token. Not allowed while tokens are full.
- hint PLAYER COLOR or hint PLAYER RANK: costs a token and shows that player all their cards that match. \
At least one must match.
After a play or discard you draw. Slot 0 is the oldest card; later cards shift down and the new one goes last.
When the deck is empty, everyone gets one more turn. Losing the last life ends the game with a score of 0.
{_LEGENDS[deduction]}
End your reply with one legal move on a line of its own. If you fail to, you forfeit a life and your oldest card."""


def _discards(view: View) -> str:
    return " ".join([NAMES[card] for card in sorted(view.table.discards)]) or "none"


def _own_hand(view: View, deduction: Deduction) -> list[str]:
    if deduction != "counting":
        knowledge = view.table.knowledge[view.seat]
        return [f"{slot}: [{known(cards, deduction)}]" for slot, cards in enumerate(knowledge)]
    unseen, wanted = view.unseen(), needs(view.table)
    return [
        f"{slot}: [{known(cards, deduction)}] playable {_percent(cards, wanted.playable, unseen)}%,"
        f" last copy {_percent(cards, wanted.critical, unseen)}%"
        for slot, cards in enumerate(counted(view))
    ]


def _percent(cards: CardSet, among: CardSet, unseen: list[int]) -> int:
    share = sum(unseen[c] for c in members(cards) if holds(among, c)) / sum(unseen[c] for c in members(cards))
    return round(100 * share)


def _describe(event: Event, viewer: int) -> str:
    who = "You" if event.seat == viewer else f"Player {event.seat}"
    if event.kind != "hint":
        return f"{who} {_VERBS[event.kind]} {NAMES[event.card]} from slot {event.slot}"
    target = "you" if event.target == viewer else f"player {event.target}"
    clue = f"rank {event.clue}" if event.clue.isdigit() else event.clue
    return f"{who} hinted {clue} to {target}: slot {','.join(map(str, event.touched))}"
