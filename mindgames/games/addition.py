"""Add two whole numbers: the smallest task with a reward that can be verified."""

import random
import re
from typing import Any, Literal

from pydantic import Field

from mindgames.core import IllegalMove, Task, TaskOptions
from mindgames.core.text import without_thinking
from mindgames.games.arithmetic.reading import CANONICAL_INTEGER, read_integer

_QUESTIONS = {"full": "Q: What is 3 + 5?\nA: 8\n\nQ: What is {} + {}?\nA:", "terse": "{} + {}"}
_SUM = re.compile(r"(\d+) \+ (\d+)")
_NEXT_QUESTION = re.compile(r"\bQ:")
_ANSWER_THEN_WORDS = re.compile(r"\s*+(\d++)\s++[a-zA-Z]\D*+")


class AdditionOptions(TaskOptions):
    display_options = ("style",)

    max_operand: int = Field(99, ge=1, le=10**15, description="Each operand is drawn from 0 up to this")
    style: Literal["full", "terse"] = Field("full", description="`terse`: the bare sum, with no worked example")


def _operands(question: str) -> list[int]:
    return [int(operand) for operand in _SUM.findall(question)[-1]]


def _expert(question: str, rng: random.Random) -> str:
    return str(sum(_operands(question)))


def _random(question: str, rng: random.Random) -> str:
    """Any sum of two numbers that have as many digits as the longer operand."""
    return str(rng.randrange(2 * 10 ** len(str(max(_operands(question)))) - 1))


class Addition(Task):
    """Add two whole numbers. The reward is an exact match."""

    options: AdditionOptions
    options_class = AdditionOptions
    bots = {"expert": _expert, "random": _random}

    def question(self) -> str:
        self.operands = [self.rng.randint(0, self.options.max_operand) for _ in range(2)]
        return _QUESTIONS[self.options.style].format(*self.operands)

    def parse(self, reply: str) -> str | None:
        # A model that continues the pattern goes on to ask itself questions, and their answers are not to ours.
        answer = _NEXT_QUESTION.split(without_thinking(reply), maxsplit=1)[0]
        opening = _ANSWER_THEN_WORDS.fullmatch(answer)
        return read_integer(opening[1] if opening else answer)

    def verify(self, answer: str) -> bool:
        if not CANONICAL_INTEGER.fullmatch(answer):
            raise IllegalMove("the answer must be one integer")
        return answer == str(sum(self.operands))

    def state(self) -> dict[str, Any]:
        return super().state() | {"operands": list(self.operands), "answer": sum(self.operands)}
