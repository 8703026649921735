"""What a task with tools and a `Conversation` share: each move is answered by messages, and the prompt grows."""

from collections.abc import Callable, Collection, Coroutine, Mapping, Sequence
from contextvars import copy_context
from functools import cached_property, partial
from inspect import iscoroutinefunction
from itertools import takewhile
from typing import Any, ClassVar, NamedTuple

from pydantic import Field

from mindgames.core.calls import Call, Message, answering, assistant_message
from mindgames.core.errors import CannotJudge, GameError, IllegalMove, InputError, unknown
from mindgames.core.game import Game
from mindgames.core.guard import finished, in_a_thread, name_of, resolved
from mindgames.core.tools import Schema, Tool, marked_tools, result_text

MAX_CALLS = 10
MAX_CALLS_OPTION: Any = Field(None, ge=1, le=1000, description=f"With tools: the most calls; by default {MAX_CALLS}")
NOT_MADE = "This call was not made."
REFUSED = "Error: "  # how the result of a bad call begins


class Exchange(NamedTuple):
    """How a move was answered."""

    answers: list[Message]
    fault: str | None = None  # the first call that the model got wrong. It was told so, and the game goes on


class Dialogue(Game):
    """Its own `prompt()` has only the moves. The play loop shows a model its replies as it wrote them.

    Users' tasks inherit from it, so its private names are ones that they would not choose.
    """

    max_result_chars: ClassVar[int] = 10_000
    _turn_code: ClassVar[str] = "step"  # the method that a subclass writes

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        ours = [base for base in cls.__mro__ if base.__module__.startswith("mindgames.core.")]
        for tool in marked_tools(cls).values():
            if any(tool.method in vars(base) for base in ours):
                cure = f'rename it, and mark it @mindgames.tool(name="{tool.method}")'
                raise InputError(f"{cls.__name__}.{tool.method} cannot be a tool, since games have that name; {cure}")

    def __init__(self, seed: int, options: Any) -> None:
        super().__init__(seed, options)
        self._after_opening: list[Message] = []  # all that follows the opening
        self._good_results: list[str] = []
        self.__exchange: Exchange | None = None
        self.__calls, self._is_out_of_calls = 0, False

    def offered_tools(self) -> Mapping[str, Tool]:
        return marked_tools(type(self))

    def tool_schemas(self) -> list[Schema]:
        return [tool.schema for tool in self.offered_tools().values()]

    def prompt_grows(self) -> bool:
        return bool(self.tool_schemas())

    def take_exchange(self) -> Exchange | None:
        """The answer to the last move, once."""
        exchange, self.__exchange = self.__exchange, None
        return exchange

    def metrics(self) -> dict[str, float]:
        return {"tool_calls": self.__calls} if self.offered_tools() else {}

    def _record_exchange(self, reply: str, answers: list[Message], fault: str | None = None) -> None:
        said = assistant_message(reply, len(self._after_opening), bool(self.tool_schemas()))
        self._after_opening += [said, *answering(said, answers, NOT_MADE)]
        self.__exchange = Exchange(answers, fault)

    async def _make_calls(self, move: str, calls: Sequence[Call]) -> None:
        """In order, since one may depend on another. They are illegal once the model has heard that none is left."""
        most, answers, faults = getattr(self.options, "max_calls", None) or MAX_CALLS, [], []
        used_up = IllegalMove(f"all {most} calls have been used, so answer without one")
        if self._is_out_of_calls:
            raise used_up
        for call in calls:
            try:
                if self.__calls == most:
                    self._is_out_of_calls = True
                    raise used_up
                self.__calls += 1
                result = result_text(await self.__result(call), self.max_result_chars)
                self._good_results.append(result)
            except IllegalMove as illegal:
                faults.append(str(illegal) or "the tool refused the call")
                result = result_text(REFUSED + faults[-1], self.max_result_chars)
            answers.append({"role": "tool", "content": result})
        self._record_exchange(move, answers, faults[0] if faults else None)

    async def __result(self, call: Call) -> Any:
        tools = self.offered_tools()
        if fault := call_fault(call, tools):
            raise IllegalMove(fault)
        tool = tools[call.name]
        method = getattr(type(self), tool.method)  # `self.price` may be a number, beside a tool of that name
        try:
            return await self._run_own_code(partial(method, self, **tool.read(call.arguments)))
        except CannotJudge as cause:  # the calls before it cannot be taken back
            raise GameError(name_of(self), self.seed, f"the tool {call.name} failed: {cause}") from cause

    @cached_property
    def _has_async_turns(self) -> bool:
        methods = [self._turn_code, *(tool.method for tool in self.offered_tools().values())]
        return any(iscoroutinefunction(getattr(type(self), name)) for name in methods)

    async def _run_own_code(self, work: Callable[[], Any]) -> Any:
        """A blocking game's turn is in a thread already, unless a part of it is async."""
        if self.blocking and self._has_async_turns and not iscoroutinefunction(work):
            return await in_a_thread(self, partial(copy_context().run, work))
        return await resolved(work())

    def _as_written(self, turn: Coroutine[Any, Any, float]) -> Any:
        """The turn's reward, or if the game's own code is async, the coroutine that gives it."""
        return turn if self._has_async_turns else finished(turn)


def call_fault(call: Call, names: Collection[str]) -> str | None:
    return call.fault or (None if call.name in names else unknown("tool", call.name, names))


def grows(game: Game) -> bool:
    return isinstance(game, Dialogue) and game.prompt_grows()


def waits(game: Game) -> bool:
    """Whether its turns are coroutines."""
    return any(map(iscoroutinefunction, (game.step, game.forfeit))) or (
        isinstance(game, Dialogue) and game._has_async_turns
    )


def tools_of(game: Game) -> list[Schema]:
    if isinstance(game, Dialogue):
        return game.tool_schemas()
    if marked_tools(type(game)):
        raise InputError(f"{name_of(game)} has tools, so it must be a mindgames.Task or a mindgames.Conversation")
    return []


def runs_calls(game: Game) -> bool:
    """Whether calls go to its marked methods, and so past its own `parse` and `spell`."""
    return isinstance(game, Dialogue) and bool(game.offered_tools())


def opening_of(game: Game) -> list[Message]:
    """Its prompt, less what its moves have added."""
    later = game._after_opening if isinstance(game, Dialogue) else None
    return list(takewhile(lambda message: message is not later[0], game.prompt())) if later else game.prompt()
