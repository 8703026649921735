"""Games for multi-turn GRPO and for evaluation. The names listed here are the public Python API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mindgames.core import *  # noqa: F403

__all__ = [  # noqa: F405
    "CannotJudge",
    "ContextFull",
    "Conversation",
    "ConversationOptions",
    "Episode",
    "Game",
    "GameError",
    "IllegalMove",
    "InputError",
    "Message",
    "Options",
    "Outage",
    "Policy",
    "PolicyError",
    "Reply",
    "Request",
    "Response",
    "Sampling",
    "Task",
    "TaskOptions",
    "Turn",
    "make",
    "make_policy",
    "play",
    "read_episodes",
    "tool",
    "tool_call",
    "without_thinking",
]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `mindgames --help` does not wait for pydantic and asyncio.
    if name in __all__:
        return getattr(import_module("mindgames.core"), name)
    raise AttributeError(f"module 'mindgames' has no attribute {name!r}")
