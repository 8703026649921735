"""`mindgames report`."""

from pathlib import Path
from typing import Annotated

import typer


def command(
    runs: Annotated[list[Path], typer.Argument(help="Runs' folders, a sweep's, episode files or NeMo Gym's rollouts")],
    out: Annotated[
        Path | None, typer.Option(help="The folder to write. Default: report/, inside the run's folder if there is one")
    ] = None,
    wandb: Annotated[bool, typer.Option("--wandb", help="Also log the figures and plots to W&B")] = False,
) -> None:
    """Write Markdown, plots and tables about runs.

    Runs that differ only by seed are grouped.
    """
    from mindgames.publishing.report import log_report
    from mindgames.reports.document import write_report
    from mindgames.reports.sources import home_of

    print(f"Wrote {write_report(runs, out or home_of(runs) / 'report', log_report if wandb else None)}")
