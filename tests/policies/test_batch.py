import asyncio
import time

import pytest

from mindgames.core import ContextFull, Ending, Game, Options, PolicyError, Reply, play
from mindgames.policies.batch import BatchPolicy


class Countdown(Game):
    """Lasts as many turns as its seed."""

    score, success, moves = 0.0, False, 0

    def prompt(self):
        return [{"role": "user", "content": str(self.seed)}]

    def parse(self, reply):
        return reply

    def step(self, move):
        if self.blocking:
            time.sleep(0.01 * self.seed)
        self.moves += 1
        self.done = self.moves == self.seed
        return 0.0

    def forfeit(self):
        return 0.0

    def state(self):
        return {}


class SlowCountdown(Countdown):
    blocking = True


def play_all(policy, seeds, kind=Countdown):
    async def run():
        return await asyncio.gather(*(play(kind(seed, Options()), policy) for seed in seeds), return_exceptions=True)

    return asyncio.run(run())


@pytest.mark.parametrize("kind", [Countdown, SlowCountdown])
def test_each_round_is_one_ordered_call_in_any_event_loop(kind):
    calls = []

    def answer(requests):
        calls.append([request.game.seed for request in requests])
        return [Reply(request.messages[0]["content"]) for request in requests]

    policy = BatchPolicy("echo", answer)
    episodes = play_all(policy, [3, 1, 2], kind)
    play_all(policy, [1], kind)
    assert calls == [[1, 2, 3], [2, 3], [3], [1]]
    assert [[turn.move for turn in episode.turns] for episode in episodes] == [["3"] * 3, ["1"], ["2"] * 2]


def test_an_exception_in_the_answer_reaches_its_own_episode_alone():
    policy = BatchPolicy("half", lambda batch: [ContextFull() if r.game.seed == 2 else Reply("go") for r in batch])
    assert [episode.ending for episode in play_all(policy, [2, 3])] == [Ending.CONTEXT, Ending.FINISHED]


def test_a_failed_call_fails_every_episode_in_it():
    def answer(requests):
        raise PolicyError("down")

    assert [type(result) for result in play_all(BatchPolicy("down", answer), [1, 2])] == [PolicyError] * 2


def test_a_cancelled_episode_is_not_answered():
    async def run():
        policy = BatchPolicy("count", lambda batch: [Reply(str(len(batch)))] * len(batch))
        dropped, kept = (asyncio.create_task(play(Countdown(1, Options()), policy)) for _ in range(2))
        await asyncio.sleep(0)
        dropped.cancel()
        return await kept

    assert asyncio.run(run()).turns[0].move == "1"
