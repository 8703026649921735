"""Things that answer a prompt."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import Field

from mindgames.core.dialogue import tools_of
from mindgames.core.episode import Dropout, Message, Reply, Turn
from mindgames.core.errors import Settings
from mindgames.core.game import Game
from mindgames.core.tools import Schema


class Sampling(Settings):
    """How a model is sampled. None leaves a setting to the model or its server."""

    temperature: float | None = Field(
        None, ge=0, description="The sampling temperature. 0 always takes the likeliest token"
    )
    top_p: float | None = Field(None, gt=0, le=1, description="Sample from the likeliest tokens up to this share")
    top_k: int | None = Field(None, ge=-1, description="Sample from this many of the likeliest tokens. -1 takes all")
    max_tokens: int | None = Field(None, ge=1, description="The longest reply, reasoning included")
    stop: tuple[str, ...] = Field((), description="Texts that end a reply")
    thinking: bool | None = Field(None, description="The chat template's `enable_thinking`")
    extra_body: dict[str, Any] = Field({}, description="Reasoning and provider settings, sent to an API as they are")


@dataclass(frozen=True, slots=True)
class Request:
    """A turn to be answered. A model reads `messages`; a bot reads `game.view()`."""

    messages: list[Message]
    game: Game
    turn: int = 0  # how many turns the episode has had
    repeat: int = 0
    earlier: Sequence[Turn] = ()  # the seat's turns that `messages` continues
    turns: Sequence[Turn] = ()  # the referee's record so far, which holds every seat's secrets
    dropouts: Sequence[Dropout] = ()  # likewise

    @property
    def tools(self) -> list[Schema]:
        """What the reply may call, as `mindgames.tool_call` spells it."""
        return tools_of(self.game)


class Policy(ABC):
    """Answers the turns of many episodes at once, and so keeps no state for any of them."""

    name: str

    @abstractmethod
    async def reply(self, request: Request) -> Reply:
        """Answer, or raise `ContextFull` or `PolicyError`."""

    async def close(self) -> None:  # noqa: B027
        """Release connections."""
