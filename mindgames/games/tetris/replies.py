"""Reading actions out of a reply. Anything unclear is no move at all."""

import re
from collections.abc import Iterator

from mindgames.core import IllegalMove
from mindgames.core.statement import Mention, final_move, whole
from mindgames.core.text import without_thinking
from mindgames.games.tetris.rules import ACTIONS

_BY_ID = {str(number): action for number, action in enumerate(ACTIONS)}
_NEXT_TAG = re.compile(r"</action>[\s,]*+(?:and |then )*+<action>")
_WORD = re.compile(r"(?:(?!->)[^\s,;.!|>→*`'\"\[\]()])++")
_ACTION = rf"\b(?:{'|'.join(ACTIONS)})\b"
_ROW = re.compile(rf"{_ACTION}(?:(?:[\s,;|>→*`'\"\[\]()]|->|then\b)++{_ACTION})*+(?P<goes_on>[^\w\n.!]*+[a-z])?")


def read_action(name: object) -> str | None:
    """An action from its label, in any case, or from its id."""
    word = str(name).strip().lower()
    return word if word in ACTIONS else _BY_ID.get(word)


def split_move(move: str) -> list[str]:
    actions = str(move).lower().split()
    if not actions or not set(actions) <= set(ACTIONS):
        raise IllegalMove("the only actions are left, right and down")
    return actions


def read_move(reply: str) -> str | None:
    return final_move(_NEXT_TAG.sub(" ", without_thinking(reply).lower()), _rows)


def _rows(text: str, marked: bool) -> Iterator[Mention]:
    """A mark holds labels alone or ids alone: in a mixture such as `down 2`, a digit may be a count."""
    if not marked:
        rows = (row for row in _ROW.finditer(text) if not row["goes_on"])  # in mid-sentence they are common words
        yield from (Mention(*row.span(), " ".join(re.findall(_ACTION, row[0]))) for row in rows)
    elif words := _WORD.findall(text):
        actions = [_BY_ID[word] for word in words] if set(words) <= _BY_ID.keys() else words
        yield whole(text, " ".join(actions) if set(actions) <= set(ACTIONS) else None)
