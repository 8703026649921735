"""The arithmetic experiment's results by difficulty: a chart, a report and a table."""

import csv
import io
from collections import defaultdict
from statistics import fmean
from typing import NamedTuple

from mindgames.core import Episode, read_episodes
from mindgames.core.files import write_whole
from mindgames.evaluation.stats import Interval, rate_difference, rate_interval
from mindgames.reports.markdown import code, table
from mindgames.reports.plots import plot_grouped_bars
from mindgames.runs.folder import TrainingFolder
from mindgames.runs.recipe import Recipe

REPORT_FILE, CHART_FILE, TABLE_FILE = "report.md", "accuracy_by_difficulty.png", "results.csv"
_ERRORS = ("parse_error", "modulo_sign_error", "arithmetic_error")


class _Level(NamedTuple):
    """The episodes of one difficulty, or of all, in the same order before and after."""

    baseline: list[Episode]
    trained: list[Episode]

    def gain(self) -> Interval:
        return rate_difference([b.success - a.success for a, b in zip(self.baseline, self.trained, strict=True)])


def write_report(folder: TrainingFolder, recipe: Recipe) -> str:
    """Write the three files, and return the accuracy table with what it shows."""
    before, after = (sorted(read_episodes(stage), key=lambda e: e.seed) for stage in (folder.before, folder.after))
    levels: dict[str, _Level] = defaultdict(lambda: _Level([], []))
    for old, new in zip(before, after, strict=True):
        level = levels[str(old.options["difficulty"])]
        level.baseline.append(old)
        level.trained.append(new)
    bars = {
        "baseline": {name: _accuracy(level.baseline) for name, level in levels.items()},
        "trained": {name: _accuracy(level.trained) for name, level in levels.items()},
        "always 0": {name: _always_zero(level.baseline) for name, level in levels.items()},
    }
    plot_grouped_bars(bars, folder.path / CHART_FILE, xlabel="Difficulty", ylabel="Accuracy", percent=True)

    levels["macro"] = overall = _Level(before, after)  # the sets are of one size, so pooling them weighs each alike
    figures = [_figures(name, stage, run) for name, level in levels.items() for stage, run in level._asdict().items()]
    text = io.StringIO()
    writer = csv.DictWriter(text, list(figures[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(figures)
    write_whole(folder.path / TABLE_FILE, text.getvalue())

    accuracy = f"{_accuracy_table(levels)}\n\n{_verdict(overall)}"
    errors = [[f"{row[key]}" for key in ("difficulty", "model", "parse_rate", *_ERRORS)] for row in figures]
    parts = [
        "# The arithmetic experiment",
        _method(recipe, len(before)),
        "## Accuracy",
        "Means with 95% intervals. The gain is paired by question.",
        accuracy,
        f"![Accuracy by difficulty]({CHART_FILE})",
        "## Errors",
        "Parse: no integer was read. Modulo or sign: wrong, and outside 0 to M-1. Arithmetic: wrong, and inside it.",
        table(["Difficulty", "Model", "Parse rate", "Parse", "Modulo or sign", "Arithmetic"], errors),
        "## Training",
        f"![Learning curve]({folder.curve.name})",
    ]
    write_whole(folder.path / REPORT_FILE, "\n\n".join(parts) + "\n")
    return accuracy


def _accuracy(episodes: list[Episode]) -> Interval:
    return rate_interval([episode.success for episode in episodes])


def _always_zero(episodes: list[Episode]) -> Interval:
    return rate_interval([episode.state["answer"] == 0 for episode in episodes])


def _figures(difficulty: str, stage: str, episodes: list[Episode]) -> dict[str, object]:
    accuracy = _accuracy(episodes)
    errors = {name: int(sum(episode.metrics[name] for episode in episodes)) for name in _ERRORS}
    rates = {"accuracy": accuracy.mean, "low": accuracy.low, "high": accuracy.high}
    rates["parse_rate"] = 1 - errors["parse_error"] / len(episodes)
    rounded = {name: round(rate, 4) for name, rate in rates.items()}
    return {"difficulty": difficulty, "model": stage, "questions": len(episodes), **rounded, **errors}


def _accuracy_table(levels: dict[str, _Level]) -> str:
    rows = []
    for name, level in levels.items():
        zero, chance = _always_zero(level.baseline).mean, fmean(1 / each.state["modulus"] for each in level.baseline)
        accuracies = (f"{_accuracy(episodes):.1%}" for episodes in level)
        rows.append([name, *accuracies, f"{level.gain():+.1%}", f"{zero:.1%}", f"{chance:.1%}"])
    return table(["Difficulty", "Baseline", "Trained", "Gain", "Always 0", "Chance"], rows)


def _verdict(overall: _Level) -> str:
    gain = overall.gain()
    change = "raised accuracy" if gain.low > 0 else "lowered accuracy" if gain.high < 0 else "made no clear change"
    lead = rate_difference([episode.success - (episode.state["answer"] == 0) for episode in overall.trained])
    standing = "beats" if lead.low > 0 else "does not clearly beat"
    return f"GRPO {change}. The trained model {standing} always answering 0."


def _method(recipe: Recipe, questions: int) -> str:
    warm = recipe.warm_start.steps
    start = f", after {warm} steps of warm start on questions of its own" if warm else ""
    return (
        f"The baseline is the model {code(recipe.model)}{start}. The trained model is that one after {recipe.steps}"
        f" steps of GRPO, each of {recipe.groups_per_step} questions with {recipe.group_size} replies, at a learning"
        f" rate of {recipe.learning_rate:g}. Both answered the same {questions:,} questions, none of which is in the"
        " train set. `recipe.yaml` has every setting."
    )
