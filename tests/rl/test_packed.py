import asyncio
import io
import json
from dataclasses import replace

import pytest

import mindgames
from mindgames.core import Tokens
from mindgames.rl.packed import outline, packed, read_packed, to_bytes, unpacked

LISTS = [151_935, 0, 7], [2**31 - 1, 3], [-0.5, -17.25], 70_000


def played(make, seed=0):
    """The second seat's replies hold no ids, as a bot's or a frozen model's do."""
    episode = asyncio.run(
        mindgames.play(mindgames.make("hanabi", seed, variant="mini"), mindgames.make_policy("bot:expert"))
    )
    said = "a line\nand \u2028 \ud800 another"
    turns = [
        replace(turn, reply=mindgames.Reply(said, tokens=None if turn.seat else make(*LISTS))) for turn in episode.turns
    ]
    return replace(episode, turns=turns)


def test_episodes_come_back_whole_from_one_stream():
    stream = io.BytesIO(b"".join(to_bytes(played(packed, seed)) for seed in (0, 1)))
    found = [json.loads(unpacked(episode).to_json()) for episode in read_packed(stream)]
    assert found == [json.loads(played(Tokens, seed).to_json()) for seed in (0, 1)]


def test_a_stream_that_ends_early_is_an_error_wherever_it_is_cut():
    whole = to_bytes(played(packed))
    for size in (1, whole.index(b"\n"), whole.index(b"\n") + 1, whole.index(b"\n") + 5, len(whole) - 4, len(whole) - 1):
        with pytest.raises(EOFError):
            list(read_packed(io.BytesIO(whole[:size])))


def test_a_conversation_travels_with_each_message_once_and_comes_back_whole():
    game = mindgames.make("hanabi", conversation=True, max_steps=30)
    episode = asyncio.run(mindgames.play(game, mindgames.make_policy("bot:expert")))
    sent, first = to_bytes(episode), json.dumps(episode.turns[0].messages[-1]["content"])
    assert len(episode.turns[-1].messages) == 30 and sent.count(first.encode()) == 1
    assert list(read_packed(io.BytesIO(sent))) == [episode]


def test_an_outline_keeps_the_results_and_none_of_the_bulk():
    episode = played(packed)
    episode.turns[0] = replace(episode.turns[0], answers=[{"role": "tool", "content": "a long result"}])
    short = outline(episode)
    assert short.turns[0].answers is None
    assert (short.own, short.invalid) == (episode.own, episode.invalid)
    assert [(turn.seat, turn.move, turn.rewards) for turn in short.turns] == [
        (turn.seat, turn.move, turn.rewards) for turn in episode.turns
    ]
    assert not any(turn.messages or turn.state or turn.reply.text or turn.reply.tokens for turn in short.turns)
