"""Running a game's code so that a fault in it, a hang included, costs one episode and names its deal."""

import asyncio
import ctypes
import json
import math
import signal
import sys
import threading
import time
import traceback
from collections.abc import AsyncIterator, Callable, Coroutine, Generator, Iterator
from concurrent.futures import Future, InvalidStateError
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager, suppress
from functools import partial
from inspect import isawaitable
from types import FrameType, coroutine
from typing import Any, TypeVar

from pydantic import TypeAdapter

from mindgames.core.errors import GameError, blaming
from mindgames.core.game import Game

T = TypeVar("T")
TIME_LIMIT = 60.0
BLOCKING_TIME_LIMIT = 600.0
_LOOK_EVERY = 0.25
_ROOM = threading.Semaphore(256)  # steps in threads at once
_DATA: TypeAdapter[Any] = TypeAdapter(Any)
_STRICT = json.JSONEncoder(allow_nan=False)


class _Overdue(BaseException):
    """Raised inside a game's code, where `except Exception` must not swallow it."""


def guarding(game: Game) -> AbstractContextManager[None]:
    """Turn the block's faults into `GameError`. Only the main thread can be woken from a hang."""
    limit = _time_limit(game)
    if limit and threading.current_thread() is threading.main_thread():
        return _ALARM.over(game, limit)
    return blaming(name_of(game), game.seed)


async def guarded(game: Game, work: Coroutine[Any, Any, T]) -> T:
    """`guarding`, for code that may await."""
    guard, hung = partial(guarding, game), list[GameError]()
    if not (limit := _time_limit(game)):
        return await in_slices(work, guard)
    try:
        async with patiently(limit, lambda: hung.append(_hung(game, _waiting_at(work)))):
            return await in_slices(work, guard)
    finally:
        if hung:  # even if the game caught its cancellation, and went on to pay a reward
            raise hung[0] from None


@asynccontextmanager
async def patiently(seconds: float, at_the_end: Callable[[], object] = lambda: None) -> AsyncIterator[None]:
    """`asyncio.timeout`, but time in which a sampler holds the event loop does not count."""
    loop = asyncio.get_running_loop()
    timer: asyncio.TimerHandle

    def look(left: float) -> None:
        nonlocal timer
        if left > _LOOK_EVERY:
            timer = loop.call_later(_LOOK_EVERY, look, left - _LOOK_EVERY)
        else:
            at_the_end()
            deadline.reschedule(0)

    timer = loop.call_later(_LOOK_EVERY, look, seconds)
    try:
        async with asyncio.timeout(None) as deadline:
            yield
        if deadline.expired():  # the block caught its cancellation
            raise TimeoutError
    finally:
        timer.cancel()


@coroutine
def in_slices(
    work: Coroutine[Any, Any, T], around: Callable[[], AbstractContextManager[object]]
) -> Generator[Any, None, T]:
    """Await `work`, with `around` entered for each stretch between its awaits. Other episodes run between those."""
    thrown: BaseException | None = None
    while True:
        with around():
            try:
                waited = work.throw(thrown) if thrown else work.send(None)
            except StopIteration as end:
                return end.value
            except asyncio.CancelledError as cancelled:
                if not ((task := asyncio.current_task()) and task.cancelling()):
                    raise  # the game's own doing
                thrown = cancelled
                break
        try:
            thrown = yield waited
        except BaseException as error:
            thrown = error
    raise thrown


def _waiting_at(work: Any) -> FrameType | None:
    frame = work.cr_frame
    while getattr(work := work.cr_await, "cr_frame", None):
        frame = frame if work.cr_frame.f_globals.get("__package__") == "asyncio" else work.cr_frame
    return frame


async def resolved(given: Any) -> Any:
    """What a game's method gave, whether it is plain or async."""
    return await given if isawaitable(given) else given


def finished(work: Coroutine[Any, Any, T]) -> T:
    """The result of a coroutine that never waits. With this, one piece of code serves plain games and async ones."""
    try:
        work.send(None)
    except StopIteration as end:
        return end.value
    work.close()
    raise TypeError("a method that waits must be declared with `async def`, and be awaited")


async def in_a_thread(game: Game, work: Callable[[], T]) -> T:
    """Do a blocking game's work. A thread that hangs is left behind, and does not keep the program from ending."""
    outcome: Future[T] = Future()

    def give_up() -> None:
        with suppress(InvalidStateError, KeyError):  # it has just finished
            outcome.set_exception(_hung(game, sys._current_frames()[thread.ident or 0]))
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread.ident or 0), ctypes.py_object(SystemExit))

    def run() -> None:
        _ROOM.acquire()
        outcome.add_done_callback(lambda _: _ROOM.release())
        if not outcome.set_running_or_notify_cancel():
            return
        if limit := _time_limit(game):
            timer = threading.Timer(limit, give_up)
            timer.start()
            outcome.add_done_callback(lambda _: timer.cancel())
        with suppress(InvalidStateError):  # it was given up
            try:
                outcome.set_result(work())
            except BaseException as error:
                outcome.set_exception(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    return await asyncio.wrap_future(outcome)


def storable(game: Game, source: str, value: T) -> T:
    """`value`, provided that a record can hold it."""
    if not (_is_ours(game) or type(value) is str or (isinstance(value, float) and math.isfinite(value))):
        try:
            _STRICT.encode(_DATA.dump_python(value))
        except (TypeError, ValueError, RecursionError) as error:
            raise GameError(name_of(game), game.seed, f"{source} must be finite JSON data: {error}") from None
    return value


def mistyped(game: Game, source: str, value: object, wanted: str) -> GameError:
    """The error for a value of the wrong type, which would otherwise fail far from the code that gave it."""
    return GameError(name_of(game), game.seed, f"{type(game).__name__}.{source} gave {repr(value)[:80]}; give {wanted}")


def name_of(game: Game) -> str:
    return game.name or type(game).__name__


class _Alarm:
    """Wakes the main thread from a turn that is overdue. SIGALRM is left to games, which use it for their own limits.

    A thread sends the signal to a turn that waits. A timer sends it to one that holds the interpreter, as a regex does.
    """

    def __init__(self) -> None:
        self._turn: tuple[Game, float] | None = None
        self._watcher = threading.Thread()

    @contextmanager
    def over(self, game: Game, limit: float) -> Iterator[None]:
        if not self._watcher.is_alive():
            signal.signal(signal.SIGVTALRM, self._interrupt)
            self._watcher = threading.Thread(target=self._watch, daemon=True)
            self._watcher.start()
        outer, self._turn = self._turn, (game, time.monotonic() + limit)
        timer = signal.setitimer(signal.ITIMER_VIRTUAL, limit, _LOOK_EVERY)
        try:
            with blaming(name_of(game), game.seed):
                yield
        except _Overdue as overdue:
            raise overdue.args[0] from None
        finally:
            self._turn = outer
            signal.setitimer(signal.ITIMER_VIRTUAL, *timer)

    def _overdue(self) -> Game | None:
        return turn[0] if (turn := self._turn) and time.monotonic() > turn[1] else None

    def _watch(self) -> None:
        while True:
            time.sleep(_LOOK_EVERY)
            if self._overdue():
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGVTALRM)

    def _interrupt(self, number: int, frame: FrameType | None) -> None:
        if game := self._overdue():
            self._turn = game, time.monotonic() + 1  # time to unwind, and another try if the game catches this
            raise _Overdue(_hung(game, frame))


_ALARM = _Alarm()


def _hung(game: Game, frame: FrameType | None) -> GameError:
    stack = traceback.extract_stack(frame, limit=12)
    reason = f"a turn was still running after {_time_limit(game):g} s ({stack[-1].filename}, line {stack[-1].lineno})"
    advice = "if it needs longer, raise the class's time_limit"
    return GameError(name_of(game), game.seed, f"{reason}; {advice}", "".join(stack.format()))


def _time_limit(game: Game) -> float | None:
    if _is_ours(game) or game.time_limit == math.inf:
        return None
    return (game.time_limit or (BLOCKING_TIME_LIMIT if game.blocking else TIME_LIMIT)) * game._time_limits_of_turn


def _is_ours(game: Game) -> bool:
    """The built-in games are held to the contract by tests and bound their own waits, so their turns skip the cost."""
    module = type(game).__module__
    return module.startswith("mindgames.games.") and not module.startswith("mindgames.games.libraries.")
