"""The game of this sample, which holds a digest of this file."""

import mindgames


class Duel(mindgames.Game):
    seats = 2
    competitive = True
    named = ()

    def prompt(self):
        return [{"role": "user", "content": "Name a digit. The higher wins."}]

    def parse(self, reply):
        return reply if reply.isdigit() else None

    def step(self, move):
        self.named += (int(move),)
        self.seat, self.done = 1, len(self.named) == 2
        return self.score

    def forfeit(self):
        return self.step("0")

    def state(self):
        return {"named": list(self.named)}

    @property
    def score(self):
        return [float(won) for won in self.success]

    @property
    def success(self):
        return [each > min(self.named) for each in self.named] if self.done else [False, False]
