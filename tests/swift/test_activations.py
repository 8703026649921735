import pytest

from mindgames.core import Tokens
from mindgames.rl.samples import Sample
from tests.swift.harness import AS_ON_A_GPU, PLAIN_SGD, TETRIS, build, flags_for

pytestmark = pytest.mark.slow

QWEN3_8B = {"hidden_size": 4096, "intermediate_size": 12288, "num_hidden_layers": 36, "vocab_size": 151936}
QWEN3_8B |= {"num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128}


def held_by_a_layer(family, lora, shape, lengths):
    """The bytes that autograd keeps for each token, by the difference that one more layer makes."""
    import torch
    from peft import LoraConfig, get_peft_model
    from transformers import AutoConfig, AutoModelForCausalLM

    from mindgames.swift.logprobs import LogprobReader

    samples = [Sample(Tokens([n] * length, [1], [0.0]), 1.0) for n, length in enumerate(lengths)]
    totals = []
    for layers in (2, 3):
        config = AutoConfig.for_model(family, vocab_size=50, num_hidden_layers=layers, **shape)
        base = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
        model = get_peft_model(base, LoraConfig(target_modules="all-linear")) if lora else base
        held, reader = {}, LogprobReader(base, 1.0)

        def keep(tensor, held=held):
            if sum(lengths) in tensor.shape or len(lengths) == tensor.shape[0]:  # and so is no weight
                held[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor

        hooks = torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor)
        with hooks, reader.active(), torch.autocast("cpu", torch.bfloat16):
            graph = reader.read(model, samples, torch.device("cpu"))
        assert graph.requires_grad
        totals.append(sum(held.values()))
    return config, (totals[1] - totals[0]) / (len(lengths) * max(lengths))


@pytest.mark.parametrize("family", ["llama", "qwen2", "qwen3"])
@pytest.mark.parametrize("lora", [False, True])
@pytest.mark.parametrize(("inner", "heads", "kv_heads"), [(768, 4, 1), (768, 8, 4), (1408, 4, 4)])
def test_the_estimate_of_a_layer_is_above_what_it_holds_and_not_far(family, lora, inner, heads, kv_heads):
    from mindgames.swift.activations import layer_bytes

    shape = {"hidden_size": 256, "intermediate_size": inner, "head_dim": 64}
    shape |= {"num_attention_heads": heads, "num_key_value_heads": kv_heads}
    config, held = held_by_a_layer(family, lora, shape, [21, 20, 20])
    assert held < layer_bytes(config) < 2 * held


def test_an_8b_model_keeps_more_layers_with_more_memory_or_fewer_tokens():
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    from mindgames.swift.activations import layers_with_room

    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model("qwen3", **QWEN3_8B), dtype=torch.bfloat16)
    assert layers_with_room(model, 4096, 66e9, 0.7) == 0  # Adam's state for every weight would not even fit
    model.requires_grad_(False)
    assert [
        layers_with_room(model, tokens, free, 0.7) for tokens, free in ((8192, 6e9), (8192, 66e9), (4096, 66e9))
    ] == [
        0,
        12,
        30,
    ]


def test_kept_layers_run_once_and_give_the_same_update(qwen, tmp_path, monkeypatch):
    from safetensors.torch import load_file

    def train(layers):
        monkeypatch.setattr("mindgames.swift.update.layers_with_room", lambda *args: layers)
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
