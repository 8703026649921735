"""Models that would train wrongly, or not at all, are refused with a setting that works."""

import json
import os
import shutil
from pathlib import Path

import pytest

from mindgames.core import InputError
from mindgames.launchers import rollout
from mindgames.training import pipeline
from mindgames.training.ms_swift import model_check
from mindgames.training.recipe import load_recipe
from tests.training.running import show_eight_gpus

QWEN3_8B = {
    "model_type": "qwen3",
    "hidden_size": 4096,
    "intermediate_size": 12288,
    "vocab_size": 151936,
    "head_dim": 128,
    "num_hidden_layers": 36,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 40960,
}
MIXTURE = QWEN3_8B | {"model_type": "qwen3_moe", "num_experts": 8, "moe_intermediate_size": 768}
ATTENTION = {"target_modules": ["q_proj", "k_proj", "v_proj", "o_proj"]}


@pytest.fixture
def dry_run(machine, monkeypatch):
    monkeypatch.setattr(model_check, "_ask", lambda *args, **kwargs: None)
    show_eight_gpus(40960)
    Path("model").mkdir()

    def run(config, **changes):
        Path("model/config.json").write_text(json.dumps(config))
        return pipeline.dry_run(load_recipe("hanabi", **{"model": "./model", "gpus": "4+4"} | changes), "out")

    return run


@pytest.mark.parametrize(
    ("config", "changes", "split"),
    [
        (QWEN3_8B, {}, (1, 4, {"max_num_batched_tokens": 8192})),
        (
            QWEN3_8B,
            {"swift": {"vllm_engine_kwargs": '{"max_num_batched_tokens": 99}'}},
            (1, 4, {"max_num_batched_tokens": 99}),
        ),
        (QWEN3_8B, {"server": {"tensor_parallel": 2}}, (2, 2, None)),
        (QWEN3_8B, {"server": {"gpu_memory_utilization": 0.7}}, (4, 1, None)),
        (QWEN3_8B | {"num_hidden_layers": 50}, {}, (4, 1, None)),
        (MIXTURE, {"swift": ATTENTION}, (4, 1, None)),
    ],
)
def test_a_dense_model_that_suits_one_gpu_has_a_copy_on_each(dry_run, config, changes, split):
    server, _ = dry_run(config, **changes)
    assert (
        tuple(map(server.flags.get, ("vllm_tensor_parallel_size", "vllm_data_parallel_size", "vllm_engine_kwargs")))
        == split
    )


def test_the_launcher_of_a_server_alone_makes_copies_too(dry_run, capsys):
    dry_run(QWEN3_8B)
    os.environ.update(DRY_RUN="1", MODEL="./model")
    rollout.launch("hanabi", [])
    assert "--vllm_data_parallel_size 4" in (printed := capsys.readouterr().out) and "8192}" in printed
    os.environ.update(VLLM_DATA_PARALLEL_SIZE="1")
    rollout.launch("hanabi", [])
    assert "--vllm_tensor_parallel_size 4" in capsys.readouterr().out


@pytest.mark.slow
def test_vllm_gets_those_copies_and_that_batch(qwen, dry_run, monkeypatch):
    """From the planned command to the arguments with which ms-swift starts vLLM's engine."""
    from swift.arguments import RolloutArguments
    from swift.pipelines.infer.rollout import SwiftRolloutDeploy
    from swift.utils import parse_args
    from vllm import AsyncLLMEngine

    from mindgames.swift.flags import arguments

    class Started(Exception):
        pass

    def start(engine_args):
        raise Started(engine_args)

    server, _ = dry_run({}, model=str(qwen), max_length=3000)
    monkeypatch.setattr(RolloutArguments, "_check_device_count", lambda self: None)
    monkeypatch.setattr(AsyncLLMEngine, "from_engine_args", start)
    args, _ = parse_args(RolloutArguments, arguments(server.flags | {"use_hf": True}))
    with pytest.raises(Started) as started:
        SwiftRolloutDeploy.get_infer_engine(args, template=args.get_template())
    (engine,) = started.value.args
    assert (engine.tensor_parallel_size, engine.data_parallel_size, engine.max_num_batched_tokens) == (1, 4, 8192)


def test_memory_is_printed_and_what_cannot_fit_is_refused(dry_run, capsys):
    dry_run(QWEN3_8B)
    assert "GB of 43 on each trainer GPU (weights 16.7" in capsys.readouterr().err
    with pytest.raises(InputError, match="needs at least 54.* on each trainer GPU.*set deepspeed=zero2_offload"):
        dry_run(QWEN3_8B, tuner="full")
    dry_run(QWEN3_8B, tuner="full", deepspeed="zero2_offload")


@pytest.mark.parametrize(
    ("changes", "advice"),
    [
        ({"tuner": "full", "deepspeed": "zero3"}, "set tuner=lora"),
        ({"swift": {"target_modules": ["q_proj", "down_proj"]}}, "experts; name only --target_modules q_proj"),
        ({"swift": {"target_regex": ".*mlp.*"}}, "experts; name only --target_modules"),
        ({"server": {"tensor_parallel": 2}}, "server.tensor_parallel=4"),
    ],
)
def test_a_mixture_of_experts_trains_only_where_the_sync_works(dry_run, changes, advice):
    with pytest.raises(InputError, match=advice):
        dry_run(MIXTURE, **changes)


def test_lora_needs_no_flags_on_a_mixture_whose_only_plain_layers_are_attention(dry_run, capsys):
    assert dry_run(MIXTURE)
    assert "LoRA trains this model's attention, and none of its experts" in capsys.readouterr().err
    for other in ({"mlp_only_layers": [0]}, {"decoder_sparse_step": 2}, {"model_type": "qwen2_moe"}):
        with pytest.raises(InputError, match="may include experts.*add --target_modules q_proj"):
            dry_run(MIXTURE | other)
        assert dry_run(MIXTURE | other, swift=ATTENTION)


def test_vllm_keeps_the_model_runner_that_has_run(dry_run):
    for command in dry_run(QWEN3_8B):
        assert command.variables["VLLM_USE_V2_MODEL_RUNNER"] == "0"


def test_thoughts_that_would_be_cut_off_and_a_single_deal_get_advice(dry_run, capsys):
    dry_run(QWEN3_8B, sampling={"thinking": True})
    assert "warning" not in capsys.readouterr().err
    dry_run(QWEN3_8B, sampling={"thinking": True, "max_tokens": 1024}, groups_per_step=1)
    said = capsys.readouterr().err
    assert "set sampling.max_tokens=8192" in said and "a single deal" in said and "groups_per_step=8" in said


def with_template(qwen, folder, change):
    shutil.copytree(qwen, folder)
    (folder / "chat_template.jinja").write_text(change((qwen / "chat_template.jinja").read_text()))
    return folder


def always_thinking(template):
    return template.rpartition("{%- if enable_thinking is defined")[0] + "{{- '<think>\\n' }}{%- endif %}"


def check(model, thinking=False, evaluates=True, **flags):
    from mindgames.swift.flags import arguments
    from mindgames.swift.prompts import check_prompts

    flags |= {"model": model, "enable_thinking": thinking, "use_hf": True}
    check_prompts(arguments(flags), evaluates, "sampling.thinking")


@pytest.mark.slow
def test_a_model_that_always_thinks_is_refused_before_any_work(qwen, tmp_path):
    model = with_template(qwen, tmp_path / "Qwen3-4B-Thinking-2507", always_thinking)
    recipe = load_recipe("small-tetris", model=str(model), gpus="cpu")
    with pytest.raises(InputError, match="always thinks.*; set sampling.thinking=true$"):
        pipeline.train(recipe, tmp_path / "out", show=False)
    assert not (tmp_path / "out").exists()
    check(model, thinking=True)
    with pytest.raises(InputError, match="sampling.thinking=true"):
        check(model, evaluates=False)


@pytest.mark.slow
def test_a_model_with_no_chat_template_trains_only_without_evaluations(qwen, tmp_path):
    model = with_template(qwen, tmp_path / "Qwen3-8B", lambda text: "")
    with pytest.raises(InputError, match="it has none; set evaluation.episodes=0"):
        check(model)
    check(model, evaluates=False)


@pytest.mark.slow
def test_prompts_that_evaluation_would_write_otherwise_are_refused(qwen, tmp_path):
    check(qwen), check(qwen, thinking=True), check(qwen, template="qwen3")
    for name, value in (("response_prefix", "Move:"), ("template", "chatml")):
        with pytest.raises(InputError, match=f"leave out --{name}, or set evaluation.episodes=0"):
            check(qwen, **{name: value})
        check(qwen, evaluates=False, **{name: value})
    with pytest.raises(InputError, match="nosuch"):
        check(qwen, template="nosuch")
    dated = with_template(qwen, tmp_path / "Qwen3-4B", lambda template: "Today is Monday. " + template)
    check(dated), check(dated, template="qwen3", template_backend="jinja")
    for name, value in (("template", "qwen3"), ("template_backend", "swift")):
        with pytest.raises(InputError, match=f"leave out --{name}, or"):
            check(dated, **{name: value})
    with pytest.raises(InputError, match="--response_prefix has no effect with --template_backend jinja"):
        check(qwen, evaluates=False, response_prefix="Move:", template_backend="jinja")


@pytest.mark.parametrize("conversation", [False, True])
def test_only_a_conversation_may_fill_max_length_with_replies(dry_run, capsys, conversation):
    dry_run(QWEN3_8B, options={"conversation": conversation, "variant": "mini"}, max_length=32768)
    assert ("set max_length=" in capsys.readouterr().err) == conversation
