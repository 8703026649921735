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


class RareDeadEnd(Walk):
    def legal_moves(self):
        return [] if self.steps == ["wait"] * 4 else super().legal_moves()


class DeadEndWithItsOwnBot(RareDeadEnd):
    bots = {"random": lambda view, rng: rng.choice(["wait", "on"])}

    def step(self, move):
        if not self.legal_moves():
            raise mindgames.IllegalMove("the way is shut")
        return super().step(move)

    def forfeit(self):
        self.done = True
        return 0.0


class Duel(mindgames.Game):
    """Seats call "high" or "low" in turn, and a coin then says which side wins. It is sound."""

    competitive, seats, turns = True, 2, 8

    def __init__(self, seed, options):
        super().__init__(seed, options)
        self.luck, self.calls, self.won = self.rng.random(), [], [0.0] * self.seats

    def prompt(self):
        said = [f"Player {seat}: {self.shown(call)}" for seat, call in self.calls]
        return [{"role": "user", "content": "\n".join([*said, "high or low? Reply as \\boxed{your_call}"])}]

    def shown(self, call):
        return call

    def legal_moves(self):
        return ["high", "low"]

    def parse(self, reply):
        return reply if reply.isalpha() else None

    def step(self, move):
        if move not in self.legal_moves():
            raise mindgames.IllegalMove("say high or low")
        self.calls.append((self.seat, move))
        self.seat = (self.seat + 1) % self.seats
        return self.end(self.result()) if len(self.calls) == self.turns else 0.0

    def result(self):
        return self.losing(random.Random(str((self.luck, self.calls))).randrange(2))

    def losing(self, loser):
        return [-1.0 if seat % 2 == loser % 2 else 1.0 for seat in range(self.seats)]

    def end(self, won):
        self.done, self.won = True, won
        return won

    def forfeit(self):
        return self.end(self.losing(self.seat))

    def state(self):
        return {"luck": self.luck, "calls": list(self.calls)}

    def redeal(self, rng):
        self.luck = rng.random()

    @property
    def score(self):
        return self.won

    @property
    def success(self):
        return [each > 0 for each in self.won]


class Doubles(Duel):
    seats = 4


class UnfilledPlaceholder(Duel):
    def prompt(self):
        return [{"role": "system", "content": "You play against {other_role}."}, *super().prompt()]


class ShowsABlankMove(Duel):
    def shown(self, call):
        return call.removeprefix("low")


class ForfeitPaysAnAlly(Doubles):
    def forfeit(self):
        return self.end([-3.0 if seat == self.seat else 1.0 for seat in range(self.seats)])


class ForfeitSwampsTheMean(Duel):
    def forfeit(self):
        return self.end([500 * each for each in self.losing(self.seat)])


class ForfeitSavesALostGame(Duel):
    def result(self):
        return self.losing(self.luck < 0.5)

    def forfeit(self):
        return self.end([0.0, 0.0] if self.calls[1:] else self.losing(self.seat))


class ForfeitScoresWell(Duel):
    def forfeit(self):
        paid = super().forfeit()
        self.won = [-2 * each for each in paid]
        return paid


class HoldingTheTurnDraws(Duel):
    held = 0

    def legal_moves(self):
        return ["high", "low", "think"]

    def step(self, move):
        if move != "think":
            return super().step(move)
        self.held += 1
        self.truncated = self.held == 50
        return self.end([0.0, 0.0]) if self.truncated else 0.0


class LeaksAFailedTry(Duel):
    """A seat may try "peek" once a turn. Nothing comes of it, but the count of moves gives it away."""

    moves, peeked = 0, False

    def prompt(self):
        return [{"role": "system", "content": f"Move {self.moves}"}, *super().prompt()]

    def legal_moves(self):
        return ["high", "low", "peek"][: 3 - self.peeked]

    def step(self, move):
        reward = 0.0 if move == "peek" and not self.peeked else super().step(move)
        self.moves, self.peeked = self.moves + 1, move == "peek"
        return reward


class Coin(Duel):
    """Its expert is as good as any other player, so every lead is luck."""

    bots = {"expert": lambda view, rng: rng.choice(["low", "high"])}


class Unfinished(mindgames.Task):
    def question(self):
        return "Well?"
