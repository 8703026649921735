"""Argument parsing and printing. Each module here adds commands, and imports what they need when they run."""

import pkgutil
import sys
from importlib import import_module

import typer


def build_app() -> typer.Typer:
    app = typer.Typer(
        help="Train language models on games with GRPO, and evaluate any model on the same games.",
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    for module in pkgutil.iter_modules(__path__):
        if not module.name.startswith("_"):
            app.add_typer(import_module(f"{__name__}.{module.name}").app)
    return app


def main() -> None:
    try:
        build_app()(prog_name="mindgames")
    except Exception as error:
        from mindgames.core.errors import MindgamesError

        if not isinstance(error, MindgamesError | OSError):
            raise
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)
