"""`mindgames eval`. Its other options are the fields of `JobOptions`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from mindgames.cli._shared import GameOptions, OptionalGame, lend_options
from mindgames.evaluation.options import JobOptions

_RECIPE_HELP = "Play a recipe's held-out deals; hf:USER/NAME is a model's; `none` ignores a training folder's"


def command(
    context: typer.Context,
    game: OptionalGame = None,
    options: GameOptions = None,
    *,
    temperature: Annotated[float | None, Option(help="[1, unless the endpoint refuses that]")] = None,
    top_p: Annotated[float | None, Option(help="[1, likewise]")] = None,
    top_k: Annotated[int | None, Option(help="Not every API takes it")] = None,
    max_tokens: Annotated[int | None, Option(help="For one reply, reasoning included")] = None,
    stop: Annotated[list[str] | None, Option(metavar="TEXT", help="Ends a reply; repeatable")] = None,
    thinking: Annotated[bool | None, Option("--thinking/--no-thinking", help="For models that can do either")] = None,
    optional: Annotated[
        list[str] | None, Option(metavar="NAME", help="A setting, such as top_k, to leave out if it is refused")
    ] = None,
    reasoning_effort: Annotated[str | None, Option(metavar="LEVEL", help="Such as low, medium or high")] = None,
    extra_body: Annotated[str | None, Option(metavar="JSON", help="Further request fields; null drops one")] = None,
    recipe: Annotated[str | None, Option(metavar="FILE", help=_RECIPE_HELP)] = None,
    tools: Annotated[bool, Option("--tools", help="Tetris: move by tool calls")] = False,
    export_rollouts: Annotated[Path | None, Option(metavar="FILE", help="Also write NeMo Gym rollouts")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Check the options and say what would be played")] = False,
    **of_job: Any,
) -> None:
    """Play a game with any policy in any seat, and report the score with its interval and baselines."""
    from mindgames.cli._jobs import job_of, play_and_print
    from mindgames.evaluation.job import describe, run_job
    from mindgames.reports import rollouts

    job = job_of(context, seats_others=True)
    if dry_run:
        print(describe(job))
        return
    whereabouts = f"The episodes and summary.json are in {job.out}"
    play_and_print(partial(run_job, job), whereabouts, live=not job.has_human, shows_score=True)
    if export_rollouts:
        rollouts.export_rollouts(job.out, export_rollouts)


lend_options(JobOptions, command)
