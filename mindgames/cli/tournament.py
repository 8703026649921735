"""`mindgames tournament`. All the options but those below are `mindgames eval`'s."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from mindgames.cli import eval as eval_command
from mindgames.cli._shared import lend_options, print_notes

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
        int | None, Option("--episodes", "--limit", help="Deals that each seating plays [100, or every row]")
    ] = None,
    rate_by: Annotated[
        _RateBy | None,
        Option(case_sensitive=False, help="Count who won, or by how much [by how much, where wins differ in size]"),
    ] = None,
    **of_eval: Any,
) -> None:
    """Play every pair of players on the same deals in every seating, and rate them."""
    from mindgames.evaluation.display import standings_lines
    from mindgames.evaluation.progress import Progress
    from mindgames.evaluation.tournament.play import Tournament, UnfinishedTournament

    tournament = Tournament(eval_command.job_of(context), rate_by.value if rate_by else None)
    if of_eval["dry_run"]:
        print(tournament.describe())
        return
    progress = Progress(shows_score=False)
    try:
        with eval_command.shown(progress) as say:
            standings = tournament.play(progress, say)
    except UnfinishedTournament as unfinished:
        print_notes(unfinished.standings.notes)
        if unfinished.standings.pairs:
            print(standings_lines(unfinished.standings), end="\n\n", flush=True)
        raise
    print_notes(standings.notes)
    print(f"{standings_lines(standings)}\n\nThe games and tournament.json are in {out}")


lend_options(eval_command.command, command, but=_FOR_EVAL_ALONE)
