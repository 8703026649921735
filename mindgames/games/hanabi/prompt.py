"""The prompt for pretrained models and people."""

from functools import cache, lru_cache
from itertools import count, repeat

from mindgames.games.hanabi.cards import COLORS, LETTERS, NAMES, Card, CardSet, chance, outline
from mindgames.games.hanabi.options import Deduction
from mindgames.games.hanabi.rules import Event, Needs, Rules, View, needs

_RECENT_ROUNDS = 2
_LEGENDS = {
    "none": "[R ?] is what hints have named of a card: red, rank not named.",
    "hints": "[RG 12] is what hints tell the holder of a card: red or green, rank 1 or 2.",
    "counting": "[RG 12] is what hints tell the holder of a card: red or green, rank 1 or 2."
    " For your own cards, the copies you can see are ruled out too.",
}
_VERBS = {"play": "played", "misplay": "misplayed", "discard": "discarded", "forfeit": "forfeited"}


def full_prompt(view: View, deduction: Deduction, moves: int | None = None) -> tuple[str, str]:
    """The fixed rules, and the seat's view with the last `moves`."""
    rules, seat, table, hands, history = view.recalling(_RECENT_ROUNDS * view.rules.players if moves is None else moves)
    lines = [
        f"You are player {seat}.",
        _piles(table.piles),
        f"Hint tokens: {table.tokens}/{rules.max_info_tokens}. Lives: {table.lives}. Deck: {table.deck_size}.",
        _discards(table.discards),
    ]
    if not table.deck_size:
        lines.append("This is your last turn.")
    for other in view.others():
        lines.append(f"Player {other}'s hand:")
        lines += map(_seen_card, count(), hands[other], table.knowledge[other], repeat(deduction))
    lines.append("Your hand:")
    if deduction == "counting":
        lines += _counted_hand(view)
    else:
        lines += map(_own_card, count(), table.knowledge[seat], repeat(deduction))
    if history:
        lines.append("Recent moves, with slots as they were then:")
        lines += map(_describe, history)
    lines.append(f"Legal moves: {', '.join(view.legal_moves())}")
    return _rules_text(rules, deduction), "\n".join(lines)


def closing(view: View) -> str:
    """The last move and the piles, which every seat sees alike."""
    return "\n".join([*map(_describe, view.recalling(1).history), _piles(view.table.piles)])


def known(cards: CardSet, deduction: Deduction) -> str:
    """A card's possible colours and ranks, as two words."""
    letters, ranks = outline(cards)
    if deduction == "none":
        return f"{letters if len(letters) == 1 else '?'} {ranks if len(ranks) == 1 else '?'}"
    return f"{letters} {ranks}"


def odds(cards: CardSet, wanted: Needs, unseen: list[int]) -> str:
    playable, critical = chance(cards, wanted.playable, unseen), chance(cards, wanted.critical, unseen)
    return f"playable {playable:.0%}, last copy {critical:.0%}"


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


# Most lines are the same as on the turn before, or in another game, so each kind is cached.


@lru_cache(maxsize=1024)
def _piles(heights: tuple[int, ...]) -> str:
    return "Piles: " + ", ".join([f"{color} {height}" for color, height in zip(COLORS, heights, strict=False)])


@lru_cache(maxsize=1024)
def _discards(cards: tuple[Card, ...]) -> str:
    return f"Discards: {' '.join([NAMES[card] for card in sorted(cards)]) or 'none'}"


@lru_cache(maxsize=16384)
def _seen_card(slot: int, card: Card, cards: CardSet, deduction: Deduction) -> str:
    return f"{slot}: {NAMES[card]} [{known(cards, deduction)}]"


@lru_cache(maxsize=4096)
def _own_card(slot: int, cards: CardSet, deduction: Deduction) -> str:
    return f"{slot}: [{known(cards, deduction)}]"


def _counted_hand(view: View) -> list[str]:
    unseen, wanted = view.unseen(), needs(view.table)
    return [
        f"{_own_card(slot, cards, 'counting')} {odds(cards, wanted, unseen)}"
        for slot, cards in enumerate(view.counted())
    ]


@lru_cache(maxsize=4096)
def _describe(event: Event) -> str:
    if event.kind != "hint":
        return f"Player {event.seat} {_VERBS[event.kind]} {NAMES[event.card]} from slot {event.slot}"
    clue = f"rank {event.clue}" if event.clue.isdigit() else event.clue
    slots = f"slot{'s' * (len(event.touched) > 1)} {','.join(map(str, event.touched))}"
    return f"Player {event.seat} hinted {clue} to player {event.target}: {slots}"
