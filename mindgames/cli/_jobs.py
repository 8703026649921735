"""What `eval`, `tournament` and `exploitability` share. They load it only when they run, so `--help` is quick."""

import json
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, TypeVar

import typer
from rich.console import Console

from mindgames.cli._shared import parse_options, print_notes, typed
from mindgames.cli._trained import as_trained
from mindgames.core import Deal, InputError, Sampling
from mindgames.core.errors import validate
from mindgames.evaluation.display import standings_lines, summary_lines, watching
from mindgames.evaluation.job import Job
from mindgames.evaluation.progress import Progress
from mindgames.evaluation.run import Unfinished
from mindgames.evaluation.summary import Summary
from mindgames.evaluation.tournament.standings import Standings
from mindgames.games.libraries import without_rules
from mindgames.games.tetris.tools import MAX_CALLS
from mindgames.runtime.environment import load_env_file

_SAMPLING = {"temperature": 1.0, "top_p": 1.0}  # sent unasked, so that no server's own default decides

Result = TypeVar("Result", Summary, Standings)
Say = Callable[[str], None]


def job_of(context: typer.Context, *, seats_others: bool = False, **changes: Any) -> Job:
    """The job that the typed arguments describe. With `seats_others`, a trained model meets its run's opponents."""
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
    advice = """write one JSON object, such as '{"provider": {"only": ["deepinfra"]}}'"""
    try:
        value = json.loads(text)
        json.dumps(value, allow_nan=False)
    except (ValueError, RecursionError) as error:
        raise InputError(f"--extra-body is not JSON ({error}); {advice}") from None
    if not isinstance(value, dict):
        raise InputError(f"--extra-body: {advice}")
    return value


def play_and_print(play: Callable[[Progress, Say], Result], whereabouts: str, *, live: bool, shows_score: bool) -> None:
    """A run that stops short still prints the figures of what it has finished."""
    try:
        result = watched(play, live=live, shows_score=shows_score)
    except Unfinished as unfinished:
        part = unfinished.result
        print_notes(part.notes)
        if part.pairs if isinstance(part, Standings) else part.episodes:
            print(_lines(part), end="\n\n", flush=True)
        raise
    print(f"{_lines(result)}\n\n{whereabouts}")


def _lines(result: Summary | Standings) -> str:
    return standings_lines(result) if isinstance(result, Standings) else summary_lines(result)


def watched(play: Callable[[Progress, Say], Result], *, live: bool, shows_score: bool) -> Result:
    """Show progress until play ends or Ctrl-C is pressed, and then print the result's notes."""
    progress = Progress(shows_score=shows_score)
    console = Console(stderr=True, markup=False, emoji=False, highlight=False)
    try:
        with watching(progress, console) if live else nullcontext():
            result = play(progress, lambda line: console.print(line, soft_wrap=True))
    except KeyboardInterrupt:
        console.print(f"Stopped with {progress.finished:,} episodes finished. The same command continues.")
        raise typer.Exit(130) from None
    print_notes(result.notes)
    return result
