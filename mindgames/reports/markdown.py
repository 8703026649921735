"""Markdown in which users' and models' text stays text."""

import re
from collections.abc import Iterable, Sequence

from mindgames.evaluation.cells import Cell
from mindgames.terminal import plain


def code(value: object) -> Cell:
    """An inline code span on one line. Nothing inside it is read as markup, a link, HTML or an escape code."""
    text = " ".join(plain(str(value)).split()) or " "
    ticks = "`" * (_longest_ticks(text) + 1)
    return Cell(f"{ticks} {text} {ticks}" if "`" in text else f"`{text}`", text)


def fenced(text: str, language: str) -> str:
    text = plain(text)
    ticks = "`" * max(3, _longest_ticks(text) + 1)
    return f"{ticks}{language}\n{text.rstrip()}\n{ticks}"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)


def _longest_ticks(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)
