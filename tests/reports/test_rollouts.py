import asyncio
import json

import pytest

from mindgames.core import Deal, InputError, read_episodes
from mindgames.datasets.files import read_deals
from mindgames.evaluation.run import evaluate
from mindgames.policies.bot import BotPolicy
from mindgames.reports.rollouts import export_rollouts
from tests.games.test_tetris_tools import Script, call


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
    assert [item["type"] for item in output] == ["message", *pair, "message", *pair]
    assert output[0]["content"][0]["text"] == "Let me look."
    assert output[-2]["call_id"] == output[-1]["call_id"] != output[1]["call_id"]
    assert json.loads(output[-1]["output"])["total_reward"] == row["reward"] == -0.4
    assert (row["success"], row["seed"], row["dim_board"], row["box_type"]) == (False, 0, [4, 4], 3)
    assert row["responses_create_params"]["tools"][0]["name"] == "step"
    assert [deal.seed for deal in read_deals(tmp_path / "rollouts.jsonl")] == [0, 0, 1, 1]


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
