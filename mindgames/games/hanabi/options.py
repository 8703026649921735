"""Hanabi's variants and options."""

from collections import Counter
from functools import cache
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from mindgames.core import Options
from mindgames.games.hanabi.cards import NAMES
from mindgames.games.hanabi.rules import Rules

Deduction = Literal["none", "hints", "counting"]

_MAX_STEPS = 10_000
_SIZES = ("colors", "ranks", "hand_size", "max_info_tokens", "max_life_tokens")
VARIANTS = {
    "full": (5, 5, 5, 8, 3),
    "small": (2, 5, 2, 3, 1),
    "very_small": (1, 5, 2, 3, 1),
    "mini": (2, 2, 3, 3, 3),
    "simple": (3, 2, 5, 8, 3),
    "three_by_three": (3, 3, 5, 8, 3),
}
_shared_rules = cache(Rules)  # so that what `Rules` works out is worked out once


class HanabiOptions(Options):
    display_options = ("deduction", "style", "history")

    variant: Literal["full", "small", "very_small", "mini", "simple", "three_by_three"] = Field(
        "full", description="A named set of the five sizes below"
    )
    players: int = Field(2, ge=2, le=5, description="Seats at the table")
    colors: int | None = Field(None, ge=1, le=5, description="Colours, in place of the variant's")
    ranks: int | None = Field(None, ge=1, le=5, description="Ranks of each colour, in place of the variant's")
    hand_size: int | None = Field(None, ge=1, le=10, description="Cards in a hand, in place of the variant's")
    max_info_tokens: int | None = Field(None, ge=1, le=50, description="Hint tokens, in place of the variant's")
    max_life_tokens: int | None = Field(None, ge=1, le=50, description="Lives, in place of the variant's")
    max_steps: int = Field(300, ge=1, le=_MAX_STEPS, description="Replies, valid or not, before the game is cut short")
    deck: tuple[str, ...] | None = Field(None, description="Every card in draw order, as in R1,B3,...; no shuffle")
    deduction: Deduction = Field("hints", description="How much the prompt works out about each hidden card")
    style: Literal["full", "terse"] = Field("full", description="terse is for small models trained from scratch")
    history: int | None = Field(
        None, ge=0, le=_MAX_STEPS, description="Past moves to list, or all; if unset, two rounds, or none when terse"
    )
    misplay_penalty: float = Field(1.0, ge=0, description="Taken from the reward for each life lost")
    loss_penalty: float = Field(0.5, ge=0, le=1, description="Share of the points taken back with the last life")

    @property
    def rules(self) -> Rules:
        sizes = dict(zip(_SIZES, VARIANTS[self.variant], strict=True))
        if self.variant == "full" and self.players >= 4:
            sizes["hand_size"] = 4
        return _shared_rules(self.players, *(getattr(self, name) or size for name, size in sizes.items()))

    @field_validator("variant", "deduction", "style", mode="before")
    @classmethod
    def _any_case(cls, name: Any) -> Any:
        return name.strip().lower().replace("-", "_") if isinstance(name, str) else name

    @field_validator("history", mode="before")
    @classmethod
    def _all_moves(cls, moves: Any) -> Any:
        if isinstance(moves, bool) or (isinstance(moves, str) and not moves.strip().isdigit()):
            if str(moves).strip().lower() != "all":
                raise ValueError("give a number of moves, or all")
            return _MAX_STEPS
        return moves

    @field_validator("deck", mode="before")
    @classmethod
    def _card_names(cls, deck: Any) -> Any:
        if isinstance(deck, str):
            deck = deck.replace(",", " ").split()
        return [str(name).strip().upper() for name in deck] if isinstance(deck, list | tuple) else deck

    @model_validator(mode="after")
    def _can_be_dealt(self) -> Self:
        rules = self.rules
        if (dealt := rules.players * rules.hand_size) > len(rules.cards):
            raise ValueError(
                f"{rules.players} hands of {rules.hand_size} take {dealt} cards, but the deck has {len(rules.cards)};"
                " lower players or hand_size"
            )
        if self.deck is not None:
            wanted, given = Counter(NAMES[card] for card in rules.cards), Counter(self.deck)
            for name in given | wanted:
                if given[name] != wanted[name]:
                    raise ValueError(
                        f"deck must list all {len(rules.cards)} cards; it has {given[name]} of {name[:20]!r},"
                        f" not {wanted[name]}"
                    )
        return self
