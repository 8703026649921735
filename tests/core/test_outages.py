"""An outage is never a reward: the episode is played again from its start, a bounded number of times."""

import asyncio

import pytest

from mindgames import Conversation, ConversationOptions, Outage, Policy, Reply, Response, Task, TaskOptions, play
from mindgames.core import loop
from mindgames.core.guard import patiently
from mindgames.policies.batch import BatchPolicy


@pytest.fixture(autouse=True)
def no_waits(monkeypatch):
    monkeypatch.setattr(loop, "REPLAY_WAITS", (0,))


class Says(Policy):
    name = "says"

    def __init__(self, text="go"):
        self.text, self.turns = text, []

    async def reply(self, request):
        self.turns.append(request.turn)
        return Reply(self.text)


def flaky(outages, events, replays=3):
    class Flaky(Conversation):
        async def start(self):
            events.append("start")

        async def close(self):
            events.append("close")

        def opening(self):
            self.left = 3
            return f"deal {self.rng.random()}"

        async def respond(self, reply):
            self.left -= 1
            self.spent += 1
            if self.left == 1 and events.count("start") <= outages:
                raise Outage("the server went away", replays)
            return Response("on", 1.0, self.left == 0)

    return Flaky(7, ConversationOptions())


def test_an_episode_after_outages_is_the_one_without_them():
    events, policy = [], Says()
    episode = asyncio.run(play(game := flaky(2, events), policy))
    assert episode == asyncio.run(play(flaky(0, []), Says()))
    assert (episode.reward, policy.turns) == (3, [0, 1, 0, 1, 0, 1, 2])
    assert events == ["start", "close"] * 3
    assert game.spent == 7  # what the lost tries cost is still owed


@pytest.mark.parametrize("replays", [0, 2])
def test_the_replays_are_bounded_and_the_cause_is_told(replays):
    events = []
    with pytest.raises(Outage, match="the server went away"):
        asyncio.run(play(flaky(99, events, replays), Says()))
    assert events == ["start", "close"] * (replays + 1)


def test_a_task_asks_the_same_question_again():
    asked = []

    class Sum(Task):
        def question(self):
            return f"{self.rng.randrange(10**6)}?"

        def verify(self, answer):
            asked.append(self.prompt())
            if len(asked) == 1:
                raise Outage("the verifier is down")
            return True

    assert asyncio.run(play(Sum(3, TaskOptions()), Says())).success
    assert len(asked) == 2 and asked[0] == asked[1]


def test_a_batch_does_not_wait_for_an_episode_that_was_lost(monkeypatch):
    monkeypatch.setattr("mindgames.policies.batch._PATIENCE_SECONDS", 1e9)
    batches = BatchPolicy("model", lambda requests: [Reply("go")] * len(requests))
    assert asyncio.run(asyncio.wait_for(play(flaky(1, []), batches), 60)).reward == 3


def test_a_timeout_that_its_block_swallows_is_still_one():
    async def swallow():
        async with patiently(0.1):
            try:
                await asyncio.sleep(60)
            except asyncio.CancelledError:
                return

    with pytest.raises(TimeoutError):
        asyncio.run(swallow())
