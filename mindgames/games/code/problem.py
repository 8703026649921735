"""A problem is a reference function and a way to draw its arguments. Its docstring is the statement."""

import copy
import inspect
import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

Draw = Callable[[random.Random], Any]
_WORDS = "a an the red big old cat dog bird river garden runs sees finds quietly today under yellow is of"


@dataclass(frozen=True, slots=True)
class Case:
    arguments: tuple[Any, ...]
    expected: Any


@dataclass(frozen=True)
class Problem:
    function: Callable[..., Any]
    draws: tuple[Draw, ...]  # one for each argument

    @property
    def name(self) -> str:
        return self.function.__name__

    @cached_property
    def stub(self) -> str:
        """The signature and the statement."""
        return "\n".join(self._lines[:2])

    @cached_property
    def solution(self) -> str:
        signature, _statement, *body = self._lines
        return "\n".join([signature, *body])

    @property
    def _lines(self) -> list[str]:
        _decorator, *lines = inspect.getsource(self.function).splitlines()
        return lines

    def cases(self, count: int, rng: random.Random) -> list[Case]:
        """Fresh cases. No answer fits more than two thirds of them, so no constant can pass."""
        cases: list[Case] = []
        while len(cases) < count:
            arguments = tuple(draw(rng) for draw in self.draws)
            case = Case(arguments, self.function(*copy.deepcopy(arguments)))
            if sum(other.expected == case.expected for other in cases) < count * 2 // 3:
                cases.append(case)
        return cases

    def call(self, case: Case) -> str:
        return f"{self.name}({', '.join(map(repr, case.arguments))})"

    def assertion(self, case: Case) -> str:
        return f"{self.call(case)} == {case.expected!r}"


def problem(*draws: Draw) -> Callable[[Callable[..., Any]], Problem]:
    """The function must stand alone, since the sandbox runs its source, and its docstring must be one line."""
    return lambda function: Problem(function, draws)


def integer(low: int, high: int) -> Draw:
    return lambda rng: rng.randint(low, high)


def one_of(*draws: Draw) -> Draw:
    return lambda rng: rng.choice(draws)(rng)


def list_of(item: Draw, shortest: int = 0, longest: int = 8) -> Draw:
    return lambda rng: [item(rng) for _ in range(rng.randint(shortest, longest))]


def sorted_list(item: Draw) -> Draw:
    return lambda rng: sorted(list_of(item)(rng))


def text(alphabet: str, shortest: int = 0, longest: int = 10) -> Draw:
    return lambda rng: "".join(rng.choices(alphabet, k=rng.randint(shortest, longest)))


def sentence(rng: random.Random) -> str:
    return " ".join(rng.choices(_WORDS.split(), k=rng.randint(1, 7)))


def matrix(rng: random.Random) -> list[list[int]]:
    width = rng.randint(1, 4)
    return list_of(list_of(integer(-9, 9), width, width), 1, 4)(rng)
