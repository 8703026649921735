"""`mindgames eval`. Its other options are the fields of `JobOptions`."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from mindgames.cli._shared import GameOptions, OptionalGame, lend_options, parse_options, print_notes, typed
from mindgames.evaluation.options import JobOptions

if TYPE_CHECKING:
    from mindgames.evaluation.job import Job
    from mindgames.evaluation.progress import Progress

_SAMPLING = {"temperature": 1.0, "top_p": 1.0}  # sent unasked, so that no server's own default decides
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
    from mindgames.evaluation.job import describe

    job = job_of(context, seats_others=True)
    if dry_run:
        print(describe(job))
        return
    _run(job)
    if export_rollouts:
        from mindgames.reports import rollouts

        rollouts.export_rollouts(job.out, export_rollouts)


def job_of(context: typer.Context, *, seats_others: bool = False, **changes: Any) -> "Job":
    """`seats_others` lets a trained model meet the opponents of its run."""
    from mindgames.cli._trained import as_trained
    from mindgames.core import Deal, Sampling
    from mindgames.core.errors import validate
    from mindgames.evaluation.job import Job
    from mindgames.games.libraries import without_rules
    from mindgames.games.tetris.tools import MAX_CALLS
    from mindgames.runtime.environment import load_env_file

    load_env_file()
    given = typed(context) | changes
    given["options"] = ({"tool_calls": MAX_CALLS} if given.get("tools") else {}) | parse_options(given.get("options"))
    given, notes = as_trained(given, seats_others)
    print_notes(notes)
    given["extra_body"] = _json_object(given.get("extra_body", "{}"))
    if "reasoning_effort" in given:
        given["extra_body"]["reasoning_effort"] = given["reasoning_effort"].lower()
    asked_optional = [name.lower().replace("-", "_") for name in given.get("optional", ())]
    given = _SAMPLING | given | {"optional": asked_optional + [name for name in _SAMPLING if name not in given]}
    name = context.command.name if context.parent and context.command.name else "eval"
    given["sampling"] = validate(Sampling, {k: v for k, v in given.items() if k in Sampling.model_fields}, name)
    job = validate(Job, {k: v for k, v in given.items() if k in Job.model_fields}, name)
    deals = job.rows or ([Deal(job.game)] if job.game else [])
    print_notes(without_rules(Deal(deal.game, options=deal.options | job.options) for deal in deals))
    return job


def _json_object(text: str) -> dict[str, Any]:
    from mindgames.core import InputError

    advice = """write one JSON object, such as '{"provider": {"only": ["deepinfra"]}}'"""
    try:
        value = json.loads(text)
        json.dumps(value, allow_nan=False)
    except (ValueError, RecursionError) as error:
        raise InputError(f"--extra-body is not JSON ({error}); {advice}") from None
    if not isinstance(value, dict):
        raise InputError(f"--extra-body: {advice}")
    return value


def _run(job: "Job") -> None:
    from mindgames.evaluation.display import summary_lines
    from mindgames.evaluation.job import run_job
    from mindgames.evaluation.progress import Progress
    from mindgames.evaluation.run import Unfinished

    progress = Progress()
    try:
        with shown(progress, live="human" not in job.kinds) as say:
            summary = run_job(job, progress, say)
    except Unfinished as unfinished:
        print_notes(unfinished.summary.notes)
        if unfinished.summary.episodes:
            print(summary_lines(unfinished.summary), end="\n\n", flush=True)
        raise
    print_notes(summary.notes)
    print(f"{summary_lines(summary)}\n\nThe episodes and summary.json are in {job.out}")


@contextmanager
def shown(progress: "Progress", live: bool = True) -> Iterator[Callable[[str], None]]:
    """Show progress until the block ends or Ctrl-C is pressed. It yields the way to print a line meanwhile."""
    from rich.console import Console

    from mindgames.evaluation.display import watching

    console = Console(stderr=True, markup=False, emoji=False, highlight=False)
    try:
        with watching(progress, console) if live else nullcontext():
            yield lambda line: console.print(line, soft_wrap=True)
    except KeyboardInterrupt:
        console.print(f"Stopped with {progress.finished:,} episodes finished. The same command continues.")
        raise typer.Exit(130) from None


lend_options(JobOptions, command)
