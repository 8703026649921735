"""Settings' curves in one plot. A line is the mean of a setting's seeds, and its band runs from lowest to highest."""

from collections.abc import Mapping, Sequence
from itertools import cycle, product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, PercentFormatter

from mindgames.evaluation.summary import Summary
from mindgames.reports.canvas import COLORS, canvas, column, draw_baselines, short, smoothed, whole_ticks
from mindgames.reports.experiment.runs import FIGURES, SeedRun, Setting

_MAX_POINTS = 1000
_LABEL_CHARS = 64
_SHARES = ("success", "eval_success", "tied_groups", "invalid_rate")
Lines = dict[str, Line2D]  # by label


class Axis(NamedTuple):
    name: str
    label: str
    adds_up: str = ""  # the figure of each step that it is the sum of
    unit: float = 1.0

    def places(self, run: SeedRun) -> np.ndarray:
        """Where each of the run's steps lies on this axis. NaN if the run did not record them all."""
        if not self.adds_up:
            return column(run.steps, "step")
        amounts = column(run.steps, self.adds_up)
        return np.full(len(amounts), np.nan) if np.isnan(amounts).any() else amounts.cumsum() / self.unit


STEPS = Axis("steps", "Step")
AXES = (STEPS, Axis("tokens", "Sampled tokens", "sampled_tokens"), Axis("time", "Minutes", "step_seconds", 60))


def drawn_runs(setting: Setting, axis: Axis) -> list[SeedRun]:
    """The runs to draw. One that stopped early would cut the band short, so it counts only while none has finished."""
    runs = [run for run in setting.runs if run.has_trained] or setting.runs
    return [run for run in runs if run.steps and np.isfinite(axis.places(run)).all()]


def plot_learning(settings: Sequence[Setting], axis: Axis, baselines: Mapping[str, Summary], file: Path) -> None:
    titles = {name: f"{name.capitalize()} in training" for name in FIGURES}
    if any("eval_score" in line for setting in settings for run in setting.runs for line in run.steps):
        titles |= {f"eval_{name}": f"{name.capitalize()} on held-out deals" for name in FIGURES}
    rows = len(titles) // len(FIGURES)
    with canvas(file, len(FIGURES), 10, 0.8 + 2.7 * rows, rows) as panels:
        lines = _draw(panels, titles, settings, axis)
        for axes, figure in zip(panels, cycle(FIGURES)):
            axes.sharex(panels[0])
            lines |= _near_baselines(axes, baselines, figure)
        panels[0].autoscale(axis="x")
        _legend(panels[0].figure, lines)


def plot_health(settings: Sequence[Setting], file: Path) -> None:
    titles = {"tied_groups": "Tied groups", "invalid_rate": "Invalid replies", "entropy": "Entropy"}
    with canvas(file, len(titles), 10) as panels:
        _legend(panels[0].figure, _draw(panels, titles, settings, STEPS))


def _draw(panels: Sequence[Axes], titles: Mapping[str, str], settings: Sequence[Setting], axis: Axis) -> Lines:
    lines = {}
    for axes, (figure, title) in zip(panels, titles.items(), strict=True):
        for setting, (style, color) in zip(settings, cycle(product(("-", "--", ":"), COLORS))):
            x, values = _band(drawn_runs(setting, axis), axis, figure)
            if len(x):
                axes.fill_between(x, values.min(0), values.max(0), color=color, alpha=0.2, linewidth=0)
                look: Any = {"color": color, "linestyle": style, "marker": "." if len(x) < 10 else ""}
                (lines[setting.label],) = axes.plot(x, values.mean(0), linewidth=1.8, **look)
        axes.set(title=title, xlabel=axis.label)
        if axis.unit == 1:
            axes.xaxis.set(major_locator=whole_ticks(), major_formatter=EngFormatter(sep=""))
        if figure in _SHARES:
            axes.yaxis.set_major_formatter(PercentFormatter(1))
    return lines


def _near_baselines(axes: Axes, baselines: Mapping[str, Summary], figure: str) -> Lines:
    """A bot that is far from every curve would squeeze the bands together."""
    (low, high), near = axes.get_ylim(), {}
    middle, span = (low + high) / 2, high - low
    for line, summary in zip(draw_baselines(axes, baselines, figure), baselines.values(), strict=True):
        if abs((level := getattr(summary, figure).mean) - middle) < span:
            near[str(line.get_label())] = line
            low, high = min(low, level - span / 20), max(high, level + span / 20)
        else:
            line.remove()
    axes.set_ylim(low, high)
    return near


def _legend(figure: Any, lines: Lines) -> None:
    labels = [short(label, _LABEL_CHARS) for label in lines]
    columns = max(1, min(len(labels), 130 // (max(map(len, labels), default=0) + 6)))
    figure.set_figheight(figure.get_figheight() + 0.2 * (len(labels) // columns))
    figure.legend(lines.values(), labels, loc="outside lower center", ncols=columns)


def _band(runs: Sequence[SeedRun], axis: Axis, figure: str) -> tuple[np.ndarray, np.ndarray]:
    """Places that all of the runs have reached, and each run's value at those."""
    curves = []
    for run in runs:
        x, y = axis.places(run), column(run.steps, figure)
        if (known := np.isfinite(y)).any():
            curves.append((x[known], y[known] if figure.startswith("eval_") else smoothed(y[known])))
    if not curves:
        return np.empty(0), np.empty(0)
    first, last = max(x[0] for x, _ in curves), min(x[-1] for x, _ in curves)
    count = min(max(len(x) for x, _ in curves), _MAX_POINTS)
    places = np.linspace(first, last, count) if first < last else np.array([(first + last) / 2])
    return places, np.array([np.interp(places, x, y) for x, y in curves])
