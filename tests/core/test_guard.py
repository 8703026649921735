import asyncio
import pickle
import signal
import threading
import time

import pytest

from mindgames import GameError, make_policy, play
from mindgames.core import Deal
from tests.core import faulty

FAULTS = {
    "deal": "AssertionError: no such deal",
    "raise": "KeyError: 'no such card' (",
    "exit": "SystemExit",
    "cancel": "CancelledError",
    "no metric": "TypeError: float()",
    "prompt": "IndexError",
    "sleep": "still running after 0.2 s",
    "spin": "still running after 0.2 s",
    "reward": "a reward must be finite",
    "score": "score must be finite",
    "metrics": "metrics() must be finite",
    "state": "state() must be finite JSON data",
    "set": "state() must be finite JSON data",
}


def outcomes(game, fault):
    async def one(seed):
        return await play(Deal(f"{faulty.__file__}:{game}", seed, {"fault": fault}).make(), make_policy("bot:random"))

    async def run():
        return await asyncio.gather(*map(one, (2, 3, 4)), return_exceptions=True)

    return asyncio.run(run())


@pytest.mark.parametrize("game", ["Faulty", "Blocking"])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_fails_its_own_episode_and_names_the_deal(game, fault):
    before, error, after = outcomes(game, fault)
    assert (len(before.turns), len(after.turns)) == (4, 4)
    assert isinstance(error, GameError)
    assert str(error).startswith(f"the game {faulty.__file__}:{game} failed on seed 3: ")
    assert FAULTS[fault] in str(error)
    assert faulty.__file__ in error.traceback or "finite" in FAULTS[fault] or fault == "no metric"
    assert pickle.loads(pickle.dumps(error)).traceback == error.traceback


def test_a_thread_that_spins_is_ended():
    outcomes("Blocking", "")
    threads = threading.active_count()
    outcomes("Blocking", "spin")
    for _ in range(100):
        if threading.active_count() <= threads:
            return
        time.sleep(0.1)
    pytest.fail("the game's thread still runs")


def test_a_regex_that_never_ends_is_a_hang():
    assert "still running after 0.2 s" in str(outcomes("Faulty", "regex")[1])


def test_a_game_keeps_its_own_alarm(monkeypatch):
    monkeypatch.setattr(faulty.Faulty, "step", lambda self, move: signal.raise_signal(signal.SIGALRM) or self._move(1))
    rung = []
    handler = signal.signal(signal.SIGALRM, lambda *_: rung.append(1))
    try:
        asyncio.run(play(faulty.Faulty(0, faulty.FaultyOptions()), make_policy("bot:random")))
    finally:
        signal.signal(signal.SIGALRM, handler)
    assert len(rung) == 4
