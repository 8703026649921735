"""A report's figures and plots, as one W&B run."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import astuple
from pathlib import Path

from mindgames.core.errors import MindgamesError, require
from mindgames.evaluation.summary import Summary
from mindgames.publishing.wandb_run import start_run
from mindgames.reports.analysis import UNKNOWN, Slice
from mindgames.terminal import plain

_FIGURES = ("score", "success", "reward", "turns", "invalid_rate", "truncated_rate")


def log_report(out: Path, summaries: Mapping[str, Summary | Slice], pictures: Sequence[Path]) -> None:
    require("wandb", "train")
    import wandb

    columns = ["run", "episodes", *(figure + part for figure in _FIGURES for part in ("", "_low", "_high"))]
    rows, means = [], dict[str, float]()
    for name, summary in summaries.items():
        figures = {figure: getattr(summary, figure, UNKNOWN) for figure in _FIGURES}
        rows.append([plain(name), summary.episodes, *(value for each in figures.values() for value in astuple(each))])
        figures |= getattr(summary, "metrics", {})
        means |= {plain(f"{name}/{figure}"): each.mean for figure, each in figures.items() if not math.isnan(each.mean)}
    try:
        with start_run(out, "report") as run:
            images = {f"plots/{picture.stem}": wandb.Image(str(picture)) for picture in pictures}
            run.log({"results": wandb.Table(columns=columns, data=rows), **images})
            run.summary.update(means)
    except wandb.Error as error:
        raise MindgamesError(f"the report is in {out}, but W&B did not take it: {error}") from None
