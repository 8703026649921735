"""Liar's Dice: two seats, two dice each, one round. Try `mindgames train examples/liars_dice.yaml`."""

import math
import re

import mindgames

DICE, FACES = 2, 6
BIDS = [f"{count}x{face}" for count in range(1, 2 * DICE + 1) for face in range(1, FACES + 1)]  # lowest first
RULES = f"""You play Liar's Dice. Each of two players has {DICE} hidden dice with faces 1 to {FACES}. No face is wild.
A bid such as 2x5 claims that at least 2 of all {2 * DICE} dice show a 5. Players take turns, and each bid must name
a higher count than the last, or the same count and a higher face. Or answer the last bid with liar: you win if that
bid is false, and lose if it is true. End your reply with one move: a bid, or liar."""


def moves_after(bids):
    return ["liar", *BIDS[BIDS.index(bids[-1]) + 1 :]] if bids else list(BIDS)


def shortfall(bid, dice):
    """How many more dice than these must show the bid's face for it to be true."""
    count, face = map(int, bid.split("x"))
    return count - dice.count(face)


def chance(bid, dice):
    """That a bid is true, when only these dice are known."""
    hidden = 2 * DICE - len(dice)
    enough = range(max(shortfall(bid, dice), 0), hidden + 1)
    return sum(math.comb(hidden, hits) * (FACES - 1) ** (hidden - hits) for hits in enough) / FACES**hidden


def expert(view, rng):
    """The move that is likeliest to be right, given that a bidder mostly holds its face. It can be out-bluffed."""
    dice, bids = view
    guess = (*dice, int(bids[-1][-1])) if bids and rng.random() < 0.75 else dice
    odds = {move: 1 - chance(bids[-1], guess) if move == "liar" else chance(move, guess) for move in moves_after(bids)}
    return max(reversed(odds), key=odds.get)  # the highest of equal bids leaves the least room


class LiarsDice(mindgames.Game):
    """Raise a bid on hidden dice, or call it a lie."""

    seats = 2
    competitive = True
    moves_are_public = True
    bots = {"expert": expert, "always_liar": lambda view, rng: moves_after(view[1])[0]}
    blind_bots = ("always_liar",)

    def __init__(self, seed, options):
        super().__init__(seed, options)
        self.dice = [roll(self.rng), roll(self.rng)]
        self.bids = []
        self.points = [0, 0]

    def view(self):
        return self.dice[self.seat], tuple(self.bids)

    def legal_moves(self):
        return [] if self.done else moves_after(self.bids)

    def prompt(self):
        dice, bids = self.view()
        view = f"Dice: {' '.join(map(str, dice))}\nBids: {' '.join(bids) or 'none'}"
        return [{"role": "system", "content": RULES}, {"role": "user", "content": view}]

    def parse(self, reply):
        text = mindgames.without_thinking(reply).lower()
        move = re.search(r"(?:^|[\n.:]|\bi|\bi will)[ *]{0,9}(?:bid |call )?(liar|[0-9]x[0-9])[\s.!*]*\Z", text)
        return move[1] if move else None

    def step(self, move):
        if move not in self.legal_moves():
            raise mindgames.IllegalMove("raise the last bid, or say liar" if self.bids else "open with a bid")
        if move == "liar":
            return self.end(1 if shortfall(self.bids[-1], self.dice[0] + self.dice[1]) > 0 else -1)
        self.bids.append(move)
        self.seat = 1 - self.seat
        return 0

    def forfeit(self):
        return self.end(-1)

    def end(self, points):
        self.done = True
        self.points[self.seat], self.points[1 - self.seat] = points, -points
        return points

    def redeal(self, rng):
        self.dice[1 - self.seat] = roll(rng)

    def state(self):
        return {"dice": [list(dice) for dice in self.dice], "bids": list(self.bids), "points": list(self.points)}

    @property
    def score(self):
        return list(self.points)

    @property
    def success(self):
        return [points > 0 for points in self.points]


def roll(rng):
    return tuple(sorted(rng.randint(1, FACES) for _ in range(DICE)))
