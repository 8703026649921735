"""Real runs against a judge on loopback that bills 1 a call."""

import json

import pytest

from mindgames.runs.folder import TrainingFolder
from tests.evaluation.endpoint import Endpoint, completion
from tests.training.running import MINDGAMES, PATIENCE, metrics, run

pytestmark = [pytest.mark.slow, pytest.mark.matrix, pytest.mark.timeout(PATIENCE)]

SIZES = {"steps": 3, "group_size": 2, "groups_per_step": 2, "keep_best": 1, "validation_episodes": 2}
CALLS = 1 + 2 + 3 * 4 + 2 + 2  # the trial, the evaluation before, the steps, validation, the evaluation after


def grading(request):
    return completion("<grade>5</grade>", usage={"cost": 1})


def billed(folder):
    return sum(json.loads(line)["cost"] for line in (folder / "bills.jsonl").read_text().splitlines())


@pytest.mark.parametrize("gpus", ["cpu:2", "cpu:1+1"])
def test_every_call_is_recorded_and_capped_and_none_is_for_the_warm_start(tmp_path, gpus):
    recipe = {"game": "chat", "model": "small", "tuner": "full", "gpus": gpus, "evaluation": {"episodes": 2}, **SIZES}
    recipe |= {"warm_start": {"episodes": 20, "steps": 100, "learning_rate": 1e-2}, "sampling": {"max_tokens": 200}}
    recipe["trainer"] = {"overlap": False}  # or a step would end only with the next batch
    (tmp_path / "run.yaml").write_text(json.dumps(recipe))
    out = tmp_path / "out"
    train = [*MINDGAMES, "train", "run.yaml", "--set", "judge=openai:judge", "--out", out, "--max-cost"]

    with Endpoint(grading) as judge:
        output = run([*train, 7], tmp_path, status=1, JUDGE_BASE_URL=judge.url)
        assert "raise --max-cost" in output and "Traceback" not in output
        assert (billed(out), len(judge.bodies), TrainingFolder(out).step()) == (7, 7, 1)
        run([*train, 100], tmp_path, JUDGE_BASE_URL=judge.url)

    assert billed(out) == len(judge.bodies) == CALLS + 1
    assert [line["api_spent"] for line in metrics(out)] == [7, 12, 18]
