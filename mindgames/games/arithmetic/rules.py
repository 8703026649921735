"""The levels, and how an expression is drawn and reduced."""

import random
import re
from collections.abc import Iterator
from dataclasses import dataclass

_PREFERRED_CHARS = 180
_MAX_DRAWS = 100
_INNER_WRAP_CHANCE = 0.8
_TOKEN = re.compile(r"-?\d+|[-+*()]")  # operators stand between spaces, so a minus that touches a digit is a sign
_CHUNK_DIGITS = 500  # under the least limit that Python's `int` can be given


@dataclass(frozen=True, slots=True)
class Level:
    n_terms: int
    abs_max: int
    operators: tuple[str, ...]
    max_parentheses_depth: int
    modulus: int
    allow_negative_literals: bool = True


_SUMS, _PRODUCTS = ("+", "-"), ("+", "-", "*")
LEVELS = {
    1: Level(2, 20, _SUMS, 0, 7),
    2: Level(3, 30, _SUMS, 0, 11),
    3: Level(3, 50, _PRODUCTS, 0, 13),
    4: Level(4, 75, _PRODUCTS, 1, 17),
    5: Level(5, 100, _PRODUCTS, 1, 19),
    6: Level(6, 150, _PRODUCTS, 1, 23),
    7: Level(6, 200, _PRODUCTS, 2, 29),
    8: Level(7, 300, _PRODUCTS, 2, 31),
    9: Level(8, 400, _PRODUCTS, 2, 37),
    10: Level(9, 500, _PRODUCTS, 3, 43),
}


def draw_expression(level: Level, rng: random.Random) -> str:
    """Redraw while the text is over 180 characters. Overrides that cannot meet that get the length they ask for."""
    shortest = len(" + ".join("1" * level.n_terms))
    for _ in range(_MAX_DRAWS if shortest <= _PREFERRED_CHARS else 1):
        expression = _draw_terms(level, level.n_terms, 0, rng)
        if len(expression) <= _PREFERRED_CHARS:
            break
    return expression


def _draw_terms(level: Level, count: int, depth: int, rng: random.Random) -> str:
    if count == 1 or depth == level.max_parentheses_depth:
        first = _draw_literal(level, rng)
        return first + "".join(f" {rng.choice(level.operators)} {_draw_literal(level, rng)}" for _ in range(count - 1))
    split = rng.randrange(1, count)
    left, right = (_draw_terms(level, size, depth + 1, rng) for size in (split, count - split))
    text = f"{left} {rng.choice(level.operators)} {right}"
    return f"({text})" if depth == 0 or rng.random() < _INNER_WRAP_CHANCE else text


def _draw_literal(level: Level, rng: random.Random) -> str:
    return str(rng.randint(-level.abs_max if level.allow_negative_literals else 1, level.abs_max) or 1)


def evaluate(expression: str, modulus: int) -> int:
    """The residue of an expression that `draw_expression` wrote."""
    return _sum(iter(_TOKEN.findall(expression)), modulus)


def _sum(tokens: Iterator[str], modulus: int) -> int:
    total, product = 0, 1
    for token in tokens:
        if token == ")":
            break
        if token in ("+", "-"):
            total, product = total + product, 1 if token == "+" else -1
        elif token != "*":
            product = product * (_sum(tokens, modulus) if token == "(" else int(token)) % modulus
    return (total + product) % modulus


def residue(integer: str, modulus: int) -> int:
    """Reduce a decimal of any length in linear time, where `int` is quadratic and refuses over 4,300 digits."""
    digits = integer.removeprefix("-")
    value = 0
    for start in range(0, len(digits), _CHUNK_DIGITS):
        chunk = digits[start : start + _CHUNK_DIGITS]
        value = (value * pow(10, len(chunk), modulus) + int(chunk)) % modulus
    return -value % modulus if integer.startswith("-") else value
