"""A task with two tools. Try `mindgames check examples/shopping.py:Shopping`."""

import math
import re

import mindgames

GOODS = ["apples", "pears", "plums", "figs", "limes", "lemons", "melons", "onions", "leeks", "eggs"]


def expert(question, rng):
    """Look each price up, have the calculator total them, and repeat its result."""
    order, results = re.findall(r"(\d+) (\w+)", question), question.results
    prices = [result for result in results if result.isdigit()]
    if len(prices) < len(order):
        return mindgames.tool_call("price", item=order[len(prices)][1])
    if len(prices) == len(order):
        terms = [f"{count}*{price}" for (count, _), price in zip(order, prices, strict=True)]
        return mindgames.tool_call("calculate", expression="+".join(terms))
    return prices[-1]


def hasty(question, rng):
    """The expert, but one time in three it guesses the total instead of calling the calculator."""
    move = expert(question, rng)
    return str(rng.randint(100, 999)) if "calculate" in move and rng.random() < 1 / 3 else move


class Shopping(mindgames.Task):
    """Total an order. Every deal has its own prices, which only a tool can tell."""

    instructions = "Use the tools to find the total in cents. Then reply with that number alone."
    bots = {"expert": expert, "hasty": hasty}

    def question(self):
        self.prices = {item: self.rng.randint(10, 99) for item in GOODS}
        self.order = {item: self.rng.randint(2, 9) for item in self.rng.sample(GOODS, 2)}
        return " and ".join(f"{count} {item}" for item, count in self.order.items())

    @mindgames.tool
    def price(self, item: str):
        """Look up what one of an item costs, in cents."""
        if item not in self.prices:
            raise mindgames.IllegalMove(f"the shop has only {', '.join(GOODS)}")
        return self.prices[item]

    @mindgames.tool
    def calculate(self, expression: str):
        """Add and multiply whole numbers, as in 2*30+4*15."""
        if not re.fullmatch(r"\d{1,9}( *[+*] *\d{1,9}){0,20}", expression):
            raise mindgames.IllegalMove("write whole numbers with + or * between them")
        return sum(math.prod(map(int, term.split("*"))) for term in expression.split("+"))

    def verify(self, answer):
        return answer == str(sum(count * self.prices[item] for item, count in self.order.items()))
