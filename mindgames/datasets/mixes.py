"""The standard spread of each game's options, and deals over it."""

import random
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import product
from typing import Any

from mindgames.core import Deal, InputError, make, training_seed
from mindgames.core.deal import BEFORE_TRAINING
from mindgames.core.errors import GameError
from mindgames.core.registry import canonical_name

_SIDES = (4, 5, 6)
_TETRIS = [{"dim_board": [width, height], "box_type": box} for width, height, box in product(_SIDES, _SIDES, range(4))]
_MIXES: dict[str, list[dict[str, Any]]] = {
    "arithmetic": [{"difficulty": level} for level in range(1, 11)],
    "hanabi": [{"players": 2}],
    "tetris": random.Random(0).sample(_TETRIS, len(_TETRIS)),  # shuffled, so that a short file is varied too
}


def varied_options(game: str) -> list[str]:
    return list(_MIXES.get(game, [{}])[0])


def standard_mix(game: str, options: Mapping[str, Any] | None = None) -> list[Deal]:
    """One deal with no seed for each setting in the mix. `options` fix the settings that they name."""
    game = canonical_name(game)
    mix: list[Deal] = []
    for setting in _MIXES.get(game, [{}]):
        chosen = {**setting, **(options or {})}
        # Through the game's own validation, so that `4x4` and `[4, 4]` are stored alike.
        deal = Deal(game, options=make(game, **chosen).options.model_dump(mode="json", include=set(chosen)))
        if deal not in mix:
            mix.append(deal)
    return mix


def standard_deals(game: str, count: int, seed: int = 0, options: Mapping[str, Any] | None = None) -> list[Deal]:
    """Held-out deals, with seeds that count up from `seed`. A seed always meets the same setting of the mix."""
    mix = standard_mix(game, options)
    return [replace(mix[each % len(mix)], seed=each) for each in range(seed, seed + count)]


def deals_left(game: str, seed: int = 0, options: Mapping[str, Any] | None = None) -> int | None:
    """How many different held-out deals there are from `seed` on. None if they are endless."""
    total = None
    with suppress(GameError):  # that is for the episode to report
        total = Deal(game, seed, dict(options or {})).make().held_out_deals
    if total is not None and seed >= total:
        raise InputError(f"{game} has {total:,} deals here, with the seeds 0 to {total - 1}; give a lower --seed")
    return None if total is None else total - seed


def training_deals(game: str, count: int, seed: int = 0, options: Mapping[str, Any] | None = None) -> list[Deal]:
    """Deals over the same mix that no evaluation plays unasked."""
    mix = standard_mix(game, options)
    return [replace(mix[n % len(mix)], seed=training_seed(seed, BEFORE_TRAINING, n)) for n in range(count)]
