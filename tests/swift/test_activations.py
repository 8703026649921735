from itertools import accumulate

import pytest

from tests.rl.chains import sample_of
from tests.swift.harness import AS_ON_A_GPU, PLAIN_SGD, TETRIS, build, flags_for

pytestmark = pytest.mark.slow

QWEN3_8B = {"hidden_size": 4096, "intermediate_size": 12288, "num_hidden_layers": 36, "vocab_size": 151936}
QWEN3_8B |= {"num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128}


def held_by_a_layer(family, lora, shape, samples):
    """The bytes that autograd keeps, by the difference that one more layer makes."""
    import torch
    from peft import LoraConfig, get_peft_model
    from transformers import AutoConfig, AutoModelForCausalLM

    from mindgames.swift.logprobs import LogprobReader, pass_size

    totals, real = [], pass_size(samples).real
    for layers in (2, 3):
        config = AutoConfig.for_model(family, vocab_size=50, num_hidden_layers=layers, **shape)
        base = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
        model = get_peft_model(base, LoraConfig(target_modules="all-linear")) if lora else base
        held, reader = {}, LogprobReader(base, 1.0)

        def keep(tensor, held=held):
            if real in tensor.shape or tensor.dim() > 2:  # and so is no weight
                held[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor

        hooks = torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor)
        with hooks, reader.active(), torch.autocast("cpu", torch.bfloat16):
            graph = reader.read(model, samples, torch.device("cpu"))
        assert graph.requires_grad
        totals.append(sum(held.values()))
    return config, totals[1] - totals[0]


@pytest.mark.parametrize("family", ["llama", "qwen2", "qwen3"])
@pytest.mark.parametrize("lora", [False, True])
@pytest.mark.parametrize(("inner", "heads", "kv_heads"), [(768, 4, 1), (768, 8, 4), (1408, 4, 4)])
@pytest.mark.parametrize("opening", [0, 90])
def test_the_estimate_of_a_layer_is_above_what_it_holds_and_not_far(family, lora, inner, heads, kv_heads, opening):
    from mindgames.swift.activations import layer_bytes
    from mindgames.swift.logprobs import pass_size

    shape = {"hidden_size": 256, "intermediate_size": inner, "head_dim": 64}
    shape |= {"num_attention_heads": heads, "num_key_value_heads": kv_heads}
    samples = [sample_of(([9] * opening + [n] * own, [1])) for n, own in enumerate([21, 20, 12, 20])]
    config, held = held_by_a_layer(family, lora, shape, samples)
    assert held < layer_bytes(config, pass_size(samples)) < 2 * held


@pytest.mark.parametrize("turns", [[40], [20, 9, 2, 1]], ids=str)
def test_the_estimate_of_a_layer_holds_for_conversations_of_any_lengths(turns):
    from mindgames.swift.activations import layer_bytes
    from mindgames.swift.logprobs import pass_size

    shape = {"hidden_size": 256, "intermediate_size": 768, "head_dim": 64}
    shape |= {"num_attention_heads": 4, "num_key_value_heads": 2}
    samples = [sample_of(([9] * 90 + [n], [1]), *[([2] * 30, [1] * 100)] * count) for n, count in enumerate(turns)]
    config, held = held_by_a_layer("qwen3", True, shape, samples)
    assert held < layer_bytes(config, pass_size(samples)) < 2 * held


def test_an_8b_model_keeps_more_layers_with_more_memory_or_fewer_tokens():
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    from mindgames.swift.activations import PassSize, layers_with_room

    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model("qwen3", **QWEN3_8B), dtype=torch.bfloat16)
    short, long = PassSize(4096, 4096, 4096), PassSize(8192, 8192, 8192)
    assert layers_with_room(model, [short], 66e9, 0.7) == 0  # Adam's state for every weight would not even fit
    model.requires_grad_(False)
    asked = ([long], 6e9), ([short, long], 66e9), ([short], 66e9)
    assert [layers_with_room(model, passes, free, 0.7) for passes, free in asked] == [0, 13, 31]
    # Ten turns of Hanabi, each with 500 tokens of rules, 300 of its own and a bare move.
    assert layers_with_room(model, [PassSize(3500, 8000, 50)], 66e9, 0.7) >= 33


LONG_REPLIES = [sample_of(([n], [1] * 1000)) for n in range(8)]
UNEVEN_TURNS = [sample_of(([2], [1] * 4000), *[([2], [1] * 39)] * 100)]  # each turn's row is padded to the longest


@pytest.mark.parametrize(
    ("samples", "shares"), [(LONG_REPLIES, True), (UNEVEN_TURNS, True), (UNEVEN_TURNS, False)], ids=range(3)
)
def test_the_estimates_of_the_logits_are_what_a_pass_of_sampled_tokens_peaks_at(samples, shares):
    import torch
    from accelerate.utils import convert_outputs_to_fp32
    from transformers import AutoConfig, AutoModelForCausalLM

    from mindgames.swift import activations
    from mindgames.swift.logprobs import LogprobReader
    from mindgames.training.ms_swift import memory

    tiny = dict.fromkeys(("hidden_size", "intermediate_size", "head_dim"), 16) | {"vocab_size": 10_000}
    tiny |= dict.fromkeys(("num_hidden_layers", "num_attention_heads", "num_key_value_heads"), 1)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model("qwen3", **tiny), dtype=torch.bfloat16)
    reader, model.forward = LogprobReader(model, 1.0), convert_outputs_to_fp32(model.forward)
    reader.shares = shares
    with torch.profiler.profile(profile_memory=True) as profile, reader.active():
        reader.read(model, samples, torch.device("cpu")).sum().backward()
    events = sorted(profile.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    peak = max(accumulate(event.nbytes() for event in events if event.name() == "[memory]")) / (8000 * 10_000)
    assert peak == pytest.approx(memory._LOGIT_BYTES, rel=0.05) and peak < activations._LOGIT_BYTES


def test_kept_layers_run_once_and_give_the_same_update(qwen, tmp_path, monkeypatch):
    from safetensors.torch import load_file

    def train(layers):
        monkeypatch.setattr("mindgames.swift.passes.layers_with_room", lambda *args: layers)
        flags = flags_for(qwen, tmp_path / str(layers), [TETRIS], tuner_type="lora", **AS_ON_A_GPU, **PLAIN_SGD)
        trainer, runs = build(flags), [0, 0]
        for number, layer in enumerate(trainer.model.base_model.model.model.layers):
            layer.mlp.register_forward_pre_hook(lambda mlp, _, n=number: runs.__setitem__(n, runs[n] + mlp.training))
        trainer.train()
        passes = len(trainer._update.passes)
        adapter = load_file(tmp_path / str(layers) / "checkpoint-1" / "adapter_model.safetensors")
        return [count / passes for count in runs], adapter

    (none, expected), (one, found), (both, _) = map(train, (0, 1, 99))
    assert (none, one, both) == ([2, 2], [2, 1], [1, 1])
    assert all(found[name].equal(weight) and weight.any() for name, weight in expected.items())
