"""Arguments that several commands take."""

import json
from collections.abc import Callable
from typing import Annotated, Any

import typer

GameName = Annotated[str, typer.Argument(metavar="GAME", help="A name from `mindgames games`, or FILE.py:CLASS")]
GameOptions = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A game option; repeatable")]


def parse_options(pairs: list[str] | None, takes_text: Callable[[str], bool] = lambda key: False) -> dict[str, Any]:
    """Read `--set` pairs. A value is JSON where it can be, and text otherwise. A name may look like a number."""
    options = {}
    for pair in pairs or []:
        key, equals, text = pair.partition("=")
        if not equals:
            raise typer.BadParameter(f"write KEY=VALUE, not {pair!r}", param_hint="--set")
        try:
            value = json.loads(text)
        except (ValueError, RecursionError):
            value = text.strip()
        key = key.strip().lower().replace("-", "_")
        options[key] = text.strip() if type(value) in (int, float) and takes_text(key) else value
    return options
