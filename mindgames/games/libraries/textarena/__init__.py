"""TextArena's games, as `textarena:ID`."""

import ast
import sys
import warnings
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import textarena
from pydantic import Field, create_model
from textarena.envs.registration import ENV_REGISTRY

from mindgames.core import Game, InputError
from mindgames.core.errors import unknown
from mindgames.core.loop import MAX_TURNS
from mindgames.games.libraries.textarena.game import TextArenaGame, TextArenaOptions
from mindgames.games.libraries.textarena.library import load
from mindgames.games.libraries.textarena.profiles import PROFILES, REFUSED, Profile

_VIEWS = ("-train", "-raw")  # these ids differ from the plain one only in wrappers, which the adapter replaces


def game_class(name: str) -> type[Game]:
    ids = {each.lower(): each for each in _ids()}
    plain = name.lower().removesuffix(_VIEWS[0]).removesuffix(_VIEWS[1])
    found = ids.get(plain) or ids.get(f"{plain}-v0")
    if not found:
        advice = unknown("TextArena game", name, ids).partition("choose from")[0].strip("; ")
        raise InputError(f"{advice} (`mindgames games textarena` lists them)")
    if reason := _refusal(found):
        raise InputError(f"textarena:{found} is refused: {reason}")
    return _game_class(found)


def catalogue() -> Iterator[tuple[str, str]]:
    """One id for each game, with its variants in the remark. No game is imported."""
    for family in sorted({_family(each) for each in _ids()}):
        first, *others = sorted((each for each in _ids() if _family(each) == family), key=len)
        if reason := _refusal(first):
            yield first, f"Refused: {reason}"
        else:
            variants = f"; also {', '.join(each.removeprefix(first) for each in others)}" if others else ""
            yield first, _seats(PROFILES[family]) + variants


def _ids() -> list[str]:
    return [each for each in ENV_REGISTRY if not each.endswith(_VIEWS)]


def _family(game_id: str) -> str:
    return game_id.partition("-v")[0]


@cache
def _refusal(game_id: str) -> str | None:
    if reason := REFUSED.get(_family(game_id)):
        return reason
    module = str(ENV_REGISTRY[game_id].entry_point).partition(":")[0]
    source = Path(textarena.__file__).parents[1].joinpath(*module.split(".")).with_suffix(".py")
    if source.is_file():
        try:
            with warnings.catch_warnings(action="ignore"):
                ast.parse(source.read_bytes())
        except SyntaxError:
            return f"its code does not parse on Python {sys.version_info.major}.{sys.version_info.minor}"
    return None if _family(game_id) in PROFILES else "the adapter does not know its moves"


def _bounds(profile: Profile) -> tuple[int, int]:
    return profile.fewest or profile.players, profile.most or profile.players


def _seats(profile: Profile) -> str:
    fewest, most = _bounds(profile)
    return f"{profile.players} seat{'s' * (profile.players > 1)}" + f" ({fewest} to {most})" * (fewest < most)


@cache
def _game_class(game_id: str) -> type[Game]:
    spec, profile = ENV_REGISTRY[game_id], PROFILES[_family(game_id)]
    try:
        environment = load(spec.entry_point, profile.fix)
    except ImportError as error:
        raise InputError(f"textarena:{game_id} is refused: it does not load ({error})") from None
    fewest, most = _bounds(profile)
    limit = "Moves after which the game ends as a loss for the seat that stalled, or else for all"
    options = create_model(
        "TextArenaOptions",
        __base__=TextArenaOptions,
        players=(int, Field(profile.players, ge=fewest, le=most, description="Seats at the table")),
        max_steps=(int, Field(profile.max_steps, ge=1, lt=MAX_TURNS, description=limit)),
    )
    members = {
        "__module__": __name__,
        "__doc__": f"TextArena's {game_id}, for {_seats(profile)}.",
        "options_class": options,
        "competitive": profile.players > 1,  # each of them ranks its seats or its teams
        "family": _family(game_id),
        "profile": profile,
        "environment": environment,
        "settings": spec.kwargs,
    }
    return type(game_id, (TextArenaGame,), members)
