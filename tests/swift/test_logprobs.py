"""The fast paths against the plainest reading: one turn at a time, all logits."""

import random

import pytest

from tests.rl.chains import sample_of

pytestmark = pytest.mark.slow

SHAPE = {"vocab_size": 50, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
GROUPED = SHAPE | {"intermediate_size": 48, "num_key_value_heads": 2, "head_dim": 8}
WINDOW = {"use_sliding_window": True, "sliding_window": 4, "max_window_layers": 1}
MODELS = {
    "llama": ("llama", GROUPED, True),
    "qwen2": ("qwen2", GROUPED, True),
    "qwen3": ("qwen3", GROUPED, True),
    "qwen2 with a window": ("qwen2", GROUPED | WINDOW, False),
    "gpt2": ("gpt2", SHAPE | {"attn_pdrop": 0.0, "embd_pdrop": 0.0, "resid_pdrop": 0.0}, False),
}


def make_samples(opening):
    rng = random.Random(0)

    def ids(count):
        return rng.choices(range(50), k=count)

    rules = ids(opening)
    samples = [
        sample_of((rules + [0], ids(3))),
        sample_of((rules + [1, *ids(1)], ids(2)), (ids(3), ids(1))),
        sample_of((rules + [2, *ids(3)], ids(6))),
        sample_of((rules + [3, *ids(2)], ids(1)), (ids(2), ids(2)), (ids(1), ids(2))),
    ]
    return [*samples, samples[1]]


def make_model(name, lora=False, checkpointing=None):
    import torch
    from peft import LoraConfig, get_peft_model
    from transformers import AutoConfig, AutoModelForCausalLM

    torch.manual_seed(0)
    family, shape, _ = MODELS[name]
    base = AutoModelForCausalLM.from_config(AutoConfig.for_model(family, initializer_range=0.2, **shape)).train()
    if checkpointing:
        base.gradient_checkpointing_enable({"use_reentrant": checkpointing == "reentrant"})
        base.enable_input_require_grads()
    adapter = LoraConfig(target_modules="all-linear", init_lora_weights=False, fan_in_fan_out=family == "gpt2")
    return base, get_peft_model(base, adapter) if lora else base


def gradient(model, logprobs):
    import torch

    model.zero_grad()
    (logprobs * torch.arange(logprobs.numel()).view_as(logprobs).cos()).sum().backward()
    return torch.cat([weight.grad.flatten() for weight in model.parameters() if weight.requires_grad])


def one_by_one(model, samples, temperature):
    import torch

    lines = []
    for sample in samples:
        for span in sample.spans:
            ids = sample.ids[: span.end].tolist()
            logits = model(torch.tensor([ids])).logits[0, span.start - 1 : -1]
            lines.append((logits / temperature).log_softmax(-1)[range(len(logits)), ids[span.start :]])
    return torch.nn.utils.rnn.pad_sequence(lines, batch_first=True)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(
    ("opening", "lora", "checkpointing"),
    [(12, False, None), (0, False, "plain"), (2, False, None), (12, True, "reentrant")],
)
def test_values_and_gradients_are_those_of_reading_each_turn_alone(name, opening, lora, checkpointing):
    import torch

    from mindgames.swift.logprobs import LogprobReader

    base, model = make_model(name, lora, checkpointing)
    samples, reader, tokens_read = make_samples(opening), LogprobReader(base, 0.7), []
    hook = base.get_input_embeddings().register_forward_pre_hook(lambda _, ids: tokens_read.append(ids[0].numel()))
    with reader.active():
        fast = reader.read(model, samples, torch.device("cpu"))
        fast_gradient = gradient(model, fast)
    hook.remove()
    plain = one_by_one(model, samples, 0.7)
    torch.testing.assert_close(fast, plain, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(fast_gradient, gradient(model, plain), atol=2e-4, rtol=1e-3)
    assert tokens_read == [opening + 3 + 7 + 9 + 10 if MODELS[name][2] else 4 * (opening + 10)]


def test_bfloat16_autocast_gives_float32_logprobs_near_the_true_ones():
    import torch

    from mindgames.swift.logprobs import LogprobReader

    base, model = make_model("qwen3")
    samples, reader = make_samples(12), LogprobReader(base, 1.0)
    with reader.active(), torch.autocast("cpu", torch.bfloat16):
        found = reader.read(model, samples, torch.device("cpu"))
    torch.testing.assert_close(found, one_by_one(model, samples, 1.0), atol=0.15, rtol=0)


def test_every_tensor_is_made_on_the_models_device():
    """The meta device stands for a GPU: mixing its tensors with the CPU's raises."""
    import torch

    from mindgames.swift.logprobs import LogprobReader

    base, model = make_model("qwen3")
    reader = LogprobReader(base.to("meta"), 1.0)
    with reader.active():
        found = reader.read(model, make_samples(12), torch.device("meta"))
    assert (found.device.type, found.shape) == ("meta", (9, 6))
