"""ms-swift's flags for environments, as spellings of a recipe's keys."""

import os
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from mindgames.core import InputError
from mindgames.core.errors import validate
from mindgames.core.files import read_jsonl
from mindgames.core.registry import canonical_name, library_of
from mindgames.datasets.files import MAX_ROW_CHARS, is_jsonl, with_count
from mindgames.datasets.rows import deal_from_row
from mindgames.environments.rows import env_config, environment_class
from mindgames.runs.names import Layer, merge
from mindgames.runs.recipe import DEFAULT_GAME, Recipe
from mindgames.swift.flags import OPENENV_SCHEDULER, PLUGIN, listed
from mindgames.swift.gym import GYM_FLAGS, Gym, Row
from mindgames.swift.limits import refuse_scheduler
from mindgames.training.display import Display
from mindgames.training.ms_swift.flags import addresses, layout_of
from mindgames.training.ms_swift.servers import Servers

KEYS = {"swift.max_turns": "options.max_steps", "swift.external_plugins": "options.plugin"}
_FIRST_ROWS = 100


def as_environment(layers: list[dict[str, Any]], named: str | None, *, asks_servers: bool) -> list[dict[str, Any]]:
    """The layers, with keys for the flags if the run plays an environment. The last then names its `game`.

    `named` is the game that the command names, if it names one. What stays a flag is refused with the other flags.
    """
    values = merge(*layers)
    flags, game = values.get("swift") or {}, values.get("game") or named
    plugins = _plugins(flags) + _plugins((values.get("server") or {}).get("swift") or {})
    if values.get("mix") or not (flags or plugins) or (game and not environment_class(str(game))):
        return layers
    gym, options = Gym.of(flags), dict(values.get("options") or {})
    gym.check()
    given = listed(flags.get("dataset")) or [*listed(values.get("dataset")), *listed(values.get("further_datasets"))]
    names = list(map(str, given))
    if game:
        game = canonical_name(str(game))
        _check_named(game, gym)
        gym = _with_servers(gym, values, waits=False) if asks_servers and "max_steps" not in options else gym
    else:
        rows = _rows(names, None if gym.is_asked_for else _FIRST_ROWS)
        if names and not gym.is_asked_for and (not rows or any(map(deal_from_row, rows))):
            return layers
        gym = _with_servers(gym, values, waits=_needs_a_server(gym, rows)) if asks_servers else gym
        if names and not rows and gym.rewarded:  # the trainer loads them, as it does any dataset of ms-swift's
            return layers
        if not (environment := gym.environment(rows, has_plugins=bool(plugins))):
            if gym.is_asked_for and not names:
                raise InputError("the flags name no environment; add --gym_env NAME, or a dataset whose rows name it")
            return layers
        for name in (name for name in names if not is_jsonl(with_count(name)[0])):
            raise InputError(f"{name[:200]}: an environment's rows are in .jsonl files; only `swift rlhf` loads others")
        game, options = environment.game, environment.options | options
    options |= {"max_steps": gym.max_turns} if gym.max_turns else {}
    if plugins and library_of(game) == "swift":
        options["plugin"] = list(dict.fromkeys([*map(str, listed(options.get("plugin"))), *plugins]))
    keys = {"game": game, "options": options}
    keys |= {"dataset": names[0], "further_datasets": names[1:]} if "dataset" in flags else {}
    return [*map(_without_flags, layers), keys]


def _plugins(flags: Layer) -> list[str]:
    """The user's own plugins. A script for ms-swift names ours too, which the evaluations must not load."""
    files = map(str, listed(flags.get("external_plugins")))
    return [file for file in files if Path(file).name != "mindgames_plugin.py" and Path(file).absolute() != PLUGIN]


def _without_flags(layer: Layer) -> dict[str, Any]:
    kept = {name: value for name, value in (layer.get("swift") or {}).items() if name not in (*GYM_FLAGS, "dataset")}
    return {**layer, "swift": kept}


def _check_named(game: str, gym: Gym) -> None:
    refuse_scheduler(dict(gym))
    if gym.gym_env and game != f"swift:{gym.gym_env}":
        raise InputError(f"--gym_env {gym.gym_env} is the game swift:{gym.gym_env}, and this run plays {game}")
    if gym.use_gym_env is False:
        raise InputError("--use_gym_env false cannot take an environment's reward away; use --reward_weights")


def _rows(names: Sequence[str], most: int | None) -> list[Row]:
    files = [Path(file) for file, _ in map(with_count, names) if is_jsonl(file) and os.path.isfile(file)]
    return [row for file in files for _, row in islice(read_jsonl(file, MAX_ROW_CHARS), most)]


def _needs_a_server(gym: Gym, rows: Sequence[Row]) -> bool:
    """Whether only the server can tell what these rows are for."""
    if gym.gym_env or gym.multi_turn_scheduler == OPENENV_SCHEDULER:
        return False
    return any("env_config" in row if gym.rewarded else "name" not in env_config(row) for row in rows)


def _with_servers(gym: Gym, values: Layer, *, waits: bool) -> Gym:
    """Add the flags of servers that another command runs. One that starts later is checked against the recipe."""
    flags = dict(values.get("swift") or {})
    flags |= addresses(flags["vllm_server_base_url"]) if "vllm_server_base_url" in flags else {}
    machine = {key: values[key] for key in ("gpus", "model") if values.get(key)}
    if "vllm_server_host" not in flags:
        return gym
    layout = layout_of(validate(Recipe, machine | {"game": DEFAULT_GAME, "swift": flags}, "the recipe"))
    if layout.mode != "server" or layout.serve:
        return gym
    servers = Servers(flags, Display(aside=True).say)
    (servers.wait if waits else servers.look)()
    for theirs in servers.gyms:
        gym = gym.beside(theirs)
    gym.check()
    return gym
