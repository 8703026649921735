"""A game small enough to work out by hand: copy the digit shown, `length` times."""

from mindgames.core import Game, IllegalMove, Options


class RaceOptions(Options):
    length: int = 3
    players: int = 1


class Race(Game):
    options_class = RaceOptions
    bots = {"zero": lambda view, rng: "0", "expert": lambda view, rng: view}
    blind_bots = ("zero",)

    def __init__(self, seed, options):
        super().__init__(seed, options)
        self.seats = options.players
        self.digits = [str(self.rng.randrange(2)) for _ in range(options.length)]
        self.moves = self.right = 0

    def view(self):
        return self.digits[self.moves]

    def prompt(self):
        shown = f"deal {self.seed} move {self.moves} digit {self.view()}"
        return [{"role": "system", "content": "Copy the digit."}, {"role": "user", "content": shown}]

    def parse(self, reply):
        return reply.strip() or None

    def legal_moves(self):
        return ["0", "1"]

    def step(self, move):
        if move not in self.legal_moves():
            raise IllegalMove("not a digit")
        point = move == self.view()
        self.right += point
        self.forfeit()
        return float(point)

    def forfeit(self):
        self.moves += 1
        self.seat = self.moves % self.seats
        self.done = self.moves == len(self.digits)
        return 0.0

    def state(self):
        return {"moves": self.moves}

    @property
    def score(self):
        return self.right

    @property
    def success(self):
        return self.right == len(self.digits)


class Duel(Race):
    competitive = True
