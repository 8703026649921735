"""Arguments that several commands take."""

import json
from typing import Annotated, Any

import typer

GameName = Annotated[str, typer.Argument(metavar="GAME", help="A name from `mindgames games`, or FILE.py:CLASS")]
GameOptions = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A game option; repeatable")]


def parse_options(pairs: list[str] | None) -> dict[str, Any]:
    """Read `--set` pairs. A value is JSON where it can be, and text otherwise."""
    options = {}
    for pair in pairs or []:
        key, equals, text = pair.partition("=")
        if not equals:
            raise typer.BadParameter(f"write KEY=VALUE, not {pair!r}", param_hint="--set")
        try:
            value = json.loads(text)
        except (ValueError, RecursionError):
            value = text.strip()
        options[key.strip().lower().replace("-", "_")] = value
    return options
