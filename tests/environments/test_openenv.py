"""`openenv:URL` against OpenEnv's own server: what is shown, what is sent, and what is paid."""

import asyncio
import json
import re

import pytest

import mindgames
from mindgames import tool_call
from mindgames.core import Deal, InputError, Outage, Policy, Reply
from mindgames.core.loop import play
from mindgames.datasets.files import read_deals
from mindgames.policies.bot import BotPolicy
from tests.environments.players import LEFT, RIGHT, played

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_waits")]


def rewards(episode):
    return [round(turn.rewards[0], 9) for turn in episode.turns]


def prompts(episode):
    return json.dumps([[turn.messages, turn.answers] for turn in episode.turns])


@pytest.mark.parametrize(
    ("form", "spell"), [("tool", lambda action: tool_call("step", **action)), ("text", json.dumps)]
)
def test_each_turn_pays_what_openenvs_own_client_gets(openenv, form, spell):
    game, actions = openenv.game(), [{"direction": way} for way in ("left", "right", "right", "right")]
    episode = played(game, map(spell, actions), actions=form, config={"goal": 2})
    assert rewards(episode) == openenv.reference(game, actions, goal=2) == [-0.1, -0.1, -0.1, 1.0]
    assert (episode.score, episode.success, episode.ending) == (0.7, True, "finished")
    assert bool(episode.tools) == (form == "tool")
    assert episode.turns[0].answers[0]["role"] == ("tool" if form == "tool" else "user")
    assert episode.turns[0].answers[0]["content"] == "text: Walk to the goal.\nposition: -1\ngoal: 2"


def test_a_free_text_is_the_reply_without_its_reasoning(openenv):
    game = openenv.game("repeat")
    word = played(game, ["no"], max_steps=1).turns[0].messages[-1]["content"].removeprefix("Say ")
    assert rewards(played(game, [f"<think>hm</think>{word}", "no"])) == [0.5, 0.0]
    assert rewards(played(game, [f"<think>{word}</think>no", "no"])) == [0.0, 0.0]


def test_an_action_in_the_reasoning_or_in_a_reply_that_was_cut_off_is_not_made(openenv):
    game, action = openenv.game(), '{"direction": "right"}'
    replies = [f"<think>{action}</think>Hm.", Reply(f"Maybe {action}, or", finish_reason="length"), action]
    episode = played(game, replies, actions="text", retries=2, config={"goal": 1})
    assert (rewards(episode), openenv.counts(game)["steps"]) == ([-0.1, -0.1, 1.0], 1)


def test_only_the_first_call_of_a_reply_is_made(openenv):
    episode = played(openenv.game(), [RIGHT + LEFT, RIGHT], config={"goal": 2})
    assert (rewards(episode), episode.turns[0].answers[1]["content"]) == ([-0.1, 1.0], "This call was not made.")


def test_the_seed_makes_the_deal(openenv):
    game = openenv.game()
    first, again, other = (
        prompts(played(game, [LEFT], seed, max_steps=1, config={"far": 10**6})) for seed in (5, 5, 6)
    )
    assert first == again != other
    assert openenv.counts(game)["resets"] == [{"seed": seed, "far": 10**6} for seed in (5, 5, 6)]


def test_a_row_is_what_reset_is_given(openenv, tmp_path):
    game, file = openenv.game(), tmp_path / "rows.jsonl"
    swifts = {"reset_kwargs": {"goal": -1, "seed": 8}, "system_message": "Be quick."}
    rows = [{"goal": 1, "seed": 7}, {"messages": [{"role": "user", "content": "-"}], "env_config": swifts}]
    file.write_text("\n".join(map(json.dumps, rows)))
    episodes = [asyncio.run(play(deal.make(), BotPolicy("random"))) for deal in read_deals(file, Deal(game))]
    assert openenv.counts(game)["resets"] == [{"seed": 7, "goal": 1}, {"seed": 8, "goal": -1}]
    assert ["Be quick." in prompts(episode) for episode in episodes] == [False, True]


def test_metadata_is_recorded_and_not_shown(openenv):
    episode = played(openenv.game(), [RIGHT, RIGHT], config={"goal": 2})
    assert episode.state["info"]["hint"] == "for the record only"
    assert "for the record" not in prompts(episode)


def test_show_names_the_fields(openenv):
    episode = played(openenv.game(), [RIGHT], show="position, metadata.hint", config={"goal": 1})
    assert episode.turns[0].messages[-1]["content"] == "position: 0\nhint: for the record only"
    with pytest.raises(InputError, match="did you mean 'position'"):
        played(openenv.game(), [], show="goal,postion")


def test_a_task_that_is_all_in_the_metadata_is_not_played_blind(openenv):
    game, hidden = openenv.game("sums"), {"in_metadata": True}
    with pytest.raises(InputError, match="option show, from metadata.question, metadata.answer"):
        played(game, [], config=hidden)
    episode = played(game, [tool_call("submit", number=0)], config=hidden, show="metadata.question")
    assert re.fullmatch(r"What is the number of \w+\?", episode.turns[0].messages[-1]["content"])
    assert episode.turns[0].answers[0]["content"] == "Thank you."
    assert openenv.counts(game)["open"] == 0


@pytest.mark.parametrize(
    ("reply", "why"),
    [
        (tool_call("step", direction="up"), "direction: Input should be 'left' or 'right'"),
        (tool_call("step"), "direction: Field required"),
        (tool_call("step", direction="left", fast=True), "fast: Extra inputs"),
        (tool_call("walk"), "unknown tool 'walk'"),
        ("Right!", "does not call `step`"),
    ],
)
def test_an_invalid_action_is_penalized_explained_and_no_step(openenv, reply, why):
    episode = played(openenv.game(), [reply, RIGHT], config={"goal": 1}, max_steps=1, invalid_penalty=0.25)
    assert (rewards(episode), episode.score) == ([-0.25, 1.0], 1.0)
    assert why in episode.turns[1].messages[-1]["content"]


def test_an_action_that_a_validator_refuses_is_invalid_though_the_server_hangs_up(openenv):
    game = openenv.game("picky", capacity=1)
    episode = played(game, [RIGHT, tool_call("step", direction="up"), RIGHT], config={"goal": 2}, invalid_penalty=0.25)
    assert (rewards(episode), openenv.counts(game)["open"]) == ([-0.1, -0.25, 1.0], 0)


def test_a_session_that_cannot_be_restored_is_an_outage(openenv):
    with pytest.raises(Outage, match="the seed does not restore it"):
        played(openenv.game("picky", seedless=1), [tool_call("step", direction="up")], config={"far": 10**9})


@pytest.mark.parametrize(("fault", "said"), [("raise", "the engine broke"), ("sloppy", "position: Field required")])
def test_errors_says_whose_fault_it_is_when_the_environment_raises(openenv, fault, said):
    game = openenv.game(fault=fault)
    with pytest.raises(Outage, match=f"{said}.*errors=invalid.*tried 2 times"):
        played(game, [RIGHT], replays=1)
    episode = played(game, [RIGHT, RIGHT], errors="invalid", config={"goal": 1})
    assert (rewards(episode), said in episode.turns[0].error) == ([-0.1, 1.0], True)


@pytest.mark.parametrize("faults", [{}, {"fault": "raise", "at": 4}])
def test_giving_up_saves_none_of_the_cost_of_steps(openenv, faults):
    episode = played(openenv.game(**faults), [RIGHT, "no", "no"], config={"goal": 99}, max_steps=10)
    assert episode.score == pytest.approx(-0.1 * 10)
    assert episode.reward == pytest.approx(episode.score - 0.2)


def test_giving_up_on_a_server_that_is_down_is_no_reward(openenv, monkeypatch):
    async def raises(self, action):
        return {"code": "EXECUTION_ERROR", "message": "the backend is down"}

    monkeypatch.setattr("mindgames.environments.openenv.OpenEnv._send", raises)
    with pytest.raises(Outage, match="the backend is down"):
        played(openenv.game(), ["no", "no"], replays=0)


def test_giving_up_gains_nothing_by_luck(openenv):
    episodes = [played(openenv.game(), ["no"], seed, config={"goal": 1}, retries=0, max_steps=1) for seed in range(6)]
    assert {(episode.score, episode.success) for episode in episodes} == {(0.0, False), (-0.1, False)}


def test_the_step_limit_ends_an_episode(openenv):
    episode = played(game := openenv.game(), [LEFT] * 9, config={"goal": 1}, max_steps=3)
    assert (episode.ending, episode.score, openenv.counts(game)["steps"]) == ("step_limit", -0.3, 3)


def test_a_long_observation_is_cut_and_a_huge_answer_is_refused(openenv):
    episode = played(openenv.game("repeat", fault="long"), ["a", "b"])
    assert episode.turns[0].answers[0]["content"] == "x" * 20_000 + "\n[10,000 more characters were cut]"
    with pytest.raises(Outage, match="larger than the limit of 16 MB"):
        played(openenv.game("repeat", fault="huge"), ["a"], replays=0)


class Clerk(Policy):
    name = "clerk"

    def __init__(self, spell):
        self.spell = spell

    async def reply(self, request):
        name, last = request.messages[1]["content"].split()[-1].rstrip("?"), request.messages[-1]["content"]
        if last.isdigit():
            return Reply(self.spell("submit", number=int(last)))
        return Reply(self.spell("look_up", name=name if request.turn else "zed"))


def as_json(tool, /, **arguments):
    return json.dumps({"tool_name": tool, "arguments": arguments})


@pytest.mark.parametrize(("form", "spell"), [(None, tool_call), ("text", as_json)])
def test_an_environment_in_mcps_style_offers_the_tools_that_it_lists(openenv, form, spell):
    with pytest.raises(Outage, match="nobody is called zed.*errors=invalid"):
        asyncio.run(play(mindgames.make(openenv.game("sums"), actions=form, replays=0), Clerk(spell)))
    episode = asyncio.run(play(mindgames.make(openenv.game("sums"), actions=form, errors="invalid"), Clerk(spell)))
    assert (rewards(episode), episode.success) == ([0.0, 0.0, 1.0], True)
    assert re.fullmatch("Error: .*nobody is called zed", episode.turns[0].answers[0]["content"])
    offered = episode.turns[0].messages[0]["content"] if form else json.dumps(episode.tools)
    assert '"name": "look_up", "description": "The number of a name."' in offered


def test_a_tool_that_times_out_on_the_server_is_an_outage(openenv):
    with pytest.raises(Outage, match="'look_up' timed out"):
        played(openenv.game("sums"), [tool_call("look_up", name="slowly")], replays=0)


@pytest.mark.parametrize("form", ["tool", "text"])
@pytest.mark.parametrize("name", ["walk", "repeat", "sums"])
def test_the_random_bot_makes_valid_actions(openenv, name, form):
    episode = asyncio.run(play(mindgames.make(openenv.game(name), actions=form, max_steps=8), BotPolicy("random")))
    assert not any(turn.error for turn in episode.turns)
