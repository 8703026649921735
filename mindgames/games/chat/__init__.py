"""Answer an everyday request. A proxy or a judge model grades the reply."""

from mindgames.games.chat.game import Chat, ChatOptions

__all__ = ["Chat", "ChatOptions"]
