"""A game that goes on until it is stopped."""

from mindgames import Game


class Endless(Game):
    moves = score = 0
    success = False

    def prompt(self):
        return [{"role": "user", "content": "play"}]

    def parse(self, reply):
        return "go"

    def step(self, move):
        self.moves += 1
        return 0.0

    def forfeit(self):
        return self.step("go")

    def state(self):
        return {"moves": self.moves}
