"""A game that an untrained small model can learn in a few steps, and only by reading its prompt."""

from mindgames.core import Game, Options


class RelayOptions(Options):
    rounds: int = 2
    retries: int = 0


class Relay(Game):
    """Two seats take turns to begin a reply with the kind of character that they are asked for."""

    options_class = RelayOptions
    seats = 2
    bots = {"expert": lambda kind, rng: {"upper": "A", "lower": "a"}[kind]}

    def __init__(self, seed, options):
        super().__init__(seed, options)
        self.kinds = self.rng.choices(["upper", "lower"], k=2 * options.rounds)
        self.verdicts = []

    def view(self):
        return self.kinds[len(self.verdicts)]

    def prompt(self):
        return [{"role": "system", "content": "Write a letter."}, {"role": "user", "content": self.view()}]

    def legal_moves(self):
        return ["A", "a"]

    def parse(self, reply):
        return reply[:1] or None

    def closed(self, reply):
        return reply[:1]

    def step(self, move):
        self.verdicts.append(move.isupper() if self.view() == "upper" else move.islower())
        self.seat = 1 - self.seat
        self.done = len(self.verdicts) == len(self.kinds)
        return float(self.verdicts[-1])

    def forfeit(self):
        return self.step("?")

    def state(self):
        return {"kinds": self.kinds, "verdicts": list(self.verdicts)}

    @property
    def score(self):
        return sum(self.verdicts) / len(self.kinds)

    @property
    def success(self):
        return self.score == 1
