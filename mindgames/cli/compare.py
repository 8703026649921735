"""`mindgames compare`."""

from pathlib import Path
from typing import Annotated

import typer


def command(
    a: Annotated[Path, typer.Argument(help="An evaluation's folder, or a training folder")],
    b: Annotated[
        Path | None, typer.Argument(help="A second folder. Leave it out to compare A before and after training")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures as JSON")] = False,
) -> None:
    """Compare two evaluations on the same deals.

    The result is B minus A, with its interval. A training folder stands for its evaluation after training.
    """
    from mindgames.core import InputError
    from mindgames.evaluation import compare, display
    from mindgames.runs.folder import STAGES, is_training_folder

    for folder in (a, b) if b else (a,):
        if (b is None or is_training_folder(folder)) and not (folder / STAGES["after"]).is_dir():
            raise InputError(f"{folder} holds no eval/after; name evaluations, or training folders that have finished")
    if b is None:
        a, b = a / STAGES["before"], a
    a, b = (each / STAGES["after"] if is_training_folder(each) else each for each in (a, b))
    comparison = compare.compare(a, b)
    print(comparison.model_dump_json(indent=2) if as_json else display.comparison_lines(comparison, str(a), str(b)))
