"""Environments in this process, each with one fault or one harmless quirk."""

import itertools
import random
import time
import uuid

from mindgames import IllegalMove, Outage
from mindgames.environments.base import Environment, Outcome
from mindgames.environments.rows import row_deal

SHARED = itertools.count()


class Guessing(Environment):
    """Its opening hides the deal, it takes any reply, and its `info` holds an id and a time."""

    verbatim = True

    @classmethod
    def deal_of(cls, row, given):
        return row_deal(given, None, row=dict(row))

    async def reset(self):
        self.secret = self.draw()
        return Outcome(self.first_words(), info={"id": uuid.uuid4().hex})

    def draw(self):
        return random.Random(self.own_seed).randint(0, 9)

    def first_words(self):
        return "Guess my number, up to 9"

    async def act(self, reply):
        if not reply.isdecimal():
            return self.unread(reply)
        is_right = int(reply) == self.secret
        return Outcome(f"Off by {int(reply) - self.secret}", float(is_right), is_right, {"at": time.time()})

    def unread(self, reply):
        return Outcome("That is no number")


class OpensByChance(Guessing):
    def first_words(self):
        return f"Guess my number, up to 9, in room {next(SHARED)}"


class HidesByChance(Guessing):
    def draw(self):
        return 10 + next(SHARED)


class PaysByChance(Guessing):
    def unread(self, reply):
        return Outcome("That is no number", next(SHARED))


class OneDeal(Guessing):
    def draw(self):
        return 7


class HidesAllButInfo(Guessing):
    async def reset(self):
        return Outcome("Say the password", info={"password": self.own_seed})

    async def act(self, reply):
        return Outcome("No")


class RefusesEveryGuess(Guessing):
    async def act(self, reply):
        raise IllegalMove("say please")


class SharesItsSecret(Guessing):
    async def reset(self):
        outcome = await super().reset()
        type(self).secret = vars(self).pop("secret")
        return outcome


class ShowsASet(Guessing):
    def first_words(self):
        return f"Guess my number, up to 9, {self.own_seed} {set('abcdefghijkl')}"


class PaysForNonsense(Guessing):
    def unread(self, reply):
        return Outcome("Well tried", 2.0 * (reply == "?!"), reply == "?!")


class PaysToGiveUp(Guessing):
    """Each step costs 1, and a forfeit nothing."""

    async def act(self, reply):
        if not reply:
            raise IllegalMove("it is empty")
        return Outcome(f"Go on, {self.secret}", -1.0)


class PaysInWords(Guessing):
    def unread(self, reply):
        return Outcome("That is no number", "none")


class RaisesOnNothing(Guessing):
    def unread(self, reply):
        return Outcome(f"{reply.split()[0]} is no number")


class Down(Guessing):
    async def reset(self):
        raise Outage(f"nobody answers, at try {next(SHARED)}")
