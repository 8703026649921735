"""`mindgames rollout`."""

from dataclasses import replace
from typing import Annotated

import typer

from mindgames.cli import train

Command = train.Command
_SOURCE_HELP = "The recipe that names the model and the adapter to serve  [default: tetris]"


def command(
    context: typer.Context,
    words: Annotated[list[str] | None, train.source_argument(_SOURCE_HELP)] = None,
    *,
    model: Annotated[str | None, typer.Option(help="A Hub id or a folder")] = None,
    count: Annotated[
        int | None, typer.Option("--gpus", min=1, help="How many GPUs serve  [default: all, or else the CPU]")
    ] = None,
    keys: Annotated[
        list[str] | None,
        typer.Option("--with", metavar="KEY=VALUE", help="A recipe key, such as server.port=8001; repeatable"),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check the settings and print the command")] = False,
) -> None:
    """Start a rollout server for a trainer.

    The server listens on port 8000. The trainer runs in another terminal, or on another machine.
    """
    from mindgames.core import InputError
    from mindgames.runs.names import merge
    from mindgames.runs.recipe import DEFAULT_GAME, SMALL_MODEL
    from mindgames.runtime.layout import Layout, choose_layout, visible_gpus
    from mindgames.swift.gym import Gym
    from mindgames.training.ms_swift.rollout import serve
    from mindgames.training.recipe import Sources, resolve
    from mindgames.training.variables import read_services

    read_services()
    source, changes = train.request_of(context.params)
    flags = changes.pop("swift", {})
    devices = choose_layout(str(count)).train if count else visible_gpus()
    layout = Layout("server", not devices, serve=devices or ("cpu",))
    sources = Sources.of(source, merge(changes, {"server": {"swift": flags}}), small=False)
    if not source and Gym.of(flags).is_asked_for:  # the general recipe, as for its trainer. No game is looked at
        sources = replace(sources, stored={"game": DEFAULT_GAME})
    recipe = resolve(sources, offline=dry_run, layout=layout)
    if recipe.model == SMALL_MODEL:
        raise InputError("a run builds the small model as it goes; give --model its folder, such as FOLDER/warm_start")
    serve(recipe.replace(server={"port": recipe.server.port or 8000}), layout, dry_run=dry_run)
