"""Reading rules that all games share. Each takes time in proportion to the reply."""

import re

_THINK_OPEN = re.compile("<think>", re.IGNORECASE)
_THINK_CLOSE = re.compile("</think>", re.IGNORECASE)


def without_thinking(reply: str) -> str:
    """Drop all up to the last `</think>`, whose opener a template may have supplied, and all after an open one."""
    return _THINK_OPEN.split(_THINK_CLOSE.split(reply)[-1], maxsplit=1)[0]
