"""Taking a seat's note out of its reply, in time proportional to the reply."""

import re
from heapq import merge
from typing import NamedTuple

from mindgames.core.text import THOUGHT_MARKER, ends_thought, inert

_TAG = re.compile(r"<\s{0,3}(?P<close>/)?\s{0,3}notes?(?:\s[^<>]{0,100})?(?<!/)>", re.IGNORECASE)


class Noted(NamedTuple):
    rest: str  # the reply without any note's text. Its reasoning stays
    note: str | None = None  # the last that was closed outside the reasoning
    left_open: bool = False


def split_note(reply: str, limit: int) -> Noted:
    """Whichever opens first, a note or a thought, holds the other. What might be part of a note is dropped."""
    tags = list(_TAG.finditer(reply))
    if not tags:
        return Noted(reply)
    kept: list[str] = []
    note = thought = None
    opened: list[re.Match[str]] = []  # the openers since the last closer
    copied = floor = 0  # `kept` covers the reply up to the first, and the last thought ends at the second
    has_thought = False
    for mark in merge(tags, THOUGHT_MARKER.finditer(reply), key=lambda mark: mark.start()):
        if mark.re is _TAG and not mark["close"]:
            opened.append(mark)
        elif mark.re is _TAG:
            if opened or not thought:  # a lone closer ends a note whose opener went with the reasoning
                kept.append(reply[copied : opened[0].start() if opened else max(copied, floor)])
                note = reply[opened[-1].end() : mark.start()] if opened and not thought else note
                copied, opened = mark.end(), []
        elif opened and not thought:
            if mark["close"] and not has_thought:  # a template opened a thought, so what came before may be one
                kept, copied, note = [], opened[0].start(), None
            has_thought = True
        elif not mark["close"]:
            thought, has_thought = thought or mark, True
        elif not thought or ends_thought(thought, mark):
            note = note if thought else None
            thought, opened, floor, has_thought = None, [], mark.end(), True
    left_open = bool(opened and not thought)
    kept.append(reply[copied : opened[0].start()] + "\n" if left_open else reply[copied:])
    return Noted("\n".join(kept), _bounded(note or "", limit), left_open)


def _bounded(note: str, limit: int) -> str | None:
    return inert(note.strip()[:limit])[:limit].rstrip() or None
