"""What several commands share: arguments, and how values and notes are written."""

import json
import sys
from collections.abc import Callable, Iterable, Sequence
from inspect import Parameter, Signature, get_annotations, signature
from typing import Annotated, Any

import typer

GAME_HELP = "A name from `mindgames games`, or FILE.py:CLASS"


def game_names() -> list[str]:
    """The names that a shell's completion offers."""
    from mindgames.core import registry

    return registry.game_names()


GameName = Annotated[str, typer.Argument(metavar="GAME", help=GAME_HELP, autocompletion=game_names)]
OptionalGame = Annotated[str | None, typer.Argument(metavar="GAME", help=GAME_HELP, autocompletion=game_names)]
GameOptions = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A game option; repeatable")]


def lend_options(lender: Callable[..., Any], borrower: Any, but: Sequence[str] = ()) -> None:
    """Give a command another's options, or a class's fields, as its `**` argument. Typer reads its signature."""
    lent = _fields(lender) if isinstance(lender, type) else signature(lender).parameters
    options = {**lent, **signature(borrower).parameters}
    kept = [each for name, each in options.items() if name not in but and each.kind != each.VAR_KEYWORD]
    borrower.__signature__ = Signature(sorted(kept, key=lambda each: each.kind))


def _fields(model: type) -> dict[str, Parameter]:
    return {
        name: Parameter(name, Parameter.KEYWORD_ONLY, default=getattr(model, name, Parameter.empty), annotation=kind)
        for name, kind in get_annotations(model).items()
    }


def typed(context: typer.Context) -> dict[str, Any]:
    """The arguments that are on the command line, without those that are left at their defaults."""
    sources = {name: context.get_parameter_source(name) for name in context.params}
    return {name: context.params[name] for name, source in sources.items() if source and source.name == "COMMANDLINE"}


def parse_options(
    pairs: list[str] | None, takes_text: Callable[[str], bool] = lambda key: False, option: str = "--set"
) -> dict[str, Any]:
    """Read `--set` pairs. A value is JSON where it can be, and text otherwise. A name may look like a number."""
    options = {}
    for pair in pairs or []:
        key, equals, text = pair.partition("=")
        if not equals:
            raise typer.BadParameter(f"write KEY=VALUE, not {pair!r}", param_hint=option)
        try:
            value = json.loads(text)
        except (ValueError, RecursionError):
            value = text.strip()
        key = key.strip().lower().replace("-", "_")
        options[key] = text.strip() if type(value) in (int, float) and takes_text(key) else value
    return options


def as_typed(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        print(f"Note: {note}", file=sys.stderr)
