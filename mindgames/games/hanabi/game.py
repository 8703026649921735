"""Hanabi as a `Game`: steps, rewards and the referee's record."""

import random
import re
from functools import cache
from typing import Any

from mindgames.core import Game, IllegalMove, Message
from mindgames.games.hanabi.bots import always_play, expert, forgetful
from mindgames.games.hanabi.cards import LETTERS, NAMES, CardSet, holds, outline
from mindgames.games.hanabi.options import HanabiOptions
from mindgames.games.hanabi.partners import by_rank, indirect, literal
from mindgames.games.hanabi.prompt import closing, full_prompt
from mindgames.games.hanabi.reading import read_move
from mindgames.games.hanabi.rules import Event, Position, View, needs
from mindgames.games.hanabi.story import why_ended
from mindgames.games.hanabi.terse import terse_move, terse_prompt

_CANONICAL = re.compile(r"(play|discard) ([0-9]{1,9})|hint ([0-9]{1,9}) (\w{1,9})")


class Hanabi(Game):
    """Build fireworks as a team, seeing every hand but your own."""

    options_class = HanabiOptions
    bots = {bot.__name__: bot for bot in (expert, literal, by_rank, indirect, always_play, forgetful)}
    blind_bots = ("always_play",)
    moves_are_public = True

    options: HanabiOptions

    def __init__(self, seed: int, options: HanabiOptions) -> None:
        super().__init__(seed, options)
        rules = options.rules
        if options.deck is None:
            deck = self.rng.sample(rules.cards, len(rules.cards))
        else:
            deck = [NAMES.index(name) for name in options.deck]
        self.seats = rules.players
        self._position = Position(rules, deck)
        self._steps = 0

    def view(self) -> View:
        return self._position.view()

    def prompt(self) -> list[Message]:
        write = terse_prompt if self.options.style == "terse" else full_prompt
        rules, view = write(self._position.view(), self.options.deduction, self.options.history)
        return [{"role": "system", "content": rules}, {"role": "user", "content": view}]

    def final_view(self, seat: int) -> str:
        return closing(self.view())

    def legal_moves(self) -> list[str]:
        return [] if self.done else self.view().legal_moves()

    def parse(self, reply: str) -> str | None:
        return read_move(reply, self.seat, self.seats)

    def spell(self, move: str) -> str:
        return terse_move(move, self.seat, self.seats) if self.options.style == "terse" else move

    def step(self, move: str) -> float:
        if self.done:
            raise IllegalMove("the game is over")
        match = _CANONICAL.fullmatch(move) if isinstance(move, str) else None
        if not match:
            raise IllegalMove("a move is play SLOT, discard SLOT, hint PLAYER COLOR or hint PLAYER RANK")
        verb, slot, target, clue = match.groups()
        if verb == "play":
            event = self._position.play(int(slot))
        elif verb == "discard":
            event = self._position.discard(int(slot))
        else:
            event = self._position.hint(int(target), clue)
        self._steps += 1
        return self._reward(event) + self._advance()

    def penalize(self) -> float:
        self._steps += 1
        return super().penalize() + self._advance()

    def forfeit(self) -> float:
        return self._reward(self._position.forfeit()) + self._advance()

    @property
    def kept_score(self) -> int:
        return sum(self._position.table.piles)

    @property
    def score(self) -> int:
        return self.kept_score if self._position.table.lives else 0

    @property
    def success(self) -> bool:
        return self.score == self._position.rules.perfect_score

    def state(self) -> dict[str, Any]:
        table = self._position.table
        return {
            "fireworks": dict(zip(LETTERS, table.piles, strict=False)),
            "info_tokens": table.tokens,
            "lives": table.lives,
            "deck_size": table.deck_size,
            "hands": [[NAMES[card] for card in hand] for hand in self._position.hands],
            "knowledge": [list(map(_label, hand)) for hand in table.knowledge],
            "discards": [NAMES[card] for card in table.discards],
            "score": self.score,
            "kept_score": self.kept_score,
            "done": self.done,
        }

    def why_ended(self) -> str:
        return why_ended(self.state(), self.success, self.truncated)

    def metrics(self) -> dict[str, float]:
        history = self._position.history
        lost = [event for event in history if event.kind not in ("play", "hint")]
        return {
            "kept_score": self.kept_score,
            "misplays": sum(event.kind == "misplay" for event in lost),
            "wasted_hints": sum(e.kind == "hint" and e.before.knowledge == e.after.knowledge for e in history),
            "lost_last_copies": sum(holds(needs(event.before).critical, event.card) for event in lost),
        }

    def redeal(self, rng: random.Random) -> None:
        self._position.redeal(rng)

    def _reward(self, event: Event) -> float:
        if event.kind == "play":
            return 1.0
        return -self.options.misplay_penalty if event.after.lives < event.before.lives else 0.0

    def _advance(self) -> float:
        """Follow the position to the next turn, and return what the ending costs if the game ends here."""
        if self.done:
            return 0.0
        table, over = self._position.table, self._position.over
        self.seat = self._position.seat
        self.truncated = not over and self._steps >= self.options.max_steps
        self.done = over or self.truncated
        if not self.done:
            return 0.0
        if not table.lives:
            return -self.options.loss_penalty * self.kept_score
        # Otherwise never playing would be the safe choice, and a group that all make it gives no gradient.
        return 0.0 if self.kept_score else -self.options.misplay_penalty * table.lives


@cache
def _label(knowledge: CardSet) -> str:
    return "".join(outline(knowledge))
