"""A game of one seat that is one growing conversation."""

from abc import abstractmethod
from collections.abc import Awaitable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, ClassVar, NamedTuple

from pydantic import Field

from mindgames.core.calls import Message, read_calls
from mindgames.core.dialogue import MAX_CALLS_OPTION, Dialogue
from mindgames.core.errors import CannotJudge, GameError, IllegalMove
from mindgames.core.game import Options
from mindgames.core.guard import name_of, storable
from mindgames.core.task import random_word
from mindgames.core.text import without_thinking
from mindgames.core.tools import result_text

Messages = str | Message | Sequence[Message]
"""A text alone is the user's message."""


class Response(NamedTuple):
    """What a `Conversation` makes of a reply. A plain tuple will do."""

    messages: Messages = ()
    reward: float = 0.0
    done: bool = False


class ConversationOptions(Options):
    max_steps: int = Field(100, ge=1, le=1000, description="The most replies that are answered, calls of tools apart")
    max_calls: int | None = MAX_CALLS_OPTION


class Conversation(Dialogue):
    """Write `opening` and `respond`. The score is the sum of the rewards, and 1 or more is a success.

    Bots are given the messages. Unless it has its own, `random` answers with a word of the last one.
    """

    options_class: ClassVar[type[Options]] = ConversationOptions
    verbatim: bool = False  # `respond` gets every reply as it was written: with its reasoning, empty, or cut off
    cut_off: bool = False  # with `verbatim`: the reply that is being answered ran out of tokens
    _turn_code = "respond"

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.bots = {"random": lambda messages, rng: random_word(messages[-1]["content"], rng), **cls.bots}

    def __init__(self, seed: int, options: Any) -> None:
        super().__init__(seed, options)
        self.__steps, self.__earned = 0, 0.0

    @abstractmethod
    def opening(self) -> Messages:
        """Draw the deal from `self.rng`, and give the first messages. Called once an object, after `start`."""

    @abstractmethod
    def respond(self, reply: str) -> Response | Awaitable[Response]:
        """Answer a reply, which comes without its reasoning. Raise `IllegalMove` to have it tried again."""

    @cached_property
    def _first_messages(self) -> list[Message]:
        return self.__checked("opening", self.opening(), is_last=False)

    def prompt(self) -> list[Message]:
        return self._first_messages + self._after_opening

    def prompt_grows(self) -> bool:
        return True

    def parse(self, reply: str) -> str | None:
        return reply if self.verbatim else without_thinking(reply).strip() or None

    def step(self, move: str) -> Any:
        return self._as_written(self.__step(move))

    def forfeit(self) -> Any:
        """An empty reply is answered like any other, so that giving up costs what the game charges for nonsense."""
        return self._as_written(self.__forfeit())

    async def __forfeit(self) -> float:
        with suppress(IllegalMove, CannotJudge):
            return await self.__step("")
        self.done = True
        return 0.0

    async def __step(self, move: str) -> float:
        if self.done:
            raise IllegalMove("the conversation is over")
        self.prompt()  # the deal is drawn, even if no one has asked to see it
        if self.offered_tools() and (calls := read_calls(move)):
            await self._make_calls(move, calls)
            return 0.0
        given = await self._run_own_code(partial(self.respond, move))
        if not (isinstance(given, tuple) and len(given) == 3 and hasattr(given[1], "__float__")):
            raise self.__misuse("respond", given, "mindgames.Response(messages, reward, done)")
        messages, reward, done = given
        self._record_exchange(move, self.__checked("respond", messages, is_last=done))
        self.__steps, self.__earned = self.__steps + 1, self.__earned + float(reward)
        self.truncated |= not done and self.__steps == getattr(self.options, "max_steps", None)
        self.done = bool(done) or self.truncated
        return float(reward)

    def __checked(self, source: str, given: Any, is_last: bool) -> list[Message]:
        if is_last and not given:
            return []
        listed = [{"role": "user", "content": given}] if isinstance(given, str) else given
        messages = list(listed) if isinstance(listed, list | tuple) else [listed]
        if not (messages and all(map(_is_message, messages)) and (is_last or messages[-1]["role"] in ("user", "tool"))):
            raise self.__misuse(source, given, 'a text, or {"role", "content"} messages that end with the user\'s')
        return [
            each | {"content": result_text(each["content"], self.max_result_chars)}
            if each["role"] == "tool"
            else {**each}
            for each in storable(self, f"{source}()", messages)
        ]

    def __misuse(self, source: str, given: Any, wanted: str) -> GameError:
        reason = f"{type(self).__name__}.{source} gave {repr(given)[:80]}; give {wanted}"
        return GameError(name_of(self), self.seed, reason)

    def state(self) -> dict[str, Any]:
        return {"steps": self.__steps, "earned": self.__earned}

    @property
    def score(self) -> float:
        return round(self.__earned, 9)

    @property
    def success(self) -> bool:
        return self.score >= 1


def _is_message(message: Any) -> bool:
    return isinstance(message, dict) and all(isinstance(message.get(key), str) for key in ("role", "content"))
