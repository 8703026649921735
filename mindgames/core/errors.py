"""What can go wrong, named for the boundary that failed, and the wording of input errors."""

import difflib
import importlib.util
import traceback
from asyncio import CancelledError
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

REPLAYS = 3
ModelT = TypeVar("ModelT", bound=BaseModel)
AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)


class Settings(BaseModel):
    """Values that a user gives, to be read with `validate`."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class MindgamesError(Exception):
    """A failure that a user can act on. The command line prints it with no traceback but a game's own."""

    traceback = ""


class InputError(MindgamesError, ValueError):
    """A setting, a name or a file is wrong."""


class GameError(InputError):
    """A game's own code raised, hung or broke its contract. The episode has failed and has no score."""

    def __init__(self, game: str, seed: int, reason: str, trace: str = "") -> None:
        super().__init__(game, seed, reason, trace)
        self.game, self.seed, self.reason = game, seed, reason
        self.traceback = trace or "".join(traceback.format_stack()[-8:-1])

    def __str__(self) -> str:
        return f"the game {self.game} failed on seed {self.seed}: {self.reason}"


class PolicyError(MindgamesError):
    """A policy could not answer. The episode has failed and has no score."""


class Outage(PolicyError):
    """What a game depends on cannot be reached, or has lost the episode. That is never a reward.

    The episode is played again from its start, `replays` times at most, and then it has failed.
    """

    def __init__(self, cause: str, replays: int = REPLAYS) -> None:
        super().__init__(cause)
        self.replays = replays


class DiskFull(MindgamesError, OSError):
    """A write found no room: the disk is full, or a quota is used up."""


class IllegalMove(ValueError):
    """The rules forbid the move. The message is shown to the seat, so it must reveal nothing hidden."""


class CannotJudge(Exception):
    """The game cannot tell whether the move is good, and has changed nothing. The message is shown to the seat."""


class ContextFull(Exception):
    """The prompt does not fit the model's context. The episode ends as truncated, and the seat pays for giving up."""


@contextmanager
def blaming(game: str, seed: int) -> Iterator[None]:
    """Raise `GameError` for whatever a game's code raises in the block, unless that is one of our own errors."""
    try:
        yield
    except MindgamesError:
        raise
    except (Exception, SystemExit, CancelledError) as error:  # the block does not await, so none of these is ours
        frame = traceback.extract_tb(error.__traceback__)[-1]
        what = " ".join(f"{type(error).__name__}: {error}"[:300].split())
        raise GameError(
            game, seed, f"{what} ({frame.filename}, line {frame.lineno})", traceback.format_exc()
        ) from error


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """Word the error for a name that is not among `known`, with the nearest one if there is any."""
    names = sorted(known)
    nearest = difflib.get_close_matches(name.lower(), names, n=1)
    advice = f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(names)}"
    return f"unknown {kind} {name[:80]!r}; {advice}"


def validate(model: type[ModelT], values: Mapping[str, Any], where: str) -> ModelT:
    """Build `model` from a user's values, or raise a one-line `InputError` that begins with `where`."""
    try:
        return model(**values)
    except ValidationError as error:
        problems = [_problem(model, detail) for detail in error.errors()[:3]]
        raise InputError(f"{where}: {'; '.join(problems)}") from None


@contextmanager
def stored(where: object) -> Iterator[None]:
    """Word what is wrong with a stored record that the block validates."""
    try:
        yield
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{where}: {'.'.join(map(str, first['loc'])) or 'the record'}: {first['msg']}") from None


def _problem(model: type[BaseModel], detail: Mapping[str, Any]) -> str:
    name = ".".join(map(str, detail["loc"]))
    if detail["type"] == "extra_forbidden":
        *parents, last = detail["loc"]
        for parent in parents:
            inner = getattr(model.model_fields.get(parent), "annotation", None)
            if not (isinstance(inner, type) and issubclass(inner, BaseModel)):
                return f"unknown option {name!r}"
            model = inner
        return unknown("option", str(last), model.model_fields)
    message = detail["msg"].removeprefix("Value error, ")
    if detail["type"] == "missing":
        return f"{name} is required"
    if message.startswith(f"{name} "):  # it may leave the value out on purpose, as when that is a key
        return message
    return f"{name}={str(detail['input'])[:80]}: {message}" if name else message


def require(module: str, extra: str) -> None:
    """Name the install line when the extra that brings `module` is absent."""
    if importlib.util.find_spec(module) is None:
        raise InputError(
            f"this needs the {extra!r} extra: in the mindgames checkout, run `uv sync --inexact --extra {extra}`"
            f" or `pip install '.[{extra}]'`"
        )
