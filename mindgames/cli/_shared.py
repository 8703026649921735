"""Arguments that several commands take."""

import inspect
import json
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import typer

GAME_HELP = "A name from `mindgames games`, or FILE.py:CLASS"


def game_names() -> list[str]:
    """For a shell to complete."""
    from mindgames.core import registry

    return registry.game_names()


GameName = Annotated[str, typer.Argument(metavar="GAME", help=GAME_HELP, autocompletion=game_names)]
GameOptions = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A game option; repeatable")]


def lend_options(lender: Callable[..., None], borrower: Any, but: Sequence[str]) -> None:
    """Give a command another's options too, as its `**` argument. Typer reads them from a command's signature."""
    options = {**inspect.signature(lender).parameters, **inspect.signature(borrower).parameters}
    lent = [each for name, each in options.items() if name not in but and each.kind != each.VAR_KEYWORD]
    borrower.__signature__ = inspect.Signature(lent)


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
