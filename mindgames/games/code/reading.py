"""The program that a reply commits to."""

import re
import textwrap

from mindgames.core.text import without_thinking

_FENCE = re.compile(r"```[\w+-]*+[^\S\n]*+")
_CODE_START = re.compile(r"^[^\S\n]*+(?:def \w|import \w++(?: as \w++|, \w++)*+$|from [\w.]++ import )", re.MULTILINE)
_CODE_LINE = re.compile(r"$|[\s#@)\]}]|(?:def|class|import|from) |\w++ ?=")


def read_program(reply: str, name: str) -> str | None:
    """The last fenced block that defines `name`: others show it in use, or answer a question the model made up."""
    text = without_thinking(reply).replace("\r\n", "\n")
    definition = re.compile(rf"\bdef {name} ?\(")
    pieces = _FENCE.split(text)
    for block in reversed(pieces[1::2]):
        if definition.search(block):
            return textwrap.dedent(block).strip()
    for prose in reversed(pieces[::2]):
        if found := definition.search(prose):
            opening = _CODE_START.search(prose, 0, found.end())
            return _until_prose(prose[opening.start() if opening else found.start() :])
    return None


def _until_prose(text: str) -> str:
    first, *rest = text.split("\n")
    margin = first[: len(first) - len(first.lstrip())]
    lines = [first.lstrip()]
    for line in rest:
        if not _CODE_LINE.match(line):
            break
        lines.append(line)
    # An indented first line is a block indented as a whole, or just the space that follows `A:`.
    whole = len(margin) > 1 and all(line.startswith(margin) for line in lines[1:] if line.strip())
    return "\n".join([lines[0], *(line.removeprefix(margin) if whole else line for line in lines[1:])]).strip()
