"""ms-swift's flags reach every side that they concern, or are refused, by a dry run too."""

import shlex
from pathlib import Path

import pytest

from mindgames.core import InputError
from mindgames.runs.folder import TrainingFolder
from mindgames.training import pipeline
from mindgames.training.ms_swift import model_check
from mindgames.training.ms_swift.backend import SwiftBackend
from mindgames.training.ms_swift.evaluation_server import EvaluationServer
from mindgames.training.ms_swift.flags import serve_flags
from mindgames.training.recipe import Sources, load_recipe, resolve
from mindgames.training.variables import from_flags


def recipe_with(words, gpus="4+4", **changes):
    return resolve(
        Sources.of("hanabi", {"gpus": gpus, "warm_start": {"steps": 0}, **changes}, from_flags(shlex.split(words))),
        offline=True,
    )


@pytest.fixture
def planned(machine, monkeypatch):
    """The flags of each command. ms-swift's parser takes seconds to import, and has tests of its own below."""
    monkeypatch.setattr(model_check, "_ask", lambda *args, **kwargs: None)
    return lambda *args, **changes: [
        command.flags for command in pipeline.dry_run(recipe_with(*args, **changes), "out")
    ]


@pytest.mark.parametrize(
    "words",
    ["--dynamic_sample true", "--scale_rewards batch", "--advantage_estimator rloo", "--top_entropy_quantile 0.2"],
)
def test_the_flags_of_ms_swifts_examples_reach_the_trainer(planned, words):
    name, value = words[2:].split()
    trainer = planned(f"{words} --log_entropy true")[-1]
    assert (str(trainer[name]).lower(), trainer["log_entropy"]) == (value, "true")


def test_the_servers_port_alone_reaches_both_sides(planned):
    server, trainer = planned("--vllm_server_port 8000")
    assert server["port"] == trainer["vllm_server_port"] == 8000


def test_the_address_in_ms_swifts_examples_is_where_the_server_listens(planned):
    words = "--use_vllm true --vllm_mode server --vllm_server_host 127.0.0.1 --vllm_server_port 8000"
    server, trainer = planned(f"{words} --vllm_server_group_port 51216")
    assert (server["port"], trainer["vllm_server_port"], trainer["vllm_server_group_port"]) == (8000, 8000, 51216)


@pytest.mark.parametrize(
    ("words", "in_server", "in_evaluation"),
    [
        ("--vllm_max_model_len 16384", {"vllm_max_model_len": "16384"}, "--max-model-len=16384"),
        ("--vllm_max_num_seqs 64", {"vllm_max_num_seqs": 64}, "--max-num-seqs=64"),
        ("--vllm_tensor_parallel_size 2", {"vllm_data_parallel_size": 2}, "--data-parallel-size=4"),
        ("--vllm_data_parallel_size 4", {"vllm_tensor_parallel_size": 1}, "--tensor-parallel-size=1"),
        ("--vllm_gpu_memory_utilization .5", {"vllm_gpu_memory_utilization": 0.5}, "--gpu-memory-utilization=0.5"),
        ("--vllm_enable_prefix_caching false", {"vllm_enable_prefix_caching": "false"}, "--no-enable-prefix-caching"),
        (
            """--vllm_engine_kwargs '{"block_size": 32}'""",
            {"vllm_engine_kwargs": '{"block_size": 32}'},
            "--block-size=32",
        ),
        ("--torch_dtype float16", {"torch_dtype": "float16"}, "--dtype=float16"),
        ("--max_new_tokens 100", {"vllm_max_model_len": 4196}, "--max-model-len=4196"),
    ],
)
def test_a_flag_for_vllm_reaches_the_server_and_the_evaluations(planned, tmp_path, words, in_server, in_evaluation):
    server, _ = planned(words)
    assert server.items() >= in_server.items()
    assert (
        in_evaluation
        in EvaluationServer(SwiftBackend(recipe_with(words), TrainingFolder(tmp_path / "out")))
        .vllm_server("model")
        .command
    )


def test_the_evaluations_never_get_random_weights():
    settings = {"load_format": "dummy", "cudagraph_capture_sizes": [1, 2]}
    assert serve_flags({"vllm_engine_kwargs": settings}) == ["--cudagraph-capture-sizes", "1", "2"]


def test_flags_that_have_a_way_of_ours_take_it(machine, tmp_path):
    words = "--stop_words END --eval_strategy steps --eval_steps 7 --report_to tensorboard wandb --run_name first"
    run = SwiftBackend(recipe_with(f"{words} --log_completions true"), TrainingFolder(tmp_path / "out"))
    recipe, (_, trainer) = run.recipe, run.grpo_commands()
    assert (recipe.evaluation_sampling.stop, recipe.trainer.eval_every) == (("END",), 7)
    assert (recipe.wandb.project, recipe.wandb.name, trainer.flags["report_to"]) == (
        "mindgames",
        "first",
        ["tensorboard"],
    )
    assert not {"--eval_strategy", "--log_completions"} & set(trainer.argv)


@pytest.mark.parametrize(
    ("words", "episodes"),
    [
        ("--per_device_train_batch_size 2 --gradient_accumulation_steps 4", 32),
        ("--per_device_train_batch_size 2 --steps_per_generation 8", 64),
        ("--per_device_train_batch_size 2 --generation_batch_size 256", 256),
    ],
)
def test_the_batch_flags_size_a_step_as_in_ms_swift(planned, words, episodes):
    assert planned(words)[-1]["generation_batch_size"] == episodes


def test_one_gpu_samples_as_the_flags_say(planned):
    (trainer,) = planned("--use_vllm false", gpus="1")
    assert (trainer["use_vllm"], trainer.get("vllm_mode")) == (False, None)


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("--advantage_estimator reinforce_plus_plus", "use grpo or rloo"),
        ("--advantage_estimator rloo --beta 0.1", "add --kl_in_reward false"),
        ("--kl_in_reward true --beta 0.1", "add --kl_in_reward false"),
        ("--async_generate --num_iterations 2", "turn one of them off"),
        ("--loss_type dpo", "use one of dapo"),
        ("--train_type lora", "--tuner_type"),
        ("--system absent.txt", "No such file"),
        ("--system Be brief.", "one value"),
        ("--max_turns 1", "max_steps"),
        ("--vllm_mode colocate", "use --gpus 8"),
        ("--use_vllm false", "use --gpus 8"),
        ("--vllm_server_host node7", "with --gpus 8"),
        ("--vllm_server_port 8000 8001", "server.port"),
        ("--vllm_data_parallel_size 3", "4 serving GPUs"),
        ("--lora_rank 32 --vllm_max_lora_rank 8", "below the adapter's 32"),
        ("--vllm_max_model_len long", "a whole number"),
        ("--vllm_engine_kwargs nonsense", "a JSON object"),
        ("--num_train_epochs 1", "--steps"),
        ("--split_dataset_ratio 0.01", "trainer.eval_every"),
        ("--gamma 0.9", "GRPO does not read it"),
        ("--rlhf_type dpo", "grpo"),
        ("--save_strategy no", "resumes"),
        ("--reward_funcs format --reward_weights 1", "takes 2 here"),
        ("--use_dora true", "--vllm_enable_lora false"),
        ("--repetition_penalty 1.1", "the evaluations would not get it"),
        ("--generation_batch_size 128 --gradient_accumulation_steps 4", "one for each batch of 128"),
        ("--generation_batch_size 128 --per_device_train_batch_size 7", "leave them out"),
    ],
)
def test_a_flag_that_would_be_ignored_or_fail_later_is_refused(planned, words, advice):
    with pytest.raises(InputError, match=advice):
        planned(words)


@pytest.mark.parametrize("words", ["--scale_rewards gdpo", "--max_turns 1", "--system absent.txt"])
def test_a_run_refuses_them_before_its_warm_start(machine, tmp_path, words):
    (tmp_path / "tiny.yaml").write_text("game: tetris\nmodel: small\nwarm_start: {steps: 5}")
    with pytest.raises(InputError, match=words.split()[0]):
        pipeline.train(resolve(Sources.of("tiny.yaml", from_flags(shlex.split(words)))), "out", show=False)
    assert not (tmp_path / "out").exists()


def test_a_files_run_name_may_be_all_digits(machine, tmp_path):
    recipe = recipe_with("", swift={"run_name": 20250131})
    assert SwiftBackend(recipe, TrainingFolder(tmp_path / "out")).recipe.wandb.name == "20250131"


def test_a_value_that_changes_nothing_is_accepted(planned):
    words = "--dynamic_sample false --split_dataset_ratio 0 --top_entropy_quantile 1.0 --scale_rewards none"
    assert (
        planned(f"{words} --rlhf_type grpo --loss_scale default --repetition_penalty 1")[-1]["scale_rewards"] == "none"
    )


def test_a_server_flag_needs_a_server(planned):
    for words in ("--vllm_mode server", "--vllm_server_port 8000"):
        with pytest.raises(InputError, match=r"1\+1"):
            planned(words, gpus="1")


@pytest.mark.slow
def test_a_dry_run_asks_ms_swifts_own_parser(machine):
    with pytest.raises(InputError, match=r"unknown flag '--lora_rnak'; did you mean '--lora_rank'\?$"):
        pipeline.dry_run(recipe_with("--lora_rnak 4"), "out")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "problem"),
    [
        ("--dynamic_sam true", "did you mean '--dynamic_sample'"),
        ("--lr_scheduler_type cosin", "did you mean 'cosine'"),
        ("--reward_funcs acuracy", "did you mean 'accuracy'"),
        ("--reward_funcs format accuracy", "needs a column `solution`"),
        ("--optimizer moun", "did you mean 'muon'"),
        ("--attn_impl spda", "did you mean 'sdpa'"),
        ("--fsdp fsdp2 --deepspeed zero2", "cannot go with DeepSpeed"),
        ("--attn_impl flash_attn", "needs the package flash-attn"),
        ("--report_to swanlab", "needs the package"),
        ("--reward_funcs format --report_to tensorboard --optim adamw_torch", None),
    ],
)
def test_values_that_ms_swift_would_fail_on_after_loading_are_found(words, problem):
    from mindgames.swift import parse

    found = parse.problem("rlhf", words.split(), ["env_config"], installed=True)
    assert problem in found if problem else found is None


def test_an_adapter_of_the_users_keeps_its_shape_and_modelscope_can_be_asked_for(machine):
    changes = {"warm_start": {"steps": 0}, "evaluation": {"episodes": 0}, "swift": {"adapters": "a", "use_hf": "false"}}
    run = SwiftBackend(load_recipe("hanabi", gpus="1+1", **changes), TrainingFolder(Path("out")))
    server, trainer = run.grpo_commands()
    assert not {"--lora_rank", "--lora_dropout"} & set(trainer.argv)
    assert server.variables["USE_HF"] == trainer.variables["USE_HF"] == "0"
