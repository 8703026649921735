"""`mindgames eval`. Its other options are the fields of `JobOptions`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from mindgames.cli._shared import GameOptions, OptionalGame, lend_options
from mindgames.evaluation.options import JobOptions

_RECIPE_HELP = (
    "Play this recipe's held-out deals. hf:USER/NAME takes the recipe of a model on the Hub,"
    " and `none` ignores the recipe in a policy's training folder"
)
_UNLESS_REFUSED = "[default: 1, left out if the endpoint refuses it]"


def command(
    context: typer.Context,
    game: OptionalGame = None,
    options: GameOptions = None,
    *,
    temperature: Annotated[float | None, Option(help=f"0 takes the likeliest token  {_UNLESS_REFUSED}")] = None,
    top_p: Annotated[float | None, Option(help=f"Nucleus sampling  {_UNLESS_REFUSED}")] = None,
    top_k: Annotated[
        int | None, Option(help="Sample from so many of the likeliest tokens. Some APIs refuse it")
    ] = None,
    max_tokens: Annotated[int | None, Option(help="The longest reply, reasoning included")] = None,
    stop: Annotated[list[str] | None, Option(metavar="TEXT", help="A text that ends a reply; repeatable")] = None,
    thinking: Annotated[
        bool | None, Option("--thinking/--no-thinking", help="Turn a model's thinking on or off")
    ] = None,
    optional: Annotated[
        list[str] | None, Option(metavar="NAME", help="A setting, such as top_k, to leave out if it is refused")
    ] = None,
    reasoning_effort: Annotated[str | None, Option(metavar="LEVEL", help="Such as low, medium or high")] = None,
    extra_body: Annotated[
        str | None, Option(metavar="JSON", help="Extra request fields; a null removes that field")
    ] = None,
    recipe: Annotated[str | None, Option(metavar="FILE", help=_RECIPE_HELP)] = None,
    tools: Annotated[bool, Option("--tools", help="Tetris: move by tool calls")] = False,
    export_rollouts: Annotated[Path | None, Option(metavar="FILE", help="Also write NeMo Gym rollouts")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Check the options and say what would be played")] = False,
    **of_job: Any,
) -> None:
    """Measure a model on a game.

    Any policy can take any seat. The score comes with its interval and the bots' baselines.
    """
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
