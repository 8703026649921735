"""What the adapters of all environments share: the seed, the row, the limits and the record."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from pydantic import Field
from pydantic_core import from_json, to_json

from mindgames.core import Conversation, ConversationOptions, Deal, GameError, IllegalMove, Message, Response
from mindgames.core.conversation import Messages
from mindgames.core.errors import REPLAYS
from mindgames.core.guard import name_of
from mindgames.core.reach import Adjustable
from mindgames.core.splits import Part
from mindgames.core.text import bounded

MAX_REPLY_CHARS = 1_000_000
_MAX_INFO_BYTES = 4000
_FOLDED_SEEDS = 2**29  # for training, and as many for validation. NumPy takes seeds of 32 bits, and C++ often of 31

TIMEOUT_OPTION: Any = Field(120.0, gt=0, description="Seconds to wait for one answer, after which it is an outage")
REPLAYS_OPTION: Any = Field(REPLAYS, ge=0, le=20, description="How often an outage may start an episode again")


class EnvironmentOptions(ConversationOptions):
    max_steps: int = Field(100, ge=1, le=1000, description="The most replies that are answered")
    max_calls: ClassVar[None] = None  # type: ignore[misc]  # a call is a step
    row: dict[str, Any] | None = Field(None, description="The dataset's row. Reading a dataset fills it in")
    whole_seed: bool | None = Field(None, description="Pass the seeds of training as they are, and not cut to 31 bits")
    max_observation_chars: int = Field(20_000, ge=100, le=1_000_000, description="A longer observation is cut")
    timeout: Adjustable[float] = TIMEOUT_OPTION
    replays: Adjustable[int] = REPLAYS_OPTION


@dataclass(frozen=True, slots=True)
class Outcome:
    """An environment's answer to a reply."""

    messages: Messages = ()
    reward: Any = 0.0
    done: bool = False
    info: Any = field(default_factory=dict)  # for the record. Its `success`, if that is true or false, is the episode's
    truncated: bool = False  # `done` came from a step limit of the environment's own


class Environment(Conversation):
    """Write `reset`, `act` and `close`. What cannot be reached raises `Outage`."""

    options: EnvironmentOptions
    options_class = EnvironmentOptions
    time_limit = math.inf  # its `timeout` bounds each wait

    def __init__(self, seed: int, options: EnvironmentOptions) -> None:
        super().__init__(seed, options)
        self.steps = 0
        self._opening: list[Message] = []
        self._info = b""
        self._verdict: bool | None = None

    @classmethod
    def deal_of(cls, row: Mapping[str, Any], given: Deal) -> Deal | None:
        """The deal for a row in the environment's own format, under the `given` options. None for any other row."""
        return None

    @abstractmethod
    async def reset(self) -> Outcome:
        """Open a session on the deal of `own_seed`, and give its first messages."""

    @abstractmethod
    async def act(self, reply: str) -> Outcome:
        """Send the reply's action, or raise `IllegalMove` if it holds none."""

    @property
    def own_seed(self) -> int:
        """The seed that the environment is given. Training, validation and held-out deals still share none."""
        if self.options.whole_seed or (part := Part.of(self.seed)) is Part.HELD_OUT:
            return self.seed
        return _FOLDED_SEEDS * (2 if part is Part.TRAINING else 3) + self.seed % _FOLDED_SEEDS

    @property
    def is_last_step(self) -> bool:
        return self.steps + 1 == self.options.max_steps

    @property
    def max_result_chars(self) -> int:  # type: ignore[override]
        return self.options.max_observation_chars

    async def start(self) -> None:
        outcome = await self.reset()
        if outcome.done:
            raise self.fault("the episode is over before its first step")
        self._opening, self._info = self._bounded(outcome.messages), _recordable(outcome.info)

    def opening(self) -> Messages:
        return self._opening

    async def respond(self, reply: str) -> Response:
        if len(reply) > MAX_REPLY_CHARS:
            raise IllegalMove(f"it is longer than {MAX_REPLY_CHARS:,} characters")
        outcome = await self.act(reply)
        self.steps += 1
        self._info, self.truncated = _recordable(outcome.info), outcome.truncated
        verdict = outcome.info.get("success") if isinstance(outcome.info, Mapping) else None
        self._verdict = bool(verdict) if isinstance(verdict, bool | np.bool_) else None
        return Response(self._bounded(outcome.messages), self.number(outcome.reward), bool(outcome.done))

    def number(self, reward: Any) -> float:
        """The environment's reward as a finite float. A missing reward is 0."""
        try:
            if math.isfinite(value := float(0 if reward is None else reward)):
                return value
        except (TypeError, ValueError, OverflowError):
            pass
        raise self.fault(f"the environment gave {str(reward)[:80]!r} as a reward, which is no finite number")

    def fault(self, reason: str) -> GameError:
        """The error for a fault that a replay of the episode would meet again."""
        error = GameError(name_of(self), self.seed, reason)
        error.traceback = ""  # it would show only the adapter
        return error

    def state(self) -> dict[str, Any]:
        return super().state() | ({"info": from_json(self._info)} if self._info else {})

    @property
    def success(self) -> bool:
        return super().success if self._verdict is None else self._verdict

    def _bounded(self, given: Messages) -> list[Message]:
        """The messages, cut to `max_observation_chars`. `Conversation` cuts the results of tools itself."""
        listed = [{"role": "user", "content": given}] if isinstance(given, str) else given
        messages = [listed] if isinstance(listed, dict) else listed
        most = self.options.max_observation_chars
        return [
            each if each["role"] == "tool" else each | {"content": bounded(each["content"], most)} for each in messages
        ]


def as_object(given: Any) -> dict[str, Any]:
    """A part of a server's answer that ought to be a JSON object, or an empty one if it is anything else."""
    return given if isinstance(given, dict) else {}


def _recordable(info: Any) -> bytes:
    """The info as JSON, or nothing if it is empty or too large to keep with every turn."""
    try:
        text = to_json(info, inf_nan_mode="null", bytes_mode="hex", fallback=_plain)
    except ValueError:
        return b""
    return text if 4 < len(text) <= _MAX_INFO_BYTES else b""


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else type(value).__name__
