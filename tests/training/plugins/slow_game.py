"""A game whose turns each hold the rollout server up for 2 s, and whose last waits until the file `release` exists."""

import math
import sys
import time

from mindgames import Game, Options


class SlowOptions(Options):
    release: str = ""


class Slow(Game):
    """Any reply is a move."""

    options_class = SlowOptions
    time_limit = math.inf
    moves = 0

    def prompt(self):
        return [{"role": "system", "content": "Wait."}, {"role": "user", "content": "play"}]

    def parse(self, reply):
        return "wait"

    def legal_moves(self):
        return ["wait"]

    def step(self, move):
        self.moves += 1
        self.done = self.moves == 5
        if "vllm" in sys.modules:  # and not while a launcher measures the prompts
            from dealer import wait_for_the_dealer

            wait_for_the_dealer(self.options.release) if self.done else time.sleep(2)
        return 0.0

    def forfeit(self):
        return self.step("wait")

    def state(self):
        return {}

    score = success = property(lambda self: 0)


class Impatient(Slow):
    time_limit = 0.2
