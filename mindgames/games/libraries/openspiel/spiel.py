"""One of OpenSpiel's games with its parameters set, which all of its episodes share."""

import json
import random
import re
import subprocess
import sys
from collections.abc import Iterator
from functools import cache
from typing import Any

import pyspiel

from mindgames.core import InputError

Parameters = tuple[tuple[str, Any], ...]
SEEDS = ("rng_seed", "seed")  # the parameters that seed a game's own generator

_Type = pyspiel.GameType
_KRIEGSPIEL_CHARS = 6000  # of what the umpire has said, which grows without bound
_TRIAL_SECONDS = 20
_TRIAL = """
import json, resource, sys, pyspiel
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
if sys.platform == "linux":
    resource.setrlimit(resource.RLIMIT_DATA, (2**32, 2**32))
state = pyspiel.load_game_as_turn_based(*json.load(sys.stdin)).new_initial_state()
if state.is_terminal():
    sys.exit("the game is over before it begins")
while not state.is_terminal() and state.move_number() < 200 and str(state) is not None:
    state.apply_action(state.legal_actions()[0])
"""


class Spiel:
    def __init__(self, name: str, given: Parameters) -> None:
        self.name, self.given = name, dict(given)
        game = pyspiel.load_game(name, self.given)
        kind = game.get_type()
        self.title: str = kind.long_name
        self.parameters: dict[str, Any] = game.get_parameters()
        self.is_simultaneous: bool = kind.dynamics == _Type.Dynamics.SIMULTANEOUS
        self.hides: bool = kind.information == _Type.Information.IMPERFECT_INFORMATION
        self.has_secrets = self.hides or self.is_simultaneous
        self.recalls: bool = kind.provides_information_state_string
        self.observes: bool = kind.provides_observation_string
        self.is_shared: bool = kind.utility == _Type.Utility.IDENTICAL or game.num_players() == 1
        self.is_constant_sum = kind.utility in (_Type.Utility.ZERO_SUM, _Type.Utility.CONSTANT_SUM)
        # Such a game holds a generator of its own, which its episodes must not share.
        self.draws: bool = kind.chance_mode == _Type.ChanceMode.SAMPLED_STOCHASTIC
        self.draws |= bool(self.given.get("random_start_player"))
        # Its information states count the other seat's failed tries, which its rules keep secret.
        self.counts_tries = name == "dark_hex" and self.parameters["obstype"] == "reveal-nothing"
        self.game = pyspiel.convert_to_turn_based(game) if self.is_simultaneous else game

    def __deepcopy__(self, memo: object) -> "Spiel":
        return self

    def start(self, seed: int = 0) -> Any:
        """A new state. Its seats take a simultaneous move in turn, and none sees another's choice."""
        if not self.draws:
            return self.game.new_initial_state()
        key = "seed" if "random_start_player" in self.given else "rng_seed"
        return pyspiel.load_game(self.name, self.given | {key: seed}).new_initial_state()

    def known(self, state: Any, seat: int) -> str:
        """The seat's information state, less what OpenSpiel 2.0 lets slip of other seats' hidden moves."""
        text: str = state.information_state_string(seat)
        if self.name == "kriegspiel":
            lines = [line for line in text.splitlines() if line != "? Illegal move."]
            text = "\n".join(lines)
            return text if len(text) <= _KRIEGSPIEL_CHARS else text[-_KRIEGSPIEL_CHARS:].partition("\n")[2]
        return re.sub(r"(?m)^\d+\n", "", text) if self.counts_tries else text

    def observed(self, state: Any, seat: int) -> str:
        """The seat's observation, less what OpenSpiel 2.0 lets slip of other seats' hidden moves."""
        text: str = state.observation_string(seat)
        if self.name == "rbc" and state.current_player() == seat:  # `i` says that the other seat's move was illegal
            return re.sub(r" i$", " -", text)
        if self.name == "dark_chess":  # the clock of fifty moves tells whether an unseen move was a pawn's
            return re.sub(r" \d+( \d+)$", r" -\1", text)
        return text

    def playouts(self) -> Iterator[Iterator[Any]]:
        """The states of a few random games, always the same ones, to judge the game's size by."""

        def states(rng: random.Random) -> Iterator[Any]:
            state = self.start()
            while not state.is_terminal():
                yield state
                state.apply_action(rng.choice(state.legal_actions()))

        return map(states, map(random.Random, range(9)))


@cache
def load(name: str, given: Parameters, tried: bool = False) -> Spiel:
    if not tried:
        _try_apart(name, dict(given))
    return Spiel(name, given)


def _try_apart(name: str, given: dict[str, Any]) -> None:
    """On a wrong parameter OpenSpiel may abort or crash, and take the process with it."""
    refused = f"openspiel:{name} cannot be played with {', '.join(f'{key}={given[key]!r:.80}' for key in given)}"
    argv, job = [sys.executable, "-P", "-c", _TRIAL], json.dumps([name, given])
    try:
        trial = subprocess.run(argv, input=job, capture_output=True, errors="replace", timeout=_TRIAL_SECONDS)
    except subprocess.TimeoutExpired:
        raise InputError(f"{refused}: its first moves took over {_TRIAL_SECONDS} s") from None
    if trial.returncode:
        said = trial.stderr.rpartition("Error: ")[2].partition("Invoked with")[0]
        raise InputError(f"{refused}: {' '.join(said.split())[-300:] or 'OpenSpiel crashed'}")
