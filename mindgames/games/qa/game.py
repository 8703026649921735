"""One row's question, the verdict on its answer, and the bots."""

import random
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from mindgames.core import IllegalMove, InputError, Task
from mindgames.core.errors import require
from mindgames.core.splits import Part, Split
from mindgames.core.task import graded
from mindgames.core.tools import Tool, tool
from mindgames.games.code import sandbox
from mindgames.games.qa import choices, maths
from mindgames.games.qa.bank import bank_of
from mindgames.games.qa.options import QAOptions
from mindgames.games.qa.reading import BARE, BOX, TAG, read_answer, read_choice, spelling, unwrapped
from mindgames.games.qa.splits import row_key, split_of

if TYPE_CHECKING:
    from mindgames.environments.mcp import McpSession

_MEGABYTES = 128  # for one call of `python`
_INSTRUCTIONS = {
    "math": "Answer the question. End your reply with the final answer, and nothing else, in one \\boxed{}.",
    "text": "Answer the question. End your reply with the exact answer, and nothing else, in <answer></answer>.",
    "choice": "Answer the question. End your reply with the letter of the one right choice in \\boxed{}.",
}


@dataclass(frozen=True, slots=True)
class View:
    question: str
    letters: tuple[str, ...]
    reference: str = field(repr=False)  # for the expert alone: no prompt is made from a view


def _expert(view: View, rng: random.Random) -> str:
    """The answer key. It shows what a right reply looks like, and nothing about how hard the questions are."""
    return view.reference


def _random(view: View, rng: random.Random) -> str:
    """One of the choices, or else a number or a word of the question."""
    numbers, words = (re.findall(pattern, view.question) for pattern in (r"[0-9]{1,20}", r"[^\W_]{1,20}"))
    return rng.choice(view.letters or numbers or words or ["0"])


class QA(Task):
    """Answer questions from a file or a Hub dataset."""

    options: QAOptions
    options_class = QAOptions
    bots = {"expert": _expert, "random": _random}
    blocking = True

    def __init__(self, seed: int, options: QAOptions) -> None:
        bank = bank_of(options)
        if options.contents not in (None, bank.contents):
            raise InputError(f"{options.file} has changed: it held {options.contents}, and now {bank.contents}")
        if bank.compare == "math":
            require("math_verify", "qa")
        if options.tools:
            require("pydantic_monty", "code")
        if options.mcp:
            require("mcp", "mcp")
            self._has_async_turns = True
        else:
            self._idle_hooks = QA.start, QA.close
        self._session: McpSession | None = None
        self._served: dict[str, Tool] = {}  # from `start` on
        self._source = options  # the bank itself is not kept, since games are copied
        self.held_out_deals = count = len(bank.rows)
        if (part := Part.of(seed)) is Part.HELD_OUT:
            self.index = seed % count  # a file may be all for testing. A training run picks those that it has held out
        else:
            rows = split_of(options).rows
            self.index = random.Random(seed).choice(rows.get(part) or rows[Part.TRAINING])
        self.row = bank.rows[self.index]
        ours = _INSTRUCTIONS[bank.compare] if options.style == "full" else ""
        self.instructions = "\n\n".join(filter(None, (self.row.system, ours)))
        self.timed_out = False
        super().__init__(seed, options.model_copy(update={"compare": bank.compare, "contents": bank.contents}))

    def question(self) -> str:
        return self.row.question

    def question_key(self) -> str:
        return row_key(self.row)

    def question_split(self) -> Split:
        return split_of(self._source)

    def kept_apart(self) -> "QA":
        return self  # and an evaluation is spared dividing the file

    async def start(self) -> None:
        if self.options.mcp:
            from mindgames.environments.mcp import McpSession

            self._session = McpSession(self.options, taken=self.offered_tools().keys() - self._served.keys())
            await self._session.start()
            self._served = {name: Tool(each.schema, "_call_server") for name, each in self._session.tools.items()}

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    def prompt_grows(self) -> bool:
        return bool(self.options.mcp) or super().prompt_grows()

    def offered_tools(self) -> Mapping[str, Tool]:
        own = {name: each for name, each in super().offered_tools().items() if name != "python" or self.options.tools}
        return own | self._served

    async def _call_server(self, name: str, arguments: dict[str, Any]) -> str:
        assert self._session
        return await self._session.call(name, arguments)

    @tool
    def python(self, code: str) -> str:
        """Run a Python program, and get what it prints and the value of its last line. Each call starts afresh.

        There are no files, input or network. Import only math, re, itertools, collections and functools.
        """
        return sandbox.output(code, seconds=self.options.time_limit, megabytes=_MEGABYTES)

    def view(self) -> View:
        return View(self.row.question, tuple(self.legal_moves()), self.row.answer)

    def legal_moves(self) -> list[str]:
        if self.done or self.options.compare != "choice":
            return []
        return list(choices.LETTERS[: len(self.row.choices)]) or choices.offered(self.row.question)

    def parse(self, reply: str) -> str | None:
        if self.options.compare == "choice":
            return read_choice(reply, self.row.choices, self.row.question)
        return read_answer(reply, words=self.options.compare == "text")

    def spell(self, move: str) -> str:
        asked_for = BARE if self.options.style == "terse" else TAG if self.options.compare == "text" else BOX
        return spelling(move, asked_for) or move

    def verify(self, answer: str) -> bool:
        accepted = (self.row.answer, *self.row.others)
        if self.options.compare == "math":
            verdicts = [maths.equal(gold, answer, self.options.time_limit) for gold in accepted]
            self.timed_out = None in verdicts and True not in verdicts
            return True in verdicts
        if self.options.compare == "choice" and answer not in self.legal_moves():
            raise IllegalMove(f"choose one of {', '.join(self.legal_moves())}")
        return not {answer, unwrapped(answer), f"{answer}."}.isdisjoint(accepted)  # a label's sentence takes the stop

    def state(self) -> dict[str, Any]:
        return super().state() | {"row": self.index, "answer": self.row.answer}

    def why_ended(self) -> str | None:
        if self.truncated:
            return super().why_ended()
        if self.timed_out:
            return f"comparing the answer with {self.row.answer} ran out of time"
        return graded(self.submitted, self.score, self.success, self.row.answer)

    def metrics(self) -> dict[str, float]:
        return super().metrics() | ({"timed_out": float(self.timed_out)} if self.options.compare == "math" else {})
