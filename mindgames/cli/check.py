"""`mindgames check`."""

from typing import Annotated

import typer

from mindgames.cli._shared import GameName, GameOptions, parse_options


def command(
    game: GameName,
    options: GameOptions = None,
    deals: Annotated[int, typer.Option(min=2, max=100_000, help="Deals on which rewards are compared")] = 100,
    max_prompt_chars: Annotated[int, typer.Option(min=1, help="The longest prompt that passes")] = 12_000,
) -> None:
    """Test a game's contract: termination, determinism, moves, tools, prompts, leaks, forfeits and lazy play."""
    from mindgames.evaluation.check import Checker

    failed = False
    for finding in Checker(game, parse_options(options), deals, max_prompt_chars).findings():
        print(f"{finding.status:<5} {finding.check:<14} {finding.detail}", flush=True)
        failed |= finding.status == "FAIL"
    raise typer.Exit(int(failed))
