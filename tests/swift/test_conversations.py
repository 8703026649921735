"""Conversations with tools on each sampler, in float32: what is trained on is what the sampler read."""

from collections import Counter
from unittest import mock

import pytest

from mindgames import read_episodes
from mindgames.core import Tokens
from mindgames.rl.samples import spans_of
from tests.swift import harness
from tests.swift.harness import CONTEXT, build, flags_for, launch, metrics, plugins
from tests.swift.talker import MAX_PROMPT, assert_varied, build_talker, ledger

pytestmark = pytest.mark.slow

FLAGS = {"model_type": None, "template": None, "max_length": MAX_PROMPT, "max_completion_length": 3, "temperature": 1}
FLAGS |= {"num_generations": 8, "generation_batch_size": 48}


@pytest.fixture(scope="module")
def qwen(tmp_path_factory):
    return build_talker(tmp_path_factory.mktemp("talker"))


@pytest.fixture(scope="module")
def thinking():
    return True


def trained_in_one_process(model, folder, rows, **flags):
    """The trainer after a step, and each prompt and reply as the sampler had them."""
    from mindgames.swift import rollouts

    sample, sampled = rollouts.sample, list[Tokens]()

    def watched(*args, **kwargs):
        sampled.extend(drawn := sample(*args, **kwargs))
        return drawn

    trainer = build(flags_for(model, folder, rows, **FLAGS | flags))
    with mock.patch.object(rollouts, "sample", watched):
        trainer.train()
    return trainer, sampled


def test_one_process_trains_on_the_ids_that_it_sampled(qwen, tmp_path):
    trainer, sampled = trained_in_one_process(qwen, tmp_path, [ledger(), ledger(padding=90)], enable_thinking=True)
    assert_varied([episode for group in trainer._batch.groups for episode in group])
    samples = trainer._batch.samples
    trained = [
        (tuple(each.ids[: span.start]), tuple(each.ids[span.start : span.end]))
        for each in samples
        for span in each.spans
    ]
    assert Counter(trained) == Counter((tuple(each.prompt), tuple(each.reply)) for each in sampled)
    assert len(spans_of(samples)) > 1.5 * len(samples)
    (step,) = metrics(tmp_path)
    print(f"\nlog-prob gap {step['logprob_gap']:.1e}")
    assert step["logprob_gap"] < 1e-4 and step["grad_norm"] > 0 and step["truncated_rate"] > 0


def test_a_response_prefix_ends_each_prompt_and_begins_each_reply(qwen, tmp_path):
    flags = {"response_prefix": "So:", "max_length": 1000, "generation_batch_size": 8}
    trainer, sampled = trained_in_one_process(qwen, tmp_path, [ledger()], **flags)
    turns = [turn for group in trainer._batch.groups for episode in group for turn in episode.turns]
    prompts = [trainer.template.tokenizer.decode(each.prompt) for each in sampled]
    assert all(text.endswith("assistant\nSo:") and "You can call these tools" in text for text in prompts)
    assert all(turn.reply.text.startswith("So:") for turn in turns) and any(turn.reply.tokens.earlier for turn in turns)
    assert metrics(tmp_path)[0]["logprob_gap"] < 1e-4


def test_a_model_with_no_chat_template_takes_that_of_ms_swift(tmp_path):
    (model := build_talker(tmp_path)).joinpath("chat_template.jinja").unlink()
    flags = {"max_length": 1000, "generation_batch_size": 8}
    trainer, sampled = trained_in_one_process(model, tmp_path / "run", [ledger()], **flags)
    assert trainer.template.tokenizer.decode(sampled[0].prompt).startswith("<|im_start|>system\nYou can call these")
    assert metrics(tmp_path / "run")[0]["logprob_gap"] < 1e-4


@pytest.mark.matrix
@pytest.mark.parametrize("mode", ["colocate", "server"])
def test_vllm_samples_from_the_ids_that_are_trained_on(qwen, thinking, request, tmp_path, mode):
    log, kept = tmp_path / "lifetimes.log", tmp_path / "kept.jsonl"
    flags = FLAGS | {"external_plugins": plugins("keep_episodes"), "reward_funcs": "keep", "max_steps": 2}
    flags |= {"tuner_type": "lora", "enable_thinking": thinking}
    if mode == "server":
        flags |= request.getfixturevalue("server") | {"vllm_server_group_port": harness.free_port()}
    else:
        flags |= {"vllm_enable_lora": False, "vllm_max_model_len": CONTEXT}
    rows = [ledger(log=str(log)), ledger(log=str(log), padding=90)]
    launch(flags_for(qwen, tmp_path, rows, mode, **flags), KEPT=str(kept))
    assert_varied(episodes := list(read_episodes(kept)))
    print(f"\nlog-prob gaps {[step['logprob_gap'] for step in metrics(tmp_path)]}")
    assert metrics(tmp_path)[0]["logprob_gap"] < 1e-4 and metrics(tmp_path)[1]["logprob_gap"] < 0.01
    events = Counter(log.read_text().splitlines())
    player = events.most_common(1)[0][0].split()[0]
    assert events[f"{player} start"] == events[f"{player} close"] >= len(episodes) == 96
