"""Kuhn poker: two seats, three cards, one bet. Try `mindgames check examples/kuhn_poker.py:KuhnPoker`."""

import re

import mindgames

CARDS = ["jack", "queen", "king"]
RULES = """You play Kuhn poker. Each player antes 1 chip and gets one hidden card of jack < queen < king.
You may check, or bet 1 more chip. Facing a bet, you may fold and lose your ante, or call.
After two checks or a call, the higher card takes the pot. End your reply with one legal move."""


def expert(view, rng):
    """An equilibrium strategy: no opponent can beat it in the long run."""
    card, history = view
    if "bet" in history:
        return "call" if card == "king" or (card == "queen" and rng.random() < 1 / 3) else "fold"
    return "bet" if history and (card == "king" or (card == "jack" and rng.random() < 1 / 3)) else "check"


class KuhnPoker(mindgames.Game):
    """Bet or bluff on one hidden card."""

    seats = 2
    competitive = True
    moves_are_public = True
    bots = {"expert": expert, "always_bet": lambda view, rng: "call" if "bet" in view[1] else "bet"}
    blind_bots = ("always_bet",)

    def __init__(self, seed, options):
        super().__init__(seed, options)
        self.cards = self.rng.sample(CARDS, 2)
        self.history = []
        self.chips = [0, 0]

    def view(self):
        return self.cards[self.seat], tuple(self.history)

    def legal_moves(self):
        return ["fold", "call"] if "bet" in self.history else ["check", "bet"]

    def prompt(self):
        card, history = self.view()
        view = f"Your card: {card}\nSo far: {', '.join(history) or 'nothing'}\nLegal: {' or '.join(self.legal_moves())}"
        return [{"role": "system", "content": RULES}, {"role": "user", "content": view}]

    def parse(self, reply):
        text = mindgames.without_thinking(reply).lower()
        move = re.search(r"(?:^|[\n.:]|\bi|\bi will)[ *]{0,9}(check|bet|fold|call)[\s.!*]*\Z", text)
        return move[1] if move else None

    def step(self, move):
        if self.done or move not in self.legal_moves():
            raise mindgames.IllegalMove(f"choose {' or '.join(self.legal_moves())}")
        self.history.append(move)
        mover, self.seat = self.seat, 1 - self.seat
        self.done = move in ("fold", "call") or self.history == ["check", "check"]
        if self.done:
            wins = move != "fold" and CARDS.index(self.cards[mover]) > CARDS.index(self.cards[self.seat])
            self.chips[mover] = (1 if wins else -1) * (2 if move == "call" else 1)
            self.chips[self.seat] = -self.chips[mover]
        return self.chips[mover]

    def forfeit(self):
        self.done = True
        self.history.append("forfeit")
        self.chips[self.seat], self.chips[1 - self.seat] = -2, 2  # no move can lose more
        return -2

    def redeal(self, rng):
        self.cards[1 - self.seat] = rng.choice([card for card in CARDS if card != self.cards[self.seat]])

    def state(self):
        return {"cards": list(self.cards), "history": list(self.history), "chips": list(self.chips)}

    @property
    def score(self):
        return self.chips[0]

    @property
    def success(self):
        return self.chips[0] > 0
