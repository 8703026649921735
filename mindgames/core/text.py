"""Reading rules that all games share. Each takes time in proportion to the reply."""

import re

_THINK_OPEN = re.compile("<think>", re.IGNORECASE)
_THINK_CLOSE = re.compile("</think>", re.IGNORECASE)


def without_thinking(reply: str) -> str:
    """Drop all up to the last `</think>`, whose opener a template may have supplied, and all after an open one."""
    return _THINK_OPEN.split(_THINK_CLOSE.split(reply)[-1], maxsplit=1)[0]


def outside_thinking(reply: str) -> str:
    """Like `without_thinking`, but keep what came before a block that the reply itself opened."""
    *closed, tail = _THINK_CLOSE.split(reply)
    kept: list[str] = []
    for part in closed:
        before, *thought = _THINK_OPEN.split(part, maxsplit=1)
        if thought:
            kept.append(before)
        else:
            kept.clear()
    return "\n".join([*kept, without_thinking(tail)])
