"""The problem, the attempts and their feedback, and the bots."""

import random
import reprlib
from collections import Counter
from dataclasses import dataclass
from typing import Any

from pydantic import Field, field_validator

from mindgames.core import CannotJudge, IllegalMove, Message, TaskOptions
from mindgames.core.errors import require, unknown
from mindgames.core.splits import Asks, Part, Split
from mindgames.games.code import gaps, list_problems, number_problems, sandbox, text_problems
from mindgames.games.code.problem import Case, Problem
from mindgames.games.code.reading import read_program
from mindgames.games.code.rewrite import rewritten
from mindgames.games.code.sandbox import MAX_PROGRAM_CHARS, Outcome

PROBLEMS = {
    problem.name: problem
    for module in (number_problems, list_problems, text_problems)
    for problem in vars(module).values()
    if isinstance(problem, Problem)
}
HELD_OUT = (
    *("sign", "middle", "least_multiple", "reverse_digits", "prime_factors", "clock_time"),
    *("count_positive", "differences", "has_repeat", "chunks", "last_index", "row_maxima"),
    *("without_vowels", "is_anagram", "initials", "squeeze"),
)
_OTHERS = tuple(name for name in PROBLEMS if name not in HELD_OUT)
VALIDATION = _OTHERS[4::8]
TRAINING = tuple(name for name in _OTHERS if name not in VALIDATION)
_PARTS = {Part.TRAINING: TRAINING, Part.VALIDATION: VALIDATION, Part.HELD_OUT: HELD_OUT}

_EXAMPLES = 3
_FAILURES_SHOWN = 3
_ATTEMPT_COST = 0.1
_RULES = (
    "Write the Python function that is asked for, in one ```python block. Hidden tests will call it, and it must pass"
    f" them all. {gaps.ADVICE}"
)


class CodeOptions(TaskOptions):
    problem: str | None = Field(None, description="One problem by name; otherwise the seed draws it")
    cases: int = Field(30, ge=5, le=500, description="How many tests are drawn for each attempt")
    max_steps: int = Field(1, ge=1, le=10, description="Attempts; each after the first sees what failed")
    time_limit: float = Field(1.0, ge=0.05, le=sandbox.MAX_SECONDS, description="CPU seconds for all the tests")
    memory_limit: int = Field(64, ge=4, le=1024, description="Megabytes")

    @field_validator("problem")
    @classmethod
    def _a_known_problem(cls, name: str | None) -> str | None:
        if name is not None and name.lower() not in PROBLEMS:
            raise ValueError(unknown("problem", name, PROBLEMS))
        return name and name.lower()


@dataclass(frozen=True, slots=True)
class View:
    name: str
    stub: str
    examples: tuple[Case, ...]


@dataclass(frozen=True, slots=True)
class Attempt:
    program: str
    outcome: Outcome
    feedback: str


def _expert(view: View, rng: random.Random) -> str:
    return PROBLEMS[view.name].solution


def _random(view: View, rng: random.Random) -> str:
    """Always returns what one of the examples does."""
    return f"{view.stub}\n    return {rng.choice(view.examples).expected!r}"


def last_attempt(state: dict[str, Any]) -> str:
    """How the last attempt went, in words, from `Code.state()`."""
    if not state["outcomes"]:
        return "no valid program was given"
    if (outcome := state["outcomes"][-1]) == Outcome.PASSED:
        return "every test passed"
    feedback = " ".join(state["feedback"].splitlines()[:2])
    return feedback if outcome == Outcome.WRONG else f"{outcome}: {feedback}"


class Code(Asks):
    """Write a Python function that passes hidden tests."""

    options: CodeOptions
    options_class = CodeOptions
    bots = {"expert": _expert, "random": _random}
    blocking = True

    def __init__(self, seed: int, options: CodeOptions) -> None:
        super().__init__(seed, options)
        require("pydantic_monty", "code")
        self.problem = PROBLEMS[options.problem or self.rng.choice(_PARTS[Part.of(seed)])]
        self.examples = tuple(self.problem.cases(_EXAMPLES, self.rng))
        self.cases = self.problem.cases(options.cases, self.rng)
        self.attempts: list[Attempt] = []
        self.steps = self._unsupported = 0

    def question_key(self) -> str:
        return self.problem.name

    def question_split(self) -> Split:
        return Split.of_texts({Part.TRAINING: [self.options.problem]} if self.options.problem else _PARTS)

    def prompt(self) -> list[Message]:
        examples = "\n".join(map(self.problem.assertion, self.examples))
        parts = [f"```python\n{self.problem.stub}\n```", f"For example:\n{examples}"]
        if self.attempts:
            last = self.attempts[-1]
            parts += [f"Your last attempt:\n{self.spell(last.program)}", f"It failed: {last.feedback}"]
        if self.options.max_steps > 1:
            parts.append(f"This is attempt {self.steps + 1} of {self.options.max_steps}.")
        return [{"role": "system", "content": _RULES}, {"role": "user", "content": "\n\n".join(parts)}]

    def view(self) -> View:
        return View(self.problem.name, self.problem.stub, self.examples)

    def parse(self, reply: str) -> str | None:
        return read_program(reply, self.problem.name)

    def spell(self, move: str) -> str:
        return f"```python\n{move}\n```"

    def step(self, move: str) -> float:
        if self.done:
            raise IllegalMove("there are no attempts left")
        if len(move) > MAX_PROGRAM_CHARS:
            raise IllegalMove(f"the program is longer than {MAX_PROGRAM_CHARS:,} characters")
        if f"def {self.problem.name}" not in move:
            raise IllegalMove(f"it does not define {self.problem.name}")
        self.attempts.append(self._judge(move))
        reward = round(1 - _ATTEMPT_COST * self.steps, 9) if self.success else 0.0
        self._end_attempt()
        return reward

    def forfeit(self) -> float:
        self._end_attempt()
        return 0.0

    def _end_attempt(self) -> None:
        self.steps += 1
        self.done = self.success or self.steps == self.options.max_steps
        if not self.done:  # feedback gives expected values away, so the next attempt meets other cases
            self.cases = self.problem.cases(self.options.cases, self.rng)

    def _judge(self, program: str) -> Attempt:
        code = rewritten(program)
        outcome, feedback = self._test(code)
        gap = gaps.silent_gap(code, ran_to_its_end=outcome is Outcome.WRONG)
        if gap and outcome not in (Outcome.PASSED, Outcome.UNSUPPORTED):
            outcome, feedback = Outcome.UNSUPPORTED, gap
        if outcome is Outcome.UNSUPPORTED:
            self._unsupported += 1
            raise CannotJudge(f"the sandbox lacks a part of Python that the program uses ({feedback})")
        return Attempt(program, outcome, feedback)

    def _test(self, code: str) -> tuple[Outcome, str]:
        """Run the tests. One failure that meets no gap in the sandbox is a verdict, whatever the other tests meet."""
        calls = [case.arguments for case in self.cases]
        options = self.options
        run = sandbox.run(code, self.problem.name, calls, seconds=options.time_limit, megabytes=options.memory_limit)
        if run.failure:
            return run.failure, run.message
        tests = zip(self.cases, run.results, strict=True)
        failed = [(case, got) for case, got in tests if got.error or not _same(case.expected, got.value)]
        wrong = [(case, got) for case, got in failed if not got.gap]
        if failed and not wrong:
            return Outcome.UNSUPPORTED, str(failed[0][1].gap)
        if error := next((got.error for _, got in wrong if got.error), None):
            return Outcome.ERROR, f"it raised {error}"
        lines = [f"{len(wrong)} of {len(calls)} tests went wrong."]
        for case, got in wrong[:_FAILURES_SHOWN]:
            lines.append(f"{self.problem.call(case)} returned {_shown(got.value)}, not {case.expected!r}")
        return Outcome.WRONG if wrong else Outcome.PASSED, "\n".join(lines)

    def redeal(self, rng: random.Random) -> None:
        self.cases = self.problem.cases(self.options.cases, rng)

    def state(self) -> dict[str, Any]:
        return {
            "problem": self.problem.name,
            "tests": list(map(self.problem.assertion, self.cases)),
            "steps": self.steps,
            "outcomes": [attempt.outcome.value for attempt in self.attempts],
            "feedback": self.attempts[-1].feedback if self.attempts else None,
        }

    def why_ended(self) -> str:
        return last_attempt(self.state())

    @property
    def success(self) -> bool:
        return bool(self.attempts) and self.attempts[-1].outcome is Outcome.PASSED

    @property
    def score(self) -> float:
        return float(self.success)

    def metrics(self) -> dict[str, float]:
        """How many of the episode's attempts failed in each way."""
        counts = Counter(attempt.outcome for attempt in self.attempts)
        counts[Outcome.UNSUPPORTED] = self._unsupported
        return {outcome.value: float(counts[outcome]) for outcome in Outcome if outcome is not Outcome.PASSED}


def _same(expected: Any, got: Any) -> bool:
    """Compare as plain data. The expected value leads, so a huge or deep result costs no more than a right one."""
    if isinstance(expected, list):
        return isinstance(got, list | tuple) and len(got) == len(expected) and all(map(_same, expected, got))
    if isinstance(expected, dict):
        return (
            isinstance(got, dict)
            and len(got) == len(expected)
            and all(_same(expected[k], got.get(k)) for k in expected)
        )
    return (
        isinstance(got, int | float | str) and isinstance(got, bool) == isinstance(expected, bool) and got == expected
    )


class _Brief(reprlib.Repr):
    """A program chooses what it returns, so showing it must take bounded time whatever it is."""

    def __init__(self) -> None:
        super().__init__()
        self.maxlevel, self.maxlist, self.maxtuple, self.maxdict, self.maxstring = 2, 16, 16, 8, 60

    def repr_int(self, x: int, level: int) -> str:
        return repr(x) if x.bit_length() < 200 else "<a huge number>"

    def repr_instance(self, x: Any, level: int) -> str:
        return repr(x) if isinstance(x, bool | float | None) else "<an object>"


def _shown(value: Any) -> str:
    return _Brief().repr(value)[:200]
