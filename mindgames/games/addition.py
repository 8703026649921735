"""Add two whole numbers: the smallest task with a reward that can be verified."""

import random
import re
from typing import Any, Literal

from pydantic import Field

from mindgames.core import IllegalMove, Message, Task, TaskOptions
from mindgames.core.task import graded
from mindgames.core.text import without_thinking
from mindgames.core.wording import taken_back
from mindgames.games.arithmetic.reading import CANONICAL_INTEGER, read_integer

_WITH_EXAMPLE = "Q: What is 3 + 5?\nA: 8\n\nQ: What is {} + {}?\nA:"
_SUM = re.compile(r"(\d+) \+ (\d+)")
# A model that continues the pattern goes on to ask itself questions, and their answers are not to ours.
_NEXT_QUESTION = re.compile(r"\bQ(?:uestion)? ?\d{0,3}[:.]")
_OPENING_NUMBER = re.compile(r"\s*+(?:A: *+)?(\d++)(?: ([a-z]++))?\.? *+(\r?\n\D*+)?")


class AdditionOptions(TaskOptions):
    display_options = ("style",)

    max_operand: int = Field(99, ge=1, le=10**15, description="Each operand is drawn from 0 up to this")
    style: Literal["full", "raw", "terse"] = Field(
        "full", description="`raw`: text to continue, with no chat template; `terse`: the bare sum, with no example"
    )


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
        return ("{} + {}" if self.options.style == "terse" else _WITH_EXAMPLE).format(*self.operands)

    def question_key(self) -> str:
        return "{} + {}".format(*self.operands)

    def prompt(self) -> list[Message]:
        # `name` is the one spare field of a message that chat APIs take. `policies.template` reads it.
        mark = {"name": "raw_text"} if self.options.style == "raw" else {}
        return [message | mark for message in super().prompt()]

    def parse(self, reply: str) -> str | None:
        answer = _NEXT_QUESTION.split(self._without_echo(without_thinking(reply)), maxsplit=1)[0]
        if opening := _OPENING_NUMBER.fullmatch(answer):
            if opening[2] == "is" or taken_back(answer[opening.end(1) :]):
                return None
            answer = f"{opening[1]}. {opening[2] or ''}{opening[3] or ''}"  # the words can still put it in doubt
        return read_integer(answer)

    def closed(self, reply: str) -> str:
        """A further question closes an answer, and so does the end of a first line that is only a number."""
        opening = _OPENING_NUMBER.fullmatch(reply := self._without_echo(reply))
        return reply if _NEXT_QUESTION.search(reply) or (opening and opening[3]) else super().closed(reply)

    def _without_echo(self, reply: str) -> str:
        """The reply without its echo of the question, and of the example before that."""
        before, asked, after = reply.partition("What is {} + {}?".format(*self.operands))
        return after if asked and _WITH_EXAMPLE.partition("What is {}")[0].endswith(before.lstrip()) else reply

    def verify(self, answer: str) -> bool:
        if not CANONICAL_INTEGER.fullmatch(answer):
            raise IllegalMove("the answer must be one integer")
        return answer == str(sum(self.operands))

    def state(self) -> dict[str, Any]:
        return super().state() | {"operands": list(self.operands), "answer": sum(self.operands)}

    def why_ended(self) -> str:
        return graded(self.submitted, self.score, self.success, sum(self.operands))
