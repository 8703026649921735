"""The report's section on several training runs: one table and one plot, in which seeds are the evidence."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

from mindgames.evaluation.cells import Cell, shown
from mindgames.evaluation.stats import UNKNOWN, Interval
from mindgames.evaluation.summary import Summary
from mindgames.reports.analysis import Slice
from mindgames.reports.experiment import bands
from mindgames.reports.experiment.runs import FIGURES, Setting
from mindgames.reports.files import ReportFiles
from mindgames.reports.markdown import code

_SPECS = {"score": ".2f", "success": ".1%"}


def settings_section(settings: Sequence[Setting], files: ReportFiles) -> Iterator[str]:
    yield "## Settings"
    if measured := [setting for setting in settings if setting.measured]:
        yield from _table(measured, files)
    if bots := _shared_baselines(measured):
        levels = (f"{code(f'bot:{bot}')} {s.score.mean:.2f} and {s.success.mean:.1%}" for bot, s in bots.items())
        yield f"The bots' score and success on the same deals: {'; '.join(levels)}."
    yield from _remarks(settings, evaluates=bool(measured))
    yield "A line is the mean of a setting's seeds, and its band runs from the lowest seed to the highest."
    for axis in bands.AXES:
        if drawn := _drawn(settings, axis):
            draw = partial(bands.plot_learning, settings, axis, bots)
            yield files.picture(f"settings-{axis.name}", f"Learning curves against {axis.name}", draw)
        if lacking := [name for name in _drawn(settings, bands.STEPS) if name not in drawn]:
            yield f"These did not record their {axis.name} at every step: {', '.join(map(code, lacking))}."
    yield files.picture("settings-health", "Training health", partial(bands.plot_health, settings))


def afters(settings: Sequence[Setting]) -> dict[str, Slice]:
    """Each setting's figures after GRPO, as another service is told them."""
    return {
        each.label: Slice(
            sum(run.summaries[-1].episodes for run in each.measured),
            score=each.scores("after", "score").interval(),
            success=each.scores("after", "success").interval(),
            reward=UNKNOWN,
        )
        for each in settings
        if each.measured
    }


def _drawn(settings: Sequence[Setting], axis: bands.Axis) -> list[str]:
    return [run.name for setting in settings for run in bands.drawn_runs(setting, axis)]


def _table(settings: Sequence[Setting], files: ReportFiles) -> Iterator[str]:
    first, rows, unpaired = settings[0], [], dict[str, None]()
    for figure in FIGURES:
        spec, control = _SPECS[figure], first.scores("after", figure)
        for setting in settings:
            before, after = setting.scores("before", figure), setting.scores("after", figure)
            cells = [_cell(before.interval(), spec), _cell(after.interval(), spec)]
            cells.append(_cell(after.less(before), f"+{spec}"))
            if setting is first or setting.games != first.games:
                cells.append(Cell("", ""))
            else:
                cells.append(_cell(after.less(control), f"+{spec}"))
                unpaired |= {} if after.pairs_with(control) else {setting.label: None}
            rows.append([code(setting.label), figure, shown(len(setting.measured), ","), *cells])
    header = ["Setting", "Figure", "Seeds", "Before GRPO", "After GRPO", "Gain", "After, less the first setting's"]
    width = len(header) - (len(settings) == 1)
    yield "Means over seeds on held-out deals. Each 95% interval counts the variation between seeds and between deals."
    yield files.table("settings", header[:width], [row[:width] for row in rows])
    if unpaired:
        names = ", ".join(map(code, unpaired))
        yield f"{names}: not on the first setting's seeds and deals, so the difference is unpaired, and less certain."


def _cell(interval: Interval, spec: str) -> Cell:
    has_no_ends = math.isfinite(interval.mean) and not math.isfinite(interval.low)
    return Cell(f"{interval.mean:{spec}} [too few seeds or deals]", interval) if has_no_ends else shown(interval, spec)


def _remarks(settings: Sequence[Setting], evaluates: bool) -> Iterator[str]:
    for setting in settings:
        for seed, count in Counter(run.seed for run in setting.runs).items():
            if count > 1:
                yield f"{code(setting.label)} has {count} runs of seed {code(seed)}, so its intervals are too narrow."
        if len({run.origin for run in setting.runs}) > 1:
            yield f"The runs of {code(setting.label)} had other data files; see their `origin.json`."
        for run in setting.runs:
            if not run.has_trained:
                step = run.steps[-1]["step"] if run.steps else 0
                yield f"**{code(run.name)} is unfinished**, at step {step:,}. Run its command again."
            elif evaluates and not run.summaries:
                yield f"**{code(run.name)} is in no figure of the table**, for it lacks an evaluation."
            for line in [line for line in run.steps if line.get("warnings")][-1:]:
                yield f"{code(run.name)} warned at step {line['step']}: {', '.join(map(code, line['warnings']))}"


def _shared_baselines(settings: Sequence[Setting]) -> dict[str, Summary]:
    """The bots' summaries, unless the settings play different games, where one line would be wrong for some."""
    found = [setting.measured[0].summaries[-1].baselines for setting in settings]
    levels = {repr([(bot, summary.score, summary.success) for bot, summary in each.items()]) for each in found}
    return found[0] if len(levels) == 1 else {}
