"""Reading actions out of a reply. Anything unclear is no move at all."""

import re
from collections.abc import Iterable

from mindgames.core import IllegalMove
from mindgames.core.text import stands, without_thinking
from mindgames.games.tetris.rules import ACTIONS

_BY_ID = {str(number): action for number, action in enumerate(ACTIONS)}
_ANSWER = re.compile(r"<answer>((?:(?!</?answer>).)*+)(?:</answer>)?", re.DOTALL)  # a stop string may take the end
_ACTION_TAGS = re.compile(r"<action>|</action>(?:[\s,]*+(?:and |then )++)?")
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
    """The last `<answer>` block, or else one run of `<action>` tags, or else closing lines that hold only actions."""
    text = without_thinking(reply).lower()
    doubtful = False
    if answers := list(_ANSWER.finditer(text)):
        (start, end), actions = answers[-1].span(), _listed(answers[-1][1])
        doubtful = len(answers) > 1 and _listed(answers[-2][1]) not in ([], actions)
    elif (start := text.find("<action>")) >= 0:
        end = text.rfind("</action>") + len("</action>")
        actions = [] if "<action>" in text[end:] else _listed(text[start:end])
    else:
        (start, actions), end, doubtful = _closing_lines(text), len(text), True
    revised = _closing_lines(text[end:])[1] not in ([], actions)
    return " ".join(actions) if actions and stands(text, start, end, doubtful=doubtful) and not revised else None


def _words(text: str) -> list[str]:
    return _WORD.findall(text.replace("->", " "))


def _listed(text: str) -> list[str]:
    """Labels alone or ids alone: in a mixture such as `down 2`, a digit may be a count."""
    words = _words(_ACTION_TAGS.sub(" ", text))
    if all(word in _BY_ID for word in words):
        return [_BY_ID[word] for word in words]
    return words if _all_actions(words) else []


def _closing_lines(text: str) -> tuple[int, list[str]]:
    """Where they start, and their actions."""
    start, lines = len(text), list[list[str]]()
    for line in reversed(text.splitlines(keepends=True)):
        label = _LABEL.match(line)
        words = _words(line[label.end() :] if label else line)
        if not _all_actions(words):
            if set(words) & set(ACTIONS) and not line.rstrip().endswith(".") and lines and lines[-1]:
                return start, []  # the list may have begun in this line
            break
        start -= len(line)
        lines.append(words)
        if label:
            break
    return start, [action for words in reversed(lines) for action in words]


def _all_actions(words: Iterable[str]) -> bool:
    return all(word in ACTIONS for word in words)
