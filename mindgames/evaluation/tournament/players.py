"""Who plays: the names that `--policy` stands for."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from mindgames.core import InputError, Seat
from mindgames.policies.folders import CHECKPOINTS_FOLDER, checkpoints, is_a_path, is_model

MAX_PLAYERS = 64


def players_of(specs: Iterable[str]) -> list[Seat]:
    """The players in the order given, with each training folder replaced by its checkpoints, oldest first."""
    players: dict[str, Seat] = {}
    for player in (each for spec in specs for each in _standing_for(spec)):
        place = os.path.realpath(os.path.expanduser(player.name)) if player.kind == "hf" else player
        if place in players:
            raise InputError(f"{player} is named twice; a tournament takes each player once")
        players[place] = player
    if not 2 <= len(players) <= MAX_PLAYERS:
        raise InputError(f"a tournament takes 2 to {MAX_PLAYERS} players, not {len(players)}; give one --policy each")
    return list(players.values())


def short_labels(names: Sequence[str]) -> list[str]:
    """Labels for tables and plots. A local model goes by the end of its path that tells it from the others."""
    paths = [[part for part in name.removeprefix("hf:").split("/") if part != CHECKPOINTS_FOLDER] for name in names]
    for depth in range(1, max(map(len, paths), default=0) + 1):
        labels = ["/".join(p[-depth:]) if n.startswith("hf:") else n for n, p in zip(names, paths, strict=True)]
        if len(set(labels)) == len(names) and all(labels):
            return labels
    return list(names)


def _standing_for(spec: str) -> list[Seat]:
    seat = Seat(spec)
    if seat.kind == "human":
        raise InputError("a person cannot play in a tournament, since each deal is played again from the other seat")
    if seat.kind in ("bot", "openai") or (":" in seat and seat.kind != "hf" and not os.path.isdir(spec.strip())):
        return [seat]
    name = seat.name if seat.kind == "hf" else spec.strip()
    folder = Path(os.path.expanduser(name))
    if not (name and os.path.isdir(folder)):
        if seat.kind == "hf" and name and not is_a_path(name):
            return [seat]  # on the Hub
        raise InputError(f"{name or spec}: no such folder; a player is bot:NAME, openai:MODEL, hf:MODEL or a folder")
    found = {folder: None} if is_model(folder) else checkpoints(folder)
    if not found:
        raise InputError(f"{name} holds no model and no whole checkpoint; name a model's folder or a training folder")
    for checkpoint, harm in found.items():
        if harm:
            raise InputError(f"{checkpoint} is damaged: {harm}; restore it, or move it out of the folder")
    return [Seat(f"hf:{Path(name) / each.relative_to(folder)}") for each in found]
