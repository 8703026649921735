"""`mindgames compare`."""

from pathlib import Path
from typing import Annotated

import typer


def command(
    a: Annotated[Path, typer.Argument(help="An evaluation's folder, or a training folder: its before and after")],
    b: Annotated[Path | None, typer.Argument(help="The evaluation to set against A")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures as JSON")] = False,
) -> None:
    """Pair two evaluations by deal, and give B less A with its interval."""
    from mindgames.core import InputError
    from mindgames.evaluation import compare, display

    if b is None:
        if not (a / "eval" / "after").is_dir():
            raise InputError(f"{a} holds no eval/after; name two evaluations, or one finished training folder")
        a, b = a / "eval" / "before", a / "eval" / "after"
    comparison = compare.compare(a, b)
    print(comparison.model_dump_json(indent=2) if as_json else display.comparison_lines(comparison, str(a), str(b)))
