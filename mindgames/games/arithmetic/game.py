"""The options, the question, the verdict and the bots."""

import random
import re
from dataclasses import fields, replace
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from mindgames.core import IllegalMove, Task, TaskOptions
from mindgames.core.task import graded
from mindgames.core.yaml_text import split_list
from mindgames.games.arithmetic.reading import CANONICAL_INTEGER, last_integer, read_integer
from mindgames.games.arithmetic.rules import LEVELS, Level, draw_expression, evaluate, residue

MAX_TERMS = 1000
MAX_DEPTH = 100
MAX_NUMBER = 2**63 - 1

_INSTRUCTIONS = (
    "Reason briefly inside <think> tags, then give the final result inside <answer> tags:\n"
    "<think>\n...\n</think>\n<answer>\n...\n</answer>"
)
_QUESTIONS = {
    "full": (
        "Evaluate the integer expression modulo M. It may use +, - and *, with the usual precedence: parentheses"
        " first, then *, then + and - from left to right. Give one integer in the range [0, M-1], as"
        " <answer>...</answer>.\n\nExpression: {expression}\nM: {modulus}"
    ),
    "terse": "{expression} mod {modulus}",
}
_ASKED = re.compile(r"^(?:Expression: )?(.+)(?:\nM:| mod) (\d+)\Z", re.MULTILINE)


_Operators = Annotated[tuple[Literal["+", "-", "*"], ...], Field(min_length=1), BeforeValidator(split_list)]


class ArithmeticOptions(TaskOptions):
    display_options = ("style",)

    difficulty: int = Field(1, ge=min(LEVELS), le=max(LEVELS), description="The level, which sets the next five")
    n_terms: int | None = Field(None, ge=2, le=MAX_TERMS, description="How many literals the expression has")
    abs_max: int | None = Field(None, ge=1, le=MAX_NUMBER, description="The greatest size of a literal")
    operators: _Operators | None = Field(None, description="Among +, - and *: a list, or text with commas")
    max_parentheses_depth: int | None = Field(None, ge=0, le=MAX_DEPTH, description="How deep parentheses nest")
    modulus: int | None = Field(None, ge=2, le=MAX_NUMBER, description="M")
    allow_negative_literals: bool = Field(True, description="Whether literals may be negative")
    strict: bool = Field(False, description="Demand the residue itself, not just an integer congruent to it")
    last_integer_fallback: bool = Field(False, description="With no closed answer tag, read the reply's last integer")
    style: Literal["full", "terse"] = Field("full", description="`terse`: the bare question and a bare answer")

    def level(self) -> Level:
        overrides = {field.name: getattr(self, field.name) for field in fields(Level)}
        return replace(LEVELS[self.difficulty], **{k: value for k, value in overrides.items() if value is not None})


def _read_question(question: str) -> tuple[str, int]:
    expression, modulus = _ASKED.findall(question)[0]
    return expression, int(modulus)


def _expert(question: str, rng: random.Random) -> str:
    return str(evaluate(*_read_question(question)))


def _random(question: str, rng: random.Random) -> str:
    return str(rng.randrange(_read_question(question)[1]))


def _always_zero(question: str, rng: random.Random) -> str:
    return "0"


class Arithmetic(Task):
    """Reduce an integer expression modulo M, at ten levels of difficulty."""

    options: ArithmeticOptions
    options_class = ArithmeticOptions
    bots = {"expert": _expert, "random": _random, "always_zero": _always_zero}
    blind_bots = ("always_zero",)

    def question(self) -> str:
        level = self.options.level()
        self.instructions = _INSTRUCTIONS if self.options.style == "full" else ""
        self.expression = draw_expression(level, self.rng)
        self.modulus = level.modulus
        self.answer = evaluate(self.expression, self.modulus)
        return _QUESTIONS[self.options.style].format(expression=self.expression, modulus=self.modulus)

    def question_key(self) -> str:
        return f"{self.expression} mod {self.modulus}"

    def parse(self, reply: str) -> str | None:
        if self.options.last_integer_fallback and "</answer>" not in reply.lower():
            return last_integer(reply)
        return read_integer(reply, self.modulus)

    def spell(self, move: str) -> str:
        return f"<answer>{move}</answer>" if self.options.style == "full" else move

    def verify(self, answer: str) -> bool:
        if not CANONICAL_INTEGER.fullmatch(answer):
            raise IllegalMove("the answer must be one integer")
        return answer == str(self.answer) if self.options.strict else residue(answer, self.modulus) == self.answer

    def state(self) -> dict[str, Any]:
        return super().state() | {"expression": self.expression, "modulus": self.modulus, "answer": self.answer}

    def why_ended(self) -> str:
        return graded(self.submitted, self.score, self.success, self.answer)

    def metrics(self) -> dict[str, float]:
        """Each wrong episode has exactly one of the three errors."""
        given = self.submitted
        out_of_range = given is not None and given != str(residue(given, self.modulus))
        wrong = given is not None and not self.success
        return {
            "parse_error": float(given is None),
            "modulo_sign_error": float(wrong and out_of_range),
            "arithmetic_error": float(wrong and not out_of_range),
            "out_of_range": float(out_of_range),
        }
