"""The deal that a dataset row asks for, in every row format that we read."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from mindgames.core import Deal, Game, InputError, Seat, each_kind, game_class, game_names
from mindgames.core.deal import some_kinds
from mindgames.core.dialogue import grows
from mindgames.core.lifetime import has_resources
from mindgames.core.registry import canonical_name, game_file, library_of
from mindgames.core.scaffolds import Scaffolds, scaffold_options
from mindgames.environments.rows import env_config, environment_class, read_seed

_OLD_HANABI_NAME = "hanabi_env"
_OLD_HANABI_ID = re.compile(r"hanabi(standard)?-v0(-train|-raw)?", re.IGNORECASE)
_OLD_HANABI_KEYS = {"num_players": "players", "info_tokens": "max_info_tokens", "fuse_tokens": "max_life_tokens"}
NEMO_TETRIS_KEYS = ("dim_board", "box_type")


def deal_from_row(row: Mapping[str, Any], given: Deal | None = None) -> Deal | None:
    """The row's deal, or None for a row that is not ours. Its options are not checked yet.

    Where an environment is `given`, with its options, a row may be in that environment's own format.
    """
    if given and (kind := environment_class(given.game)) and (deal := kind.deal_of(row, given)):
        return deal
    config = env_config(row)
    name = canonical_name(str(config.pop("name", "")))
    if name == _OLD_HANABI_NAME or (not name and _OLD_HANABI_ID.fullmatch(str(config.get("env_id")))):
        name, config = "hanabi", _from_old_hanabi(config)
    elif name == "tetris" or (not name and any(row.get(key) is not None for key in NEMO_TETRIS_KEYS)):
        name, config = "tetris", _from_nemo_tetris(row) | config
    if not (name in game_names() or game_file(name)[0] or library_of(name)):
        return None
    seed = read_seed(config.pop("seed", row.get("seed")))
    seats = _read_seats(config.pop("seats", ()))
    return Deal(name, seed, config, seats)


def with_typed_only(deal: Deal, typed: Mapping[str, Any]) -> Deal:
    """A row may be a stranger's, so only what its user typed says what is run, and which key is sent."""
    names = game_class(deal.game).options_class.typed_only
    for name in (name for name in names if deal.options.get(name) and name not in typed):
        raise InputError(f"a row may not set {name}, which runs a program or sends a key; give it with --set {name}=")
    return replace(deal, options=deal.options | {name: typed[name] for name in names if name in typed})


def row_from_deal(deal: Deal) -> dict[str, Any]:
    config = {"name": deal.game, **deal.options}
    if deal.seed is not None:
        config["seed"] = deal.seed
    if deal.seats:
        config["seats"] = list(deal.seats)
    # ms-swift wants messages and tells rows apart by them. No model reads these: the game writes every prompt.
    messages = [{"role": "user", "content": json.dumps({key: config[key] for key in config if key != "row"})}]
    # HF `datasets` would give every object the keys of all the others, and refuse a key that has two types.
    is_free_form = isinstance(config.get("row") or config.get("config"), dict)
    return {"messages": messages, "env_config": json.dumps(config) if is_free_form else config}


def takes_system_prompt(deals: Sequence[Deal]) -> bool:
    """Whether these are games, and none has an option of that name for another purpose."""
    kinds = [game_class(game).options_class for game in {deal.game for deal in deals}]
    return bool(kinds) and all("system_prompt" in scaffold_options(kind) for kind in kinds)


def kinds_to_start(deals: Sequence[Deal]) -> list[Deal]:
    """The deals whose first prompts are looked at: one of each kind, but only a few of a game that opens sessions."""
    kinds = each_kind(deals)
    with_sessions = {game for game, deal in {deal.game: deal for deal in kinds}.items() if has_resources(deal.make())}
    costly = [deal for deal in kinds if deal.game in with_sessions]
    return [deal for deal in kinds if deal.game not in with_sessions] + some_kinds(costly)


def is_conversation(game: Game) -> bool:
    """Whether a seat's prompts hold its earlier replies."""
    return grows(game) or bool(Scaffolds.of(game.options).conversation)


def with_system_prompt(deals: list[Deal], text: str | None) -> list[Deal]:
    """A run's own text takes the place of any that a row names."""
    if text and not takes_system_prompt(deals):
        raise InputError("system_prompt is for games, and for none that declares its own option of that name")
    return [replace(deal, options=deal.options | {"system_prompt": text}) for deal in deals] if text else deals


def _read_seats(seats: Any) -> tuple[Seat, ...]:
    if not isinstance(seats, list | tuple) or not all(isinstance(seat, str) for seat in seats):
        raise InputError(f'seats must be a list such as ["model", "bot:expert"], not {str(seats)[:80]!r}')
    return tuple(map(Seat, seats))


def _from_old_hanabi(config: dict[str, Any]) -> dict[str, Any]:
    """Every id gets the standard rules, though the old `Hanabi-v0` had hints that marked one card."""
    env_id = config.pop("env_id", None)
    if env_id is not None and not _OLD_HANABI_ID.fullmatch(str(env_id).strip()):
        raise InputError(f"unknown env_id {str(env_id)[:80]!r}; write Hanabi-v0-train, or leave it out")
    return {_OLD_HANABI_KEYS.get(key, key): value for key, value in config.items()}


def _from_nemo_tetris(row: Mapping[str, Any]) -> dict[str, Any]:
    options = {key: row[key] for key in NEMO_TETRIS_KEYS if row.get(key) is not None}
    if row.get("dim_x") is not None and row.get("dim_y") is not None:
        options.setdefault("dim_board", [row["dim_x"], row["dim_y"]])
    return options
