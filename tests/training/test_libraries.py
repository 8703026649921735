"""Both libraries' games and a file of questions train and are measured, with no vLLM and through real servers."""

import json

import pytest

from mindgames import read_episodes
from mindgames.core.yaml_text import dump_yaml
from tests.training.running import MINDGAMES, PATIENCE, metrics, run

pytestmark = [pytest.mark.slow, pytest.mark.timeout(PATIENCE)]

KUHN, ARENA = "openspiel:kuhn_poker", "textarena:TicTacToe-v0"


def write_questions(file, numbers):
    """The answers are fractions, so that it takes math-verify to mark them."""
    rows = [{"question": f"Which is larger, {a} or {b}?", "answer": f"\\frac{{{2 * b}}}{{2}}"} for a, b in numbers]
    file.write_text("\n".join(map(json.dumps, rows)))


@pytest.mark.parametrize("gpus", ["cpu", "cpu:1+1"])
@pytest.mark.matrix
def test_a_mix_of_them_trains_and_is_measured(tmp_path, gpus):
    write_questions(tmp_path / "train.jsonl", [(1, 2), (1, 3), (2, 3)])
    write_questions(tmp_path / "test.jsonl", [(2, 3), (0, 3)])
    recipe = {
        "mix": [{"game": KUHN}, {"game": ARENA}, {"game": "qa", "options": {"file": "train.jsonl", "style": "terse"}}],
        "model": "small",
        "tuner": "full",
        "small_model": {"layers": 2},
        "warm_start": {"bot": "random", "episodes": 400, "steps": 120, "batch_size": 32, "learning_rate": 3e-3},
        "steps": 3,
        "group_size": 8,
        "groups_per_step": 3,
        "learning_rate": 1e-4,
        "max_length": 512,
        "sampling": {"max_tokens": 4},
        "trainer": {"eval_every": 3, "eval_episodes": 3, "exploitability": 16, "sample_episodes": 24},
        "evaluation": {
            "episodes": 9,
            "options": {"file": "test.jsonl"},
            "games": [{"game": "addition", "episodes": 4}],
        },
    }
    (tmp_path / "mix.yaml").write_text(dump_yaml(recipe))
    output = run([*MINDGAMES, "train", "mix.yaml", "--gpus", gpus, "--out", "out"], tmp_path)
    out = tmp_path / "out"

    steps = metrics(out)
    assert [line["logprob_gap"] < 0.05 and line["grad_norm"] > 0 for line in steps] == [True] * 3
    for game in (KUHN, ARENA, "qa"):
        episodes = [each for each in read_episodes(out / "rollouts") if each.game == game]
        assert len(episodes) == 24 and not any(each.truncated for each in episodes)
        assert len({(each.step, each.score) for each in episodes}) > 3  # so a group was not tied
    assert ["eval_exploitability" in line for line in steps] == [False, False, True]
    assert steps[-1]["eval_exploitability"] == pytest.approx(0.46, abs=0.25)  # the warm start plays at random

    assert "4 held-out deals of addition" in output
    assert "Exploitability: 0." in output
    for stage in ("before", "after"):
        asked = [each.state["question"] for each in read_episodes(out / "eval" / stage) if each.game == "qa"]
        assert sorted(asked) == ["Which is larger, 0 or 3?", "Which is larger, 2 or 3?"]
        assert len(list(read_episodes(out / "eval/further/exploitability" / stage))) == 12 * 16
    if gpus != "cpu":
        assert (out / "logs/evaluation_server.log").read_text().count("Application startup complete") == 2
