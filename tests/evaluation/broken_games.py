"""Games that each break the contract in one way."""

import itertools
import random

import mindgames
from examples.kuhn_poker import CARDS, KuhnPoker


class Walk(mindgames.Game):
    """Reach the goal within eight steps. It is sound, except that "on" is always the best move."""

    bots = {"expert": lambda view, rng: "on"}

    def __init__(self, seed, options):
        super().__init__(seed, options)
        self.goal = self.rng.randint(2, 5)
        self.steps = []

    def prompt(self):
        return [{"role": "user", "content": f"{self.goal - self.steps.count('on')} to go. wait or on?"}]

    def legal_moves(self):
        return ["wait", "on"]

    def parse(self, reply):
        return reply if reply.isalpha() else None

    def step(self, move):
        if move not in ("wait", "on"):
            raise mindgames.IllegalMove("say wait or on")
        self.steps.append(move)
        self.truncated = not self.success and len(self.steps) == self.limit
        self.done = self.success or self.truncated
        return self.score

    limit = 8

    def forfeit(self):
        return self.step("wait")

    def state(self):
        return {"goal": self.goal, "steps": list(self.steps)}

    @property
    def score(self):
        return float(self.success)

    @property
    def success(self):
        return self.steps.count("on") == self.goal


class GlobalRandom(Walk):
    def __init__(self, seed, options):
        super().__init__(seed, options)
        self.goal = random.randint(2, 8)


class SharedCounter(Walk):
    made = itertools.count()

    def __init__(self, seed, options):
        super().__init__(seed, options)
        self.number = next(self.made)

    def state(self):
        return super().state() | {"number": self.number}


class SeedsGlobalRandom(Walk):
    def __init__(self, seed, options):
        super().__init__(seed, options)
        random.seed(seed)

    def step(self, move):
        reward = super().step(move)
        self.weather = random.random()
        return reward

    weather = 0

    def state(self):
        return super().state() | {"weather": self.weather}


class SetOrder(Walk):
    def state(self):
        return super().state() | {"order": list(set("abcdefghijklmnop"))}


class Endless(Walk):
    limit = None

    def step(self, move):
        self.steps = [step for step in self.steps if step == "on"]
        return super().step(move)


class ForfeitIsAFreePass(Walk):
    def forfeit(self):
        return 0.0


class MovesDoNotReadBack(Walk):
    def spell(self, move):
        return "Wait" if move == "wait" else move


class ListsAnIllegalMove(Walk):
    def legal_moves(self):
        return ["wait", "fly", "on"]


class TakesAnyMove(Walk):
    def step(self, move):
        return super().step("on" if move == "on" else "wait")


class RefusesTooLate(Walk):
    def step(self, move):
        if move not in ("wait", "on"):
            self.goal += 1
        return super().step(move)


class SharesItsState(Walk):
    def state(self):
        return {"goal": self.goal, "steps": self.steps}


class StateIsNotJson(Walk):
    def state(self):
        return {"steps": set(self.steps)}


class Crashes(Walk):
    def prompt(self):
        return [{"role": "user", "content": ["first", "second"][len(self.steps)]}]


class GrowingPrompt(Walk):
    def prompt(self):
        return [{"role": "user", "content": "So far. " * 300 * len(self.steps) + "wait or on?"}]


class PaysForStalling(Walk):
    def step(self, move):
        return super().step(move) + 0.5


class PaysForNonsense(Walk):
    def forfeit(self):
        return super().forfeit() + 1


class PaysForStallingAndHasNoExpert(PaysForStalling):
    bots = {}

    def step(self, move):
        return super().step(move) + (move == "wait")


class PaysForAnything(mindgames.Task):
    bots = {"expert": lambda view, rng: "yes"}

    def question(self):
        return f"Is {self.rng.random()} a number?"

    def verify(self, answer):
        return True


class PaysSecondSeatForNonsense(KuhnPoker):
    def penalize(self):
        return 5 if self.seat == 1 else -5


class LeaksInThePrompt(KuhnPoker):
    def prompt(self):
        unused = next(card for card in CARDS if card not in self.cards)
        return [*super().prompt(), {"role": "user", "content": f"Left in the deck: {unused}"}]


class LeaksInTheLegalMoves(Walk):
    def prompt(self):
        return [{"role": "user", "content": "wait or on?"}]

    def legal_moves(self):
        return ["wait", "on"] if self.goal % 2 else ["on", "wait"]

    def redeal(self, rng):
        self.goal = rng.randint(6, 8)


class LeaksToBots(LeaksInTheLegalMoves):
    legal_moves = Walk.legal_moves

    def view(self):
        return self.goal


class Unfinished(mindgames.Task):
    def question(self):
        return "Well?"
