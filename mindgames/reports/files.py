"""What lies beside a report's Markdown: each plot as PNG and PDF, and each table as CSV."""

import csv
import io
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from mindgames.core.files import write_whole
from mindgames.evaluation.cells import Cell, Value
from mindgames.evaluation.stats import Interval
from mindgames.reports import markdown
from mindgames.terminal import plain

_FORMULA_OR_DATE = re.compile(r"[-=+@＝＋－＠]|\d+[-/:]\d")  # a spreadsheet takes them so, even in quotes


class ReportFiles:
    """Each method writes its files, and returns the Markdown that shows them."""

    def __init__(self, out: Path) -> None:
        self._out = out
        self.pictures: list[Path] = []

    def picture(self, name: str, caption: str, draw: Callable[[Path], None]) -> str:
        self.pictures.append(self._out / f"{name}.png")
        draw(self.pictures[-1])
        draw(self.pictures[-1].with_suffix(".pdf"))
        return f"![{caption}]({name}.png)"

    def table(self, name: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
        _write_csv(self._out / f"{name}.csv", header, rows := list(rows))
        return markdown.table(header, rows)


def _write_csv(file: Path, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Figures keep their full precision. A column of intervals becomes three: the mean, and its two ends."""
    values = [[cell.value if isinstance(cell, Cell) else cell for cell in row] for row in (header, *rows)]
    wide = [any(isinstance(value, Interval) for value in column) for column in zip(*values, strict=True)]
    names = zip(values[0], wide, strict=True)
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow(_field(f"{name}{end}") for name, three in names for end in ("", " low", " high")[: 1 + 2 * three])
    writer.writerows([field for cell in zip(row, wide, strict=True) for field in _fields(*cell)] for row in values[1:])
    write_whole(file, text.getvalue())


def _fields(value: Value, three: bool) -> Iterator[float | str]:
    parts = (value.mean, value.low, value.high) if isinstance(value, Interval) else (value, *("", "") * three)
    return map(_field, parts)


def _field(value: float | str) -> float | str:
    if not isinstance(value, str):
        return "" if not math.isfinite(value) else value if isinstance(value, int) else float(value)
    text = " ".join(plain(value).split())
    return f"'{text}" if _FORMULA_OR_DATE.match(text) else text
