"""A game whose second prompt is past any test's context. It lists no moves, so no check can play that far."""

from mindgames import Game


class Growing(Game):
    moves = score = 0
    success = False

    def prompt(self):
        return [{"role": "user", "content": "play " * (1 + 1000 * self.moves)}]

    def parse(self, reply):
        return "go"

    def step(self, move):
        self.moves += 1
        self.done = self.moves == 2
        return 0.0

    def forfeit(self):
        return self.step("go")

    def state(self):
        return {"moves": self.moves}
