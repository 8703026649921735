"""`mindgames sweep`. All the options but those below are `mindgames train`'s."""

import json
import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from mindgames.cli import train
from mindgames.cli._shared import lend_options

if TYPE_CHECKING:
    from mindgames.training.sweep.grid import Cell
    from mindgames.training.sweep.running import SweepRun

Command = train.Command


def command(
    context: typer.Context,
    *,
    out: Annotated[Path, Option(metavar="DIR", help="The folder for all the runs. The same command resumes them")],
    vary: Annotated[
        list[str] | None, Option(metavar="KEY=A,B", help="A recipe key or a game option, and its values; repeatable")
    ] = None,
    seeds: Annotated[
        str | None,
        Option("--seeds", "--seed", metavar="0,1,2", help="The seeds of each setting  [default: the recipe's]"),
    ] = None,
    parallel: Annotated[int, Option(min=1, max=256, help="How many runs train at once, each on its own GPUs")] = 1,
    dry_run: Annotated[bool, Option("--dry-run", help="Check every setting, and print the runs' commands")] = False,
    **of_train: Any,
) -> None:
    """Train every setting on every seed. A run that fails does not stop the rest."""
    from mindgames.core.errors import InputError, MindgamesError
    from mindgames.runs.folder import is_training_folder
    from mindgames.runs.names import merge, nested
    from mindgames.training.display import Display
    from mindgames.training.sweep.grid import cells, seeds_of
    from mindgames.training.sweep.running import Sweep, slots_for

    if out.is_file() or is_training_folder(out):
        raise InputError(f"{out} is a file, or the folder of one run; name a folder for the sweep's runs")
    (source, fixed), say = train.request_of(context.params), Display(aside=dry_run).say
    varied = _varied(vary or [])
    if seeds is None:
        first = merge(fixed, nested({key: values[0] for key, values in varied.items() if values}))
        seeds = str(
            train.backend_of(source, first, out, of_train["backend"], Display(show=False), offline=True).recipe.seed
        )
    elif "seed" in fixed:
        raise InputError(f"the seed is set to {fixed['seed']}, and --seeds lists others; leave one of them out")
    grid = cells(fixed, varied, seeds_of(seeds))
    runs = _runs(source, grid, out, of_train["backend"])
    if (slots := slots_for(runs, min(parallel, len(runs))))[0]:
        os.environ.update(slots[0])  # so that the runs are checked on the GPUs that one will have
        runs = _runs(source, grid, out, of_train["backend"])
    settings = runs[: len({cell.setting for cell in grid})]
    say(f"Checking the settings of {len(runs)} runs")
    for run, problem in _problems(settings).items():
        say(f"warning: {run.name} will fail: {problem}")
    if dry_run:
        print(*(shlex.join(run.argv[2:]) for run in runs), sep="\n")
        return
    sweep = Sweep(runs, slots, out, say)
    try:
        failed = sweep.run()
    except KeyboardInterrupt:
        print("Stopped. The same command resumes every run from its last checkpoint.", file=sys.stderr)
        raise typer.Exit(130) from None
    say(f"{len(runs) - len(failed)} of {len(runs)} runs finished. Next: mindgames report {shlex.quote(str(out))}")
    if failed:
        logs = "".join(f"\n  {sweep.log_of(run)}" for run in failed)
        raise MindgamesError(f"the runs with these logs failed, and the same command tries them again:{logs}")


def _varied(pairs: Sequence[str]) -> dict[str, list[Any]]:
    from mindgames.core.errors import InputError
    from mindgames.runs.keys import full_key
    from mindgames.training.sweep.grid import split_values

    varied: dict[str, list[Any]] = {}
    for pair in pairs:
        (name,) = train.parse_keys([pair], "--vary")
        if (key := full_key(name)) in varied:
            raise InputError(f"--vary {key[:80]} is given twice; list all of its values at once")
        varied[key] = [train.parse_keys([f"{key}={each}"])[key] for each in split_values(pair.partition("=")[2])]
    return varied


def _runs(source: str | None, grid: Sequence["Cell"], out: Path, kind: str | None) -> list["SweepRun"]:
    from mindgames.core.errors import InputError
    from mindgames.training.display import Display
    from mindgames.training.sweep.grid import published_apart
    from mindgames.training.sweep.running import SweepRun

    runs, quiet, names = [], Display(show=False), dict[str, str]()
    for cell in grid:
        backend = train.backend_of(source, cell.changes, out / cell.name, kind, quiet, offline=True)
        if (alike := names.setdefault(backend.recipe.to_yaml(), cell.name)) != cell.name:
            raise InputError(f"{alike} and {cell.name} would train alike; leave out the flag that sets what is varied")
        if (changes := published_apart(cell, backend.recipe)) != cell.changes:
            backend = train.backend_of(source, changes, out / cell.name, kind, quiet, offline=True)
        words = [*filter(None, [source, kind and f"--backend={kind}"]), f"--out={out / cell.name}"]
        words += [f"--with={key}={json.dumps(value)}" for key, value in changes.items()]
        runs.append(SweepRun(cell.name, backend, [sys.executable, "-m", "mindgames", "train", *words]))
    return runs


def _problems(settings: Sequence["SweepRun"]) -> dict["SweepRun", Exception]:
    """What a dry run finds wrong with each run, so that the user hears of it now and not when its turn comes."""
    from mindgames.core.errors import MindgamesError

    problems: dict[SweepRun, Exception] = {}
    for run in settings:
        try:
            run.backend.check(dry_run=True)
        except MindgamesError as error:
            problems[run] = error
    if len(problems) == len(settings):
        raise problems[settings[0]]
    return problems


lend_options(train.command, command, but=("seed", "list_keys", "gpu_memory", "slurm", "nodes"))
