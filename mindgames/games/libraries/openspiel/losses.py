"""What a game pays when a seat gives up or stalls, for which OpenSpiel has no rule."""

import random
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

from mindgames.games.libraries.openspiel.spiel import Spiel

Returns = Sequence[float]

_PARTNERSHIPS = ("bridge", "euchre", "spades", "tiny_bridge_4p")  # seats 0 and 2 play against 1 and 3
_DEALT_SIDES = ("dou_dizhu", "skat", "social_deduction", "tarok")
# Random play is no measure of these: it sinks hardly a ship, and each game of bridge waits for a solver.
_UNMEASURED = ("battleship", "bridge", "bridge_uncontested_bidding")
_ORDINARY_GAMES, _PLAYOUTS = 40, 20
_WITHIN_REACH = 2  # times the largest return of ordinary play


def forfeited(spiel: Spiel, state: Any, seat: int, rng: random.Random) -> tuple[list[float], set[int]]:
    """The returns when a seat gives up, and the seats of its side."""
    seats = range(spiel.game.num_players())
    least, is_bound = _ordinary_loss(spiel)
    side = _side(spiel, seat)
    has_dealt_sides = spiel.name in _DEALT_SIDES
    played = [_played_on(state, rng) for _ in range(_PLAYOUTS if has_dealt_sides or not is_bound else 0)]
    if has_dealt_sides:
        side = _alike(spiel, played, seat)
        least /= len(side) if spiel.is_constant_sum else 1  # allies share what one seat would lose by itself
    least = min([least, *(each[seat] for each in played)])
    if len(side) == len(seats):
        return [least] * len(seats), side
    if spiel.is_constant_sum:
        others: Returns = [((spiel.game.utility_sum() or 0.0) - least * len(side)) / (len(seats) - len(side))] * len(
            seats
        )
    elif spiel.name in ("cribbage", "social_deduction"):  # not zero-sum, but one side's loss is the other's win
        others = [-least] * len(seats)
    else:  # what they have so far may be the worst result too
        others = played[0] if played else _played_on(state, rng)
    return [least if each in side else others[each] for each in seats], side


def cut_short(spiel: Spiel, state: Any, rng: random.Random) -> list[float]:
    """The returns so far. But where every seat may yet lose more, to stop must not save it that."""
    if spiel.is_constant_sum or spiel.game.min_utility() >= 0:
        return state.returns()
    return list(map(min, state.returns(), *(_played_on(state, rng) for _ in range(_PLAYOUTS))))


@cache
def _ordinary_loss(spiel: Spiel) -> tuple[float, bool]:
    """An ordinary loss, and whether it is the game's lower bound. That bound may be a thousand times larger."""
    least = spiel.game.min_utility()
    if least == 0 or (least == -1 and spiel.game.num_players() <= 2) or spiel.name in _UNMEASURED:
        return least, True
    seen = [each for returns in _ordinary_games(spiel) for each in returns]
    if -least <= _WITHIN_REACH * max(map(abs, seen)) or len(set(seen)) == 1:
        return least, True
    return min(seen), False


@cache
def _ordinary_games(spiel: Spiel) -> list[Returns]:
    """The returns of random games, and of two in which seats always make their first move, or their last."""
    rng = random.Random(0)
    return [_played_on(spiel.start(seed), rng, {0: 0, 1: -1}.get(seed)) for seed in range(_ORDINARY_GAMES)]


def _side(spiel: Spiel, seat: int) -> set[int]:
    """The seats that are its allies in every deal. Some games pay all alike, and do not say so."""
    seats = spiel.game.num_players()
    if spiel.is_shared:
        return set(range(seats))
    if spiel.name in _PARTNERSHIPS:
        return {seat % 2, seat % 2 + 2}
    return {seat} if spiel.is_constant_sum else _alike(spiel, _ordinary_games(spiel), seat)


def _alike(spiel: Spiel, games: Iterable[Returns], seat: int) -> set[int]:
    side = set(range(seats := spiel.game.num_players()))
    for returns in games:
        side = {each for each in side if returns[each] == returns[seat]}
    return {seat} if spiel.is_constant_sum and len(side) == seats else side  # they were all drawn


def _played_on(state: Any, rng: random.Random, always: int | None = None) -> Returns:
    state = state.clone()
    while not state.is_terminal():
        legal = state.legal_actions()
        state.apply_action(rng.choice(legal) if always is None or state.is_chance_node() else legal[always])
    return state.returns()
