"""The counts are those of real models, only what cannot fit is refused, and the advice works."""

import re
import subprocess
import sys

import pytest

from mindgames.core import InputError
from mindgames.runs.names import as_variable, merge, nested
from mindgames.runs.recipe import Recipe
from mindgames.runtime.layout import Layout
from mindgames.runtime.nodes import Nodes
from mindgames.training.ms_swift.fit import check_load
from mindgames.training.ms_swift.memory import Load, Shape

KEYS = {
    "utilization": "server.gpu_memory_utilization",
    "tensor_parallel": "server.tensor_parallel",
    "deepspeed": "deepspeed",
    "token_budget": "trainer.token_budget",
}

QWEN_8B = {
    "model_type": "qwen3",
    "vocab_size": 151936,
    "hidden_size": 4096,
    "intermediate_size": 12288,
    "num_hidden_layers": 36,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "torch_dtype": "bfloat16",
}
QWEN_32B = QWEN_8B | {"hidden_size": 5120, "intermediate_size": 25600, "num_hidden_layers": 64}
QWEN_32B |= {"num_attention_heads": 64}
SMALL = QWEN_8B | {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 6, "head_dim": 16}
MOE = SMALL | {"model_type": "qwen3_moe", "num_experts": 8, "moe_intermediate_size": 96}

H100, L4 = 81559, 23034  # MiB
# A recipe's keys, with the layout beside them.
SPLIT = {"mode": "server", "serve": "0123", "train": "4567", "server": {"tensor_parallel": 4}}
SHARED = {"mode": "colocate", "train": "0", "server": {"gpu_memory_utilization": 0.4}}
FULL = SPLIT | {"tuner": "full"}


def changed(load, **changes):
    return merge(load, nested({KEYS.get(name, name): value for name, value in changes.items()}))


@pytest.fixture
def check(monkeypatch):
    """Returns what is said. `gpus` is the size of each of 8 GPUs, or nvidia-smi's own words."""
    monkeypatch.delenv("CUDA_DEVICE_ORDER", raising=False)

    def run(config, load, gpus=H100, spell=str, installed=True):
        report = gpus if isinstance(gpus, str) else "".join(f"{n}, {gpus}\n" for n in range(8))
        monkeypatch.setattr("mindgames.training.ms_swift.memory.nvidia_smi", lambda *flags: report)
        keys, said = dict(load), []
        nodes = Nodes(keys.pop("nodes", 1))
        layout = Layout(keys.pop("mode"), False, tuple(keys.pop("serve", "")), tuple(keys.pop("train")), nodes)
        shape = Shape.read(config, keys.pop("dtype", None))
        sizes = keys.pop("context", 5120), keys.pop("has_conversations", False)
        check_load(Load(shape, Recipe(game="tetris", **keys), layout, *sizes), said.append, spell, installed=installed)
        return "\n".join(said)

    return run


def advised(load, message, spell=str):
    keys = {spell(key): key for key in (*KEYS.values(), "tuner", "max_length")}
    first = message.partition(", or set")[0]
    return changed(load, **{keys[name]: value for name, value in re.findall(r"(\S+)=(\S+)", first)})


@pytest.mark.slow
@pytest.mark.parametrize(
    "config",
    [
        QWEN_8B,
        SMALL | {"model_type": "llama", "tie_word_embeddings": True, "head_dim": None},
        SMALL | {"model_type": "qwen2"},
        SMALL | {"model_type": "mistral", "sliding_window": None},
        SMALL | {"model_type": "mixtral", "num_local_experts": 4},
        MOE,
        MOE | {"decoder_sparse_step": 2, "mlp_only_layers": [0, 3]},
    ],
    ids=lambda config: config["model_type"],
)
def test_counts_equal_those_of_the_real_model(config):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    real = AutoConfig.for_model(**config)
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(real)
    linear = [module for module in model.model.modules() if isinstance(module, torch.nn.Linear)]
    shape = Shape.read(config)
    assert shape.exact and shape == Shape.read(real.to_dict())
    assert shape.parameters == model.num_parameters()
    assert shape.lora_per_rank * 8 == sum(8 * (each.in_features + each.out_features) for each in linear)


def test_the_known_figures_of_an_8b_model(check):
    shape = Shape.read(QWEN_8B)
    assert (shape.parameters, shape.weight_bytes, shape.cached) == (8_190_735_360, 2, 73_728)
    assert Shape.read({"model_type": "other", "text_config": QWEN_8B}) == shape
    with pytest.raises(InputError, match=r"at least 131\.1 GB on each trainer GPU, which has 85\.5"):
        check(QWEN_8B, FULL)
    assert "weights 4.1, gradients and Adam 32.8" in check(QWEN_8B, changed(FULL, deepspeed="zero3"))


@pytest.mark.parametrize(
    "change",
    [
        {"hidden_size": None},
        {"hidden_size": "4096"},
        {"hidden_size": 10**400},
        {"num_attention_heads": 0},
        {"num_hidden_layers": True},
        {"intermediate_size": [1, 2]},
        {"num_experts": "many"},
        {"num_experts": 8, "mlp_only_layers": ["first"]},
        {"text_config": "qwen3"},
        {"quantization_config": {"bits": 4}},
    ],
)
def test_a_strange_config_is_not_estimated(change):
    assert Shape.read(QWEN_8B | change) is None


def test_the_default_recipe_fits(check):
    assert check(QWEN_8B, SPLIT).splitlines() == [
        "Memory, estimated: 32 GB of 86 on each trainer GPU"
        " (weights 16.5, gradients and Adam 0.3, activations 13.6, overhead 2.0)",
        "Memory, estimated: 6 GB of 77 in vLLM's share of each GPU (weights 4.1, one request 0.2, overhead 2.0)",
    ]
    said = check(QWEN_8B, SHARED)
    assert "67 GB of 86 on each trainer GPU" in said and "Warning" not in said


@pytest.mark.parametrize("spell", [str, as_variable], ids=["recipe", "launcher"])
@pytest.mark.parametrize(
    ("config", "load", "gpus", "advice"),
    [
        (QWEN_8B, FULL, H100, "{deepspeed}=zero3"),
        (QWEN_8B, changed(FULL, train=("4",), deepspeed="zero3"), H100, "{deepspeed}=zero2_offload"),
        (QWEN_8B, changed(SHARED, utilization=0.9), H100, "{utilization}=0.6"),
        (QWEN_8B, changed(SHARED, utilization=0.1), H100, "{utilization}=0.3"),
        (QWEN_32B, changed(SPLIT, train=(), tensor_parallel=1), L4, "{tensor_parallel}=4"),
        (QWEN_32B, changed(SPLIT, train=(), tensor_parallel=1, utilization=0.7), H100, "{utilization}=0.9"),
        (QWEN_8B, changed(SHARED, train=("0", "1")), L4, "{tensor_parallel}=2 and {deepspeed}=zero3_offload"),
    ],
)
def test_a_refusal_names_settings_that_fit(config, load, gpus, advice, spell, check):
    with pytest.raises(InputError, match=r"needs at least [\d.]+ GB .* which has [\d.]+; set ") as refusal:
        check(config, load, gpus, spell)
    named = str(refusal.value).partition("; set ")[2].partition(" (")[0]
    assert named.endswith(advice.format(**{name: spell(key) for name, key in KEYS.items()}))
    assert "Warning" not in check(config, advised(load, str(refusal.value), spell), gpus)


def test_full_tuning_holds_a_reference(check):
    load = changed(FULL, beta=0.1)
    with pytest.raises(InputError, match="147.4 GB"):
        check(QWEN_8B, load)
    assert "reference" not in check(QWEN_8B, changed(load, tuner="lora"))


def test_what_no_setting_helps_needs_other_gpus(check):
    with pytest.raises(InputError, match="no change of settings makes it fit, so it needs more GPUs"):
        check(QWEN_32B, SHARED, L4)


def test_full_tuning_of_an_8b_on_two_gpus_is_refused_with_a_setting_that_fits(check):
    load = changed(FULL, serve=("0", "1"), train=("2", "3"), tensor_parallel=2, deepspeed="zero2")
    with pytest.raises(InputError, match=r"at least 86\.9 GB on each trainer GPU") as refusal:
        check(QWEN_8B, load)
    assert "Warning" not in check(QWEN_8B, advised(load, str(refusal.value)))


@pytest.mark.parametrize(
    ("max_length", "max_tokens", "context"), [(384, 16000, 40960), (16000, 384, 40960), (32768, 1024, 16384)]
)
def test_a_reply_or_a_conversation_past_the_budget_counts_whole(check, max_length, max_tokens, context):
    lengths = {"max_length": max_length, "sampling": {"max_tokens": max_tokens}, "context": context}
    assert "activations 27.2" in check(QWEN_8B, changed(SPLIT, token_budget=2048, has_conversations=True, **lengths))


def test_conversations_that_may_outgrow_the_memory_are_told_a_length_that_fits(check):
    assert "Warning" not in check(QWEN_8B, changed(SPLIT, max_length=65536, context=131072))
    load = changed(SPLIT, max_length=65536, context=131072, has_conversations=True)
    assert (said := check(QWEN_8B, load)).endswith("if it does, set max_length=32768 (which changes what is learnt)")
    assert "Warning" not in check(QWEN_8B, advised(load, said))


def test_activations_only_warn(check):
    said = check(QWEN_8B, SPLIT, L4)
    assert said.endswith("Warning: memory may run out on each trainer GPU; if it does, set trainer.token_budget=2048")
    assert "Warning" not in check(QWEN_8B, advised(SPLIT, said), L4)


def test_zero3_shards_over_all_nodes_but_playing_without_vllm_gathers_the_model(check):
    load = {"mode": "server", "train": "0", "nodes": 16, "deepspeed": "zero3", "evaluation": {"episodes": 0}}
    assert "weights 4.1" in check(QWEN_32B, load, L4)
    with pytest.raises(InputError, match="at least 65.7 GB"):
        check(QWEN_32B, changed(load, mode="transformers"), L4)


def test_a_sleeping_vllm_leaves_its_share_to_the_trainer(check):
    load = changed(SHARED, utilization=0.7)
    assert "Warning" in check(QWEN_8B, load)
    assert "Warning" not in check(QWEN_8B, changed(load, swift={"sleep_level": 1}))


def test_evaluation_must_fit_the_trainers_gpus_too(check, monkeypatch):
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    load = {"mode": "server", "serve": "0", "train": "1", "deepspeed": "zero3_offload"}
    gpus = f"0, {H100}\n1, 16384\n"
    assert "Warning" not in check(QWEN_8B, changed(load, evaluation={"episodes": 0}), gpus)
    with pytest.raises(InputError, match="for evaluation"):
        check(QWEN_8B, load, gpus)


def test_evaluation_has_only_the_share_that_its_server_is_given(check, monkeypatch):
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    load = changed({"mode": "server", "serve": "0", "train": "1"}, deepspeed="zero3_offload", token_budget=2048)
    gpus = f"0, {H100}\n1, {L4}\n"
    assert "Warning" not in check(QWEN_8B, load, gpus)
    with pytest.raises(InputError, match="for evaluation, which has 12.1; set server.gpu_memory_utilization=0.8$"):
        check(QWEN_8B, changed(load, utilization=0.5), gpus)


def test_float32_doubles_the_weights(check):
    assert "weights 32.9" in check(QWEN_8B | {"torch_dtype": "float32"}, SPLIT)
    assert "weights 32.9" in check(QWEN_8B, changed(SPLIT, dtype="float32"))


@pytest.mark.parametrize(
    ("config", "load", "gpus"),
    [
        (QWEN_8B | {"model_type": "unheard_of"}, FULL, H100),
        (QWEN_8B | {"model_type": "mistral", "sliding_window": 4096}, FULL, H100),
        (QWEN_32B, changed(FULL, deepspeed="mine.json"), H100),
        (QWEN_8B, SHARED, f"0, 4096\n1, {H100}\n"),
    ],
    ids=["family", "sliding window", "DeepSpeed file", "unlike GPUs"],
)
def test_a_guess_only_warns(config, load, gpus, check):
    assert "Warning" in check(config, load, gpus)


@pytest.mark.parametrize("report", ["", "0\n1\n", "0, [N/A]\n", "0, 0\n", "No devices were found\n"])
def test_an_unknown_size_only_prints(report, check):
    said = check(QWEN_32B, SHARED, report)
    assert "GB on each trainer GPU" in said and "Warning" not in said


def test_gpus_named_by_uuid_only_print(check):
    assert "GB on each trainer GPU" in check(QWEN_32B, changed(SHARED, train=("GPU-5ebe9f43",)))


def test_a_dry_run_uses_the_sizes_only_if_all_its_gpus_are_here(check):
    assert "GB on each trainer GPU" in check(QWEN_32B, FULL, f"0, {L4}\n", installed=False)
    with pytest.raises(InputError):
        check(QWEN_32B, FULL, installed=False)


def test_it_needs_neither_torch_nor_transformers():
    code = "import sys, mindgames.training.ms_swift.memory; assert not {'torch', 'transformers'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
