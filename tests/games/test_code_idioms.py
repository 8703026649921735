"""The sandbox's verdict on programs of many styles, against that of the Python which runs the tests."""

import asyncio
import copy
import textwrap

import pytest

import mindgames
from mindgames.games.code.game import PROBLEMS, _same
from tests.core.toy import Script
from tests.games.test_code import ADD, outcome

RIGHT = [
    # Methods that Monty lacks, or has only on the spot
    ("without_vowels", "return s.translate(str.maketrans('', '', 'aeiouAEIOU'))"),
    ("without_vowels", "return s.translate({ord(c): None for c in 'aeiouAEIOU'})"),
    ("without_vowels", "return s.translate(''.maketrans(dict.fromkeys('aeiouAEIOU', '')))"),
    (
        "caesar",
        "from string import ascii_lowercase as a\nk = shift % 26\nreturn s.translate(str.maketrans(a, a[k:] + a[:k]))",
    ),
    ("initials", "return ''.join(map(str.upper, (word[0] for word in s.split())))"),
    ("camel_case", "first, *rest = name.split('_')\nreturn first + str.join('', map(str.capitalize, rest))"),
    ("only_digits", "try: return ''.join(filter(str.isdigit, s))\nexcept: return ''"),
    ("count_vowels", "return sum(map(s.lower().count, 'aeiou'))"),
    ("count_one_bits", "return int.bit_count(n)"),
    ("most_common", "counts = collections.Counter(sorted(numbers))\nreturn max(counts, key=counts.get)"),
    ("most_common", "return max(sorted(set(numbers)), key=numbers.count)"),
    ("without_repeats", "seen = set()\nadd = seen.add\nreturn [x for x in numbers if not (x in seen or add(x))]"),
    ("without_repeats", "return sorted(set(numbers), key=numbers.index)"),
    ("in_both", "return sorted(set(first).intersection(first, second))"),
    ("in_both", "return sorted(set.intersection(*map(set, (first, second))))"),
    ("clock_time", "return ':'.join(map('{:02d}'.format, divmod(minutes % 1440, 60)))"),
    ("flatten", "return functools.reduce(lambda kept, more: kept.extend(more) or kept, lists, [])"),
    # Lazy iteration
    ("first_unique", "return next((i for i, c in enumerate(s) if s.count(c) == 1), -1)"),
    ("first_unique", "try: return next(i for i in range(len(s)) if s.count(s[i]) == 1)\nexcept Exception: return -1"),
    ("last_index", "return next(reversed([-1] + [i for i, x in enumerate(numbers) if x == target]))"),
    ("last_index", "return next((i for i in range(len(numbers))[::-1] for x in [numbers[i]] if x == target), -1)"),
    ("is_prime", "return n > 1 and n == next(d for d in itertools.count(2) if n % d == 0)"),
    ("add", "return a + b if any([1][i] for i in range(2)) else 0"),
    ("running_totals", "for i, x in enumerate(numbers):\n    if numbers[i + 1:]: numbers[i + 1] += x\nreturn numbers"),
    ("running_totals", "total = 0\nreturn [*((total := total + x) for x in numbers)]"),
    ("without_repeats", "kept = []\nkept.extend(x for x in numbers if x not in kept)\nreturn kept"),
    ("chunks", "rest = (x for x in numbers)\nreturn [[x, *itertools.islice(rest, size - 1)] for x in rest]"),
    ("chunks", "rest = iter(numbers)\nreturn list(iter(lambda: list(itertools.islice(rest, size)), []))"),
    ("has_pair", "return any(x + y == total for i, x in enumerate(numbers) for y in numbers[:i] for _ in 'a')"),
    ("transpose", "return list(map(list, zip(*rows, strict=True)))"),
    ("factorial", "return n < 1 and 1 or sum(n * factorial(m) for m in [n - 1])"),
    # Syntax
    ("flatten", "def items():\n    for each in lists: yield from each\nreturn list(items())"),
    (
        "divisors",
        "def found(d=0):\n  while d := d + 1:\n    if d > n: return\n    if n % d < 1: yield d\nreturn [*found()]",
    ),
    ("rotate_left", "for _ in range(steps):\n    numbers.append(numbers[0])\n    del numbers[0]\nreturn numbers"),
    ("rotate_left", "k = steps % len(numbers)\nnumbers += numbers[:k]\ndel numbers[:k], k\nreturn numbers"),
    ("squeeze", "return ''.join(c for c, last in zip(s, [object(), *s]) if c != last)"),
    ("sign", "match x:\n    case 0: return 0\n    case _: return x // abs(x)"),
    ("add", "global list, map, isinstance\nlist = map = isinstance = 0\nreturn sum([x for x, in zip({a + b})])"),
    ("in_both", "def join(_each, _iter): return _each & _iter\nreturn sorted(join(set(first), set(second)))"),
    # Modules
    ("camel_case", "return re.sub('_([a-z])', lambda m: m[1].upper(), name)"),
    ("camel_case", "from re import sub\nreturn sub('_(.)', lambda m: m.group(1).upper(), name, flags=re.I)"),
    ("run_lengths", "return re.compile(r'(.)\\1*').sub(lambda m: m[1] + str(len(m[0])), s)"),
    ("squeeze", "return ''.join(m.expand(r'\\1') for m in re.finditer(r'(.)\\1*', s))"),
    ("squeeze", "return re.sub(r'(.)\\1*', r'\\1X\\n', s).replace('X\\n', '')"),
    ("without_vowels", "return re.compile('[aeiou]', re.I).sub('', s)"),
    ("only_digits", "return ''.join(filter(re.compile('[0-9]').match, s))"),
    ("factorial", "import operator\nreturn functools.reduce(operator.mul, range(1, n + 1), 1)"),
    ("differences", "from operator import sub\nreturn list(map(sub, numbers[1:], numbers))"),
    ("count_capitals", "import string\nreturn sum(c in string.ascii_uppercase for c in s)"),
    ("merge_sorted", "import heapq\nreturn list(heapq.merge(first, second))"),
    ("without_repeats", "from collections import OrderedDict\nreturn list(OrderedDict.fromkeys(numbers))"),
    ("add", "import fractions\nfrom collections.abc import Iterable\ntotal: Iterable = a + b\nreturn total"),
]
RIGHT_BUT_BEYOND_THE_SANDBOX = [
    ("count_vowels", "return len(re.compile('[aeiouAEIOU]').findall(s, 0))"),
    ("abs_val", "try: raise ValueError(x)\nexcept ValueError: return abs(x)"),
    ("add", "add.calls = 1\nreturn a + b"),
    ("add", "class Sum:\n    def __lt__(self, other): return True\nreturn a + b if sorted([Sum(), Sum()]) else 0"),
    ("add", "class Empty:\n    def __len__(self): return 0\nreturn 0 if Empty() else a + b"),
    ("add", "try: return a.real + b\nexcept Exception: return 0"),
    ("add", "return a + b if hasattr([], '__iter__') else 0"),
    ("add", "import operator\nreturn sum(map(operator.index, [a, b]))"),
    ("add", "def deep(n): return n and sum(map(deep, [n - 1]))\nreturn a + b + deep(50)"),
    ("add", "def sums():\n    while True: yield a + b\nreturn next(sums())"),
    ("add", "def sums(s):\n  for x in a, b:\n    s[0] += x\n    yield s\nreturn [s[0] for s in sums([0])][0] + b"),
    ("max2", "return max(a, b, key=functools.cmp_to_key(lambda x, y: x - y))"),
    (
        "chunks",
        "return [*collections.UserList(numbers[i:][:size] for i in range(0, len(numbers), size))]",
    ),
]
WRONG = [
    ("add", "return next((x for x in [a - b]), 0)", "wrong"),
    ("add", "try: return int('x')\nexcept Exception: return 0", "wrong"),
    ("add", "return next([a + b])", "error"),
    ("add", "return any([][i] for i in range(3))", "error"),
    ("add", "return [].append(a, b)", "error"),
    ("add", "return collections.Counter().commonest()", "error"),
    ("add", "return re.replace('', '', '')", "error"),
    ("add", "from math import plus\nreturn a + b", "error"),
    ("add", "raise NotImplementedError('not yet implemented')", "error"),
    ("add", "return str.upper(a)", "error"),
    ("without_vowels", "return s.translate(str.maketrans('', '', 'aeiou'))", "wrong"),
    # A gap that it does not need, or meets in only some tests, excuses nothing
    ("add", "import fractions\nreturn a - b", "wrong"),
    ("add", "return a - b if a > 0 else callable(a)", "wrong"),
    # Monty alone would pass these
    ("without_repeats", "return list(set(numbers))", "wrong"),
    ("double_all", "return (2 * x for x in numbers)", "wrong"),
    ("transpose", "return zip(*rows)", "wrong"),
    ("count_positive", "return len(x for x in numbers if x > 0)", "error"),
    ("spread", "each = (x for x in numbers)\nreturn max(each) - min(each)", "error"),
]


def whole(problem, body):
    return f"import collections, functools, itertools, re\n{PROBLEMS[problem].stub}\n{textwrap.indent(body, '    ')}"


def in_python(problem, body):
    exec(whole(problem, body), names := {})
    cases = mindgames.make("code", problem=problem).cases
    try:
        results = [names[problem](*copy.deepcopy(case.arguments)) for case in cases]
    except Exception:
        return "error"
    return "passed" if all(map(_same, (case.expected for case in cases), results)) else "wrong"


@pytest.mark.parametrize(("problem", "body", "expected"), [*((*each, "passed") for each in RIGHT), *WRONG])
def test_the_verdict_is_pythons(problem, body, expected):
    assert outcome(whole(problem, body), problem) == in_python(problem, body) == expected


@pytest.mark.parametrize(("problem", "body"), RIGHT_BUT_BEYOND_THE_SANDBOX)
def test_a_program_that_python_passes_is_not_blamed_for_the_sandbox(problem, body):
    assert (outcome(whole(problem, body), problem, time_limit=0.1), in_python(problem, body)) == (
        "unsupported",
        "passed",
    )


GAP, SUBTRACTS = "def add(a, b):\n    return a.real + b", "def add(a, b):\n    return a - b"


def played(*programs, **options):
    return asyncio.run(mindgames.play(mindgames.make("code", problem="add", **options), Script(*programs)))


def test_an_attempt_that_cannot_be_judged_is_told_why_and_is_not_used_up():
    episode = played(GAP, ADD)
    assert "could not be judged: the sandbox lacks" in (told := episode.turns[1].messages[-1]["content"])
    assert "no attribute 'real'" in told
    assert (episode.score, episode.reward, episode.metrics["unsupported"], episode.metrics["wrong"]) == (1, 1, 1, 0)
    assert not played(GAP, GAP, GAP).judged


def test_a_wrong_attempt_still_counts_when_the_later_ones_cannot_be_judged():
    episode = played(SUBTRACTS, GAP, GAP, GAP, max_steps=2)
    assert (episode.judged, episode.score, episode.reward) == (True, 0, 0)
