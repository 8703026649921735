"""An environment of each kind trains, as on GPUs: in bfloat16, on two ranks, through the real server."""

import json
import shlex
import sys
from collections import defaultdict

import pytest

from mindgames import read_episodes, tool_call
from mindgames.core import Deal
from mindgames.core.yaml_text import dump_yaml
from mindgames.games.qa import QA
from mindgames.runs.sections import WarmStart
from tests.environments.nemo_servers import ours
from tests.environments.openenv_process import KEY, openenv  # noqa: F401
from tests.environments.test_nemo_native import sessions
from tests.training.running import CHECKOUT, MINDGAMES, PATIENCE, metrics, run

pytestmark = [pytest.mark.slow, pytest.mark.timeout(PATIENCE)]

SERVED = """
import mindgames

class Pick(mindgames.Conversation):
    def opening(self):
        return "red green"

    def respond(self, reply):
        return mindgames.Response("red green", float(reply == "green"), self.rng.random() < 0.5)
"""
STEPS = 3


def look_up_and_guess(view, rng):
    return rng.choice([tool_call("look_up", title="Salt Roads"), "214", "96"])


@pytest.mark.parametrize("gpus", ["cpu:1+2", pytest.param("cpu", marks=pytest.mark.matrix)])
def test_a_mix_of_all_kinds_trains_and_leaves_no_session_and_no_key(tmp_path, monkeypatch, openenv, gpus):  # noqa: F811
    from mindgames.training.small.model import build_small_model
    from mindgames.training.small.warm_start import warm_start

    rows = [{"question": f"Pages of book {number}?", "answer": "214"} for number in range(20)]
    (questions := tmp_path / "questions.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (tmp_path / "served.py").write_text(SERVED)
    tools = shlex.join([sys.executable, str(CHECKOUT / "examples/library_server.py")])
    monkeypatch.setenv("WALK_KEY", KEY)
    monkeypatch.setitem(QA.bots, "random", look_up_and_guess)
    with ours(f"{tmp_path}/served.py:Pick") as nemo:
        walk = openenv.game(locked=True, capacity=4)  # half of a group, so that the rest must wait
        mix = {
            f"{CHECKOUT}/examples/higher_lower.py:HigherLower": {"most": 2, "max_steps": 2},
            walk: {"max_steps": 2, "api_key_env": "WALK_KEY", "config": {"far": 1}},
            nemo: {"max_steps": 3},
            "qa": {"file": str(questions), "mcp": tools, "compare": "text", "style": "terse", "max_calls": 2},
        }
        deals = [Deal(game, options=options) for game, options in mix.items()]
        untrained = build_small_model(deals, tmp_path / "untrained", layers=2)
        lessons = WarmStart(bot="random", episodes=160, steps=160, batch_size=32, learning_rate=3e-3)
        recipe = {
            "mix": [{"game": game, "options": options} for game, options in mix.items()],
            "model": str(warm_start(untrained, deals, tmp_path / "warm", lessons)),
            "tuner": "full",
            "steps": STEPS,
            "group_size": 8,
            "groups_per_step": 4,
            "learning_rate": 1e-4,
            "max_length": 512,
            "sampling": {"max_tokens": 12},
            "trainer": {"sample_episodes": 32, "eval_every": STEPS, "eval_episodes": 8},
            "evaluation": {"episodes": 0},
            "keep_best": 0,
            "swift": {"torch_dtype": "bfloat16"},
        }
        (tmp_path / "mix.yaml").write_text(dump_yaml(recipe))
        train = [*MINDGAMES, "train", "mix.yaml", "--gpus", gpus, "--out", "out"]
        output = run(train, tmp_path, WALK_KEY=KEY, FORK_SERVER=1)
        assert (sessions(nemo), openenv.counts(walk)["open"]) == (0, 0)

    out, groups = tmp_path / "out", defaultdict(list)
    assert [line["logprob_gap"] < 0.1 and line["grad_norm"] > 0 for line in metrics(out)] == [True] * STEPS
    assert "eval_score" in metrics(out)[-1]
    for episode in read_episodes(out / "rollouts"):
        groups[episode.game, episode.step].append(episode)
    assert {key: len(group) for key, group in groups.items()} == {(g, s + 1): 8 for g in mix for s in range(STEPS)}
    assert all(each.turns[0].messages == group[0].turns[0].messages for group in groups.values() for each in group)
    assert {game for (game, _), group in groups.items() if len({each.reward for each in group}) > 1} == set(mix)
    answers = [turn.answers for step in range(STEPS) for each in groups["qa", step + 1] for turn in each.turns]
    assert "Imre Voss" in json.dumps(answers)
    assert "4 free sessions" in output
    assert KEY not in output and not any(KEY.encode() in file.read_bytes() for file in out.rglob("*") if file.is_file())
