"""OpenSpiel's games, as `openspiel:NAME`."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import pyspiel
from pydantic import Field, create_model

from mindgames.core import InputError
from mindgames.core.errors import unknown
from mindgames.games.libraries.openspiel.experts import experts
from mindgames.games.libraries.openspiel.game import Redealt, SpielGame, SpielOptions
from mindgames.games.libraries.openspiel.spiel import SEEDS, load
from mindgames.games.libraries.openspiel.views import VIEWS

_TYPES = {kind.short_name: kind for kind in pyspiel.registered_games()}
_OUR_DEFAULTS = {"ansi_color_output": False}


def catalogue() -> Iterator[tuple[str, str]]:
    for name, kind in sorted(_TYPES.items()):
        rules = "Its rules are written" if name in VIEWS else "Give its rules in the option `rules`"
        yield name, f"Refused: {reason}" if (reason := _refusal(kind)) else f"{kind.long_name}. {rules}"


@cache
def game_class(name: str) -> type[SpielGame]:
    if "(" in name:
        raise InputError("give an OpenSpiel game's parameters as options, as in openspiel:kuhn_poker --set players=3")
    if name not in _TYPES:
        raise InputError(unknown("OpenSpiel game", name, _TYPES))
    if reason := _refusal(kind := _TYPES[name]):
        raise InputError(f"openspiel:{name} cannot be played: {reason}")
    given = {key: value for key, value in kind.parameter_specification.items() if key not in SEEDS}
    spiel = load(name, tuple((key, value) for key, value in _OUR_DEFAULTS.items() if key in given), tried=True)
    # Unset leaves a parameter to OpenSpiel, where one default may follow from another, as a board's rows from its size.
    fields: dict[str, Any] = {
        key.lower(): (type(value) | None, Field(None, description=_default(spiel.parameters.get(key))))
        for key, value in given.items()
    }
    quick, slow = experts(spiel)
    members = {
        "__doc__": f"{kind.long_name}, from OpenSpiel.",
        "__module__": __name__,
        "options_class": create_model("SpielOptions", __base__=SpielOptions, **fields),
        "standard": spiel,
        "has_rules": name in VIEWS,
        "parameter_names": {key.lower(): key for key in given},
        "competitive": spiel.is_constant_sum,
        "bots": quick,
        "slow_bots": slow,
    }
    return type(name, (Redealt if spiel.has_secrets and spiel.recalls and not spiel.draws else SpielGame,), members)


def _default(value: object) -> str:
    return "OpenSpiel's parameter" + ("" if value in (None, "") else f"; unset, it is {value!r:.40}")


def _refusal(kind: Any) -> str | None:
    if kind.dynamics == pyspiel.GameType.Dynamics.MEAN_FIELD:
        return "it is a mean-field game, which a population plays and no table of seats"
    if not kind.default_loadable:
        return "it is built from another game or a file, and is no game by itself"
    return "it has no list of moves" if kind.short_name == "crossword" else None
