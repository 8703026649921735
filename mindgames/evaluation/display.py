"""What an evaluation and a comparison look like in a terminal. Names and errors are never read as markup."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console, ConsoleOptions, ConsoleRenderable, Group, RenderHook, RenderResult
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from mindgames.evaluation.compare import Comparison
from mindgames.evaluation.progress import Progress
from mindgames.evaluation.summary import Summary
from mindgames.evaluation.tournament.standings import Standings
from mindgames.evaluation.tournament.tables import text_tables
from mindgames.terminal import guard_streams, plain, unguarded

_SECONDS_BETWEEN_LOG_LINES = 30


class _Plain(Group):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for segment in console.render(Group(*self.renderables), options):
            yield segment if segment.control else segment._replace(text=plain(segment.text))


class _MakePlain(RenderHook):
    def process_renderables(self, renderables: list[ConsoleRenderable]) -> list[ConsoleRenderable]:
        return [_Plain(*renderables)]


def drawing(console: Console) -> Console:
    """A console that draws needs its own escape codes, so it passes the stream's guard and guards its text itself."""
    if (stream := unguarded(console.file)) is not console.file:
        console.file = stream
    console.push_render_hook(_MakePlain())
    return console


@contextmanager
def watching(progress: Progress, console: Console) -> Iterator[None]:
    """A live display in a terminal, and otherwise a line now and then."""
    if console.is_terminal:
        drawing(console)
        with Live(console=console, get_renderable=lambda: _live(progress), refresh_per_second=2, transient=True):
            guard_streams()  # rich has put in streams of its own until it stops, which obey escape codes
            yield
        return
    over = threading.Event()

    def log() -> None:
        while not over.wait(_SECONDS_BETWEEN_LOG_LINES):
            console.print(Text("; ".join(status(progress))), soft_wrap=True)

    threading.Thread(target=log, daemon=True).start()
    try:
        yield
    finally:
        over.set()


def status(progress: Progress) -> list[str]:
    parts = [f"{progress.finished:,}/{progress.total:,} episodes", f"{progress.turns:,} turns"]
    if progress.judged and progress.shows_score:
        parts.append(f"score {progress.score_sum / progress.judged:.3f}")
    if progress.failed:
        parts.append(f"{progress.failed:,} failed")
    if progress.tokens:
        parts.append(f"{progress.tokens:,} tokens")
    if (spent := progress.budget.spent()) is not None:
        parts.append(f"cost {spent:.4f}")
    if (left := progress.seconds_left()) is not None:
        parts.append(f"about {timedelta(seconds=round(left))} left")
    lines = [", ".join(parts)]
    if progress.retries:
        lines.append(f"{progress.retries:,} retries, the last for: {progress.last_retry}")
    if progress.budget.stopped:
        lines.append(f"stopping once the replies on their way are in: {progress.budget.stopped}")
    return lines


def summary_lines(summary: Summary) -> str:
    rows = [["", "episodes", "score [95%]", "success [95%]", "reward [95%]"]]
    runs = {" + ".join(summary.policies): summary} | {f"baseline {bot}": s for bot, s in summary.baselines.items()}
    rows += [[name, f"{s.episodes:,}", f"{s.score}", f"{s.success:.1%}", f"{s.reward}"] for name, s in runs.items()]
    return f"{_table(rows)}\n\n{_table([[name, value] for name, value in _details(summary)])}"


def comparison_lines(comparison: Comparison, name_a: str, name_b: str) -> str:
    rows = [["", "a [95%]", "b [95%]", "b - a [95%]", ""]]
    for name, spec in {"score": ".3f", "success": ".1%", "reward": ".3f"}.items():
        a, b, change = (getattr(each, name) for each in (comparison.a, comparison.b, comparison))
        verdict = "b is higher" if change.low > 0 else "b is lower" if change.high < 0 else "no clear difference"
        rows.append([name, f"{a:{spec}}", f"{b:{spec}}", f"{change:+{spec}}", verdict])
    left_out = f"; {comparison.unpaired:,} that only one run played are left out" if comparison.unpaired else ""
    first, second = (" + ".join(run.policies) for run in (comparison.a, comparison.b))
    heading = f"a: {name_a} ({first})\nb: {name_b} ({second})\n{comparison.deals:,} paired deals{left_out}"
    return f"{heading}\n\n{_table(rows)}"


def standings_lines(standings: Standings) -> str:
    return "\n\n".join(f"{each.title}\n{_table([each.header, *each.rows])}" for each in text_tables(standings))


def _live(progress: Progress) -> Group:
    bar = ProgressBar(total=progress.total or None, completed=progress.finished + progress.failed, width=60)
    return _Plain(bar, Text(), *map(Text, status(progress)))


def _details(summary: Summary) -> Iterator[tuple[str, str]]:
    if len(set(summary.seat_rewards)) > 1:
        yield from ((f"reward, seat {seat}", f"{reward}") for seat, reward in enumerate(summary.seat_rewards))
    yield from ((name.replace("_", " "), f"{interval}") for name, interval in summary.metrics.items())
    yield "turns", f"{summary.turns:.1f}"
    yield "invalid replies", f"{summary.invalid_rate:.1%}"
    if summary.cut_off_rate.mean:
        yield "replies cut off", f"{summary.cut_off_rate:.1%}"
    yield "truncated episodes", f"{summary.truncated_rate:.1%}"
    tokens = {"in": summary.prompt_tokens, "out": summary.completion_tokens}
    tokens["of it reasoning"] = summary.reasoning_tokens
    if known := [f"{count:,} {name}" for name, count in tokens.items() if count is not None]:
        yield "tokens", ", ".join(known)
        yield "cost", "unknown" if summary.spent is None else f"{summary.spent:.4f}"
    if latency := summary.latency:
        yield "seconds a reply", f"median {latency.median:g}, 95th percentile {latency.p95:g}"


def _table(rows: list[list[str]]) -> str:
    """At full width, so that a narrow terminal or a pipe never shortens a figure."""
    table = Table.grid(padding=(0, 3))
    for row in rows:
        table.add_row(*(Text(plain(cell)) for cell in row))
    console = Console(width=1000, color_system=None)
    with console.capture() as captured:
        console.print(table)
    return "\n".join(line.rstrip() for line in captured.get().splitlines())
