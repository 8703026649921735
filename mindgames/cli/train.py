"""`mindgames train`."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from mindgames.cli._shared import GameOptions, game_names, parse_options

if TYPE_CHECKING:
    from mindgames.training.backend import Backend
    from mindgames.training.display import Display

_SOURCE_HELP = "A training folder resumes with its own recipe, and a checkpoint starts a branch  [default: tetris]"
_GPUS_HELP = (
    "With 4+4, four GPUs serve and four train. With 1, the trainer shares one GPU with vLLM. cpu uses no GPU,"
    " and cpu:1+1 adds a vLLM server on the CPU  [default: all]"
)
_NODES_HELP = (
    "With 3+1, three machines serve and one trains. With 4, each of four machines divides its GPUs as --gpus says"
    "  [default: all that run the command]"
)
_NOT_IN_A_SCRIPT = ("words", "gpus", "nodes", "out", "list_keys", "dry_run", "slurm", "gpu_memory")


class Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Say where a recipe's key or a flag of ms-swift's goes, if it is typed as an option."""
        own = {name for option in self.get_params(ctx) for name in option.opts}
        for word in args[: args.index("--")] if "--" in args else args:
            if (name := word.partition("=")[0]).startswith("--") and name not in own and not ctx.resilient_parsing:
                from mindgames.runs.keys import advice_on_option

                if advice := advice_on_option(name[2:80]):
                    ctx.fail(f"No such option: {name[:80]}; {advice}")
        return super().parse_args(ctx, args)


def source_argument(about: str) -> Any:
    """The argument that holds what to train and then ms-swift's flags. `request_of` reads it."""
    metavar = "[GAME, RECIPE.yaml, FOLDER or CHECKPOINT] [-- MS-SWIFT FLAGS]"
    return typer.Argument(metavar=metavar, help=about, show_default=False, autocompletion=game_names)


def command(
    context: typer.Context,
    words: Annotated[list[str] | None, source_argument(_SOURCE_HELP)] = None,
    *,
    model: Annotated[str | None, typer.Option(help="A Hub id, a folder, or `small` (the default with no GPU)")] = None,
    gpus: Annotated[str | None, typer.Option(help=_GPUS_HELP)] = None,
    nodes: Annotated[str | None, typer.Option(help=_NODES_HELP)] = None,
    steps: Annotated[int | None, typer.Option(help="Optimiser steps of GRPO")] = None,
    seed: Annotated[int | None, typer.Option(help="Fixes the training deals, and the sampling except on MinT")] = None,
    out: Annotated[Path | None, typer.Option(help="The training folder  [default: output/GAME-MODEL[-seedN]]")] = None,
    options: GameOptions = None,
    keys: Annotated[
        list[str] | None,
        typer.Option("--with", metavar="KEY=VALUE", help="A recipe key, such as learning_rate=1e-6; repeatable"),
    ] = None,
    list_keys: Annotated[
        bool, typer.Option("--keys", help="List the recipe's keys with their values and meanings, and stop")
    ] = False,
    max_cost: Annotated[
        float | None, typer.Option(help="The most that `openai:` seats and judges may cost  [default: 10]")
    ] = None,
    backend: Annotated[str | None, typer.Option(metavar="swift|mint", help="What trains  [default: swift]")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check the settings and print the commands")] = False,
    slurm: Annotated[bool, typer.Option("--slurm", help="Check the settings and print a batch script")] = False,
    gpu_memory: Annotated[
        str | None, typer.Option(metavar="GB", help="With --dry-run or --slurm: plan for GPUs of this size, such as 80")
    ] = None,
) -> None:
    """Train a model on a game with GRPO.

    The model is measured before and after. Running the same command again resumes the run.

    Every other setting is a key of the recipe: `mindgames train --keys` lists them, and --with sets one.
    """
    from mindgames.core.errors import InputError
    from mindgames.runs.keys import key_lines
    from mindgames.runtime.supervisor import Suspended
    from mindgames.training import pipeline
    from mindgames.training.display import Display
    from mindgames.training.ms_swift.other_gpus import planning_for

    only_prints = dry_run or list_keys or slurm
    if gpu_memory is not None and not only_prints:
        raise InputError("--gpu-memory plans for other GPUs, and a real run reads its own; add --dry-run")
    try:
        with planning_for(gpu_memory):
            display = Display(aside=only_prints)
            request, is_elsewhere = request_of(context.params), slurm or gpu_memory is not None
            trainer = backend_of(*request, out, backend, display, offline=only_prints, is_elsewhere=is_elsewhere)
            if list_keys:
                print(*key_lines(trainer.recipe), sep="\n")
            elif slurm:
                print(_batch_script(trainer, context))
            else:
                pipeline.run(trainer, dry_run=dry_run)
    except Suspended as suspended:
        print(suspended, file=sys.stderr)
        raise typer.Exit(suspended.status) from None
    except KeyboardInterrupt:
        print("Stopped. The same command resumes from the last checkpoint.", file=sys.stderr)
        raise typer.Exit(130) from None


def _batch_script(trainer: "Backend", context: typer.Context) -> str:
    from mindgames.core.errors import InputError
    from mindgames.training.ms_swift.plan import Plan
    from mindgames.training.ms_swift.slurm import batch_script

    if not isinstance(trainer, Plan):
        raise InputError("--slurm does not go with MinT, whose server has the GPUs; leave it out")
    trainer.check(dry_run=True)
    options = []
    for option in (option for option in context.command.params if option.name not in _NOT_IN_A_SCRIPT):
        value = context.params.get(str(option.name))
        values = value or () if option.multiple else () if value is None else [value]
        options += [f"{option.opts[0]}={each}" for each in values]
    source, flags = _source_and_flags(context.params)
    return batch_script(trainer, source, options, flags)


def _source_and_flags(given: Mapping[str, Any]) -> tuple[str | None, list[str]]:
    flags = list(given["words"] or [])
    return flags.pop(0) if flags and not flags[0].startswith("--") else None, flags


def request_of(given: Mapping[str, Any]) -> tuple[str | None, dict[str, Any]]:
    """What the arguments ask to train, and their changes to its recipe."""
    from mindgames.runs.names import as_keys, merge, nested
    from mindgames.training.variables import from_flags

    source, flags = _source_and_flags(given)
    typed = {name: given.get(name) for name in ("model", "gpus", "nodes", "steps", "seed")}
    typed["options"] = parse_options(given.get("options")) or None
    typed["api"] = None if given.get("max_cost") is None else {"max_cost": given["max_cost"]}
    with_keys = as_keys(nested(parse_keys(given["keys"])))
    return source, merge(with_keys, {k: v for k, v in typed.items() if v is not None}, as_keys(from_flags(flags)))


def parse_keys(pairs: list[str] | None, option: str = "--with") -> dict[str, Any]:
    from mindgames.core.yaml_text import takes_text
    from mindgames.runs.recipe import Recipe

    return parse_options(pairs, lambda key: takes_text(Recipe, key.split(".")), option)


def backend_of(
    source: str | None,
    changes: Mapping[str, Any],
    out: Path | None,
    kind: str | None,
    display: "Display",
    *,
    offline: bool,
    is_elsewhere: bool = False,
) -> "Backend":
    """`is_elsewhere` says that the plan is for other machines, as any dry run with `nodes` is."""
    from mindgames.core.errors import InputError, require, unknown
    from mindgames.runtime.environment import load_env_file
    from mindgames.training.lookup import named_folder
    from mindgames.training.ms_swift.backend import SwiftBackend
    from mindgames.training.ms_swift.other_gpus import planned_size
    from mindgames.training.parents import is_checkpoint_name
    from mindgames.training.pipeline import prepare
    from mindgames.training.recipe import Sources, for_a_cluster
    from mindgames.training.variables import from_services

    folder = named_folder(source.strip()) if source and not is_checkpoint_name(source.strip()) else None
    kind = (kind or (origin.kind if folder and (origin := folder.origin) else "swift")).lower()
    if kind == "swift":
        sources = Sources.of(source, from_services(), changes, out=out)
        sources = for_a_cluster(sources, display.say, in_any_case=is_elsewhere) if offline else sources
        return prepare(SwiftBackend, sources, out, display, offline=offline)
    if kind != "mint":
        raise InputError(unknown("backend", kind, ("swift", "mint")))
    if planned_size():
        raise InputError("--gpu-memory does not go with MinT, whose server has the GPUs; leave it out")
    require("mint", "mint")
    from mindgames.mint.backend import MintBackend
    from mindgames.mint.recipe import mint_sources

    load_env_file()  # for a judge model too
    return prepare(MintBackend, mint_sources(source, changes), out, display, offline=offline)
