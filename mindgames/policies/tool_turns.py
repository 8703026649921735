"""Giving a provider back what it attached to its tool calls.

A game writes the conversation from the moves alone. Providers check that their call ids, signatures and reasoning
come back with it, so those are kept beside the game for as long as it lives.
"""

from typing import Any
from weakref import WeakKeyDictionary

from mindgames.core import Game, Message, Reply, Request

# By seat, and by how many assistant messages came before. A retry takes the place of the invalid reply.
_ECHOES: WeakKeyDictionary[Game, dict[tuple[int, int], dict[str, Any]]] = WeakKeyDictionary()


def remember(request: Request, reply: Reply) -> None:
    if getattr(request.game, "tools", None):
        place = sum(message["role"] == "assistant" for message in request.messages)
        _ECHOES.setdefault(request.game, {})[request.game.seat, place] = reply.echo or {}


def restored(request: Request) -> list[Message]:
    """The request's messages, as the provider knows them."""
    if not getattr(request.game, "tools", None):
        return request.messages
    echoes, place = _ECHOES.get(request.game, {}), 0
    messages: list[Message] = []
    ids: dict[str, str] = {}
    for message in request.messages:
        if message["role"] == "assistant":
            echo, ours = echoes.get((request.game.seat, place), {}), message.get("tool_calls") or []
            place += 1
            if ours:
                theirs = iter(echo.get("tool_calls", []))
                calls = [call | next(theirs, {}) for call in ours]
                ids = {old["id"]: new["id"] for old, new in zip(ours, calls, strict=True)}
                message = message | echo | {"tool_calls": calls}
        elif message.get("tool_call_id") in ids:
            message = message | {"tool_call_id": ids[message["tool_call_id"]]}
        messages.append(message)
    return messages
