"""A report's figures and plots, as one W&B run."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple
from pathlib import Path

from mindgames.core.errors import MindgamesError, require
from mindgames.evaluation.summary import Summary
from mindgames.publishing.wandb_run import start_run

_FIGURES = ("score", "success", "reward", "turns", "invalid_rate", "truncated_rate")


def log_report(out: Path, summaries: Mapping[str, Summary], pictures: Sequence[Path]) -> None:
    require("wandb", "train")
    import wandb

    columns = ["run", "episodes", *(figure + part for figure in _FIGURES for part in ("", "_low", "_high"))]
    rows = [
        [name, summary.episodes, *(value for figure in _FIGURES for value in astuple(getattr(summary, figure)))]
        for name, summary in summaries.items()
    ]
    try:
        with start_run(out, "report") as run:
            images = {f"plots/{picture.stem}": wandb.Image(str(picture)) for picture in pictures}
            run.log({"results": wandb.Table(columns=columns, data=rows), **images})
            for name, summary in summaries.items():
                figures = {figure: getattr(summary, figure) for figure in _FIGURES} | summary.metrics
                run.summary.update({f"{name}/{figure}": interval.mean for figure, interval in figures.items()})
    except wandb.Error as error:
        raise MindgamesError(f"the report is in {out}, but W&B did not take it: {error}") from None
