"""Defaults that follow other keys, and folders that began under the first release's."""

from pathlib import Path

import pytest

from mindgames.mint.settings import mint_recipe
from mindgames.training import pipeline
from mindgames.training.folder import TrainingFolder
from mindgames.training.ms_swift.backend import SwiftBackend
from mindgames.training.recipe import Recipe, load_recipe

THINKING = {"sampling": {"thinking": True}}
IGNORED = {"system": "Be brief.", "max_turns": 5, "vllm_max_model_len": 10}


def test_full_tuning_has_a_rate_of_its_own():
    assert load_recipe("hanabi").learning_rate == 1e-5
    assert load_recipe("hanabi", tuner="full").learning_rate == 1e-6
    assert Recipe(game="hanabi").replace(steps=3).replace(tuner="full").learning_rate == 1e-6
    assert load_recipe("hanabi", learning_rate=1e-5).replace(tuner="full").learning_rate == 1e-5


def test_thinking_has_a_reply_limit_of_its_own(machine):
    assert (load_recipe("hanabi").max_tokens, load_recipe("hanabi", **THINKING).max_tokens) == (1024, 8192)
    assert load_recipe("tetris").replace(steps=3).replace(**THINKING).max_tokens == 8192
    assert load_recipe("hanabi", sampling={"thinking": True, "max_tokens": 512}).replace(steps=3).max_tokens == 512
    assert mint_recipe("tetris", **THINKING).max_tokens == 512


@pytest.mark.parametrize(("gpus", "mode"), [("4+4", "token_truncate"), ("1", "token_truncate"), ("cpu", None)])
def test_the_sampler_is_corrected_for_wherever_it_is_vllm(machine, gpus, mode):
    recipe = load_recipe("hanabi", gpus=gpus)
    assert pipeline.dry_run(recipe, "out")[-1].flags.get("rollout_importance_sampling_mode") == mode
    trainer = pipeline.dry_run(recipe.replace(trainer={"correct_sampler": False}), "out")[-1]
    assert "rollout_importance_sampling_mode" not in trainer.flags


def test_a_folder_of_the_first_release_resumes_as_it_began(machine, tmp_path):
    asked = load_recipe("hanabi", gpus="cpu:1+2", tuner="full", swift=IGNORED, **THINKING)
    folder = TrainingFolder(tmp_path / "out")
    with folder.claimed(asked.replace(learning_rate=1e-5, sampling={"max_tokens": 1024})):
        (folder.checkpoints / "checkpoint-25").mkdir(parents=True)
        (folder.checkpoints / "checkpoint-25" / "mindgames_state.json").touch()
    (folder.path / "origin.json").unlink()
    first = {"learning_rate": 1e-5, "max_completion_length": 1024, "torch_dtype": "float32", "system": "Be brief."}
    for _ in range(2):  # the second time, this release has written the folder's recipe
        server, trainer = pipeline.dry_run(asked, folder.path)
        assert (server.flags["torch_dtype"], server.flags["vllm_max_model_len"]) == ("float32", 4096 + 1024)
        assert "max_turns" not in trainer.flags
        assert trainer.flags.items() >= first.items()
        assert "rollout_importance_sampling_mode" not in trainer.flags
        assert trainer.variables["MINDGAMES_CORRECT_SAMPLER"] == "false"
        with folder.claimed(SwiftBackend(asked, folder).recipe):
            pass


def test_a_folder_of_the_first_release_with_no_checkpoint_honours_its_flags_from_then_on(machine, monkeypatch):
    monkeypatch.setattr("mindgames.training.ms_swift.fit._ask", lambda *args, **kwargs: None)
    asked, folder = load_recipe("hanabi", gpus="4+4", swift={"vllm_server_port": 8123}), TrainingFolder(Path("out"))
    with folder.claimed(asked):
        (folder.path / "origin.json").unlink()
    with folder.claimed(SwiftBackend(asked, folder).recipe):
        (folder.checkpoints / "checkpoint-25").mkdir(parents=True)
        (folder.checkpoints / "checkpoint-25" / "mindgames_state.json").touch()
    server, trainer = pipeline.dry_run(asked, folder.path)
    assert (server.flags["port"], trainer.flags["vllm_server_port"], folder.defaults) == (8123, 8123, 1)
