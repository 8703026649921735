"""Games with tools, conversations and resources. The first three are sound."""

import asyncio
import itertools
import random
import sqlite3
from typing import Literal

import pydantic

import mindgames
from examples.kuhn_poker import KuhnPoker
from tests.evaluation import broken_games


class Counted:
    """Has a connection from `start` to `close`."""

    opened, now_open = 0, 0

    async def start(self):
        await asyncio.sleep(0)
        self.db = sqlite3.connect(":memory:")
        Counted.opened, Counted.now_open = Counted.opened + 1, Counted.now_open + 1

    async def close(self):
        self.db.close()
        Counted.now_open -= 1


def ask_the_table(question, rng):
    return question.results[0] if question.results else mindgames.tool_call("query", sql="SELECT n FROM stock")


class Stock(Counted, mindgames.Task):
    bots = {"expert": ask_the_table}

    def question(self):
        self.count = self.rng.randrange(10**6)
        return f"How many are in stock in shop {self.rng.randrange(10**6)}?"

    async def start(self):
        await super().start()
        self.db.execute("CREATE TABLE stock AS SELECT ? AS n", [self.count])

    @mindgames.tool
    async def query(self, sql: str):
        """Give the first value that a query finds."""
        await asyncio.sleep(0)
        try:
            return next(itertools.chain(*self.db.execute(sql)), None)
        except sqlite3.Error as error:
            raise mindgames.IllegalMove(str(error)) from None

    def verify(self, answer):
        return answer == str(self.db.execute("SELECT n FROM stock").fetchone()[0])


class Echo(Counted, mindgames.Conversation):
    """Repeat three numbers. It has no `state()` of its own."""

    bots = {"expert": lambda messages, rng: messages[-1]["content"].split()[-1]}
    left = 3

    def opening(self):
        self.number = self.db.execute("SELECT ?", [self.rng.randrange(10**6)]).fetchone()[0]
        return f"Please be so kind as to say {self.number}"

    async def respond(self, reply):
        await asyncio.sleep(0)
        is_right, self.left = reply == str(self.number), self.left - 1
        return mindgames.Response(self.opening(), is_right / 3, not self.left)


class AsyncPoker(Counted, KuhnPoker):
    def legal_moves(self):
        self.db.execute("SELECT 1")
        return super().legal_moves()

    async def step(self, move):
        await asyncio.sleep(0)
        return super().step(move)

    async def forfeit(self):
        await asyncio.sleep(0)
        self.done = True
        return -2


class Connected:
    """Its constructor opens a connection, which cannot be copied."""

    def __init__(self, seed, options):
        super().__init__(seed, options)
        self.db = sqlite3.connect(":memory:")


class ConnectedPoker(Connected, KuhnPoker): ...


class ConnectedAndLeaky(Connected, broken_games.LeaksInThePrompt): ...


class ConnectedAndRandom(Connected, broken_games.GlobalRandom): ...


class OpenAndLeaksToBots(Counted, broken_games.LeaksToBots): ...


class OpenAndLeaksAFailedTry(Counted, broken_games.LeaksAFailedTry): ...


class OpenDeadEnd(Counted, broken_games.DeadEndWithItsOwnBot): ...


class AsyncRefusesTooLate(Counted, broken_games.RefusesTooLate):
    async def step(self, move):
        await asyncio.sleep(0)
        return super().step(move)

    async def forfeit(self):
        return await self.step("wait")


class Divides(Stock):
    @mindgames.tool
    def divide(self, a: float, b: float):
        return a / b


class LooksUp(Stock):
    @mindgames.tool
    def look_up(self, key: str):
        return {"1": "one"}[key]


class Order(pydantic.BaseModel):
    side: Literal["left", "right"]
    counts: list[int]
    then: "Order | None" = None


class TakesTheLargest(Stock):
    @mindgames.tool
    def largest(self, order: Order):
        return max(order.counts)


class Rolls(Stock):
    @mindgames.tool
    def roll(self):
        return random.random()


class ListsASet(Stock):
    @mindgames.tool
    def letters(self):
        return set("abcdefghijklmnop")


class RefusesAll(Stock):
    @mindgames.tool
    def enter(self, password: str):
        raise mindgames.IllegalMove("no")


class BotCallsNoTool(Stock):
    bots = {"expert": lambda question, rng: "0" if question.results else mindgames.tool_call("quarry", sql="")}


class Rambles(Echo):
    left = 20

    def opening(self):
        return "Well. " * 200 + super().opening()


class AlwaysTheSame(Echo):
    def opening(self):
        self.number = 7
        return "Say 7"
