"""`mindgames train`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from mindgames.cli._shared import GameOptions, parse_options

_GPUS_HELP = "4+4: serve + train; 1: shared with vLLM; cpu; cpu:1+1: a vLLM server without a GPU  [default: all]"


def command(
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[GAME or RECIPE.yaml] [-- MS-SWIFT FLAGS]", help="Tetris if left out", show_default=False
        ),
    ] = None,
    model: Annotated[str | None, typer.Option(help="A Hub id, a folder, or `small` (the default with no GPU)")] = None,
    gpus: Annotated[str | None, typer.Option(help=_GPUS_HELP)] = None,
    steps: Annotated[int | None, typer.Option(help="Optimiser steps of GRPO")] = None,
    seed: Annotated[int | None, typer.Option(help="Fixes the training deals, and the sampling except on MinT")] = None,
    out: Annotated[Path | None, typer.Option(help="The training folder  [default: output/GAME-MODEL]")] = None,
    options: GameOptions = None,
    keys: Annotated[
        list[str] | None,
        typer.Option("--with", metavar="KEY=VALUE", help="A recipe key, such as trainer.credit=turn; repeatable"),
    ] = None,
    max_cost: Annotated[float | None, typer.Option(help="The cap on `openai:` seats  [default: 10]")] = None,
    backend: Annotated[str, typer.Option(metavar="swift|mint", help="What trains")] = "swift",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check the settings and print the commands")] = False,
) -> None:
    """Train a model on a game with GRPO, and measure it before and after. Running it again resumes."""
    from mindgames.core.errors import InputError, require, unknown
    from mindgames.core.yaml_text import takes_text
    from mindgames.runtime.environment import load_env_file
    from mindgames.training import pipeline
    from mindgames.training.display import Display
    from mindgames.training.folder import TrainingFolder
    from mindgames.training.ms_swift.backend import SwiftBackend
    from mindgames.training.recipe import Recipe, merge
    from mindgames.training.resolver import default_folder, from_flags, from_services, nested, resolve

    flags, display = list(words or []), Display(aside=dry_run)
    source = flags.pop(0) if flags and not flags[0].startswith("--") else None
    typed: dict[str, Any] = {"model": model, "gpus": gpus, "steps": steps, "seed": seed}
    typed |= {"options": parse_options(options) or None, "api": None if max_cost is None else {"max_cost": max_cost}}
    with_keys = nested(parse_options(keys, lambda key: takes_text(Recipe, key.split("."))))
    changes = merge(with_keys, {k: v for k, v in typed.items() if v is not None}, from_flags(flags))
    trainer: pipeline.Backend
    try:
        if backend.lower() == "swift":
            recipe = resolve(source, from_services(), changes)
            trainer = SwiftBackend(recipe, TrainingFolder(out or default_folder(source, recipe)), display)
        elif backend.lower() == "mint":
            require("mint", "mint")
            from mindgames.mint.backend import MintBackend
            from mindgames.mint.settings import mint_recipe

            load_env_file()  # for a judge model too
            recipe = mint_recipe(source, **changes)
            trainer = MintBackend(recipe, out or Path(f"{default_folder(source, recipe)}-mint"), display)
        else:
            raise InputError(unknown("backend", backend, ("swift", "mint")))
        pipeline.run(trainer, dry_run=dry_run)
    except KeyboardInterrupt:
        print("Stopped. The same command resumes from the last checkpoint.", file=sys.stderr)
        raise typer.Exit(130) from None
