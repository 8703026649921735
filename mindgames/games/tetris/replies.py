"""Reading actions out of a reply. Anything unclear is no move at all."""

import re
from collections.abc import Iterable

from mindgames.core import IllegalMove
from mindgames.core.text import without_thinking
from mindgames.games.tetris.rules import ACTIONS

_BY_ID = {str(number): action for number, action in enumerate(ACTIONS)}
_ACTION_TAG = re.compile(r"<action>([^<]*)</action>")
_WORD = re.compile(r"[^\s,;.!|>→*`'\"\[\]()]+")
_LABEL = re.compile(r"[\s*#]*(?:(?:final|my) )?(?:answer|actions?|moves?)\**:")


def read_action(name: object) -> str | None:
    """An action from its label, in any case, or from its id."""
    word = str(name).strip().lower()
    return word if word in ACTIONS else _BY_ID.get(word)


def split_move(move: str) -> list[str]:
    actions = str(move).lower().split()
    if not actions or not _all_actions(actions):
        raise IllegalMove("the only actions are left, right and down")
    return actions


def read_move(reply: str) -> str | None:
    """The last `<answer>` block, or else all `<action>` tags, or else the closing lines that hold only actions."""
    text = without_thinking(reply).lower()
    _, opened, answer = text.rpartition("<answer>")
    if opened:
        text = answer.partition("</answer>")[0]  # a stop string may have taken the closing tag
    if "<action>" in text:
        actions = _tagged(text)
    elif opened:
        actions = _listed(text)
    else:
        actions = _closing_lines(text)
    return " ".join(actions) or None


def _words(text: str) -> list[str]:
    return _WORD.findall(text.replace("->", " "))


def _listed(text: str) -> list[str]:
    """Labels alone or ids alone: in a mixture such as `down 2`, a digit may be a count."""
    words = _words(text)
    if all(word in _BY_ID for word in words):
        return [_BY_ID[word] for word in words]
    return words if _all_actions(words) else []


def _tagged(text: str) -> list[str]:
    tags = [_listed(content) for content in _ACTION_TAG.findall(text)]
    if len(tags) != text.count("<action>") or not all(tags):
        return []
    return [action for tag in tags for action in tag]


def _closing_lines(text: str) -> list[str]:
    lines = []
    for line in reversed(text.splitlines()):
        label = _LABEL.match(line)
        words = _words(line[label.end() :] if label else line)
        if not _all_actions(words):
            break
        lines.append(words)
        if label:
            break
    return [action for words in reversed(lines) for action in words]


def _all_actions(words: Iterable[str]) -> bool:
    return all(word in ACTIONS for word in words)
