"""`bot:expert`: an equilibrium for a small game with secrets, and a search where nothing is hidden."""

import random
from dataclasses import dataclass, field
from functools import cache
from itertools import islice
from statistics import fmean
from typing import Any

import pyspiel

from mindgames.core import Bot
from mindgames.games.libraries.openspiel.spiel import Spiel
from mindgames.games.libraries.openspiel.tree import tree_of

_QUICK_MOVES = 70  # in a random game; the cost of searching through a game grows with the square of this
_LONGEST_QUICK_GAME = 500  # good play can last far longer than random play
_SEARCHED_MOVES = 400_000  # over a whole game
_SIMULATIONS = 100, 2000
_FEWEST_SIMULATIONS = {"breakthrough": 500}  # with fewer it loses to a blind rush of one piece
_EXPLORATION = 2**0.5
_MEMORY_MB = 256


@dataclass(frozen=True, slots=True)
class View:
    actions: dict[str, int]  # by move
    information: str | None = None  # the seat's information state, where the game has secrets
    state: Any = field(default=None, compare=False)  # a copy of the whole position, where it has none
    simulations: int | None = None

    def __deepcopy__(self, memo: object) -> "View":
        return self

    def move(self, action: int) -> str:
        return next(move for move, each in self.actions.items() if each == action)


@cache
def experts(spiel: Spiel) -> tuple[dict[str, Bot], dict[str, Bot]]:
    """The game's `bots`, and its `slow_bots`."""
    if spiel.has_secrets:
        return {"expert": _equilibrium(tree)} if spiel.is_constant_sum and (tree := tree_of(spiel)) else {}, {}
    if spiel.game.get_type().reward_model != pyspiel.GameType.RewardModel.TERMINAL:  # which OpenSpiel's search needs
        return {}, {}
    length = fmean(sum(1 for _ in islice(states, 3 * _QUICK_MOVES)) for states in spiel.playouts())
    fewest = _FEWEST_SIMULATIONS.get(spiel.name, _SIMULATIONS[0])
    bots = {"expert": _search(min(max(round(_SEARCHED_MOVES / length**2), fewest), _SIMULATIONS[1]))}
    is_quick = length <= _QUICK_MOVES and spiel.game.max_game_length() <= _LONGEST_QUICK_GAME
    return (bots, {}) if is_quick else ({}, bots)


def _equilibrium(tree: Any) -> Bot:
    def expert(view: View, rng: random.Random) -> str:
        actions, probabilities = zip(*tree.equilibrium[view.information], strict=True)
        return view.move(rng.choices(actions, probabilities)[0])

    return expert


def _search(simulations: int) -> Bot:
    def expert(view: View, rng: random.Random) -> str:
        game, (own, rollouts) = view.state.get_game(), (rng.getrandbits(31) for _ in range(2))
        exploration = _EXPLORATION * (game.max_utility() - game.min_utility()) / 2
        evaluator, count = pyspiel.RandomRolloutEvaluator(1, rollouts), view.simulations or simulations
        bot = pyspiel.MCTSBot(game, evaluator, exploration, count, _MEMORY_MB, True, own, False)
        return view.move(bot.step(view.state))

    return expert
