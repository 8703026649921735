"""Hanabi's bots."""

import random

from mindgames.games.hanabi.cards import MATCHING, holds, within
from mindgames.games.hanabi.rules import View, needs


def always_play(view: View, rng: random.Random) -> str:
    return "play 0"


def expert(view: View, rng: random.Random) -> str:
    playable = needs(view.table).playable
    for slot, cards in enumerate(view.table.knowledge[view.seat]):
        if within(cards, playable):
            return f"play {slot}"
    for seat, clue in view.hints():
        for card, cards in zip(view.hands[seat], view.table.knowledge[seat], strict=True):
            if holds(playable & MATCHING[clue], card) and not within(cards, MATCHING[clue]):
                return f"hint {seat} {clue}"
    return "discard 0" if view.table.tokens < view.rules.max_info_tokens else view.legal_moves()[-1]
