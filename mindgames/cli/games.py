"""`mindgames games`."""

import inspect
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mindgames.cli._shared import as_typed

if TYPE_CHECKING:
    from mindgames.core import Game


_BOUNDS = {"minimum": "from", "exclusiveMinimum": "above", "maximum": "to", "exclusiveMaximum": "to below"}


def command(
    game: Annotated[str | None, typer.Argument(help="Show this game's options, or this library's games")] = None,
) -> None:
    """List the games, or one game's bots, tools and options."""
    from mindgames.core import game_class, game_names
    from mindgames.core.dialogue import MAX_CALLS_OPTION
    from mindgames.core.registry import LIBRARIES, SERVERS, adapter, canonical_name
    from mindgames.core.tools import marked_tools
    from mindgames.games.libraries import ABOUT

    if game is None:
        _print_table(("Game", "About", "Bots"), map(_game_row, game_names()))
        print("\n`mindgames games GAME` lists a game's options.")
        for library, about in ABOUT.items():
            print(f"`mindgames games {library}` lists that library's games, each named {library}:NAME. {about}")
        print("Your own environment is FILE.py:CLASS or swift:NAME (ms-swift's), openenv:URL or nemo:URL.")
        return
    if (library := canonical_name(game).removesuffix(":")) in LIBRARIES.keys() - SERVERS:
        _print_table(("Game", "About"), ((f"{library}:{name}", about) for name, about in adapter(library).catalogue()))
        return
    kind = game_class(f"{library}:localhost" if library in SERVERS else game)  # every server has the same options
    print(f"{game}: {_about(kind)}\n\nBots, for --policy bot:NAME: {_bots(kind)}\n")
    if tools := marked_tools(kind):
        print("Tools, where its options offer them:\n" if _chooses_tools(kind) else "Tools:\n")
        _print_table(("Tool", "Arguments", "About"), (_tool_row(each.schema["function"]) for each in tools.values()))
        print()
    print("Options, for --set KEY=VALUE:\n")
    schema = kind.options_class.model_json_schema()
    rows = [
        (name, _default(field), _values(field, schema), field.get("description", ""))
        for name, field in schema["properties"].items()
        if tools or _chooses_tools(kind) or field.get("description") != MAX_CALLS_OPTION.description
    ]
    _print_table(("Option", "Default", "Values", "Meaning"), rows)


def _game_row(name: str) -> tuple[str, str, str]:
    from mindgames.core import game_class

    try:
        kind = game_class(name)
    except Exception as error:  # another package's broken game must not hide the rest
        return name, f"Cannot be loaded: {error}", ""
    return name, _about(kind), _bots(kind)


def _chooses_tools(kind: "type[Game]") -> bool:
    from mindgames.core.dialogue import Dialogue

    return issubclass(kind, Dialogue) and kind.offered_tools is not Dialogue.offered_tools


def _tool_row(function: dict[str, Any]) -> tuple[str, str, str]:
    schema = function["parameters"]
    arguments = ", ".join(f"{name}: {_values(field, schema)}" for name, field in schema["properties"].items())
    return function["name"], arguments, function["description"].partition("\n")[0]


def _about(kind: "type[Game]") -> str:
    return inspect.cleandoc(kind.__doc__ or "").partition("\n")[0]


def _bots(kind: "type[Game]") -> str:
    from mindgames.policies.bot import bot_names

    return ", ".join(f"{name} (blind)" if name in kind.blind_bots else name for name in bot_names(kind))


def _default(field: dict[str, Any]) -> str:
    return "unset" if field.get("default") is None else as_typed(field["default"])


def _values(field: dict[str, Any], schema: dict[str, Any]) -> str:
    """Word a field of a JSON schema."""
    if "$ref" in field:
        return _values(schema["$defs"][field["$ref"].rpartition("/")[2]], schema)
    if "anyOf" in field:
        return " or ".join(_values(each, schema) for each in field["anyOf"] if each.get("type") != "null")
    if "const" in field:
        return as_typed(field["const"])
    if "enum" in field:
        return ", ".join(map(as_typed, field["enum"]))
    bounds = [f"{word} {field[key]:,}" for key, word in _BOUNDS.items() if key in field]
    return " ".join([field.get("type", "any"), *bounds])


def _print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    from rich.console import Console
    from rich.table import Column, Table

    first, *others = headings
    columns = [Column(first, no_wrap=True), *(Column(heading, overflow="fold") for heading in others)]
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    Console(markup=False, emoji=False, highlight=False).print(table)
