"""Reading actions out of a reply. Anything unclear is no move at all."""

import re
from collections.abc import Iterator

from mindgames.core import IllegalMove
from mindgames.core.statement import Mention, as_mention, final_move
from mindgames.core.text import without_thinking
from mindgames.core.wording import NEARBY
from mindgames.games.tetris.rules import ACTIONS

_BY_ID = {str(number): action for number, action in enumerate(ACTIONS)}
_NEXT_TAG = re.compile(r"</action>[\s,]*+(?:and |then )*+<action>")
_GAP = r"(?:[^\S\n]|->|[,;.!|>→*`'\"\[\]()])"
_WORD = re.compile(rf"(?:(?!{_GAP})\S)++")
_ACTION = rf"\b(?:{'|'.join(ACTIONS)})\b"
_ONE_ACTION = re.compile(_ACTION)
_LINE = rf"(?:{_GAP}*+{_ACTION})++{_GAP}*+$"
_ROW = re.compile(rf"(?:^|(?P<label>(?<=[a-z*]:))){_LINE}(?:\n(?:{_GAP}*+\n)*+{_LINE})*+", re.MULTILINE)
_LIST_BEGUN = re.compile(rf"{_ACTION}[^\n]*+(?<![.\r])\n\Z")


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
    """A mark holds labels alone or ids alone: in a mixture such as `down 2`, a digit may be a count.

    In prose the actions are common words, so a row fills its lines, and either follows a label or ends the reply.
    """
    if marked and (words := _WORD.findall(text)):
        actions = [_BY_ID[word] for word in words] if set(words) <= _BY_ID.keys() else words
        yield as_mention(text, " ".join(actions) if set(actions) <= set(ACTIONS) else None)
    for row in () if marked else _ROW.finditer(text):
        is_a_part = _LIST_BEGUN.search(text, max(row.start() - NEARBY, 0), row.start())
        if row["label"] is not None or not (is_a_part or _WORD.search(text, row.end())):
            found = list(_ONE_ACTION.finditer(text, *row.span()))
            yield Mention(found[0].start(), found[-1].end(), " ".join(action[0] for action in found))
