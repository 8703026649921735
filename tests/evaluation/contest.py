"""A game whose bots have known ratings: each seat names a number, and the highest wins.

A bot names its strength plus Gumbel noise, so it beats another with exactly the Bradley-Terry chance.
"""

import math

from mindgames.core import Game, IllegalMove, Options

POINTS = 400 / math.log(10)


def of_strength(rating):
    return lambda view, rng: f"{rating / POINTS - math.log(-math.log(rng.random())):.6f}"


class ContestOptions(Options):
    players: int = 2
    head_start: float = 0.0  # of seat 0
    by_margin: bool = False
    points: float = 1.0  # the winner's score; below 0, the lower score is the better


class Contest(Game):
    options_class = ContestOptions
    competitive = True
    bots = {f"r{rating}": of_strength(rating) for rating in (0, 150, 400)} | {
        "one": lambda view, rng: "1",
        "two": lambda view, rng: "2",
        "also_two": lambda view, rng: "2",
        "gambler": lambda view, rng: "2.5" if view % 4 else "-20",
        "shaky": lambda view, rng: "3" if view % 4 else "oops",
    }

    def __init__(self, seed, options):
        super().__init__(seed, options)
        self.seats = options.players
        self.named = []

    def view(self):
        return self.seed

    def prompt(self):
        return [{"role": "user", "content": f"Deal {self.seed}, seat {self.seat}: name a number."}]

    def parse(self, reply):
        return reply.strip() or None

    def step(self, move):
        try:
            self.named.append(float(move) + self.options.head_start * (self.seat == 0))
        except ValueError:
            raise IllegalMove("not a number") from None
        self.done = len(self.named) == self.seats
        self.seat = len(self.named) % self.seats
        return self.score

    def forfeit(self):
        return self.step("-99")

    def state(self):
        return {"named": list(self.named)}

    @property
    def score(self):
        if self.done and self.options.by_margin:
            return [each - sum(self.named) / self.seats for each in self.named]
        return [self.options.points * won for won in self.success]

    @property
    def success(self):
        return [each == max(self.named) > min(self.named) for each in self.named] if self.done else [False] * self.seats
