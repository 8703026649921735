import asyncio
from types import SimpleNamespace

import pytest

import mindgames

pytestmark = pytest.mark.slow


def play(advance, games=2):
    from mindgames.swift.turns import Decoding, Decodings, Stream

    decoding = Decoding(SimpleNamespace(prompt=lambda request: None), None)
    stream = Stream(Decodings(decoding, decoding), advance)

    class Streamed(mindgames.Policy):
        name = "model"

        async def reply(self, request):
            return await stream.respond(None, request)

    async def play_all():
        dealt = (mindgames.make("hanabi", seed, max_steps=3) for seed in range(games))
        return await asyncio.gather(*(mindgames.play(game, Streamed()) for game in dealt))

    return asyncio.run(play_all())


def test_a_game_plays_on_while_anothers_reply_is_being_written():
    waiting, answered = [], []

    def advance(asks):
        waiting.extend(asks.items())
        number, ask = waiting.pop()  # the newest turn ends first
        answered.append(ask.chance)
        return {number: mindgames.Reply("play 0")}

    assert [len(episode.turns) for episode in play(advance)] == [3, 3]
    assert answered == ["1:0:0", "1:0:1", "1:0:2", "0:0:0", "0:0:1", "0:0:2"]


def test_a_failure_of_the_sampler_ends_the_play():
    def advance(asks):
        raise RuntimeError("the engine has died")

    with pytest.raises(RuntimeError, match="engine has died"):
        play(advance)
