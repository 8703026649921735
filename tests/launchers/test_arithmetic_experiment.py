import asyncio
import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from mindgames import InputError, make_policy, read_episodes
from mindgames.core import is_training_seed
from mindgames.datasets.files import read_deals
from mindgames.evaluation.run import evaluate
from mindgames.launchers.arithmetic.experiment import choose_recipe
from mindgames.launchers.arithmetic.report import write_report
from mindgames.launchers.arithmetic.sets import Design, Sets
from mindgames.runs.folder import TrainingFolder
from tests.training.hub_stand_in import serve_hub

LAUNCHER = Path(__file__).parents[2] / "tools/train/run_arithmetic_pipeline.sh"


def launch(folder, *arguments, **variables):
    environment = os.environ | {"PYTHON": sys.executable, "OMP_NUM_THREADS": "1", **variables}
    return subprocess.run(["bash", LAUNCHER, *arguments], cwd=folder, env=environment, capture_output=True, text=True)


def questions(path):
    return [deal.make().state()["question"] for deal in read_deals(path)]


def test_the_sets_share_no_question_even_where_questions_are_few(tmp_path):
    sets = Sets(Design(40, 4, [1, 2], {"abs_max": 2}), TrainingFolder(tmp_path))  # level 1 then has 32 questions
    sets.write()
    held_out = questions(sets.path / "eval/difficulty_1.jsonl") + questions(sets.path / "eval/difficulty_2.jsonl")
    assert held_out == questions(sets.every_level)
    assert len(set(held_out)) == 8
    assert not set(held_out) & set(questions(sets.train))
    train = read_deals(sets.train)
    assert [deal.options["difficulty"] for deal in train] == [level for level in range(1, 11) for _ in range(40)]
    assert all(is_training_seed(deal.seed) for deal in train)
    assert [json.loads(line)["question"] for line in sets.train.read_text().splitlines()] == questions(sets.train)


def test_an_evaluation_set_of_more_questions_than_are_held_out_is_refused(tmp_path):
    with pytest.raises(InputError, match="--eval-per-level"):
        Sets(Design(1, 5, [1], {"abs_max": 2}), TrainingFolder(tmp_path)).write()


def test_sets_may_change_only_until_training_begins(tmp_path):
    folder = TrainingFolder(tmp_path)
    first, other = Sets(Design(1, 2, [2], {}), folder), Sets(Design(1, 2, [4], {}), folder)
    first.write()
    assert (first.are_written(), other.are_written()) == (True, False)
    other.write()
    assert [path.name for path in other.path.glob("eval/*")] == ["difficulty_4.jsonl"]
    folder.recipe.touch()
    with pytest.raises(InputError, match="another folder"):
        first.are_written()


def test_the_hardware_chooses_the_recipe():
    published, small = choose_recipe({"gpus": "1"}), choose_recipe({"gpus": "cpu"})
    assert (published.model, published.learning_rate) == ("Qwen/Qwen2.5-1.5B-Instruct", 5e-6)
    assert (published.max_length, published.max_tokens, published.swift["overlong_filter"]) == (448, 64, True)
    assert (small.model, small.evaluation_sampling.temperature) == ("small", 0)


@pytest.mark.slow
def test_the_report_gives_each_levels_figures(tmp_path):
    folder = TrainingFolder(tmp_path)
    sets = Sets(Design(1, 30, [2, 10], {}), folder)
    sets.write()
    deals = read_deals(sets.every_level)
    for bot, out in [("bot:always_zero", folder.before), ("bot:expert", folder.after)]:
        asyncio.run(evaluate(deals, [make_policy(bot)], out, workers=4))
    shown = write_report(folder, choose_recipe({"gpus": "1"}))
    zeros = sum(deal.make().state()["answer"] == 0 for deal in deals[:30])
    rows = {(row["difficulty"], row["model"]): row for row in csv.DictReader((tmp_path / "results.csv").open())}
    assert [level for level, model in rows if model == "trained"] == ["2", "10", "macro"]
    assert float(rows["2", "baseline"]["accuracy"]) == round(zeros / 30, 4) > 0
    assert int(rows["2", "baseline"]["arithmetic_error"]) == 30 - zeros
    assert float(rows["macro", "trained"]["accuracy"]) == 1
    assert "GRPO raised accuracy. The trained model beats" in shown
    assert shown in (tmp_path / "report.md").read_text()


@pytest.mark.slow
def test_a_dry_run_prints_the_commands_and_writes_nothing(tmp_path):
    result = launch(tmp_path, DRY_RUN="True", GPUS="1+1", HF_DATASET_REPO_ID="someone/sets")
    assert result.returncode == 0, result.stderr
    assert f"--dataset {tmp_path}/output/arithmetic-experiment/data/train.jsonl" in result.stdout
    assert "mindgames.swift rollout" in result.stdout
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
@pytest.mark.matrix
def test_the_experiment_runs_to_its_end_and_then_only_uploads(tmp_path):
    (tmp_path / "quick.yaml").write_text("warm_start: {episodes: 100, steps: 40}\ngroups_per_step: 4\n")
    sizes = ["--train-per-level", "4", "--eval-per-level", "10", "--eval-levels", "1,2", "--steps", "3"]
    arguments = ["--gpus", "cpu", "--out", "run", "--changes", "quick.yaml", *sizes]
    result = launch(tmp_path, *arguments)
    assert result.returncode == 0, result.stderr
    run = tmp_path / "run"
    asked = [
        {episode.state["question"] for episode in read_episodes(run / part)} for part in ("eval/after", "rollouts")
    ]
    assert asked[0] == set(questions(run / "evaluation.jsonl"))
    assert set() < asked[1] <= set(questions(run / "data/train.jsonl"))
    assert any(json.loads(line)["grad_norm"] > 0 for line in (run / "metrics.jsonl").read_text().splitlines())
    assert (run / "accuracy_by_difficulty.png").read_bytes().startswith(b"\x89PNG")
    assert "| macro |" in (run / "report.md").read_text()

    made = [run / name for name in ("data/train.jsonl", "metrics.jsonl", "model", "eval/before", "eval/after")]
    times = [path.stat().st_mtime_ns for path in made]
    with serve_hub() as hub:
        uploads = ["--model-repo", "tester/model", "--dataset-repo", "tester/sets"]
        again = launch(tmp_path, *arguments, *uploads, **hub.environment(tmp_path))
    assert again.returncode == 0, again.stderr
    assert [path.stat().st_mtime_ns for path in made] == times
    assert "model.safetensors" in hub.repos["models/tester/model"].files
    assert {"train.jsonl", "eval/difficulty_1.jsonl"} <= set(hub.repos["datasets/tester/sets"].files)
