"""The report's sections, in the order that they are read."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import median

from mindgames.core import InputError
from mindgames.core.episode import EPISODES_FILE
from mindgames.core.files import write_whole
from mindgames.evaluation.cells import shown
from mindgames.evaluation.compare import Comparison, compare
from mindgames.evaluation.folder import TOURNAMENT_FILE
from mindgames.evaluation.summary import SUMMARY_FILE, Summary, read_summary
from mindgames.evaluation.tournament.standings import Standings, read_standings
from mindgames.evaluation.tournament.tables import text_tables
from mindgames.reports import plots
from mindgames.reports.analysis import Analysis, Slice
from mindgames.reports.experiment.runs import find_settings
from mindgames.reports.experiment.section import afters, settings_section
from mindgames.reports.files import ReportFiles
from mindgames.reports.markdown import code
from mindgames.reports.sources import Source, find_metrics, find_sources, natural_key, short_names, with_sweeps_opened
from mindgames.rl.record import read_steps
from mindgames.runs.folder import is_training_folder

REPORT_FILE = "report.md"
_COMMONEST = 8

Publish = Callable[[Path, Mapping[str, Summary | Slice], Sequence[Path]], None]
"""Takes a written report's folder, figures and pictures."""


def write_report(paths: Sequence[Path], out: Path, publish: Publish | None = None) -> Path:
    """Write `report.md`, its plots and its tables into `out`, for files of episodes or rollouts, and runs' folders."""
    report = _Report(paths, out)
    parts = ["# Report", *(settings_section(report.settings, report.files) if report.settings else ())]
    parts += [*report.tournaments(), *report.results(), *report.differences(), *report.training()]
    if report.runs:
        parts += [*report.figures(), *report.signal(), *report.breakdowns(), *report.rewards()]
    write_whole(out / REPORT_FILE, "\n\n".join(parts) + "\n")
    if publish:
        publish(out, {**afters(report.settings), **report.summaries, **report.baselines}, report.files.pictures)
    return out / REPORT_FILE


def _cells(each: Summary | Slice | Comparison, sign: str = "") -> list[str]:
    return [shown(each.score, f"{sign}.2f"), shown(each.success, f"{sign}.1%"), shown(each.reward, f"{sign}.2f")]


class _Report:
    def __init__(self, paths: Sequence[Path], out: Path) -> None:
        self.files, named = ReportFiles(out), short_names(with_sweeps_opened(paths))
        sources = [source for source in find_sources(paths, rollouts=False) if not source.seating]
        self.settings = find_settings(named) if sum(map(is_training_folder, named.values())) > 1 else []
        if any(len(setting.runs) > 1 for setting in self.settings):  # then one seed's own sections would only mislead
            grouped = {run.folder for setting in self.settings for run in setting.runs}
            named = {name: path for name, path in named.items() if path not in grouped}
            sources = [source for source in sources if source.file in paths or grouped.isdisjoint(source.file.parents)]
        self.metrics = {name: file for name, file in find_metrics(paths).items() if name in named}
        self.standings = {n: read_standings(p) for n, p in named.items() if (p / TOURNAMENT_FILE).is_file()}
        analyses = {source: Analysis(source.episodes()) for source in sources}
        self.sources = [source for source, analysis in analyses.items() if analysis.episodes]
        self.empty = [source for source in analyses if source not in self.sources]
        self.notes = [(s.name, note) for s, each in analyses.items() if each.summary for note in each.summary.notes]
        if not (self.sources or self.metrics or self.standings or self.settings):
            why = self.notes[0][1] if self.notes else "no finished episode to report on"
            raise InputError(f"{', '.join(map(str, paths))}: {why}")
        self.runs = {source.name: analyses[source] for source in self.sources}
        self.summaries = {name: analysis.summary or analysis.overall() for name, analysis in self.runs.items()}
        self.stored = {source: summary for source in self.sources if (summary := _stored_summary(source))}
        self.baselines = _baselines(self.stored)

    def tournaments(self) -> Iterable[str]:
        for number, (name, standings) in enumerate(self.standings.items(), start=1):
            yield f"## Tournament {code(name)}"
            yield from self._tournament(standings, number)

    def _tournament(self, standings: Standings, number: int) -> Iterable[str]:
        size = f"{standings.deals:,} deals in each of {len(standings.tables):,} seatings"
        yield f"{code(standings.game)}: {len(standings.players)} players, {size}. Intervals are 95%, clustered by deal."
        if standings.spent is not None:
            yield f"Cost in all: {standings.spent:,.4f}."
        if standings.episodes < standings.planned:
            done = f"{standings.episodes:,} of {standings.planned:,} episodes were finished"
            yield f"**It is unfinished:** {done} when it last started or stopped. Run its command again."
        yield from (f"Note: {code(note)}" for note in standings.notes)
        if standings.pairs:
            caption = "Ratings, and each pair's shares" if standings.competitive else "Cross-play"
            yield self.files.picture(f"tournament-{number}", caption, partial(plots.plot_tournament, standings))
            for place, each in enumerate(text_tables(standings, code), start=1):
                yield f"### {each.title}"
                yield self.files.table(f"tournament-{number}-{place}", each.header, each.rows)

    def results(self) -> Iterable[str]:
        if self.runs:
            yield "## Results"
            yield "Means with 95% intervals, clustered by deal."
            rows = [[code(n), shown(s.episodes, ","), *_cells(s)] for n, s in (self.summaries | self.baselines).items()]
            yield self.files.table("runs", ["Run", "Episodes", "Score", "Success", "Reward"], rows)
            caption = "Score, success and reward of each run"
            yield self.files.picture("runs", caption, partial(plots.plot_overview, self.summaries, self.baselines))
        for source in self.sources:
            yield from _rollout_notes(source, self.runs[source.name])
        if any(analysis.summary for analysis in self.runs.values()) and not self.baselines:
            yield "No baselines were recorded. Evaluate `bot:random` and `bot:expert` on the same deals and add them."
        for source, stored in self.stored.items():
            if stored.failed or stored.unplayed:
                missing = f"{stored.failed:,} failed and {stored.unplayed:,} unplayed episodes are in no figure"
                yield f"**{code(source.name)} is unfinished:** {missing}. Run its command again."
        yield from (f"**{code(name)}:** {note}." for name, note in self.notes)
        for source in self.empty:
            if source.name not in dict(self.notes):
                yield f"{code(source.name)} has no finished episode yet."

    def differences(self) -> Iterable[str]:
        ours = [source for source in self.sources if self.runs[source.name].summary]
        if len(ours) < 2:
            return
        first, *others = ours
        rows, notes = [], []
        for other in others:
            try:
                c = compare(first.file, other.file)
            except InputError as error:
                notes.append(f"{code(other.name)} cannot be paired: {code(error)}")
            else:
                rows.append([code(other.name), shown(c.deals, ","), *_cells(c, "+")])
        yield f"## Difference from {code(first.name)}"
        if rows:
            yield "Paired by deal. An interval that holds 0 is no evidence of a difference."
            yield self.files.table("differences", ["Run", "Shared deals", "Score", "Success", "Reward"], rows)
        yield from notes

    def training(self) -> Iterable[str]:
        for number, (name, file) in enumerate(self.metrics.items(), start=1):
            yield f"## Training of {code(name)}"
            yield from self._curves(file, number)

    def _curves(self, file: Path, number: int) -> Iterable[str]:
        own = [summary for source, summary in self.stored.items() if source.file.is_relative_to(file.parent)]
        bots = next((summary.baselines for summary in own if summary.baselines), {})
        draw = partial(plots.plot_learning_curve, file, baselines=bots)
        yield self.files.picture(f"learning-{number}", "Learning curve", draw)
        yield self.files.picture(f"health-{number}", "Training health", partial(plots.plot_health, file))
        warned = [line for line in read_steps(file) if line.get("warnings")]
        if warned:
            yield f"The trainer warned at {len(warned):,} steps. The latest:"
            yield "\n".join(f"- Step {line['step']}: {code(text)}" for line in warned[-3:] for text in line["warnings"])

    def figures(self) -> Iterable[str]:
        columns = [_figures(each.summary) if each.summary else _rollout_figures(each) for each in self.runs.values()]
        labels = dict.fromkeys(label for column in columns for label in column)
        yield "## How they played"
        rows = ([row, *(column.get(row, "") for column in columns)] for row in labels)
        yield self.files.table("play", ["", *map(code, self.runs)], rows)

    def signal(self) -> Iterable[str]:
        groups = [(name, *analysis.groups()) for name, analysis in self.runs.items()]
        rows = [
            [code(n), shown(len(sizes), ","), shown(median(sizes), "g"), shown(tied, ".1%")]
            for n, sizes, tied in groups
            if sizes
        ]
        yield "## Will GRPO get a signal?"
        yield "GRPO compares episodes of one deal. A group whose rewards all tie has no advantage, and teaches nothing."
        if rows:
            yield self.files.table("groups", ["Run", "Groups", "Episodes in each", "Tied"], rows)
        elif any(analysis.ungrouped for analysis in self.runs.values()):
            yield "That cannot be told from rollouts that do not say which task they played."
        else:
            yield "No evaluation played a deal twice. Use `--repeats 16`, at the training temperature, to find out."

    def breakdowns(self) -> Iterable[str]:
        by_run = {name: analysis.breakdowns() for name, analysis in self.runs.items()}
        options = dict.fromkeys(option for breakdowns in by_run.values() for option in breakdowns)
        several_games = len({game for analysis in self.runs.values() for game in analysis.games}) > 1
        for number, option in enumerate(options, start=1):
            title = f"{option.name} ({option.game})" if option.game and several_games else option.name
            yield f"## By {code(title)}"
            yield from self._breakdown({n: each[option] for n, each in by_run.items() if option in each}, title, number)

    def _breakdown(self, slices: Mapping[str, Mapping[str, Slice]], title: str, number: int) -> Iterable[str]:
        rows = [
            [code(value), code(name), shown(s.episodes, ","), *_cells(s)]
            for value in sorted({value for values in slices.values() for value in values}, key=natural_key)
            for name, values in slices.items()
            if (s := values.get(value))
        ]
        yield self.files.table(f"option-{number}", ["Value", "Run", "Episodes", "Score", "Success", "Reward"], rows)
        has_scores = not any(math.isnan(s.score.mean) for each in slices.values() for s in each.values())
        figure = "score" if has_scores else "reward"
        bars = {name: {value: getattr(s, figure) for value, s in values.items()} for name, values in slices.items()}
        draw = partial(plots.plot_grouped_bars, bars, xlabel=title, ylabel=figure.capitalize())
        yield self.files.picture(f"option-{number}", f"{figure.capitalize()} by value of the option", draw)

    def rewards(self) -> Iterable[str]:
        for index, (name, analysis) in enumerate(self.runs.items()):
            yield f"## Rewards of {code(name)}"
            draw = partial(plots.plot_rewards, analysis, run_number=index)
            caption = "Reward: its distribution, and against turns and tokens"
            yield self.files.picture(f"rewards-{index + 1}", caption, draw)
            rewards, total = analysis.column("reward"), analysis.episodes
            yield f"From {rewards.min():g} to {rewards.max():g}, with median {median(rewards):g}. The commonest:"
            rows = [
                [shown(value, "g"), shown(n, ","), shown(n / total, ".1%")]
                for value, n in analysis.commonest_rewards(_COMMONEST)
            ]
            yield self.files.table(f"rewards-{index + 1}", ["Reward", "Episodes", "Share"], rows)
            found = {"Turns": analysis.correlation("turns"), "Reply tokens": analysis.correlation("tokens")}
            cells = [[label, shown(r, "+.2f") if r else "constant or not counted"] for label, r in found.items()]
            yield self.files.table(f"correlations-{index + 1}", ["Reward against", "Pearson's r"], cells)


def _stored_summary(source: Source) -> Summary | None:
    """Only the evaluation's own summary knows its baselines, and what it failed to play."""
    folder = source.file.parent
    return read_summary(folder) if source.file.name == EPISODES_FILE and (folder / SUMMARY_FILE).is_file() else None


def _baselines(stored: Mapping[Source, Summary]) -> dict[str, Summary]:
    """Runs on the same deals share their baselines. Where they differ, each is named for its run."""
    distinct: dict[str, tuple[str, dict[str, Summary]]] = {}
    for source, summary in stored.items():
        if summary.baselines:
            figures = repr([(bot, s.games, s.deals, s.score, s.reward) for bot, s in summary.baselines.items()])
            distinct.setdefault(figures, (source.name, summary.baselines))
    return {
        f"bot:{bot}" + (f" ({run})" if len(distinct) > 1 else ""): summary
        for run, bots in distinct.values()
        for bot, summary in bots.items()
    }


def _rollout_notes(source: Source, analysis: Analysis) -> Iterable[str]:
    name = code(source.name)
    if not analysis.summary:
        yield (
            f"{name} holds NeMo Gym's rollouts, and is paired with no other run. What the file lacks is n/a. Its reward"
            " is the file's own: for Tetris by tool calls, that is what our runs call score."
        )
    if analysis.ungrouped:
        yield (
            f"{analysis.ungrouped:,} rollouts of {name} have no task number and no seed, so each counts as a deal."
            " If tasks were repeated, the intervals are too narrow."
        )
    if source.unscored:
        yield f"**{source.unscored:,} failed or masked rollouts of {name} are in no figure.**"


def _rollout_figures(analysis: Analysis) -> dict[str, str]:
    return {
        "Game": ", ".join(map(code, sorted(analysis.games))) or "n/a",
        "Policy": ", ".join(map(code, analysis.models)) or "n/a",
        "Turns": shown(analysis.interval("turns"), ".1f"),
        "Truncated episodes": shown(analysis.interval("truncated", rate=True), ".1%"),
        "Completion tokens an episode": shown(analysis.interval("tokens"), ",.0f"),
    }


def _figures(summary: Summary) -> dict[str, str]:
    figures = {
        "Game": ", ".join(map(code, summary.games)),
        "Policy": ", ".join(map(code, summary.policies)),
        "Deals": shown(summary.deals, ","),
        "Turns": shown(summary.turns, ".1f"),
        "Invalid replies": shown(summary.invalid_rate, ".1%"),
        "Replies cut off": shown(summary.cut_off_rate, ".1%"),
        "Truncated episodes": shown(summary.truncated_rate, ".1%"),
    }
    figures |= {code(name): shown(interval, ".2f") for name, interval in summary.metrics.items()}
    for kind in ("prompt", "completion", "reasoning"):
        if (total := getattr(summary, f"{kind}_tokens")) is not None:
            figures[f"{kind.capitalize()} tokens an episode"] = shown(total / summary.episodes, ",.0f")
    if summary.cost is not None:
        figures["Cost in all"] = shown(summary.cost, ",.4f")
    if summary.latency:
        figures["Seconds a reply: median, 95th percentile"] = f"{summary.latency.median:g}, {summary.latency.p95:g}"
    return figures
