"""A question and a verifier, and any tools with which to find the answer."""

import random
from abc import abstractmethod
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, ClassVar

from pydantic import Field

from mindgames.core.calls import Message, read_calls
from mindgames.core.dialogue import MAX_CALLS_OPTION, Dialogue, opening_of
from mindgames.core.errors import GameError, IllegalMove
from mindgames.core.game import Options
from mindgames.core.guard import mistyped
from mindgames.core.splits import Asks, SampledSplit, Split
from mindgames.core.text import without_thinking


class TaskOptions(Options):
    """One try and no penalty, so that the reward is the verifier's verdict and nothing else."""

    retries: int = Field(0, ge=0, le=10, description=Options.model_fields["retries"].description)
    invalid_penalty: float = Field(0.0, ge=0, description=Options.model_fields["invalid_penalty"].description)
    max_calls: int | None = MAX_CALLS_OPTION


class Question(str):
    """What the bots of a task with tools are given: its text, and the `results` of the calls that worked."""

    results: list[str]


def random_word(text: str, rng: random.Random) -> str:
    return rng.choice(text.split() or ["?"])


def graded(submitted: str | None, score: float, success: bool, key: object = None) -> str:
    """Why a task ended. `key` is the right answer, where there is only one."""
    if submitted is None:
        return "no valid answer was given"
    if 0 < score < 1:
        return f"the answer earned {score:g} of 1"
    if success:
        return "the answer is right"
    return "the answer is wrong" if key is None else f"{submitted[:100]} is wrong: the answer is {key}"


@dataclass(frozen=True)
class _Setting:
    """A key for a cache, since options may hold lists."""

    kind: type["Task"]
    spelt: str
    options: Options = field(compare=False)


@lru_cache(maxsize=256)
def _sampled(setting: _Setting) -> Split:
    return SampledSplit(lambda seed: setting.kind(seed, setting.options))


class Task(Asks, Dialogue):
    """Write `question` and `verify`. The verdict is the reward and the score, and 1 is a success.

    With methods marked `@tool`, a reply with calls gets their results, and a reply with none is the answer.
    Bots are given the question's text. Unless a task has its own, `random` answers with a word of the question.
    """

    options_class: ClassVar[type[Options]] = TaskOptions
    instructions: str = ""  # the system message, if there is one
    _turn_code = "verify"

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.bots = {"random": random_word, **cls.bots}

    def __init__(self, seed: int, options: Any) -> None:
        super().__init__(seed, options)
        self.submitted: str | None = None
        self._verdict = 0.0
        self._question = self.question()
        if not isinstance(self._question, str):
            raise mistyped(self, "question", self._question, "the text alone, and keep the answer on self")

    @abstractmethod
    def question(self) -> str:
        """Draw the question from `self.rng`, and keep on `self` whatever `verify` needs. Called once an object."""

    @abstractmethod
    def verify(self, answer: str) -> float:
        """Grade an answer from 0 to 1; a bool will do. Raise `IllegalMove` if it is no answer at all.

        It may be `async`.
        """

    def question_key(self) -> str:
        return " ".join(str(message["content"]) for message in opening_of(self))

    def question_split(self) -> Split:
        return _sampled(_Setting(type(self), self.options.model_dump_json(), self.options))

    def prompt(self) -> list[Message]:
        system = [{"role": "system", "content": self.instructions}] if self.instructions else []
        return [*system, {"role": "user", "content": self._question}, *self._after_opening]

    def view(self) -> Any:
        if not self.offered_tools():
            return self._question
        question = Question(self._question)
        question.results = list(self._good_results)
        return question

    def parse(self, reply: str) -> str | None:
        return without_thinking(reply).strip() or None

    def step(self, move: str) -> Any:
        return self._as_written(self.__take(move))

    async def __take(self, move: str) -> float:
        if self.done:
            raise IllegalMove("the question has been answered")
        if self.offered_tools() and (calls := read_calls(move)):
            if self._is_out_of_calls:
                self.done = self.truncated = True
            else:
                await self._make_calls(move, calls)
            return 0.0
        verdict = await self._run_own_code(partial(self.verify, move))
        if verdict is None or not 0 <= verdict <= 1:
            reason = f"{type(self).__name__}.verify returned {verdict!r}; return a bool or a number in 0..1"
            raise GameError(self.name, self.seed, reason)
        self.submitted, self._verdict, self.done = move, float(verdict), True
        return self._verdict

    def forfeit(self) -> float:
        self.done = True
        return 0.0

    def state(self) -> dict[str, Any]:
        return {"question": self._question, "submitted": self.submitted}

    def why_ended(self) -> str | None:
        ran_out = self.truncated and self._is_out_of_calls
        return "the tool calls ran out" if ran_out else graded(self.submitted, self.score, self.success)

    @property
    def score(self) -> float:
        return self._verdict

    @property
    def success(self) -> bool:
        return self._verdict == 1
