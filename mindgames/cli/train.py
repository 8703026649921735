"""`mindgames train`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from mindgames.cli._shared import GameOptions, parse_options

app = typer.Typer()

_GPUS_HELP = "4+4: serve + train; 1: shared with vLLM; cpu; cpu:1+1: a vLLM server without a GPU  [default: all]"


@app.command()
def train(
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[GAME or RECIPE.yaml] [-- MS-SWIFT FLAGS]", help="Tetris if left out", show_default=False
        ),
    ] = None,
    model: Annotated[str | None, typer.Option(help="A Hub id, a folder, or `small` (the default with no GPU)")] = None,
    gpus: Annotated[str | None, typer.Option(help=_GPUS_HELP)] = None,
    steps: Annotated[int | None, typer.Option(help="Optimiser steps of GRPO")] = None,
    seed: Annotated[int | None, typer.Option(help="Fixes the training deals and the sampling")] = None,
    out: Annotated[Path | None, typer.Option(help="The training folder  [default: output/GAME-MODEL]")] = None,
    options: GameOptions = None,
    keys: Annotated[
        list[str] | None,
        typer.Option("--with", metavar="KEY=VALUE", help="A recipe key, such as trainer.credit=turn; repeatable"),
    ] = None,
    backend: Annotated[str, typer.Option(metavar="swift|mint", help="What trains")] = "swift",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check the settings and print the commands")] = False,
) -> None:
    """Train a model on a game with GRPO, and measure it before and after. Running it again resumes."""
    from mindgames.core.errors import InputError, unknown
    from mindgames.training.choice import flag_changes, nested
    from mindgames.training.recipe import merge

    flags = list(words or [])
    source = flags.pop(0) if flags and not flags[0].startswith("--") else None
    typed = {"model": model, "gpus": gpus, "steps": steps, "seed": seed, "options": parse_options(options) or None}
    changes = merge(nested(parse_options(keys)), {key: value for key, value in typed.items() if value is not None})
    changes = merge(changes, flag_changes(flags))
    backends = {"swift": _with_swift, "mint": _with_mint}
    if backend.lower() not in backends:
        raise InputError(unknown("backend", backend, backends))
    try:
        backends[backend.lower()](source, changes, out, dry_run)
    except KeyboardInterrupt:
        print("Stopped. The same command resumes from the last checkpoint.", file=sys.stderr)
        raise typer.Exit(130) from None


def _with_swift(source: str | None, changes: dict[str, Any], out: Path | None, dry_run: bool) -> None:
    from mindgames.training import pipeline
    from mindgames.training.choice import choose_recipe, default_folder
    from mindgames.training.recipe import merge
    from mindgames.training.variables import read_variables, service_changes

    recipe = choose_recipe(source, merge(service_changes(read_variables()), changes))
    out = out or default_folder(source, recipe)
    if dry_run:
        print(*pipeline.dry_run(recipe, out), sep="\n\n")
    else:
        pipeline.train(recipe, out)


def _with_mint(source: str | None, changes: dict[str, Any], out: Path | None, dry_run: bool) -> None:
    from mindgames.core.errors import require

    require("mint", "mint")
    from mindgames.mint.settings import mint_recipe
    from mindgames.mint.train import train
    from mindgames.training.choice import default_folder

    recipe = mint_recipe(source, **changes)
    train(recipe, out or Path(f"{default_folder(source, recipe)}-mint"), dry_run=dry_run)
