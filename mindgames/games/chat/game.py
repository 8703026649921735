"""The request, its reward and the bots."""

import random

from pydantic import Field, field_validator

from mindgames.core import IllegalMove, Task, TaskOptions
from mindgames.core.splits import Split
from mindgames.games.chat.judge import grade, make_judge
from mindgames.games.chat.requests import ANSWERS, SPLIT, TRAINING, request_for
from mindgames.games.chat.salad import is_salad
from mindgames.games.chat.topics import bears_on

MAX_ANSWER_CHARS = 20_000
_JUDGED_SUCCESS = 0.8
_WORDS = sorted({word for answer in TRAINING.values() for word in answer.split()})
_SALAD = "One two three four five six seven eight nine ten. Red green blue black white pink grey brown gold tan."


class ChatOptions(TaskOptions):
    judge: str | None = Field(None, description="`openai:MODEL`: a model that grades replies, in place of the proxy")

    @field_validator("judge")
    @classmethod
    def _an_api_model(cls, judge: str | None) -> str | None:
        kind, _, model = (judge or "").strip().partition(":")
        if judge is not None and not (kind.lower() == "openai" and model):
            raise ValueError("write openai:MODEL")
        return judge


def proxy(reply: str) -> float:
    """A grade for length, sentences and vocabulary. It never reads the request, so it measures form, not quality."""
    words = reply.lower().split()
    length = 4 if 20 <= len(words) <= 100 else 2 if 10 <= len(words) <= 150 else 0
    sentences = 3 if reply.count(".") >= 2 else 0
    vocabulary = 3 if 2 * len(set(words)) > len(words) else 0
    return (length + sentences + vocabulary) / 10


def _fault(reply: str, request: str) -> str | None:
    """Why a reply earns nothing, whatever its form."""
    if is_salad(reply):
        return "the reply is word salad"
    return None if bears_on(reply, request) else "the reply does not bear on the request"


def _expert(request: str, rng: random.Random) -> str:
    return ANSWERS[request]


def _random(request: str, rng: random.Random) -> str:
    return " ".join(rng.choices(_WORDS, k=rng.randint(1, 30)))


def _word_salad(request: str, rng: random.Random) -> str:
    """Nonsense with full marks on the metric `proxy`, which shows how little that metric means alone."""
    return _SALAD


class Chat(Task):
    """Answer an everyday request. The reward is a proxy for a good reply to it, or a judge model's grade."""

    options: ChatOptions
    options_class = ChatOptions
    bots = {"expert": _expert, "random": _random, "word_salad": _word_salad}
    blind_bots = ("word_salad",)
    blocking = True

    def question(self) -> str:
        # Made here, so that a missing key or extra is reported before a reply is paid for.
        self._judge = make_judge(self.options.judge) if self.options.judge else None
        self.paid = self._judge is not None
        return request_for(self.seed, self.rng)

    def question_split(self) -> Split:
        return SPLIT

    def verify(self, answer: str) -> float:
        if not answer.strip():
            raise IllegalMove("it is empty")
        if len(answer) > MAX_ANSWER_CHARS:
            raise IllegalMove(f"it is longer than {MAX_ANSWER_CHARS:,} characters")
        if self._judge is None:
            return 0.0 if _fault(answer, self.view()) else proxy(answer)
        return grade(self._judge, self, self.view(), answer)

    @property
    def success(self) -> bool:
        return self.score >= (_JUDGED_SUCCESS if self._judge else 1)

    def why_ended(self) -> str | None:
        if self.submitted is None:
            return super().why_ended()
        if not self._judge and (fault := _fault(self.submitted, self.view())):
            return fault
        return f"the {'judge' if self._judge else 'proxy'} gave the reply {self.score:g} of 1"

    def metrics(self) -> dict[str, float]:
        answer = self.submitted or ""
        return {"proxy": proxy(answer), "words": float(len(answer.split()))}
