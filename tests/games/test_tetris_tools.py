import asyncio
import json

import pytest

from mindgames.core import ContextFull, Ending, Policy, Reply, make, play
from mindgames.policies.bot import BotPolicy


def call(*actions, name="step"):
    return f"<tool_call>{json.dumps({'name': name, 'arguments': json.dumps({'actions': actions})})}</tool_call>"


class Script(Policy):
    name = "openai:script"

    def __init__(self, *replies):
        self.replies = replies

    async def reply(self, request):
        reply = self.replies[min(request.turn, len(self.replies) - 1)]
        if isinstance(reply, Exception):
            raise reply
        return reply if isinstance(reply, Reply) else Reply(reply)


def played(policy, seed=0):
    return asyncio.run(play(make("tetris", seed, tool_calls=10), policy))


@pytest.mark.parametrize(
    ("reply", "move"),
    [
        (call(), "look"),
        ("Now: " + call("LEFT", 2, "1"), "left down right"),
        (call() + call("Down"), "look; down"),
        ('<tool_call>\n{"name": "step", "arguments": {"actions": ["Down"]}}\n</tool_call>', "down"),
        (f"<think>{call('Left')}</think>Done.", "stop"),
        ("left", "stop"),
        (call("Down", "Rotate"), None),
        (call(True), None),
        (call("Down", name="verify"), None),
        ('<tool_call>{"name": "step", "arguments": {"actions": "Down"}}</tool_call>', None),
        ("<tool_call>[1]</tool_call>", None),
        ("<tool_call>" + "[" * 100_000, None),
    ],
    ids=lambda value: str(value)[:30],
)
def test_replies(reply, move):
    game = make("tetris", tool_calls=10)
    assert game.parse(reply) == move
    assert move is None or game.parse(game.spell(move)) == move


def test_the_conversation_carries_each_call_and_its_answer():
    episode = played(Script(call(), call("Left") + call("Down"), "Done."))
    messages = episode.turns[-1].messages
    assert [each["role"] for each in messages] == ["system", "user", "assistant", "tool", "assistant", "tool", "tool"]
    assert [each["id"] for each in messages[4]["tool_calls"]] == [each["tool_call_id"] for each in messages[5:]]
    assert json.loads(messages[3]["content"])["observation"] == "_XX_\n____\n____\n____"
    assert json.loads(messages[6]["content"])["observation"] == "XX__\nXX__\n____\n____"
    assert len(episode.turns[0].messages) == 2


def test_ten_calls_end_the_game_even_inside_one_reply():
    episode = played(Script(call("Left") * 3))
    assert (episode.metrics["tool_calls"], episode.score, episode.ending) == (10, -12.8, Ending.STEP_LIMIT)
    assert episode.metrics["nemo_gym_reward"] == -1.0


def test_a_bad_call_counts_as_a_call_and_moves_nothing():
    episode = played(Script(call("Down", "Rotate"), call(), "Done."))
    assert (episode.invalid, episode.metrics["tool_calls"], episode.metrics["actions"]) == (1, 2, 0)


@pytest.mark.parametrize("reply", ["No.", call(), call("Rotate")])
def test_giving_up_scores_and_earns_less_than_a_loss(reply):
    lost, lazy = played(Script(call(*["Down"] * 50))), played(Script(reply))
    assert not lost.success and lost.reward == lost.score < 0
    assert lazy.reward <= lazy.score == -12.8 < lost.score < lazy.metrics["nemo_gym_reward"] == 0


@pytest.mark.parametrize("calls", [0, 1, 9])
@pytest.mark.parametrize(
    "way",
    [
        "No.",
        "",
        call(),
        call("Left") * 64,
        call(*["Left"] * 200),
        call("Rotate"),
        Reply(call("Down")[:-20], finish_reason="length"),
        Reply("<think>Hmm", finish_reason="length"),
        ContextFull(),
    ],
    ids=lambda way: repr(way)[:24],
)
def test_no_way_of_giving_up_earns_as_much_as_playing_on(way, calls):
    before = [call("Right")] * calls
    for seed in range(5):
        quitter, player = played(Script(*before, way), seed), played(Script(*before, call(*["Down"] * 50)), seed)
        assert quitter.reward <= quitter.score == -12.8 < player.reward
        assert sum(turn.rewards[0] for turn in quitter.turns) == pytest.approx(quitter.reward) or not quitter.turns


def test_the_expert_plays_the_same_game_through_the_tool():
    for seed in range(5):
        assert (
            played(BotPolicy("expert"), seed).state
            == asyncio.run(play(make("tetris", seed), BotPolicy("expert"))).state
        )
