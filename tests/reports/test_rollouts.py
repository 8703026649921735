import asyncio
import json
from dataclasses import replace
from pathlib import Path

import pytest

from mindgames.core import Deal, InputError, read_episodes
from mindgames.datasets.files import read_deals
from mindgames.evaluation.run import evaluate
from mindgames.policies.bot import BotPolicy
from mindgames.reports.rollouts import export_rollouts, rollout_row
from tests.games.test_tetris_tools import Script, call
from tests.reports import scripted, talking


def exported(folder, deals, policy, repeats=1):
    asyncio.run(evaluate(deals, [policy], folder, workers=1, repeats=repeats))
    export_rollouts(folder, folder / "rollouts.jsonl")
    return [json.loads(line) for line in (folder / "rollouts.jsonl").read_text().splitlines()]


def test_a_tool_rollout_holds_the_whole_episode(tmp_path):
    policy = Script("Let me look." + call(), call("Rotate"), call(*["Down"] * 9))
    rows = exported(tmp_path, [Deal("tetris", seed, {"tool_calls": 10}) for seed in (0, 1)], policy, repeats=2)
    assert [(row["_ng_task_index"], row["_ng_rollout_index"]) for row in rows] == [(0, 0), (0, 1), (1, 0), (1, 1)]
    row, pair = rows[0], ["function_call", "function_call_output"]
    output = row["response"]["output"]
    assert [item["type"] for item in output] == ["message", *pair * 3]
    assert output[4]["output"].startswith("Your last reply was invalid")
    assert output[0]["content"][0]["text"] == "Let me look."
    assert output[-2]["call_id"] == output[-1]["call_id"] != output[1]["call_id"]
    assert json.loads(output[-1]["output"])["total_reward"] == row["reward"] == -0.4
    assert (row["success"], row["seed"], row["dim_board"], row["box_type"]) == (False, 0, [4, 4], 3)
    assert row["responses_create_params"]["tools"][0]["name"] == "step"
    assert [deal.seed for deal in read_deals(tmp_path / "rollouts.jsonl")] == [0, 0, 1, 1]


def test_a_task_exports_its_own_tools_and_every_call(tmp_path):
    [row] = exported(tmp_path, [Deal(talking.SUMS, 0)], scripted.Script(*talking.CALLS))
    [episode] = read_episodes(tmp_path)
    tools, output = row["responses_create_params"]["tools"], row["response"]["output"]
    assert [(each["type"], each["name"], each["strict"]) for each in tools] == [
        ("function", name, False) for name in ("lookup", "add")
    ]
    made = {item["call_id"]: item["arguments"] for item in output if item["type"] == "function_call"}
    results = {item["call_id"]: item["output"] for item in output if item["type"] == "function_call_output"}
    assert results == {each["tool_call_id"]: each["content"] for turn in episode.turns for each in turn.answers or ()}
    assert list(made) == list(results) and list(made.values())[3:] == ['{"key": "locked"}', "{oops", "{}"]
    assert (output[-1]["content"][0]["text"], row["reward"], row["success"]) == ("5", 1, True)


def spoken(row):
    texts = (item["content"] for item in row["response"]["output"])
    return [text if isinstance(text, str) else text[0]["text"] for text in texts]


def test_a_conversation_exports_each_message_once_and_is_not_dealt_again():
    episode = scripted.played(talking.GUESS, 0, scripted.Script("1", "4"))
    assert spoken(rollout_row(replace(episode, game="gone.py:Guess"), 0)) == [
        "1",
        "Not 1.",
        "Once more.",
        "4",
        "Right.",
    ]
    episode = scripted.played("tetris", 1, scripted.Script("Hmm.", "left", "down " * 60), conversation=True)
    row, last = rollout_row(episode, 0), episode.turns[-1]
    assert spoken(row) == [each["content"] for each in last.conversation(False)[len(episode.turns[0].messages) :]]


def test_tool_calls_that_were_stored_with_no_answers_export_as_they_did():
    stored = Path(__file__).parents[1] / "formats/tools.v1"
    rows = rollout_row(next(read_episodes(stored)), 0), json.loads((stored / "rollouts.jsonl").read_text())
    for item in (item for row in rows for item in row["response"]["output"]):
        item.pop("call_id", None)
    assert rows[0] == rows[1]


def test_other_play_takes_the_gymnasium_form(tmp_path):
    [row] = exported(tmp_path, [Deal("tetris", 3, {"box_type": 1})], BotPolicy("expert"))
    [episode] = read_episodes(tmp_path)
    assert [item["role"] for item in row["response"]["output"]] == ["assistant", "user"] * 3 + ["assistant"]
    assert (row["reward"], row["terminated"], row["truncated"]) == (episode.reward, True, False)
    with pytest.raises(InputError, match="own record"):
        export_rollouts(tmp_path, tmp_path / "episodes.jsonl")


def test_a_game_of_two_seats_is_refused(tmp_path):
    with pytest.raises(InputError, match="one seat"):
        exported(tmp_path, [Deal("hanabi", 0, {"variant": "mini"})], BotPolicy("expert"))
