"""Defaults that follow other keys or the machine."""

from pathlib import Path

import pytest

from mindgames import InputError
from mindgames.runs.folder import TrainingFolder
from mindgames.runs.recipe import read_yaml
from mindgames.training import pipeline
from mindgames.training.ms_swift.backend import SwiftBackend
from mindgames.training.ms_swift.preflight import ModelFacts, longest_prompt
from mindgames.training.packaged import RECIPES
from mindgames.training.recipe import load_recipe
from tests.mint.running import mint_recipe

THINKING = {"sampling": {"thinking": True}}


def test_full_tuning_has_a_rate_of_its_own():
    assert load_recipe("hanabi").learning_rate == 1e-5
    assert load_recipe("hanabi", tuner="full").learning_rate == 1e-6
    assert load_recipe("hanabi", learning_rate=1e-5, tuner="full").learning_rate == 1e-5


def test_thinking_has_a_reply_limit_of_its_own(machine):
    assert (load_recipe("hanabi").max_tokens, load_recipe("hanabi", **THINKING).max_tokens) == (1024, 8192)
    assert load_recipe("tetris", **THINKING).max_tokens == 8192
    assert load_recipe("hanabi", sampling={"thinking": True, "max_tokens": 512}).max_tokens == 512
    assert mint_recipe("tetris", **THINKING).max_tokens == 512


@pytest.mark.parametrize(("gpus", "mode"), [("4+4", "token_truncate"), ("1", "token_truncate"), ("cpu", None)])
def test_the_sampler_is_corrected_for_wherever_it_is_vllm(machine, gpus, mode):
    recipe = load_recipe("hanabi", gpus=gpus)
    assert pipeline.dry_run(recipe, "out")[-1].flags.get("rollout_importance_sampling_mode") == mode
    trainer = pipeline.dry_run(recipe.replace(trainer={"correct_sampler": False}), "out")[-1]
    assert "rollout_importance_sampling_mode" not in trainer.flags


def overlaps(recipe, folder):
    trainer = SwiftBackend(recipe, folder).grpo_commands()[-1]
    assert "async_generate" not in trainer.flags
    return trainer.variables.get("MINDGAMES_MAX_STALENESS") is not None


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
    assert load_recipe("hanabi", warm_start={"steps": 5}, **changes).warm_start.steps == 5


@pytest.mark.parametrize(
    "name", [file.stem for file in sorted(RECIPES.glob("*.yaml")) if "warmup_steps" in file.read_text()]
)
def test_a_warmup_ratio_replaces_the_packages_warmup(machine, name):
    def warmup(**swift):
        recipe = load_recipe(name, gpus="cpu" if name.startswith(("small", "smol")) else "4+4", swift=swift)
        flags = SwiftBackend(recipe, TrainingFolder(Path("out"))).grpo_commands()[-1].flags
        return {name: value for name, value in flags.items() if name.startswith("warmup")}

    own = read_yaml(RECIPES / f"{name}.yaml")["warmup_steps"]
    assert (warmup(), warmup(warmup_ratio=0.1)) == ({"warmup_steps": own}, {"warmup_ratio": 0.1})
    with pytest.raises(InputError, match="both set `warmup_steps`"):
        warmup(warmup_ratio=0.1, warmup_steps=10)


def test_tetris_by_tool_calls_has_room_for_the_experts_conversations(machine):
    recipe = load_recipe("tetris", gpus="4+4", options={"tool_calls": 10, "dim_board": [6, 6]})
    assert (
        load_recipe("tetris", gpus="4+4").max_length < longest_prompt(ModelFacts(), recipe.deals()) < recipe.max_length
    )
