"""`mindgames check`."""

from pathlib import Path
from typing import Annotated

import typer

from mindgames.cli._shared import GameName, GameOptions, parse_options, print_notes

_DEALS_HELP = "How many deals rewards are compared on  [default: 100, or 12 for an environment]"


def command(
    game: GameName,
    options: GameOptions = None,
    deals: Annotated[int | None, typer.Option(min=2, max=100_000, help=_DEALS_HELP)] = None,
    max_prompt_chars: Annotated[int, typer.Option(min=1, help="The longest prompt that passes")] = 12_000,
    dataset: Annotated[
        Path | None, typer.Option(metavar="FILE", help="An environment's dataset; a few of its rows are played")
    ] = None,
) -> None:
    """Test a game before a model plays it.

    The checks cover termination, determinism, moves, tools, prompts, leaks, forfeits and lazy play.
    """
    from mindgames.evaluation.check.environment import findings

    failed = False
    for finding in findings(game, parse_options(options), deals, max_prompt_chars, dataset, lambda x: print_notes([x])):
        print(f"{finding.status:<5} {finding.check:<14} {finding.detail}", flush=True)
        failed |= finding.status == "FAIL"
    raise typer.Exit(int(failed))
