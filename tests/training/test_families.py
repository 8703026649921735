"""Qwen3.5 and Qwen3's mixture of experts, against a plain forward pass of each as its user would load it."""

import asyncio
import json
import urllib.request

import pytest

from mindgames import read_episodes
from mindgames.core import Sampling
from mindgames.runtime.vllm_server import VllmServer
from mindgames.training.ms_swift import export
from tests.swift.harness import TETRIS, plugins
from tests.swift.test_logprobs import gradient, make_samples, one_by_one
from tests.training.families import HYBRID, MIXTURE, build
from tests.training.running import MINDGAMES, PATIENCE, metrics, run

pytestmark = [pytest.mark.slow, pytest.mark.timeout(PATIENCE)]


def load(folder, adapter=None):
    import transformers
    from peft import PeftModel

    (architecture,) = transformers.AutoConfig.from_pretrained(folder).architectures
    model = getattr(transformers, architecture).from_pretrained(folder, dtype="float32")
    return PeftModel.from_pretrained(model, adapter) if adapter else model


def gap(model, replies):
    """The mean distance of these (prompt, reply, log-probs) from the model's."""
    import torch

    distances = []
    for prompt, reply, logprobs in replies:
        with torch.no_grad():
            logits = model(input_ids=torch.tensor([[*prompt, *reply]])).logits[0, len(prompt) - 1 : -1]
        distances.append(logits.log_softmax(-1)[range(len(reply)), list(reply)] - torch.tensor(logprobs))
    return float(torch.cat(distances).abs().mean())


@pytest.fixture(scope="module", params=[HYBRID, MIXTURE])
def tuned(request, qwen, tmp_path_factory):
    """The folders of a model and of an adapter with large weights, and the two as one model."""
    from peft import LoraConfig, get_peft_model

    parent = tmp_path_factory.mktemp("family")
    base = build(request.param, qwen, parent)
    targets = ["q_proj", "v_proj", "o_proj", "in_proj_qkv", "in_proj_b", "out_proj"]
    model = get_peft_model(load(base), LoraConfig(target_modules=targets, init_lora_weights=False))
    model.save_pretrained(parent / "adapter")
    return base, parent / "adapter", model


def test_an_update_has_the_values_and_gradients_of_reading_each_turn_alone(tuned):
    import torch

    from mindgames.swift.logprobs import LogprobReader

    model, samples = tuned[2], make_samples(70)  # linear attention reads 64 tokens at a time
    reader = LogprobReader(model.get_base_model(), 0.7)
    with reader.active():
        read = reader.read(model, samples, torch.device("cpu"))
        read_gradient = gradient(model, read)
    plain = one_by_one(model, samples, 0.7)
    torch.testing.assert_close(read, plain, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(read_gradient, gradient(model, plain), atol=2e-4, rtol=1e-3)


def test_an_adapter_plays_with_the_logprobs_of_each_prompt_read_alone(tuned):
    from mindgames.policies.hf import HfPolicy
    from mindgames.policies.sampler import sample

    base, adapter, model = tuned
    prompts, stops = [list(range(3, 3 + length)) for length in (2, 70, 70, 9, 64)], set(range(60))
    sampled = sample(HfPolicy(str(adapter)).model, prompts, Sampling(max_tokens=12), stops, seeds=range(5))
    assert len({len(each.reply) for each in sampled}) > 1
    replies = [(each.prompt, each.reply, each.logprobs) for each in sampled]
    assert gap(model, replies) < 1e-5 < 0.02 < gap(load(base), replies)


def test_a_merge_is_the_same_architecture_with_the_adapter_in_it(tuned, tmp_path):
    import torch
    from transformers import AutoProcessor

    base, adapter, model = tuned
    export.merge(str(adapter), str(base), tmp_path, "bfloat16")
    merged, ids = load(tmp_path), torch.arange(40)[None]
    assert type(merged) is type(load(base))
    assert type(AutoProcessor.from_pretrained(tmp_path)) is type(AutoProcessor.from_pretrained(base))
    near, far = ((each(ids).logits - model(ids).logits).abs().mean() for each in (merged, load(base)))
    assert near < far / 20


def served_replies(adapter, prompts, log):
    server = VllmServer(str(adapter), log, flags=["--max-model-len=1024"])

    async def ask():
        asked = {"model": str(adapter), "prompt": prompts, "max_tokens": 8, "logprobs": 0, "return_token_ids": True}
        headers = {"Authorization": f"Bearer {server.api_key}", "Content-Type": "application/json"}
        request = urllib.request.Request(f"{server.base_url}/completions", json.dumps(asked).encode(), headers)
        with urllib.request.urlopen(request) as answer:
            return json.load(answer)["choices"]

    choices = asyncio.run(server.serve(ask))
    return [(each["prompt_token_ids"], each["token_ids"], each["logprobs"]["token_logprobs"]) for each in choices]


@pytest.mark.matrix
@pytest.mark.parametrize(("name", "tuner"), [(HYBRID, "lora"), (HYBRID, "full"), (MIXTURE, "lora")])
def test_vllm_follows_the_trainer_through_a_whole_run(qwen, tmp_path, name, tuner):
    base, out, kept = build(name, qwen, tmp_path, [TETRIS]), tmp_path / "out", tmp_path / "kept.jsonl"
    recipe = {"game": "tetris", "options": dict(TETRIS.options) | {"max_steps": 6}, "model": str(base), "tuner": tuner}
    recipe |= {"warm_start": {"episodes": 16, "steps": 4, "batch_size": 8}, "evaluation": {"episodes": 16}}
    recipe |= {"steps": 6, "group_size": 8, "groups_per_step": 4, "save_every": 2, "keep_checkpoints": 3}
    recipe |= {"learning_rate": 3e-3, "max_length": 1000, "sampling": {"max_tokens": 16}}
    recipe["swift"] = {"external_plugins": [str(plugins("keep_episodes")[-1])], "reward_funcs": ["keep"]}
    (tmp_path / "recipe.yaml").write_text(json.dumps(recipe))
    run([*MINDGAMES, "train", "recipe.yaml", "--gpus", "cpu:1+1", "--out", out], tmp_path, KEPT=kept)
    assert [len(list(read_episodes(out / "eval" / stage))) for stage in ("before", "after")] == [16, 16]

    def model_of(folder):
        return load(base, folder) if tuner == "lora" else load(folder)

    # Play runs a step ahead, so the weights of step 4 played the last batch.
    last = [turn.reply.tokens for episode in list(read_episodes(kept))[-32:] for turn in episode.turns]
    replies = [(each.prompt, each.reply, each.logprobs) for each in last]
    own, stale = (gap(model_of(out / folder), replies) for folder in ("checkpoints/checkpoint-4", "warm_start"))
    logged = max(line["logprob_gap"] for line in metrics(out))
    print(f"\nthe gap is {own:.4f} from the trainer, {stale:.4f} from its start, and at most {logged:.4f} in the log")
    assert max(own, logged) < min(0.02, stale / 5)

    if tuner == "lora":  # the run has evaluated a merge, and a model of the Hub would end as this adapter
        export.copy_adapter(out / "checkpoints/checkpoint-6", tmp_path / "adapter", str(base))
        replies = served_replies(tmp_path / "adapter", [list(each.prompt) for each in last], tmp_path / "vllm.log")
        own, merged, untuned = (
            gap(each, replies) for each in (model_of(tmp_path / "adapter"), load(out / "model"), load(base))
        )
        print(f"served, it is {own:.4f} from PEFT, {merged:.4f} from the merge, and {untuned:.4f} from the base")
        assert max(own, merged) < untuned / 5
