"""The plots of single runs, evaluations and tournaments."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from mindgames.evaluation.stats import Interval
from mindgames.evaluation.summary import Summary
from mindgames.evaluation.tournament.standings import Standings
from mindgames.reports.analysis import Analysis, Slice
from mindgames.reports.canvas import COLORS, GREY, canvas, column, draw_baselines, short, smoothed, whole_ticks
from mindgames.reports.sources import natural_key
from mindgames.rl.record import read_steps

_MAX_POINTS = 2000
_MAX_LABELLED_PLAYERS = 24


def plot_grouped_bars(
    series: Mapping[str, Mapping[str, Interval]], file: Path, *, xlabel: str, ylabel: str, percent: bool = False
) -> None:
    """Bars with intervals: `series[run][group]`. Each run has a colour, and each group a place on the x axis."""
    groups = sorted({group for bars in series.values() for group in bars}, key=natural_key)
    width = 0.8 / max(len(series), 1)
    with canvas(file, 1, min(16, max(7, 2.5 + len(groups) * (0.2 + 0.22 * len(series))))) as (axes,):
        handles = []
        for index, (bars, color) in enumerate(zip(series.values(), cycle(COLORS))):
            places = [groups.index(group) - 0.4 + (index + 0.5) * width for group in bars]
            means, errors = _bars(bars.values())
            handles.append(axes.bar(places, means, width * 0.92, yerr=errors, color=color, error_kw={"lw": 1}))
        labels = [short(group) for group in groups]
        crowded = sum(map(len, labels)) > 60
        axes.set_xticks(range(len(groups)), labels, rotation=35 * crowded, ha="right" if crowded else "center")
        axes.set(xlabel=short(xlabel), title=ylabel)
        axes.grid(axis="x", visible=False)
        axes.legend(handles, map(short, series), loc="upper left", bbox_to_anchor=(1, 1))
        if percent:
            axes.yaxis.set_major_formatter(PercentFormatter(1))


def plot_overview(runs: Mapping[str, Summary | Slice], baselines: Mapping[str, Summary], file: Path) -> None:
    rows = [*runs.items(), *baselines.items()]
    colors = [color for _, color in zip(runs, cycle(COLORS))] + [GREY] * len(baselines)
    with canvas(file, 3, 10, 1.0 + 0.34 * len(rows)) as panels:
        for axes, name in zip(panels, ("score", "success", "reward"), strict=True):
            means, errors = _bars(getattr(summary, name) for _, summary in rows)
            axes.barh(range(len(rows)), means, 0.66, xerr=errors, color=colors, error_kw={"lw": 1})
            for row in np.flatnonzero(np.isnan(means)):  # a missing bar would be read as 0
                axes.text(0.02, row, "n/a", color=GREY, va="center", transform=axes.get_yaxis_transform())
            if np.isnan(means).all():
                axes.set_xticks([])
            axes.set(title=name.capitalize(), yticks=[], ylim=(len(rows) - 0.5, -0.5))
        panels[0].set_yticks(range(len(rows)), [short(name) for name, _ in rows])
        panels[1].set_xlim(left=0)
        panels[1].xaxis.set_major_formatter(PercentFormatter(1))


def plot_tournament(standings: Standings, file: Path) -> None:
    """Each player's figures beside the matrix of pairs. Players keep their order, so checkpoints read as a curve."""
    players, labels = standings.players, [short(player.label) for player in standings.players]
    if standings.competitive:
        series = {"all games": [player.rating for player in players]}
        if any(pair.forfeits or pair.out_of_context for pair in standings.pairs):
            series["without forfeits"] = [player.rating_without_forfeits for player in players]
    else:
        series = {"with itself": [player.with_itself for player in players]}
        series["with strangers"] = [player.with_strangers for player in players]
    side, margin = min(max(0.42 * len(players), 2.0), 12), 0.07 * max(map(len, labels))
    with canvas(file, 2, 4.6 + margin + 2 * side, 1.0 + 0.6 * margin + side) as (figures, matrix):
        for index, ((label, intervals), color) in enumerate(zip(series.items(), COLORS, strict=False)):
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
        for y, x in np.argwhere(np.isfinite(values)):
            value = values[y, x]
            ink = "white" if np.mean(image.cmap(image.norm(value))[:3]) < 0.55 else "black"
            text = f"{value:.0%}" if competitive else f"{value:.3g}"
            axes.text(x, y, text, color=ink, ha="center", va="center", fontsize=8)
    axes.set(
        title="The row's share against the column" if competitive else "The row's score with the column", yticks=[]
    )
    axes.grid(visible=False)
    axes.spines[:].set_visible(False)


def plot_rewards(analysis: Analysis, file: Path, run_number: int) -> None:
    """The distribution of rewards, and reward against turns and, where they were counted, tokens."""
    rewards, color = analysis.column("reward"), COLORS[run_number % len(COLORS)]
    against = {"turns": "Turns"} | ({"tokens": "Reply tokens"} if np.isfinite(analysis.column("tokens")).any() else {})
    with canvas(file, 1 + len(against), 10, 3) as (histogram, *scatters):
        histogram.hist(rewards[np.isfinite(rewards)], _bins(rewards[np.isfinite(rewards)]), color=color, rwidth=0.9)
        histogram.set(title="Reward distribution", xlabel="Reward", ylabel="Episodes")
        histogram.yaxis.set_major_locator(whole_ticks())
        for axes, (name, label) in zip(scatters, against.items(), strict=True):
            points, counts = np.unique(np.c_[analysis.column(name), rewards], axis=0, return_counts=True)
            shown = slice(None, None, math.ceil(len(points) / _MAX_POINTS))
            areas = 10 + 150 * (counts - 1) / max(counts.max(), 10)  # episodes that coincide make one larger dot
            axes.scatter(points[shown, 0], points[shown, 1], s=areas[shown], color=color, alpha=0.55, linewidths=0)
            axes.set(title=f"Reward against {label.lower()}", xlabel=label, ylabel="Reward")
            axes.xaxis.set_major_locator(whole_ticks())


def _bins(values: np.ndarray) -> Any:
    """One bar for each whole number where rewards are a few of those, since other edges would make false gaps."""
    if len(values) and np.ptp(values) <= 60 and (values == values.round()).all():
        return np.arange(values.min() - 0.5, values.max() + 1)
    return 30


def plot_learning_curve(metrics_file: Path, file: Path, baselines: Mapping[str, Summary] | None = None) -> None:
    """Score and success at each training step and on held-out deals, with a line for each baseline."""
    steps = read_steps(metrics_file)
    exploitability = _series(steps, "eval_exploitability")
    with canvas(file, 2 + bool(exploitability.size), 10) as panels:
        if exploitability.size:
            panels[0].plot(*exploitability, "o-", color=COLORS[1], markersize=4)
            panels.pop(0).set(title="Exploitability", xlabel="Step", ylim=(0, None))
        for axes, name in zip(panels, ("score", "success"), strict=True):
            _curve(axes, steps, name, COLORS[0], "training")
            if (held_out := _series(steps, f"eval_{name}")).size:
                axes.plot(*held_out, "o", color=COLORS[1], markersize=4, label="held-out")
            draw_baselines(axes, baselines or {}, name)
            axes.set_title(name.capitalize())
        panels[1].yaxis.set_major_formatter(PercentFormatter(1))
        panels[1].legend(loc="upper left", bbox_to_anchor=(1, 1))


def plot_health(metrics_file: Path, file: Path) -> None:
    steps = read_steps(metrics_file)
    shares = {"tied_groups": "tied groups", "invalid_rate": "invalid replies", "truncated_rate": "truncated episodes"}
    times = {"rollout_seconds": "rollout", "train_seconds": "training"}
    contents = {"Lost signal": shares, "Sampler/trainer log-prob gap": {"logprob_gap": ""}, "Seconds a step": times}
    with canvas(file, 3, 10, 3.2) as panels:
        for axes, (title, curves) in zip(panels, contents.items(), strict=True):
            for (name, label), color in zip(curves.items(), COLORS, strict=False):
                _curve(axes, steps, name, color, label)
            axes.set_title(title)
            axes.set_ylim(bottom=0)
            if len(curves) > 1:
                axes.legend()
        panels[0].yaxis.set_major_formatter(PercentFormatter(1))


def _series(steps: Sequence[Mapping[str, Any]], name: str) -> np.ndarray:
    points = np.array([column(steps, "step"), column(steps, name)])
    return points[:, ~np.isnan(points[1])]


def _curve(axes: Axes, steps: Sequence[Mapping[str, Any]], name: str, color: str, label: str) -> None:
    """Each step's value, faintly, under a centred moving average."""
    x, y = _series(steps, name)
    axes.plot(x, y, color=color, alpha=0.25, linewidth=0.8)
    axes.plot(x, smoothed(y), color=color, linewidth=1.8, label=label, marker="." if len(y) < 10 else "")
    axes.set_xlabel("Step")
    axes.xaxis.set_major_locator(whole_ticks())


def _bars(intervals: Iterable[Interval]) -> tuple[list[float], list[list[float]]]:
    mean, low, high = np.array([(each.mean, each.low, each.high) for each in intervals]).reshape(-1, 3).T
    return mean.tolist(), np.nan_to_num([mean - low, high - mean], posinf=0).clip(min=0).tolist()
