"""Defaults that follow other keys, and folders that began under the first release's."""

from pathlib import Path
from unittest import mock

import pytest

from mindgames import InputError
from mindgames.mint.settings import mint_recipe
from mindgames.training import pipeline
from mindgames.training.folder import TrainingFolder
from mindgames.training.ms_swift.backend import SwiftBackend
from mindgames.training.recipe import EARLIER_RECIPES, RECIPES, Recipe, load_recipe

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
    with folder.claimed(asked.as_earlier().replace(learning_rate=1e-5, sampling={"max_tokens": 1024})):
        (folder.checkpoints / "checkpoint-25").mkdir(parents=True)
        (folder.checkpoints / "checkpoint-25" / "mindgames_state.json").write_text("{}")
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
        (folder.checkpoints / "checkpoint-25" / "mindgames_state.json").write_text("{}")
    server, trainer = pipeline.dry_run(asked, folder.path)
    assert (server.flags["port"], trainer.flags["vllm_server_port"], folder.defaults) == (8123, 8123, 1)


def begun_earlier(recipe, path):
    """A folder with a checkpoint, of the third generation of defaults."""
    folder = TrainingFolder(Path(path))
    with mock.patch("mindgames.training.folder.DEFAULTS", 3), folder.claimed(recipe):
        (folder.checkpoints / "checkpoint-25").mkdir(parents=True)
        (folder.checkpoints / "checkpoint-25" / "mindgames_state.json").write_text("{}")
    return folder


@pytest.mark.parametrize("file", sorted(EARLIER_RECIPES.glob("*.yaml")), ids=lambda file: file.stem)
def test_a_folder_resumes_with_the_recipe_that_it_began_with(machine, file):
    changes = {"gpus": "cpu" if "small" in file.stem else "4+4", "seed": 7}
    began = load_recipe(file, **changes)
    folder, today = begun_earlier(began, "out"), load_recipe(file.stem, **changes).replace(steps=999)
    assert today != began.replace(steps=999)
    assert SwiftBackend(today, folder).recipe.to_yaml() == began.replace(steps=999).to_yaml()
    (*_, trainer) = planned = pipeline.dry_run(today, "out")
    assert "sft" not in [command.program for command in planned] and trainer.flags.get("lora_rank") in (None, 8)
    with pytest.raises(InputError, match="holds another run: .*learning_rate"):
        pipeline.dry_run(today.replace(learning_rate=0.5), "out")


def overlaps(recipe, folder):
    trainer = SwiftBackend(recipe, folder).grpo_commands()[-1]
    assert "async_generate" not in trainer.flags
    return trainer.variables.get("MINDGAMES_OVERLAP") == "true"


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, True),
        ({"gpus": "4", "swift": {"vllm_server_host": "127.0.0.1"}}, True),
        ({"gpus": "4"}, False),
        ({"trainer": {"overlap": False}}, False),
        ({"trainer": {"correct_sampler": False}}, False),
        ({"swift": {"num_iterations": 2}}, False),
        ({"swift": {"async_generate": "false"}}, False),
        ({"swift": {"async_generate": "true"}, "trainer": {"correct_sampler": False}}, True),
    ],
)
def test_a_server_overlaps_unless_a_setting_is_against_it(machine, changes, expected):
    assert overlaps(load_recipe("hanabi", **{"gpus": "4+4"} | changes), TrainingFolder(Path("out"))) == expected


def test_an_earlier_folder_goes_on_alternating(machine):
    recipe = load_recipe("hanabi", gpus="4+4")
    folder = begun_earlier(recipe.as_earlier(), "out")
    assert (overlaps(recipe, folder), overlaps(recipe.replace(trainer={"overlap": True}), folder)) == (False, True)


@pytest.mark.parametrize(
    "changes",
    [
        THINKING,
        {"options": {"notes": 200}},
        {"mix": [{"game": "tetris"}]},
        {"tuner": "full"},
        {"model": "."},
        {"seats": "model,bot:expert"},
    ],
)
def test_hanabis_warm_start_is_left_out_where_it_would_do_harm(changes):
    assert load_recipe("hanabi").warm_start.steps > load_recipe("hanabi", **changes).warm_start.steps == 0
    if "mix" not in changes:
        assert load_recipe("hanabi").replace(**changes).warm_start.steps == 0
        assert load_recipe("hanabi", warm_start={"steps": 5}).replace(**changes).warm_start.steps == 5


def test_a_server_of_anothers_gets_no_larger_adapter_than_it_was_started_for_by_default(machine):
    recipe = load_recipe("hanabi", gpus="4", swift={"vllm_server_host": "127.0.0.1"})
    ranks = [
        SwiftBackend(each, TrainingFolder(Path("out"))).recipe.lora_rank
        for each in (recipe, recipe.replace(lora_rank=16))
    ]
    assert (recipe.lora_rank, ranks) == (32, [8, 16])


@pytest.mark.parametrize("first", [0, 1])
def test_a_run_keeps_its_rank_when_it_resumes_on_another_server(machine, first):
    ways = [{"gpus": "4+4"}, {"gpus": "4", "swift": {"vllm_server_host": "127.0.0.1"}}]
    folder = TrainingFolder(Path("out"))
    with folder.claimed(began := SwiftBackend(load_recipe("hanabi", **ways[first]), folder).recipe):
        folder.before.mkdir(parents=True)
    assert SwiftBackend(load_recipe("hanabi", **ways[1 - first]), folder).recipe.lora_rank == began.lora_rank


@pytest.mark.parametrize(
    "name", [file.stem for file in sorted(RECIPES.glob("*.yaml")) if "warmup_steps" in file.read_text()]
)
def test_a_warmup_ratio_replaces_the_packages_warmup(machine, name):
    def warmup(**swift):
        recipe = load_recipe(name, gpus="cpu" if "small" in name else "4+4", swift=swift)
        flags = SwiftBackend(recipe, TrainingFolder(Path("out"))).grpo_commands()[-1].flags
        return {name: value for name, value in flags.items() if name.startswith("warmup")}

    assert (warmup(), warmup(warmup_ratio=0.1)) == ({"warmup_steps": 10}, {"warmup_ratio": 0.1})
    assert warmup(warmup_ratio=0.1, warmup_steps=10).keys() == {
        "warmup_ratio",
        "warmup_steps",
    }  # for ms-swift to refuse


def test_variables_beat_the_values_that_the_package_has_added(machine, monkeypatch):
    monkeypatch.setenv("MINDGAMES_CREDIT", "episode")
    monkeypatch.setenv("MINDGAMES_OVERLAP", "true")
    recipe = load_recipe("hanabi", gpus="4+4", swift={"async_generate": "false"})
    trainer = SwiftBackend(recipe, TrainingFolder(Path("out"))).recipe.trainer
    assert (trainer.credit, trainer.discount, trainer.overlap) == ("episode", 0.9, True)
