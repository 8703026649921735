"""The counts are those of real models, only what cannot fit is refused, and the advice works."""

import re
import subprocess
import sys
from dataclasses import replace

import pytest

from mindgames.core import InputError
from mindgames.runs.names import as_variable
from mindgames.training.ms_swift.memory import KEYS, Load, Shape, check_memory

LAUNCHER_NAMES = {field: as_variable(key) for field, key in KEYS.items()}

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
SPLIT = Load(mode="server", serve=tuple("0123"), train=tuple("4567"), ranks=4, context=5120, tensor_parallel=4)
SPLIT = replace(SPLIT, evaluates=True)
SHARED = Load(mode="colocate", train=("0",), context=5120, utilization=0.4, evaluates=True)
FULL = replace(SPLIT, tuner="full")


@pytest.fixture
def check(monkeypatch):
    """Returns what is said. `gpus` is the size of each of 8 GPUs, or nvidia-smi's own words."""
    monkeypatch.delenv("CUDA_DEVICE_ORDER", raising=False)

    def run(config, load, gpus=H100, names=KEYS, installed=True):
        report = gpus if isinstance(gpus, str) else "".join(f"{n}, {gpus}\n" for n in range(8))
        monkeypatch.setattr("mindgames.training.ms_swift.memory.nvidia_smi", lambda *flags: report)
        said = []
        check_memory(Shape.read(config), load, said.append, names, installed=installed)
        return "\n".join(said)

    return run


def advised(load, message, names=KEYS):
    fields = {name: field for field, name in names.items()}
    kinds = {"micro_batch": int, "tensor_parallel": int, "utilization": float}
    changes = {fields[name]: value for name, value in re.findall(r"(\S+)=(\S+)", message)}
    return replace(load, **{field: kinds.get(field, str)(value) for field, value in changes.items()})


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
    assert (shape.parameters, shape.weight_bytes, shape.kv_bytes) == (8_190_735_360, 2, 147_456)
    assert Shape.read({"model_type": "other", "text_config": QWEN_8B}) == shape
    with pytest.raises(InputError, match=r"at least 131\.1 GB on each trainer GPU, which has 85\.5"):
        check(QWEN_8B, FULL)
    assert "weights 4.1, gradients and Adam 32.8" in check(QWEN_8B, replace(FULL, deepspeed="zero3"))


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
def test_a_strange_config_is_not_estimated(change, check):
    assert Shape.read(QWEN_8B | change) is None
    assert check(QWEN_8B | change, FULL) == ""


def test_the_default_recipe_fits(check):
    assert check(QWEN_8B, SPLIT).splitlines() == [
        "Memory, estimated: 32 GB of 86 on each trainer GPU"
        " (weights 16.5, gradients and Adam 0.3, activations 13.6, overhead 2.0)",
        "Memory, estimated: 6 GB of 77 in vLLM's share of each GPU (weights 4.1, one request 0.2, overhead 2.0)",
    ]
    said = check(QWEN_8B, SHARED)
    assert "67 GB of 86 on each trainer GPU" in said and "Warning" not in said


@pytest.mark.parametrize("names", [KEYS, LAUNCHER_NAMES], ids=["recipe", "launcher"])
@pytest.mark.parametrize(
    ("config", "load", "gpus", "advice"),
    [
        (QWEN_8B, FULL, H100, "{deepspeed}=zero3"),
        (QWEN_8B, replace(FULL, train=("4",), ranks=1, deepspeed="zero3"), H100, "{deepspeed}=zero2_offload"),
        (QWEN_8B, replace(SHARED, utilization=0.9), H100, "{utilization}=0.6"),
        (QWEN_8B, replace(SHARED, utilization=0.1), H100, "{utilization}=0.3"),
        (QWEN_32B, replace(SPLIT, train=(), tensor_parallel=1), L4, "{tensor_parallel}=4"),
        (QWEN_32B, replace(SPLIT, train=(), tensor_parallel=1, utilization=0.7), H100, "{utilization}=0.9"),
        (QWEN_8B, replace(SHARED, train=("0", "1"), ranks=2), L4, "{tensor_parallel}=2 and {deepspeed}=zero3_offload"),
    ],
)
def test_a_refusal_names_settings_that_fit(config, load, gpus, advice, names, check):
    with pytest.raises(InputError, match=r"needs at least [\d.]+ GB .* which has [\d.]+; set ") as refusal:
        check(config, load, gpus, names)
    assert str(refusal.value).endswith(advice.format(**names))
    assert "Warning" not in check(config, advised(load, str(refusal.value), names), gpus)


def test_lora_is_advised_where_no_sharding_is_on_offer(check):
    load = replace(FULL, reference=True)
    with pytest.raises(InputError, match="147.4 GB .*; set tuner=lora$"):
        check(QWEN_8B, load, names={"tuner": "tuner"})
    assert "reference" not in check(QWEN_8B, replace(load, tuner="lora"))


def test_what_no_setting_helps_needs_other_gpus(check):
    with pytest.raises(InputError, match="more GPUs or a smaller model"):
        check(QWEN_32B, SHARED, L4)


def test_full_tuning_of_an_8b_on_two_gpus_is_refused_with_a_setting_that_fits(check):
    load = replace(FULL, serve=("0", "1"), train=("2", "3"), ranks=2, tensor_parallel=2, deepspeed="zero2")
    with pytest.raises(InputError, match=r"at least 86\.9 GB on each trainer GPU") as refusal:
        check(QWEN_8B, load)
    assert "Warning" not in check(QWEN_8B, advised(load, str(refusal.value)))


def test_a_reply_past_the_budget_counts_whole(check):
    assert "activations 27.2" in check(QWEN_8B, replace(SPLIT, micro_batch=2048, reply=16384))


def test_activations_only_warn(check):
    said = check(QWEN_8B, SPLIT, L4)
    assert said.endswith("Warning: memory may run out on each trainer GPU; if it does, set trainer.token_budget=2048")
    assert "Warning" not in check(QWEN_8B, advised(SPLIT, said), L4)


def test_zero3_shards_over_all_nodes_but_playing_without_vllm_gathers_the_model(check):
    load = Load(mode="server", train=("0",), ranks=16, deepspeed="zero3", context=5120)
    assert "weights 4.1" in check(QWEN_32B, load, L4)
    with pytest.raises(InputError, match="at least 65.7 GB"):
        check(QWEN_32B, replace(load, mode="transformers"), L4)


def test_a_sleeping_vllm_leaves_its_share_to_the_trainer(check):
    load = replace(SHARED, utilization=0.7)
    assert "Warning" in check(QWEN_8B, load)
    assert "Warning" not in check(QWEN_8B, replace(load, sleeps=True))


def test_evaluation_must_fit_the_trainers_gpus_too(check, monkeypatch):
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    load = Load(mode="server", serve=("0",), train=("1",), deepspeed="zero3_offload", context=5120)
    gpus = f"0, {H100}\n1, 16384\n"
    assert "Warning" not in check(QWEN_8B, load, gpus)
    with pytest.raises(InputError, match="for evaluation"):
        check(QWEN_8B, replace(load, evaluates=True), gpus)


def test_float32_doubles_the_weights(check):
    assert "weights 32.9" in check(QWEN_8B | {"torch_dtype": "float32"}, SPLIT)
    assert "weights 32.9" in check(QWEN_8B, replace(SPLIT, weight_bytes=4))


@pytest.mark.parametrize(
    ("config", "load", "gpus"),
    [
        (QWEN_8B | {"model_type": "unheard_of"}, FULL, H100),
        (QWEN_8B | {"model_type": "mistral", "sliding_window": 4096}, FULL, H100),
        (QWEN_32B, replace(FULL, deepspeed="mine.json"), H100),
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
    assert "GB on each trainer GPU" in check(QWEN_32B, replace(SHARED, train=("GPU-5ebe9f43",)))


def test_a_dry_run_uses_the_sizes_only_if_all_its_gpus_are_here(check):
    assert "GB on each trainer GPU" in check(QWEN_32B, FULL, f"0, {L4}\n", installed=False)
    with pytest.raises(InputError):
        check(QWEN_32B, FULL, installed=False)


def test_it_needs_neither_torch_nor_transformers():
    code = "import sys, mindgames.training.ms_swift.memory; assert not {'torch', 'transformers'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
