"""The whole tree of a small game: its information states, and its equilibrium."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import accumulate
from operator import mul
from typing import Any, NamedTuple

import pyspiel

from mindgames.games.libraries.openspiel.spiel import Spiel

MAX_NODES = 300_000
_CFR_VISITS = 2_000_000  # of a node, which is some seconds in all
_CFR_ROUNDS = 20, 1000

Strategy = dict[str, list[tuple[int, float]]]
"""For each information state, its actions with their probabilities."""


class Decision(NamedTuple):
    """An information state: all the positions that the seat to move cannot tell apart."""

    key: str
    history: list[int]  # of one of them
    actions: dict[str, int]  # by move


@dataclass
class Tree:
    spiel: Spiel
    nodes: int = 0
    decisions: list[Decision] = field(default_factory=list)

    @cached_property
    def equilibrium(self) -> Strategy:
        solver = pyspiel.CFRPlusSolver(self.spiel.game)
        for _ in range(min(max(_CFR_VISITS // self.nodes, _CFR_ROUNDS[0]), _CFR_ROUNDS[1])):
            solver.evaluate_and_update_policy()
        return solver.tabular_average_policy().policy_table()

    def exploitability(self, strategy: Strategy) -> float:
        return pyspiel.exploitability(self.spiel.game, strategy)


def actions_of(state: Any) -> dict[str, int]:
    seat = state.current_player()
    return {state.action_to_string(seat, action).strip(): action for action in state.legal_actions()}


@cache
def tree_of(spiel: Spiel) -> Tree | None:
    """The game's tree. None if it has over `MAX_NODES`, or no information states that recall just what was seen."""
    if spiel.counts_tries or spiel.name.endswith("_ir"):
        return None
    if spiel.draws or not spiel.recalls or sum(map(_is_wide, spiel.playouts())) > 4:
        return None
    tree, seen, waiting = Tree(spiel), set[str](), [spiel.start()]
    while waiting:
        state = waiting.pop()
        tree.nodes += 1
        if tree.nodes > MAX_NODES:
            return None
        if state.is_player_node() and (key := state.information_state_string()) not in seen:
            seen.add(key)
            tree.decisions.append(Decision(key, state.history(), actions_of(state)))
        waiting += map(state.child, reversed(state.legal_actions()))
    return tree


def _is_wide(states: Iterable[Any]) -> bool:
    """Whether a tree that branched everywhere as it does along this game would be far too large to walk."""
    widths = accumulate((len(state.legal_actions()) for state in states), mul)
    return any(width > 4 * MAX_NODES for width in widths)
