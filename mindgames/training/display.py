"""What a person sees of a run: a bar for the stage in hand, and the table at the end."""

from collections.abc import Mapping
from time import monotonic
from typing import Self

from rich import progress
from rich.console import Console
from rich.table import Table
from rich.text import Text

from mindgames.evaluation.compare import Comparison
from mindgames.evaluation.display import drawing
from mindgames.evaluation.summary import Summary
from mindgames.games.libraries.exploitability import Exploitability
from mindgames.terminal import guard_streams

_LINE_EVERY = 30.0  # seconds between lines of progress, where the output is a file


class Display:
    def __init__(self, show: bool = True, *, aside: bool = False) -> None:
        """`aside` leaves standard output to something else, and draws no bars."""
        self.console = drawing(Console(quiet=not show, stderr=aside, markup=False, highlight=False, emoji=False))
        self._bars = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(bar_width=24),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn("{task.fields[note]}", markup=False),
            console=self.console,
            refresh_per_second=2,
            disable=aside or not (show and self.console.is_terminal),
        )
        self._tasks: dict[str, progress.TaskID] = {}
        self._printed: tuple[str, int, float] = ("", 0, 0.0)

    def __enter__(self) -> Self:
        self._bars.start()
        if not self._bars.disable:
            guard_streams()  # rich has put in streams of its own until it stops, which obey escape codes
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bars.disable:
            self._bars.stop()

    def say(self, line: str) -> None:
        self.console.print(line, soft_wrap=True)

    def warn(self, sentence: str | None) -> None:
        if sentence:
            self.say(f"warning: {sentence}")

    def advance(self, stage: str, done: int, total: int, note: str = "") -> None:
        if stage not in self._tasks:
            self._tasks[stage] = self._bars.add_task(stage, total=total, completed=done, note=note)
        self._bars.update(self._tasks[stage], completed=done, total=total, note=note)
        last_stage, last_done, last_time = self._printed
        due = stage != last_stage or (done != last_done and (done == total or monotonic() - last_time > _LINE_EVERY))
        if self._bars.disable and due:
            self.say(f"{stage}: {done}/{total}  {note}".rstrip())
            self._printed = (stage, done, monotonic())


def results_table(
    runs: Mapping[str, Summary], change: Comparison | None, baselines: Mapping[str, Summary], game: str = ""
) -> Table:
    """Each of `runs`, the paired change from the first to the last, and the bots on the same deals."""
    first = next(iter(runs.values()))
    distinct = f" ({first.deals} different)" * (first.deals < first.episodes)
    title = f"{first.episodes} held-out deals{f' of {game}' if game else ''}{distinct}, with 95% intervals"
    notes = "\n".join(f"{name}: {note}" for name, summary in runs.items() for note in summary.notes)
    table = Table(title=title, title_justify="left", box=None, caption=Text(notes) or None, caption_justify="left")
    for heading in ("", "score", "success", "invalid"):
        table.add_column(heading, justify="right" if heading else "left")

    def add(name: str, summary: Summary) -> None:
        table.add_row(name, f"{summary.score:.2f}", f"{summary.success:.1%}", f"{summary.invalid_rate.mean:.1%}")

    for name, summary in runs.items():
        add(name, summary)
    if change:
        table.add_row("paired change", f"{change.score:+.2f}", f"{change.success:+.1%}", "", style="bold")
    for name, summary in baselines.items():
        add(f"bot:{name}", summary)
    return table


def exploitability_line(before: Exploitability, after: Exploitability) -> str:
    return (
        f"Exploitability: {before.exploitability:.3f} before GRPO and {after.exploitability:.3f} after, leaving out the"
        f" {before.invalid_rate:.1%} and {after.invalid_rate:.1%} of replies that were invalid. With {after.samples}"
        f" replies at each state, an equilibrium would score {after.floor:.3f}."
    )
