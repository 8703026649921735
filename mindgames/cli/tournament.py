"""`mindgames tournament`. All the options but those below are `mindgames eval`'s."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from mindgames.cli import eval as eval_command
from mindgames.cli._shared import lend_options

_FOR_EVAL_ALONE = ("baselines", "tools", "export_rollouts", "rotate_seats")


class _RateBy(StrEnum):
    WINS = "wins"
    SCORE = "score"


def command(
    context: typer.Context,
    *,
    policy: Annotated[
        list[str],
        Option(metavar="SPEC", help="A player: bot:NAME, openai:MODEL or hf:MODEL; or a training folder's checkpoints"),
    ],
    out: Annotated[Path, Option(metavar="DIR", help="The tournament's folder. The same command resumes it")],
    episodes: Annotated[
        int | None, Option("--episodes", "--limit", help="Deals for each seating  [default: 100, or every row]")
    ] = None,
    rate_by: Annotated[
        _RateBy | None,
        Option(case_sensitive=False, help="Rate by wins or by margins  [default: score, if wins differ in size]"),
    ] = None,
    **of_eval: Any,
) -> None:
    """Play several policies against each other, and rate them.

    Every pair plays the same deals in every seating.
    """
    from mindgames.cli._jobs import job_of, play_and_print
    from mindgames.evaluation.tournament.play import Tournament

    tournament = Tournament(job_of(context), rate_by.value if rate_by else None)
    if of_eval["dry_run"]:
        print(tournament.describe())
    else:
        play_and_print(tournament.play, f"The games and tournament.json are in {out}", live=True, shows_score=False)


lend_options(eval_command.command, command, but=_FOR_EVAL_ALONE)
