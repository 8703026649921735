from collections import Counter

import pytest

from mindgames.core import ContextFull, PolicyError, Sampling

pytestmark = pytest.mark.slow

OPENING = list(range(3, 20))
PROMPTS = [OPENING + [5, 6, 7], OPENING + [9], OPENING + [5, 6, 7], OPENING, OPENING + [4] * 9]
STOPS = {0, 1, 2, 3}


def tiny(family, lora=False, **changes):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    torch.manual_seed(0)
    shape = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "max_position_embeddings": 64}
    if family != "gpt2":
        shape |= {"intermediate_size": 32, "num_key_value_heads": 1, "head_dim": 16}
    if family == "mistral":
        shape["sliding_window"] = 6
    config = AutoConfig.for_model(family, vocab_size=24, initializer_range=0.2, **shape | changes)
    model = AutoModelForCausalLM.from_config(config)
    if lora:
        from peft import LoraConfig, get_peft_model

        adapter = LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear", init_lora_weights=False)
        model = get_peft_model(model, adapter)
    return model.eval()


def sample(*args, **kwargs):
    from mindgames.policies.sampler import sample

    return sample(*args, **kwargs)


def logprobs_alone(model, tokens, temperature):
    import torch

    with torch.no_grad():
        logits = model(input_ids=torch.tensor([tokens.prompt + tokens.reply])).logits[0, len(tokens.prompt) - 1 : -1]
    return (logits / temperature).log_softmax(-1)


@pytest.mark.parametrize(
    ("family", "lora"),
    [("llama", False), ("qwen2", False), ("qwen3", False), ("qwen3", True), ("mistral", False), ("gpt2", False)],
)
def test_logprobs_are_those_of_each_sequence_read_alone(family, lora):
    model = tiny(family, lora)
    sampled = sample(model, PROMPTS, Sampling(temperature=0.7, top_k=12, max_tokens=9), STOPS, seeds=range(5))
    assert [tokens.prompt for tokens in sampled] == PROMPTS
    assert len({len(tokens.reply) for tokens in sampled}) > 1
    for tokens in sampled:
        assert not STOPS & set(tokens.reply[:-1])
        assert tokens.reply[-1] in STOPS or len(tokens.reply) == 9
        expected = logprobs_alone(model, tokens, 0.7)[range(len(tokens.reply)), tokens.reply]
        assert tokens.logprobs == pytest.approx(expected.tolist(), abs=1e-4)


@pytest.mark.parametrize(
    ("name", "value"), [("readers._FAMILIES", ()), ("sampler._CACHE_TOKENS", 1), ("sampler._CACHE_TOKENS", 80)]
)
def test_a_reply_does_not_depend_on_its_batch(monkeypatch, name, value):
    model, sampling = tiny("llama"), Sampling(max_tokens=9)
    together = sample(model, PROMPTS, sampling, STOPS, seeds=range(5))
    monkeypatch.setattr(f"mindgames.policies.{name}", value)
    apart = sample(model, PROMPTS, sampling, STOPS, seeds=range(5))
    assert [tokens.reply for tokens in together] == [tokens.reply for tokens in apart]


def test_the_opening_and_repeated_prompts_are_read_once():
    model, counts = tiny("llama"), []
    model.get_input_embeddings().register_forward_hook(lambda _, ids, __: counts.append(ids[0].numel()))
    sample(model, [OPENING + [5, 6], OPENING + [7, 8]] * 4, Sampling(max_tokens=1), STOPS)
    assert counts == [len(OPENING), 4]


def test_replies_that_are_so_far_the_same_are_read_once():
    model, counts = tiny("llama"), []
    model.get_input_embeddings().register_forward_hook(lambda _, ids, __: counts.append(ids[0].numel()))
    sampled = sample(model, [[4, 5]] * 12, Sampling(top_k=2, max_tokens=5), (), seeds=range(12))
    assert counts[1:] == [len({tuple(each.reply[:length]) for each in sampled}) for length in range(1, 5)]
    assert counts[1] < counts[-1]


@pytest.mark.parametrize("family", ["llama", "qwen3"])
def test_calls_that_share_an_opening_read_it_once_and_sample_the_same(family):
    from mindgames.policies.readers import Opening

    model, opening, counts = tiny(family), Opening(), []
    calls = [PROMPTS, [OPENING[:12] + [4], OPENING + [6]], [OPENING], [[5] * 11 + [4], [5] * 12], PROMPTS]
    apart = [sample(model, each, Sampling(max_tokens=4), (), seeds=range(len(each))) for each in calls]
    model.get_input_embeddings().register_forward_hook(lambda _, ids, __: counts[-1].append(ids[0].numel()))
    for prompts, expected in zip(calls, apart, strict=True):
        counts.append([])
        found = sample(model, prompts, Sampling(max_tokens=4), (), seeds=range(len(prompts)), opening=opening)
        assert [each.reply for each in found] == [each.reply for each in expected]
        assert found[0].logprobs == pytest.approx(expected[0].logprobs, abs=1e-4)
    assert [each[0] for each in counts] == [16, 7, 1, 11, 16]


@pytest.mark.parametrize("family", ["llama", "qwen3"])
def test_no_padding_is_read(family):
    model, counts = tiny(family), []
    model.get_input_embeddings().register_forward_hook(lambda _, ids, __: counts.append(ids[0].numel()))
    sample(model, [[4] * 3, [5] * 20], Sampling(max_tokens=1), STOPS)
    assert counts == [23]


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("llama", {}),
        ("llama", {"num_attention_heads": 4, "num_key_value_heads": 2, "tie_word_embeddings": True}),
        ("llama", {"num_key_value_heads": 2, "rms_norm_eps": 0.1}),
        ("llama", {"lora": True}),
        ("llama", {"attention_bias": True}),
        ("llama", {"mlp_bias": True}),
        ("llama", {"hidden_act": "relu"}),
        ("llama", {"rope_parameters": {"rope_type": "yarn", "factor": 2.0, "rope_theta": 100.0}}),
        ("qwen3", {"num_attention_heads": 4, "num_key_value_heads": 2}),
    ],
)
def test_long_replies_have_the_logprobs_of_the_models_own_pass_as_its_weights_change(family, changes):
    import torch

    model = tiny(family, **changes)
    for prompts in (PROMPTS, [[4], [5] * 9, [6, 7]], [OPENING + [4], OPENING + [5]], [[4], [5]]):
        for weight in model.parameters():  # norms start at 1 and biases at 0, which would hide their absence
            weight.data += torch.randn_like(weight) / 20
        for tokens in sample(model, prompts, Sampling(max_tokens=20), (), seeds=range(len(prompts))):
            expected = logprobs_alone(model, tokens, 1)[range(20), tokens.reply]
            assert tokens.logprobs == pytest.approx(expected.tolist(), abs=1e-4)


@pytest.mark.parametrize("family", ["llama", "qwen3"])
def test_every_tensor_is_made_on_the_models_device(family):
    """The meta device stands for a GPU: mixing its tensors with the CPU's raises."""
    from mindgames.policies.readers import Opening, reading

    with reading(tiny(family).to("meta"), Opening()) as reader:
        reader.start(PROMPTS)
        logits = reader.advance([0, 3], [4, 5])
    assert (logits.device.type, logits.shape) == ("meta", (2, 24))


def test_a_failure_leaves_the_model_as_it_was():
    import torch

    model, ids = tiny("qwen3").train(), torch.tensor([OPENING])
    before = model(input_ids=ids).logits
    with model.lm_head.register_forward_hook(lambda *_: 1 / 0), pytest.raises(ZeroDivisionError):
        sample(model, PROMPTS, Sampling(), STOPS)
    assert model.training
    assert torch.equal(after := model(input_ids=ids).logits, before)
    after.sum().backward()


@pytest.mark.parametrize(("top_k", "top_p"), [(None, None), (-1, 1.0), (3, None), (None, 0.5), (5, 0.6)])
def test_draws_follow_the_cut_distribution(top_k, top_p):
    from transformers import TopKLogitsWarper, TopPLogitsWarper

    model = tiny("llama")
    sampled = sample(model, [[5]] * 4000, Sampling(top_k=top_k, top_p=top_p, max_tokens=1), (), seeds=range(4000))
    scores = TopKLogitsWarper(top_k if top_k and top_k > 0 else 24)(None, logprobs_alone(model, sampled[0], 1))
    expected = TopPLogitsWarper(top_p or 1.0)(None, scores).softmax(-1)[0].tolist()
    counts = Counter(tokens.reply[0] for tokens in sampled)
    assert all(expected[token] > 0 for token in counts)
    assert [counts[token] / 4000 for token in range(24)] == pytest.approx(expected, abs=0.025)


def test_temperature_zero_is_greedy():
    model = tiny("qwen2")
    for tokens in sample(model, PROMPTS, Sampling(temperature=0, max_tokens=4), ()):
        assert tokens.reply == logprobs_alone(model, tokens, 1).argmax(-1).tolist()


def test_a_training_model_in_bfloat16_is_sampled_repeatably_and_left_training():
    import torch

    model = tiny("llama").to(torch.bfloat16).train()
    model.gradient_checkpointing_enable()
    first, second, other = (
        sample(model, PROMPTS, Sampling(max_tokens=6), ()) for _ in map(torch.manual_seed, (1, 1, 2))
    )
    assert first == second != other
    assert first[0].reply != first[2].reply
    assert all(module.training for module in model.modules())


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_replies_end_at_the_context(family):
    model = tiny(family)
    assert [len(tokens.reply) for tokens in sample(model, [[4] * 62, [4] * 50], Sampling(), ())] == [2, 14]
    with pytest.raises(ContextFull):
        sample(model, [[4] * 64], Sampling(), ())


def test_stop_strings_end_a_reply():
    (tokens,) = sample(tiny("llama"), [[4]], Sampling(stop=("xxx",)), (), decode=lambda ids: "x" * len(ids))
    assert len(tokens.reply) == 3


def test_diverged_weights_are_an_error():
    model = tiny("llama")
    model.lm_head.weight.data[7] = float("nan")
    with pytest.raises(PolicyError, match="not finite"):
        sample(model, PROMPTS, Sampling(), STOPS)


def test_one_long_prompt_does_not_pad_the_rest():
    model, counts = tiny("llama"), []
    model.get_input_embeddings().register_forward_hook(lambda _, ids, __: counts.append(ids[0].numel()))
    short = [[first, second] for first in range(10) for second in range(10)]
    sampled = sample(model, [[4] * 60, *short], Sampling(max_tokens=1), STOPS)
    assert counts == [200, 60]
    assert [tokens.prompt for tokens in sampled] == [[4] * 60, *short]
