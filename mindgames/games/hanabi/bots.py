"""Hanabi's bots. The expert's choices are here, and what its hints mean is in `conventions`."""

import math
import random
from functools import cached_property
from typing import NamedTuple

from mindgames.games.hanabi.cards import MATCHING, Card, chance, color_of, holds, members, present, rank_of, within
from mindgames.games.hanabi.conventions import Notes, chop, is_short_handed, read_long, read_short, table_notes
from mindgames.games.hanabi.rules import View, known_plays, needs, touched_by

# A hint's worth, in bits of what its listener learns. Tuned on seeds from 1,000,000 up.
_WORTH_OF_A_PLAY = 3.0
_WORTH_OF_A_POINT_AT_RISK = 2.0
_WORTH_OF_A_USELESS_BIT = 0.3
# Points lost with a card that has another copy: a playable one, and one that is a step away.
_LOSS_OF_A_PLAYABLE = 0.4
_LOSS_OF_A_LATER_CARD = 0.3
_SPARE_DISCARDS = 1  # with no more than these left, a hint passes the turn in place of a discard
_FAIR_ODDS = 0.5


def always_play(view: View, rng: random.Random) -> str:
    return "play 0"


def expert(view: View, rng: random.Random) -> str:
    return _choose(_Turn(view, forgets=is_short_handed(view)))


def forgetful(view: View, rng: random.Random) -> str:
    """The expert with the conventions of short hands, which need no memory, whatever the size of its hand."""
    return _choose(_Turn(view, forgets=True))


def _choose(turn: "_Turn") -> str:
    return (
        turn.save_next_discard()
        or turn.prepare_last_round()
        or turn.play_known_card()
        or turn.hint_a_play()
        or turn.gamble()
        or turn.stall()
        or turn.discard()
    )


class _Hint(NamedTuple):
    move: str
    worth: float
    gives_play: bool
    at_risk: float  # the points that the next seat would then throw away


class _Turn:
    """One decision. Each public method is a rule, which gives a move where it applies."""

    def __init__(self, view: View, forgets: bool) -> None:
        self.view, self.table, self.forgets = view, view.table, forgets
        self.wanted = needs(view.table)
        self.notes = table_notes(view, forgets)
        self.unseen = view.unseen()
        self.next = view.others()[0]
        self.in_sight = sum({1 << card for hand in view.hands for card in hand})
        hidden = present(tuple(self.unseen))
        self.said = [cards & hidden for cards in view.table.knowledge[view.seat]]
        self.own = [cards & hidden or said for cards, said in zip(self.notes[view.seat], self.said, strict=True)]
        self.plays = [slot for slot, cards in enumerate(self.own) if within(cards, self.wanted.playable)]
        self.may_discard = view.table.tokens < view.rules.max_info_tokens
        self.spare_discards = view.table.deck_size + view.rules.players - self.wanted.useful.bit_count()
        self.at_risk = self._at_risk(self.notes[self.next]) if view.table.deck_size else 0.0
        # With no memory, a signal to play is gone after a turn.
        self.must_play = forgets and any(not within(self.said[slot], self.wanted.playable) for slot in self.plays)

    def save_next_discard(self) -> str | None:
        worth_saving = _LOSS_OF_A_LATER_CARD if self.forgets else 1.0
        # At full tokens the next seat cannot discard, unless this seat spends one.
        if self.at_risk < worth_saving or self.must_play or (self.plays and not self.may_discard):
            return None
        return next((hint.move for hint in self._hints if hint.at_risk < self.at_risk), None)

    def prepare_last_round(self) -> str | None:
        """The last round has no time for hints, so name the next seat's last copies before it starts."""
        if self.must_play or not self.table.tokens or not 0 < self.table.deck_size <= 2 or self.spare_discards > 0:
            return None
        untold = {
            f"hint {self.next} {rank_of(card)}"
            for card, cards in zip(self.view.hands[self.next], self.notes[self.next], strict=True)
            if holds(self.wanted.critical, card) and not within(cards, MATCHING[str(rank_of(card))])
        }
        return next((hint.move for hint in self._hints if hint.move in untold), None)

    def play_known_card(self) -> str | None:
        """Play a known card: first one that lets another seat play next, and otherwise the oldest."""
        if not self.plays:
            return None
        leads = (self.in_sight & ~MATCHING["1"]) >> 1
        return f"play {max(self.plays, key=lambda slot: chance(self.own[slot], leads, self.unseen))}"

    def hint_a_play(self) -> str | None:
        return next((hint.move for hint in self._hints if hint.gives_play), None)

    def gamble(self) -> str | None:
        """Spend a spare life: on any chance in the last round, and on fair odds where no last copy is at stake."""
        if self.table.lives == 1:
            return None
        odds = {slot: chance(cards, self.wanted.playable, self.unseen) for slot, cards in enumerate(self.own)}
        if self.table.deck_size:
            at_stake = self.wanted.critical & ~self.wanted.playable
            odds = {slot: p for slot, p in odds.items() if p >= _FAIR_ODDS and not self.own[slot] & at_stake}
        best = max(reversed(odds), key=odds.__getitem__, default=None)
        return f"play {best}" if best is not None and odds[best] else None

    def stall(self) -> str | None:
        if not self.may_discard:
            return self._hints[0].move if self._hints else self.view.legal_moves()[-1]
        short_of_turns = self.spare_discards <= _SPARE_DISCARDS and self.in_sight & self.wanted.playable
        if short_of_turns and self._hints and self._hints[0].at_risk <= self.at_risk:
            return self._hints[0].move
        return None

    def discard(self) -> str:
        for slot, cards in enumerate(self.own):
            if not cards & self.wanted.useful:
                return f"discard {slot}"
        expected = chop(self.notes[self.view.seat], self.wanted)
        if expected is not None and not within(self.own[expected], self.wanted.critical):
            return f"discard {expected}"
        if self._hints:
            return self._hints[0].move
        losses = [max(map(self._loss, members(cards))) for cards in self.own]
        return f"discard {losses.index(min(losses))}"

    @cached_property
    def _hints(self) -> list[_Hint]:
        """The hints that mislead nobody, best first."""
        view, hints = self.view, []
        read = read_short if self.forgets else read_long
        # In the last round, a seat that has had its turn can do nothing with a hint.
        listeners = view.others() if self.table.deck_size else view.others()[: self.table.turns_left - 1]
        queued = 0
        for seat in view.others():
            queued |= known_plays(view.hands[seat], self.notes[seat], self.wanted)
        for seat, clue in view.hints():
            if seat not in listeners:
                continue
            hand, before = view.hands[seat], self.notes[seat]
            after = read(before, clue, touched_by(clue, hand), self.table, next_up=seat == self.next)
            if not all(map(holds, after, hand)):
                continue
            plays = (known_plays(hand, after, self.wanted) & ~queued).bit_count()
            at_risk = self._at_risk(after if seat == self.next else self.notes[self.next])
            worth = _WORTH_OF_A_PLAY * plays + self._bits(hand, before, after) - _WORTH_OF_A_POINT_AT_RISK * at_risk
            hints.append(_Hint(f"hint {seat} {clue}", worth, plays > 0, at_risk))
        return sorted(hints, key=lambda hint: -hint.worth)

    def _bits(self, hand: tuple[Card, ...], before: Notes, after: Notes) -> float:
        useful = self.wanted.useful
        return sum(
            math.log2(old.bit_count() / new.bit_count()) * (1.0 if holds(useful, card) else _WORTH_OF_A_USELESS_BIT)
            for card, old, new in zip(hand, before, after, strict=True)
            if old & useful
        )

    def _at_risk(self, notes: Notes) -> float:
        """What the next seat would throw away, given these notes on its hand."""
        hand = self.view.hands[self.next]
        slot = None if known_plays(hand, notes, self.wanted) else chop(notes, self.wanted)
        return 0.0 if slot is None else self._loss(hand[slot])

    def _loss(self, card: Card) -> float:
        if holds(self.wanted.critical, card):
            return sum(color_of(above) == color_of(card) and above >= card for above in members(self.wanted.useful))
        if not holds(self.wanted.useful, card) or self.table.left[card] - self.unseen[card] > 1:
            return 0.0
        steps = rank_of(card) - self.table.piles[color_of(card)] - 1
        return _LOSS_OF_A_LATER_CARD / steps if steps else _LOSS_OF_A_PLAYABLE
