"""Whether two pieces of LaTeX have one value. A worker runs this by its path, so it imports nothing of ours.

The parser is math-verify's, but not the comparison. In 0.9 that rounds to six decimals, drops units, reads only the
last side of an equation, and takes a set for a tuple.
"""

import re
from decimal import Decimal
from fractions import Fraction
from typing import Any

import sympy
from latex2sympy2_extended.latex2sympy2 import ConversionConfig, _Latex2Sympy
from latex2sympy2_extended.math_normalization import NormalizationConfig, normalize_latex
from sympy import And, Eq, FiniteSet, Interval, MatrixBase, Rational, Set, Symbol, Tuple, Union
from sympy.core.function import AppliedUndef
from sympy.core.relational import Relational

_NORMALIZATION = NormalizationConfig(malformed_operators=True, boxed="none")
_REWRITES = (
    # A word is not a product of its letters.
    (r"(?<![\\a-zA-Z{])(?!and\b|sqrt|inf|abc)(?=[a-zA-Z]*[aeiou])[a-zA-Z]{3,}+", r"\\text{\g<0>}"),
    # The parser takes these letters for the imaginary unit, Euler's constant and a transpose.
    (r"(?<![\\a-zA-Z])I(?![a-z]{2})", r"\\Upsilon "),
    (r"\\gamma", r"\\upsilon"),
    (r"(?<!matrix\})\^(?:T|\{T\})", "^{(T)}"),
    (r"(?<![0-9])\.(?=[0-9])", "0."),
    (r"((?:^|[(\[,;=<>]|\\\{|\\[lg]e) *+[-+]?[0-9.]++)e(?=[-+]?[0-9]++ *+(?:$|[)\],;<>]|\\[}lg]))", r"\1E"),  # 1e-9
    (r"(?<![0-9.^_])([0-9]++) ([0-9]++)/([0-9]++)", r"\1\\frac{\2}{\3}"),
)
_COMBINED = (Union, sympy.Intersection, sympy.Complement)
_I = Symbol("i", real=True)


class _List(Tuple):
    """Values with nothing but commas between them, which may stand for a set or for a tuple."""


class _Parser(_Latex2Sympy):
    """Mends what latex2sympy2_extended 1.11 reads wrongly."""

    def parse_number(self, text: str) -> Any:
        return Rational(Fraction(text.replace(",", "")))

    def convert_atom(self, atom: Any) -> Any:
        if atom.number_subexpr() and "_" in atom.getText():
            raise ValueError("the base of a number would be dropped")
        return super().convert_atom(atom)

    def convert_postfix_list(self, factors: list[Any], i: int = 0) -> Any:
        """Two numbers in a row would be added, as in `4 7` and `2(3)`."""
        if i + 1 < len(factors):
            one, other = (each.getText() for each in factors[i : i + 2])
            if re.fullmatch("[0-9.]+", one) and other[0].isdigit():
                raise ValueError("two numbers side by side")
            if one.isdigit() and re.fullmatch(r"\\frac\{[0-9]+\}\{[0-9]+\}", other):
                mixed = self.convert_postfix(factors[i]) + self.convert_postfix(factors[i + 1])
                return mixed * self.convert_postfix_list(factors, i + 2) if factors[i + 2 :] else mixed
            if isinstance(first := self.convert_postfix(factors[i]), sympy.Integer):
                return first * self.convert_postfix_list(factors, i + 1)
        return super().convert_postfix_list(factors, i)

    def convert_func(self, func: Any) -> Any:
        """`n(n+1)` is a product."""
        value = super().convert_func(func)
        call, power = value.as_base_exp() if isinstance(value, sympy.Pow) else (value, 1)
        if isinstance(call, AppliedUndef) and len(call.args) == 1 and isinstance(call.args[0], sympy.Add):
            return self.parse(call.name) ** power * call.args[0]
        return value

    def convert_elements_to_set_or_tuple(self, rows: list[list[Any]]) -> Any:
        items = rows[0] if len(rows) == 1 else [row[0] if len(row) == 1 else Tuple(*row) for row in rows]
        return items[0] if len(items) == 1 else _List(*items)


def equal(gold: str, answer: str) -> bool:
    rounded = bool(re.search(r"\.[0-9]", gold + " " + answer))
    try:
        answer = answer if "=" in gold else _by_coordinate(answer)
        return _same(_read(gold), _read(answer), rounded) and not _approximates_another(answer)
    except Exception:  # the parser raises bare ones, and SymPy every kind
        return False


def _by_coordinate(text: str) -> str:
    """`(y, x) = (1, 2)` is the point (2, 1)."""
    if not (found := re.fullmatch(r"\(([xyz](?: ?, ?[xyz])++)\) ?= ?\((.*)\)", text)):
        return text
    names, values = found[1].replace(" ", "").split(","), found[2].split(",")
    if len(names) != len(values) or names == sorted(names):
        return text
    return f"({','.join(value for _, value in sorted(zip(names, values, strict=True)))})"


def _approximates_another(text: str) -> bool:
    """The parser drops what follows `\\approx`. That may be rounded, or a twentieth off, but no other number."""
    exact, sign, rough = text.rpartition("\\approx")
    if not (sign and (found := re.fullmatch(r"-?[0-9]++(?:\.([0-9]++))?", rough.strip()))):
        return False
    value = _named(_read(exact), True, loosely=True)[1]
    half_a_place = Rational(1, 2 * 10 ** len(found[1] or ""))
    return bool(value.is_number and abs(value - Rational(found[0])) > max(abs(value) / 20, half_a_place))


def _read(text: str) -> Any:
    if "\\ldots" in text:
        raise ValueError("the dots would be dropped")
    text = re.sub(r"(?<=[a-zA-Z])'+", lambda primes: f"_{{{'p' * len(primes[0])}}}", text)  # so would these
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text)
    if text.count("\\pm") == 1 and "," not in text and "\\{" not in text:  # the parser knows none inside a fraction
        text = ", ".join(text.replace("\\pm", sign) for sign in "+-")
    parser = _Parser(is_real=True, config=ConversionConfig(lowercase_symbols=False))
    value = parser.parse(normalize_latex(text, _NORMALIZATION))
    if isinstance(value, _List) and all(map(_is_inequality, value)):
        joined = And(*value)
        is_union = re.search(r"\bor\b", text) or (not re.search(r"\band\b", text) and joined.as_set().is_empty)
        return sympy.Or(*value) if is_union else joined
    return value


def _same(right: Any, given: Any, rounded: bool) -> bool:
    if _is_equation(right) or _is_equation(given):
        return _same_equation(right, given, rounded)
    if _is_inequality(right) or _is_inequality(given):
        return _same_inequality(right, given, rounded)
    if isinstance(right, Set | Tuple) or isinstance(given, Set | Tuple):
        return _same_collection(right, given, rounded)
    if given.free_symbols - right.free_symbols - {_I}:  # `not 0` is a product, and so 0
        return False
    right, given = (each.doit().xreplace({_I: sympy.I}) for each in (right, given))
    if isinstance(right, MatrixBase):
        return right.shape == given.shape and _in_order(list(right), list(given), rounded)
    if right == given:
        return not right.has(sympy.nan, sympy.zoo)
    if right.is_number and given.is_number:
        return _close(right, given) if rounded else bool((right - given).equals(0))
    return bool(sympy.simplify(right - given) == 0)


def _is_equation(value: Any) -> bool:
    return isinstance(value, Eq) or (isinstance(value, And) and all(map(_is_equation, value.args)))


def _same_equation(right: Any, given: Any, rounded: bool) -> bool:
    (name, value), (its_name, its_value) = _named(right, rounded), _named(given, rounded, loosely=True)
    if not (_is_equation(value) or _is_equation(its_value)) and (name == its_name or None in (name, its_name)):
        return _same(value, its_value, rounded)
    # `2x = 10` for `x = 5` may be the question again.
    return (name is None or bool(value.free_symbols)) and _same_relation(right, given)


def _named(value: Any, rounded: bool, loosely: bool = False) -> tuple[Any, Any]:
    """The name and the value of `x = 18` or `x = 9 + 9 = 18`. Read `loosely`, a name may also be such as `a + b`."""
    if not _is_equation(value):
        return None, value
    links = value._unsorted_args if isinstance(value, And) else [value]
    sides = [links[0].lhs, *(link.rhs for link in links)]
    name, *steps, last = sides[::-1] if sides[0].is_number and sides[-1].is_Symbol else sides
    if any(step.is_number and not _same(last, step, rounded) for step in (name, *steps)):
        raise ValueError("the sides of the equation differ")
    if name.is_number or isinstance(name, AppliedUndef):
        return None if name.is_number else name, last
    is_name = isinstance(name, Symbol | Tuple) or (loosely and name.atoms(sympy.Number) <= {-1})
    return (name, last) if is_name and not name.free_symbols & last.free_symbols else (None, value)


def _is_inequality(value: Any) -> bool:
    if isinstance(value, And | sympy.Or):
        return all(map(_is_inequality, value.args))
    return isinstance(value, Relational) and not isinstance(value, Eq)


def _same_inequality(right: Any, given: Any, rounded: bool) -> bool:
    if _is_inequality(right) and not _is_solved(right):
        return right == given or _same_relation(right, given)
    if _is_inequality(right) and _is_inequality(given) and right.free_symbols != given.free_symbols:
        return False
    right, given = (each.as_set() if _is_solved(each) else each for each in (right, given))
    return isinstance(right, Set) and isinstance(given, Set) and _same_collection(right, given, rounded)


def _is_solved(value: Any) -> bool:
    """`-2 < x < 2` is an answer, and `x^2 < 4` is the question."""
    if not _is_inequality(value) or len(value.free_symbols) != 1:
        return False
    return all(side.is_Symbol or side.is_number for each in value.atoms(Relational) for side in each.args)


def _same_relation(right: Any, given: Any) -> bool:
    """Whether two equations or inequalities are multiples of each other."""
    if not (isinstance(right, Relational) and isinstance(given, Relational)):
        return False
    ratio = sympy.simplify((right.lhs - right.rhs).doit() / (given.lhs - given.rhs).doit())
    if not (ratio.is_number and ratio.is_nonzero):
        return False
    return bool((given if ratio > 0 else given.reversed).rel_op == right.rel_op)


def _same_collection(right: Any, given: Any, rounded: bool) -> bool:
    right, given = (each.func(*each.args) if isinstance(each, _COMBINED) else each for each in (right, given))
    if isinstance(right, Interval) and isinstance(given, Interval):
        same_ends = (right.left_open, right.right_open) == (given.left_open, given.right_open)
        return same_ends and _in_order((right.start, right.end), (given.start, given.end), rounded)
    if isinstance(right, Union) and isinstance(given, Union):
        return _in_any_order(right.args, given.args, rounded)
    if isinstance(right, _List | FiniteSet) or isinstance(given, _List | FiniteSet):
        items = [each.args if isinstance(each, _List | FiniteSet) else (each,) for each in (right, given)]
        if (_is_point(given) or not _is_point(right)) and _in_any_order(items[0], items[1], rounded):
            return True
    one, other = _as_tuple(right), _as_tuple(given)
    return bool(right == given) if one is None or other is None else _in_order(one, other, rounded)


def _is_point(value: Any) -> bool:
    """Whether a list names the coordinates of a point, as `x = 1, y = 2` does."""
    names = {each.lhs for each in value if isinstance(each, Eq)} if isinstance(value, _List) else set()
    return len(names) > 1 and len(names) == len(value)


def _as_tuple(value: Any) -> Any:
    if _is_point(value):
        return sorted(value, key=lambda each: str(each.lhs))
    if isinstance(value, Interval):  # which is how the parser reads the point (1, 2)
        return value.args[:2] if value.is_open else None
    return value.args if isinstance(value, Tuple) else None


def _in_order(right: Any, given: Any, rounded: bool) -> bool:
    return len(right) == len(given) and all(_same(*pair, rounded) for pair in zip(right, given, strict=True))


def _in_any_order(right: Any, given: Any, rounded: bool) -> bool:
    left = list(given)
    for item in right:
        match = next((i for i, each in enumerate(left) if _same(item, each, rounded)), None)
        if match is None:
            return False
        del left[match]
    return not left


def _close(right: Any, given: Any) -> bool:
    """Whether two numbers agree to six decimals and one part in 100,000. A round one allows only a float's noise."""
    sizes = [abs(each).evalf(30) for each in (right, given)]
    is_round = any(len(Decimal(str(size)).normalize().as_tuple().digits) < 5 for size in sizes)
    return bool(abs((right - given).evalf(30)) <= min(Rational(5, 10**7), sizes[0] / (10**12 if is_round else 10**5)))
