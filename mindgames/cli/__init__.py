"""Argument parsing and printing. Each module here has one `command`, which imports what it needs when it runs."""

import pkgutil
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated, Any

import typer

from mindgames.terminal import guard_streams

PLAIN: dict[str, Any] = {"rich_markup_mode": None, "pretty_exceptions_enable": False}


def build_app() -> typer.Typer:
    about = "Train language models on games with GRPO, and evaluate any model on the same games."
    app = typer.Typer(help=about, no_args_is_help=True, callback=_options, **PLAIN)
    for module in pkgutil.iter_modules(__path__):
        if not module.name.startswith("_"):
            found = import_module(f"{__name__}.{module.name}")
            app.command(module.name, cls=getattr(found, "Command", None))(found.command)
    return app


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"mindgames {version('mindgames')}")
        raise typer.Exit


def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """The options that come before a command's name."""


def main(arguments: Sequence[str] | None = None) -> None:
    guard_streams()
    try:
        build_app()(arguments, prog_name="mindgames")
    except Exception as error:
        from mindgames.core.errors import MindgamesError

        if not isinstance(error, MindgamesError | OSError):
            raise
        print(f"{getattr(error, 'traceback', '')}error: {error}", file=sys.stderr)
        sys.exit(1)
