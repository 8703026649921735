"""A game of two seats whose every move costs money, by a means that only `spent` tells of."""

import asyncio

from mindgames import Request, make_policy
from tests.evaluation.race import Duel, RaceOptions


class TollOptions(RaceOptions):
    players: int = 2
    fee: float = 1.0


class Toll(Duel):
    options_class = TollOptions
    paid = True

    def step(self, move):
        self.spent += self.options.fee
        return super().step(move)


class Careless(Duel):
    """It asks a model at each move, counts no cost, and takes any error for a bad grade."""

    options_class = TollOptions
    paid = blocking = True

    def step(self, move):
        async def ask(judge):
            try:
                await judge.reply(Request(self.prompt(), self))
                await judge.reply(Request(self.prompt(), self))
            finally:
                await judge.close()

        try:
            asyncio.run(ask(make_policy("openai:judge")))
        except Exception:
            return self.forfeit()
        return super().step(move)
