"""Cards, and sets of them.

A card is the number `5 * color + rank - 1`. A set of cards is an integer with one bit for each, since prompts and bots
intersect hundreds of such sets a turn.
"""

from collections.abc import Sequence
from functools import lru_cache

Card = int
CardSet = int

COLORS = ("red", "yellow", "green", "white", "blue")
LETTERS = "RYGWB"
RANKS = ("1", "2", "3", "4", "5")
NAMES = tuple(letter + rank for letter in LETTERS for rank in RANKS)

MATCHING: dict[str, CardSet] = {
    **{color: 0b11111 << 5 * index for index, color in enumerate(COLORS)},
    **{rank: 0b00001_00001_00001_00001_00001 << index for index, rank in enumerate(RANKS)},
}
"""The cards that each clue touches. A clue is what a hint names: a colour or a rank."""


def card_of(color: int, rank: int) -> Card:
    return 5 * color + rank - 1


def color_of(card: Card) -> int:
    return card // 5


def rank_of(card: Card) -> int:
    return card % 5 + 1


def holds(cards: CardSet, card: Card) -> bool:
    return cards >> card & 1 == 1


def within(cards: CardSet, others: CardSet) -> bool:
    return not cards & ~others


@lru_cache(maxsize=4096)
def members(cards: CardSet) -> tuple[Card, ...]:
    return tuple(card for card in range(len(NAMES)) if holds(cards, card))


@lru_cache(maxsize=1024)
def present(copies: tuple[int, ...]) -> CardSet:
    """The cards that have a copy, given the number of copies of each."""
    return sum(1 << card for card, count in enumerate(copies) if count)


def chance(cards: CardSet, among: CardSet, copies: Sequence[int]) -> float:
    """How likely a card that is one of `cards` is to be one of `among`, given the copies that it could be."""
    return sum(copies[card] for card in members(cards & among)) / sum(copies[card] for card in members(cards))


@lru_cache(maxsize=4096)
def outline(cards: CardSet) -> tuple[str, str]:
    """The colours and the ranks that occur in a set, as in `("RGW", "345")`."""
    letters = "".join(letter for letter, color in zip(LETTERS, COLORS, strict=True) if cards & MATCHING[color])
    return letters, "".join(rank for rank in RANKS if cards & MATCHING[rank])
