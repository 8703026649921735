"""Folders that released commits trained Kuhn poker in go on training."""

import json
import os
from pathlib import Path

import pytest

from mindgames import read_episodes
from mindgames.evaluation.compare import compare
from mindgames.evaluation.summary import read_summary
from tests.training.running import MINDGAMES, metrics, run, script

pytestmark = pytest.mark.slow


def optimiser_steps(checkpoint):
    import torch

    return {int(state["step"]) for state in torch.load(checkpoint / "optimizer.pt")["state"].values()}


def test_a_folder_of_mindgames_train_resumes_and_then_reports_the_models_seat(home):
    out = home / "run"
    earlier, opponents = metrics(out), read_summary(out / "eval/before")
    respelt = ["--with", f"game={home}/kuhn_poker.py:KuhnPoker", "--set", "retries=1"]
    curve = ["--with", "trainer.eval_every=3"]
    run([*MINDGAMES, "train", "poker.yaml", "--out", "run", "--steps", 3, *respelt, *curve], home)
    *kept, last = metrics(out)
    assert kept == earlier and optimiser_steps(out / "checkpoints/checkpoint-3") == {3}

    before, after = read_summary(out / "eval/before"), read_summary(out / "eval/after")
    assert (before.score.mean, before.reward) == (-opponents.score.mean, opponents.seat_rewards[1])
    assert after.baselines["expert"].score.mean == -opponents.baselines["expert"].score.mean != 0
    assert compare(out / "eval/before", out / "eval/after").deals == 12
    assert (last["eval_score"], last["eval_success"]) == pytest.approx((after.score.mean, after.success.mean))


@pytest.mark.matrix
def test_a_folder_of_the_trainer_launcher_resumes_and_can_be_evaluated(home):
    out = home / "launched"
    earlier = metrics(out)
    files = {"MODEL": "run/warm_start", "DATASET": "rows.jsonl", "OUTPUT_DIR": "launched", "REPORT_TO": "none"}
    sizes = {"NUM_GENERATIONS": 4, "GENERATION_BATCH_SIZE": 16, "MAX_COMPLETION_LENGTH": 4, "LEARNING_RATE": "1e-2"}
    variables = files | sizes | {"CUDA_VISIBLE_DEVICES": "", "USE_VLLM": "false", "MAX_STEPS": 3, "EVAL_EPISODES": 6}
    logged = variables | {"REPORT_TO": "wandb,tensorboard", "DRY_RUN": 1}
    printed = run([*script("train_grpo_msswift.sh"), "--epsilon", 0.3], home, **logged)
    assert "--report_to tensorboard " in printed
    assert "W&B: project mindgames" in printed
    assert "paired change" in run([*script("train_grpo_msswift.sh"), "--epsilon", 0.3], home, **variables)
    assert metrics(out)[:2] == earlier and optimiser_steps(out / "checkpoints/checkpoint-3") == {3}
    trained, kept = (out / name / "adapter_model.safetensors" for name in ("checkpoints/checkpoint-3", "model"))
    assert trained.read_bytes() == kept.read_bytes()


@pytest.mark.parametrize("home", ["d1c9b59"], indirect=True)
def test_mindgames_train_goes_on_in_a_launchers_folder_with_its_pool(home):
    out = home / "launched"
    earlier = metrics(out)
    run([*MINDGAMES, "train", "launched", "--steps", 3], home)
    assert metrics(out)[:2] == earlier and optimiser_steps(out / "checkpoints/checkpoint-3") == {3}
    state = json.loads((out / "checkpoints/checkpoint-3/mindgames_state.json").read_text())
    assert state["pool"]["snapshots"] == {str(step): f"hf:{out}/checkpoints/pool/step-{step}" for step in (1, 2)}
    assert (out / "model/adapter_config.json").exists() and not list(out.glob("checkpoint-*"))


def test_a_folder_of_mint_resumes(home, monkeypatch):
    from tests.mint.running import mint_recipe, train
    from tests.mint.stand_in import MINT_KEY, StandIn

    monkeypatch.chdir(home)
    server, out = StandIn(home / "run/warm_start"), Path("hosted")
    monkeypatch.setattr(os, "environ", {"MINT_BASE_URL": server.url, "MINT_API_KEY": MINT_KEY})
    sizes = {"groups_per_step": 4, "sampling": {"max_tokens": 4}, "evaluation": {"episodes": 6}}
    recipe = mint_recipe("kuhn_poker.py:KuhnPoker", **sizes)
    earlier, address = metrics(out), json.loads((out / "mint.json").read_text())["checkpoint"]
    try:
        train(recipe.replace(steps=1, evaluation={"episodes": 0}), Path("other"))  # a checkpoint for the server to hold
        server.models.saved = {
            address: server.models.saved[json.loads(Path("other/mint.json").read_text())["checkpoint"]]
        }
        train(recipe.replace(steps=3), out)
    finally:
        server.close()
    assert [body["path"] for body in server.bodies("load_weights")] == [address]
    assert metrics(out)[:-1] == earlier and len(list(read_episodes(out / "eval/after"))) == 6
