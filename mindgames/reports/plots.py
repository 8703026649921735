"""The plots. None touches pyplot, so none needs a display or disturbs a caller's figures."""

import math
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from mindgames.core.files import drafting
from mindgames.evaluation.stats import Interval
from mindgames.evaluation.summary import Summary
from mindgames.evaluation.tournament.standings import Standings
from mindgames.reports.analysis import Analysis, Slice
from mindgames.reports.sources import read_steps
from mindgames.terminal import plain

_COLORS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#6a3d9a", "#8c6d31")  # mostly Okabe-Ito
_GREY = "#8a919c"
_MAX_POINTS = 2000
_MAX_LABELLED_PLAYERS = 24
_STYLE: Any = {
    "text.parse_math": False,  # a `$` in a name is a dollar sign
    "text.usetex": False,
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": _GREY,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#eceef1",
    "legend.frameon": False,
}


@contextmanager
def _panels(png: Path, columns: int, width: float, height: float = 3.4) -> Iterator[list[Axes]]:
    with rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the tables carry such names in full
        figure = Figure(figsize=(width, height), layout="constrained")
        yield list(figure.subplots(1, columns, squeeze=False)[0])
        with drafting(png) as draft:
            figure.savefig(draft, dpi=130, format=png.suffix[1:] or "png")


def plot_grouped_bars(
    series: Mapping[str, Mapping[str, Interval]], png: Path, *, xlabel: str, ylabel: str, percent: bool = False
) -> None:
    """Bars with intervals: `series[run][group]`. Each run has a colour, and each group a place on the x axis."""
    groups = natural_order({group for bars in series.values() for group in bars})
    width = 0.8 / max(len(series), 1)
    with _panels(png, 1, min(16, max(7, 2.5 + len(groups) * (0.2 + 0.22 * len(series))))) as (axes,):
        handles = []
        for index, (bars, color) in enumerate(zip(series.values(), cycle(_COLORS))):
            places = [groups.index(group) - 0.4 + (index + 0.5) * width for group in bars]
            means, errors = _bars(bars.values())
            handles.append(axes.bar(places, means, width * 0.92, yerr=errors, color=color, error_kw={"lw": 1}))
        labels = [_short(group) for group in groups]
        crowded = sum(map(len, labels)) > 60
        axes.set_xticks(range(len(groups)), labels, rotation=35 * crowded, ha="right" if crowded else "center")
        axes.set(xlabel=_short(xlabel), title=ylabel)
        axes.grid(axis="x", visible=False)
        axes.legend(handles, map(_short, series), loc="upper left", bbox_to_anchor=(1, 1))
        if percent:
            axes.yaxis.set_major_formatter(PercentFormatter(1))


def plot_overview(runs: Mapping[str, Summary | Slice], baselines: Mapping[str, Summary], png: Path) -> None:
    rows = [*runs.items(), *baselines.items()]
    colors = [color for _, color in zip(runs, cycle(_COLORS))] + [_GREY] * len(baselines)
    with _panels(png, 3, 10, 1.0 + 0.34 * len(rows)) as panels:
        for axes, name in zip(panels, ("score", "success", "reward"), strict=True):
            means, errors = _bars(getattr(summary, name) for _, summary in rows)
            axes.barh(range(len(rows)), means, 0.66, xerr=errors, color=colors, error_kw={"lw": 1})
            for row in np.flatnonzero(np.isnan(means)):  # a missing bar would be read as 0
                axes.text(0.02, row, "n/a", color=_GREY, va="center", transform=axes.get_yaxis_transform())
            if np.isnan(means).all():
                axes.set_xticks([])
            axes.set(title=name.capitalize(), yticks=[], ylim=(len(rows) - 0.5, -0.5))
        panels[0].set_yticks(range(len(rows)), [_short(name) for name, _ in rows])
        panels[1].set_xlim(left=0)
        panels[1].xaxis.set_major_formatter(PercentFormatter(1))


def plot_tournament(standings: Standings, png: Path) -> None:
    """Each player's figures beside the matrix of pairs. Players keep their order, so checkpoints read as a curve."""
    players, labels = standings.players, [_short(player.label) for player in standings.players]
    if standings.competitive:
        series = {"all games": [player.rating for player in players]}
        if any(pair.forfeits or pair.out_of_context for pair in standings.pairs):
            series["without forfeits"] = [player.rating_without_forfeits for player in players]
    else:
        series = {"with itself": [player.with_itself for player in players]}
        series["with strangers"] = [player.with_strangers for player in players]
    side, margin = min(max(0.42 * len(players), 2.0), 12), 0.07 * max(map(len, labels))
    with _panels(png, 2, 4.6 + margin + 2 * side, 1.0 + 0.6 * margin + side) as (figures, matrix):
        for index, ((label, intervals), color) in enumerate(zip(series.items(), _COLORS, strict=False)):
            means, errors = _bars(intervals)
            places = np.arange(len(players)) + 0.24 * (index - (len(series) - 1) / 2)
            figures.errorbar(means, places, xerr=errors, fmt="o", color=color, markersize=5, lw=1.4, label=label)
        figures.set(title="Rating" if standings.competitive else "Score", ylim=(len(players) - 0.5, -0.5))
        figures.set_yticks(range(len(players)), labels)
        if len(series) > 1:
            figures.legend(loc="upper center", bbox_to_anchor=(0.5, -0.3 / side), ncols=2)
        _pair_matrix(matrix, standings)
        matrix.set_xticks(range(len(players)), labels, rotation=35, ha="right", rotation_mode="anchor")


def _pair_matrix(axes: Axes, standings: Standings) -> None:
    size, competitive = len(standings.players), standings.competitive
    values = np.full((size, size), math.nan)
    for pair in standings.pairs:
        values[pair.player, pair.other] = (pair.share if competitive else pair.score).mean
    scale: Any = {"cmap": "RdBu", "vmin": 0, "vmax": 1} if competitive else {"cmap": "Blues"}
    image = axes.imshow(values, aspect="auto", **scale)
    if size > _MAX_LABELLED_PLAYERS:
        axes.figure.colorbar(image, format=PercentFormatter(1) if competitive else None)
    else:
        for row, column in np.argwhere(np.isfinite(values)):
            value = values[row, column]
            ink = "white" if np.mean(image.cmap(image.norm(value))[:3]) < 0.55 else "black"
            text = f"{value:.0%}" if competitive else f"{value:.3g}"
            axes.text(column, row, text, color=ink, ha="center", va="center", fontsize=8)
    axes.set(
        title="The row's share against the column" if competitive else "The row's score with the column", yticks=[]
    )
    axes.grid(visible=False)
    axes.spines[:].set_visible(False)


def plot_rewards(analysis: Analysis, png: Path, run_number: int) -> None:
    """The distribution of rewards, and reward against turns and, where they were counted, tokens."""
    rewards, color = analysis.column("reward"), _COLORS[run_number % len(_COLORS)]
    against = {"turns": "Turns"} | ({"tokens": "Reply tokens"} if np.isfinite(analysis.column("tokens")).any() else {})
    with _panels(png, 1 + len(against), 10, 3) as (histogram, *scatters):
        histogram.hist(rewards[np.isfinite(rewards)], _bins(rewards[np.isfinite(rewards)]), color=color, rwidth=0.9)
        histogram.set(title="Reward distribution", xlabel="Reward", ylabel="Episodes")
        histogram.yaxis.set_major_locator(_whole_ticks())
        for axes, (name, label) in zip(scatters, against.items(), strict=True):
            points, counts = np.unique(np.c_[analysis.column(name), rewards], axis=0, return_counts=True)
            shown = slice(None, None, math.ceil(len(points) / _MAX_POINTS))
            areas = 10 + 150 * (counts - 1) / max(counts.max(), 10)  # episodes that coincide make one larger dot
            axes.scatter(points[shown, 0], points[shown, 1], s=areas[shown], color=color, alpha=0.55, linewidths=0)
            axes.set(title=f"Reward against {label.lower()}", xlabel=label, ylabel="Reward")
            axes.xaxis.set_major_locator(_whole_ticks())


def _bins(values: np.ndarray) -> Any:
    """One bar for each whole number where rewards are a few of those, since other edges would make false gaps."""
    if len(values) and np.ptp(values) <= 60 and (values == values.round()).all():
        return np.arange(values.min() - 0.5, values.max() + 1)
    return 30


def plot_learning_curve(metrics_file: Path, png: Path, baselines: Mapping[str, Summary] | None = None) -> None:
    """Score and success at each training step and on held-out deals, with a line for each baseline."""
    steps = read_steps(metrics_file)
    exploitability = _series(steps, "eval_exploitability")
    with _panels(png, 2 + bool(exploitability.size), 10) as panels:
        if exploitability.size:
            panels[0].plot(*exploitability, "o-", color=_COLORS[1], markersize=4)
            panels.pop(0).set(title="Exploitability", xlabel="Step", ylim=(0, None))
        for axes, name in zip(panels, ("score", "success"), strict=True):
            _curve(axes, steps, name, _COLORS[0], "training")
            if (held_out := _series(steps, f"eval_{name}")).size:
                axes.plot(*held_out, "o", color=_COLORS[1], markersize=4, label="held-out")
            styles = cycle(("--", ":", "-.", (0, (8, 2))))
            for (bot, summary), style in zip((baselines or {}).items(), styles, strict=False):
                level = getattr(summary, name).mean
                axes.axhline(level, color=_GREY, linestyle=style, linewidth=1.1, label=_short(f"bot:{bot}"))
            axes.set_title(name.capitalize())
        panels[1].yaxis.set_major_formatter(PercentFormatter(1))
        panels[1].legend(loc="upper left", bbox_to_anchor=(1, 1))


def plot_health(metrics_file: Path, png: Path) -> None:
    steps = read_steps(metrics_file)
    shares = {"tied_groups": "tied groups", "invalid_rate": "invalid replies", "truncated_rate": "truncated episodes"}
    times = {"rollout_seconds": "rollout", "train_seconds": "training"}
    contents = {"Lost signal": shares, "Sampler/trainer log-prob gap": {"logprob_gap": ""}, "Seconds a step": times}
    with _panels(png, 3, 10, 3.2) as panels:
        for axes, (title, curves) in zip(panels, contents.items(), strict=True):
            for (name, label), color in zip(curves.items(), _COLORS, strict=False):
                _curve(axes, steps, name, color, label)
            axes.set_title(title)
            axes.set_ylim(bottom=0)
            if len(curves) > 1:
                axes.legend()
        panels[0].yaxis.set_major_formatter(PercentFormatter(1))


def _series(steps: Sequence[Mapping[str, Any]], name: str) -> np.ndarray:
    points = [(line["step"], line[name]) for line in steps if isinstance(line.get(name), int | float)]
    return np.array(points, float).reshape(-1, 2).T


def _curve(axes: Axes, steps: Sequence[Mapping[str, Any]], name: str, color: str, label: str) -> None:
    """Each step's value, faintly, under a centred moving average."""
    x, y = _series(steps, name)
    reach = len(y) // 40
    smooth = [y[max(0, index - reach) : index + reach + 1].mean() for index in range(len(y))]
    axes.plot(x, y, color=color, alpha=0.25, linewidth=0.8)
    axes.plot(x, smooth, color=color, linewidth=1.8, label=label, marker="." if len(y) < 10 else "")
    axes.set_xlabel("Step")
    axes.xaxis.set_major_locator(_whole_ticks())


def _whole_ticks() -> MaxNLocator:
    return MaxNLocator(5, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1)


def _bars(intervals: Iterable[Interval]) -> tuple[list[float], list[list[float]]]:
    mean, low, high = np.array([(each.mean, each.low, each.high) for each in intervals]).reshape(-1, 3).T
    return mean.tolist(), np.nan_to_num([mean - low, high - mean], posinf=0).clip(min=0).tolist()


def _short(label: str) -> str:
    text = "".join(character if character.isprintable() else " " for character in plain(label))
    return text if len(text) <= 36 else f"{text[:15]}…{text[-20:]}"


def natural_order(labels: Iterable[str]) -> list[str]:
    """Sorted with numbers by value, so that level 10 follows level 9."""

    def key(label: str) -> list[Any]:
        return [float(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+(?:\.\d+)?)", label))]

    return sorted(labels, key=key)
