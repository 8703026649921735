"""Running TextArena's code so that an episode owns its chance, prints nothing, and can try a move on a copy."""

import copy
import pickle
import random
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from typing import Any, NoReturn

from mindgames.core import IllegalMove

_CHANCE: ContextVar[random.Random | None] = ContextVar("chance", default=None)


class _Random:
    """What TextArena's modules find under the name `random`: the running episode's generator, or else the module.

    Swapping the module's state round each call would be undone by any other thread that draws from it.
    """

    def __getattr__(self, name: str) -> Any:
        return getattr(_CHANCE.get(), name, None) or getattr(random, name)


chance = _Random()


class _NumPy:
    """What a game that draws from NumPy's global generator finds under the name `np`."""

    def __getattr__(self, name: str) -> Any:
        numpy, rng = import_module("numpy"), _CHANCE.get()
        return numpy.random.RandomState(rng.getrandbits(32)) if rng and name == "random" else getattr(numpy, name)


def _print(*values: Any, **settings: Any) -> None:
    if _CHANCE.get() is None:
        print(*values, **settings)


_STAND_INS: dict[str, dict[str, Any]] = {
    "textarena.envs.IteratedStagHunt.env": {"np": _NumPy()},
    "textarena.envs.LogicPuzzle.env": {"set": dict.fromkeys},  # it plays a turn's marks in the order of their hashes
}


@cache
def load(entry_point: str, fix: type | None) -> Any:
    """The class of a game, with its fix ahead of it and the stand-ins in its modules."""
    path, _, name = entry_point.partition(":")
    kind, package = getattr(import_module(path), name), path.rpartition(".")[0] + "."
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith(package) or module_name == "textarena.core":
            vars(module).update({"print": _print}, **_STAND_INS.get(module_name, {}))
            if vars(module).get("random") is random:
                vars(module)["random"] = chance
    if fix:  # pickle finds a class by its name in its module
        kind = globals()[name] = type(name, (fix, kind), {"__module__": __name__})
    return kind


class _Refused(BaseException):
    """Raised inside TextArena's code, where `except Exception` must not swallow it."""


def _refuse(*values: Any, **named: Any) -> NoReturn:
    """The stand-in for `set_invalid_move`. Four games give it their reward and their reason the wrong way round."""
    raise _Refused(next((each for each in (*values, *named.values()) if isinstance(each, str)), "the rules forbid it"))


class Position:
    """A TextArena environment with its generator. A move makes a new one, so a refused move has changed nothing."""

    def __init__(self, kind: Any, settings: dict[str, Any], seed: int) -> None:
        self._rng = random.Random(seed)
        with self._running():
            self.env = kind(**copy.deepcopy(settings))

    def deal(self, players: int, seed: int) -> None:
        with self._running():
            self.env.reset(num_players=players, seed=seed)
        self.env.state.set_invalid_move = _refuse

    def after(self, move: str) -> "Position":
        twin = pickle.loads(pickle.dumps(self))  # several times as fast as `deepcopy`
        twin._play(move)
        return twin

    def accepted(self, moves: Iterable[str]) -> Iterator[str]:
        saved, twin = pickle.dumps(self.env), copy.copy(self)
        twin._rng = random.Random(0)  # copying the generator would cost more than the trial
        for move in moves:
            twin.env = pickle.loads(saved)
            try:
                twin._play(move)
            except IllegalMove:
                continue
            yield move

    def messages(self) -> dict[int, list[tuple[Any, Any, Any]]]:
        """What each seat has been sent since the last call."""
        state = self.env.state
        sent, state.observations, state.logs = state.observations, {seat: [] for seat in state.observations}, []
        if added := self.env.get_observation()[1]:  # TwoDollar writes its board, in two parts, only when asked
            sender, _, kind = added[0]
            sent[state.current_player_id].append((sender, "".join(text for _, text, _ in added), kind))
        return sent

    def _play(self, move: str) -> None:
        try:
            with self._running():
                self.env.step(move)
        except _Refused as refusal:
            raise IllegalMove(str(refusal)) from None
        except Exception as error:  # some games check a move too little. The error's text may hold what is hidden
            raise IllegalMove(f"TextArena cannot play that move ({type(error).__name__})") from error

    @contextmanager
    def _running(self) -> Iterator[None]:
        token = _CHANCE.set(self._rng)
        try:
            yield
        finally:
            _CHANCE.reset(token)
