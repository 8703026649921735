"""What lies beside a report's Markdown: each plot as PNG and PDF, and each table as CSV."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from mindgames.reports import markdown
from mindgames.reports.spreadsheet import write_csv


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
        write_csv(self._out / f"{name}.csv", header, rows := list(rows))
        return markdown.table(header, rows)
