"""The rules of Hanabi, with no prompts and no rewards."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import Literal, NamedTuple

from mindgames.core import IllegalMove
from mindgames.games.hanabi.cards import (
    COLORS,
    MATCHING,
    RANKS,
    Card,
    CardSet,
    card_of,
    color_of,
    holds,
    members,
    present,
    rank_of,
    within,
)


@dataclass(frozen=True, eq=False)
class Rules:
    """The sizes of a game. Games of the same sizes share one object."""

    players: int
    colors: int
    ranks: int
    hand_size: int
    max_info_tokens: int
    max_life_tokens: int

    @cached_property
    def kinds(self) -> CardSet:
        return sum(1 << card_of(color, rank + 1) for color in range(self.colors) for rank in range(self.ranks))

    @cached_property
    def cards(self) -> tuple[Card, ...]:
        """The whole deck, sorted."""
        return tuple(card for card in members(self.kinds) for _ in range(self.copies(rank_of(card))))

    @cached_property
    def clues(self) -> tuple[str, ...]:
        return COLORS[: self.colors] + RANKS[: self.ranks]

    @cached_property
    def perfect_score(self) -> int:
        return self.colors * self.ranks

    def copies(self, rank: int) -> int:
        return 3 if rank == 1 else 1 if rank == self.ranks else 2


class Table(NamedTuple):
    """What every seat knows at one moment."""

    piles: tuple[int, ...]  # by colour
    tokens: int
    lives: int
    deck_size: int
    discards: tuple[Card, ...]
    left: tuple[int, ...]  # by card: the copies that are still in a hand or in the deck
    knowledge: tuple[tuple[CardSet, ...], ...]  # by seat and slot: what hints alone leave possible
    turns_left: int  # counts down once the deck is empty


@dataclass(slots=True, eq=False)
class Event:
    """A move, as every seat saw it. Never changed once made; not frozen, since that costs a tenth of a turn."""

    seat: int
    kind: Literal["play", "misplay", "discard", "forfeit", "hint"]
    before: Table
    after: Table
    slot: int = -1  # `slot` and `card` are for all but hints, and the rest for hints
    card: Card = -1
    target: int = -1
    clue: str = ""
    touched: tuple[int, ...] = ()


class View(NamedTuple):
    """What the seat to move knows. Prompts and bots are given this and nothing else."""

    rules: Rules
    seat: int
    table: Table
    hands: tuple[tuple[Card, ...], ...]  # by seat; the viewer's own is empty
    history: tuple[Event, ...]

    def others(self) -> list[int]:
        """The other seats, in the order of their turns."""
        return [*range(self.seat + 1, self.rules.players), *range(self.seat)]

    def recalling(self, moves: int) -> "View":
        """The view of a seat that remembers only so many moves."""
        return self._replace(history=self.history[-moves:] if moves else ())

    def hints(self) -> list[tuple[int, str]]:
        """The target and the clue of each legal hint."""
        targets = self.others() if self.table.tokens else []
        return [(seat, clue) for seat in targets for clue in _clues_touching(self.hands[seat])]

    def legal_moves(self) -> list[str]:
        table = self.table
        moves = list(_own_moves(len(table.knowledge[self.seat]), table.tokens < self.rules.max_info_tokens))
        if table.tokens:
            for seat in self.others():
                moves += _hint_moves(seat, _clues_touching(self.hands[seat]))
        return moves

    def unseen(self) -> list[int]:
        """The copies of each card that are in the viewer's hand or in the deck."""
        counts = list(self.table.left)
        for hand in self.hands:
            for card in hand:
                counts[card] -= 1
        return counts

    def counted(self) -> list[CardSet]:
        """What each of the viewer's cards can be, given the hints and every copy in sight."""
        hidden = present(tuple(self.unseen()))
        return [cards & hidden for cards in self.table.knowledge[self.seat]]


_CLUES = COLORS + RANKS
_CLUE_BITS = [1 << color | 1 << len(COLORS) + rank for color in range(len(COLORS)) for rank in range(len(RANKS))]
_CLUES_BY_BITS = [tuple(clue for bit, clue in enumerate(_CLUES) if bits >> bit & 1) for bits in range(2 ** len(_CLUES))]


def _clues_touching(hand: Sequence[Card]) -> tuple[str, ...]:
    bits = 0
    for card in hand:
        bits |= _CLUE_BITS[card]
    return _CLUES_BY_BITS[bits]


@cache
def _hint_moves(seat: int, clues: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(f"hint {seat} {clue}" for clue in clues)


@cache
def _own_moves(slots: int, may_discard: bool) -> tuple[str, ...]:
    verbs = ("play", "discard") if may_discard else ("play",)
    return tuple(f"{verb} {slot}" for verb in verbs for slot in range(slots))


class Needs(NamedTuple):
    """What the piles still need."""

    playable: CardSet
    useful: CardSet  # can still be played, now or later
    critical: CardSet  # useful, and the last copy


@lru_cache(maxsize=1024)
def _needs(piles: tuple[int, ...], left: tuple[int, ...]) -> Needs:
    playable = useful = critical = 0
    for color, height in enumerate(piles):
        for rank in range(height + 1, len(RANKS) + 1):
            card = card_of(color, rank)
            if not left[card]:
                break
            useful |= 1 << card
            playable |= (rank == height + 1) << card
            critical |= (left[card] == 1) << card
    return Needs(playable, useful, critical)


def needs(table: Table) -> Needs:
    return _needs(table.piles, table.left)


def known_plays(hand: Sequence[Card], knowledge: Sequence[CardSet], wanted: Needs) -> CardSet:
    return sum({1 << card for card, cards in zip(hand, knowledge, strict=True) if within(cards, wanted.playable)})


def knowledge_after(knowledge: Sequence[CardSet], clue: str, touched: Sequence[int]) -> tuple[CardSet, ...]:
    matching = MATCHING[clue]
    return tuple([cards & matching if slot in touched else cards & ~matching for slot, cards in enumerate(knowledge)])


def touched_by(clue: str, hand: Sequence[Card]) -> tuple[int, ...]:
    matching = MATCHING[clue]
    return tuple([slot for slot, card in enumerate(hand) if matching >> card & 1])


def replaced(values: tuple, index: int, value: object) -> tuple:
    changed = list(values)
    changed[index] = value
    return tuple(changed)


class Position:
    """A game in progress, hidden cards included."""

    def __init__(self, rules: Rules, deck: Sequence[Card]) -> None:
        size, dealt = rules.hand_size, rules.players * rules.hand_size
        self.rules = rules
        self.hands = [list(deck[start : start + size]) for start in range(0, dealt, size)]
        self.deck = list(reversed(deck[dealt:]))  # drawn from the end
        self.seat = 0
        self.over = False
        self.history: tuple[Event, ...] = ()
        self.table = Table(
            piles=(0,) * rules.colors,
            tokens=rules.max_info_tokens,
            lives=rules.max_life_tokens,
            deck_size=len(self.deck),
            discards=(),
            left=tuple(deck.count(card) for card in range(len(COLORS) * len(RANKS))),
            knowledge=((rules.kinds,) * size,) * rules.players,
            turns_left=rules.players,
        )

    def view(self) -> View:
        hands = list(map(tuple, self.hands))
        hands[self.seat] = ()
        return View(self.rules, self.seat, self.table, tuple(hands), self.history)

    def play(self, slot: int) -> Event:
        card = self._card(slot)
        fits = self.table.piles[color_of(card)] == rank_of(card) - 1
        return self._remove_card(slot, "play" if fits else "misplay")

    def discard(self, slot: int) -> Event:
        self._card(slot)
        if self.table.tokens == self.rules.max_info_tokens:
            raise IllegalMove("you cannot discard while the hint tokens are full")
        return self._remove_card(slot, "discard")

    def forfeit(self) -> Event:
        """Lose the oldest card and a life, which is never better than playing that card."""
        return self._remove_card(0, "forfeit")

    def hint(self, target: int, clue: str) -> Event:
        table = self.table
        # The target comes first: whether a hint would touch the speaker's own cards is a secret.
        if target == self.seat or not 0 <= target < self.rules.players:
            raise IllegalMove("a hint must go to another player at the table")
        if not table.tokens:
            raise IllegalMove("there is no hint token left")
        if clue not in self.rules.clues:
            raise IllegalMove(f"a hint names one of {', '.join(self.rules.clues)}")
        touched = touched_by(clue, self.hands[target])
        if not touched:
            raise IllegalMove(f"a hint must match a card, and player {target} holds no {clue} card")
        piles, tokens, lives, deck_size, discards, left, knowledge, turns_left = table
        knowledge = replaced(knowledge, target, knowledge_after(knowledge[target], clue, touched))
        turns_left -= not deck_size
        self.over = not turns_left
        after = Table(piles, tokens - 1, lives, deck_size, discards, left, knowledge, turns_left)
        return self._record(Event(self.seat, "hint", table, after, target=target, clue=clue, touched=touched))

    def redeal(self, rng: random.Random) -> None:
        """Shuffle the mover's hand with the deck, keeping every hint true."""
        hand, knowledge = self.hands[self.seat], self.table.knowledge[self.seat]
        hidden = hand + self.deck
        allowed = [*knowledge, *[self.rules.kinds] * len(self.deck)]
        for _ in range(20 * len(hand)):
            slot, other = rng.randrange(len(hand)), rng.randrange(len(hidden))
            if holds(allowed[slot], hidden[other]) and holds(allowed[other], hidden[slot]):
                hidden[slot], hidden[other] = hidden[other], hidden[slot]
        hand[:], self.deck = hidden[: len(hand)], hidden[len(hand) :]
        rng.shuffle(self.deck)

    def _card(self, slot: int) -> Card:
        hand = self.hands[self.seat]
        if not 0 <= slot < len(hand):
            raise IllegalMove(f"your slots are 0 to {len(hand) - 1}")
        return hand[slot]

    def _remove_card(self, slot: int, kind: Literal["play", "misplay", "discard", "forfeit"]) -> Event:
        piles, tokens, lives, deck_size, discards, left, knowledge, turns_left = self.table
        hand, known = self.hands[self.seat], list(knowledge[self.seat])
        card = hand.pop(slot)
        del known[slot]
        if kind == "play":
            piles = replaced(piles, color_of(card), rank_of(card))
            tokens += rank_of(card) == self.rules.ranks and tokens < self.rules.max_info_tokens
        elif kind == "discard":
            discards += (card,)
            tokens += 1
        else:
            discards += (card,)
            lives -= 1
        turns_left -= not deck_size
        self.over = not lives or not turns_left or sum(piles) == self.rules.perfect_score
        if deck_size and not self.over:
            hand.append(self.deck.pop())
            known.append(self.rules.kinds)
        left, knowledge = replaced(left, card, left[card] - 1), replaced(knowledge, self.seat, tuple(known))
        after = Table(piles, tokens, lives, len(self.deck), discards, left, knowledge, turns_left)
        return self._record(Event(self.seat, kind, self.table, after, slot, card))

    def _record(self, event: Event) -> Event:
        self.table = event.after
        self.history += (event,)
        self.seat = (self.seat + 1) % self.rules.players
        return event
