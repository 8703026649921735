"""The trainer as `swift rlhf` builds it, playing in process."""

import json
import resource
from dataclasses import replace
from pathlib import Path
from statistics import fmean, stdev

import pytest

from mindgames import InputError, read_episodes
from mindgames.core import Ending, is_training_seed
from mindgames.core.errors import DiskFull, MindgamesError
from mindgames.datasets.rows import row_from_deal
from mindgames.rl.samples import spans_of
from tests.rl.chains import separate
from tests.swift import harness
from tests.swift.harness import AS_ON_A_GPU, HANABI, PLAIN_SGD, build, change, flags_for, metrics, plugins

pytestmark = pytest.mark.slow

TETRIS = replace(harness.TETRIS, options=harness.TETRIS.options | {"max_steps": 8})


def policy_gradient(player, recorded, by_rows):
    """The GRPO update, written out: each turn's log-probs, times its episode's advantage in its group."""
    import torch
    from transformers import AutoModelForCausalLM

    model, episodes, terms = AutoModelForCausalLM.from_pretrained(player), list(read_episodes(recorded)), []
    for number, episode in enumerate(episodes):
        rewards = [each.reward for each in episodes[number // 4 * 4 :][:4]]
        advantage = (episode.reward - fmean(rewards)) / (stdev(rewards) + 1e-4)
        for tokens in (turn.reply.tokens for turn in separate(episode).turns):
            logits = model(torch.tensor([tokens.prompt + tokens.reply])).logits[0, len(tokens.prompt) - 1 : -1]
            terms.append(advantage * (logits / 1.5).log_softmax(-1)[range(len(logits)), tokens.reply])
    (torch.stack([term.mean() for term in terms]) if by_rows else torch.cat(terms)).mean().backward()
    return torch.cat([weight.grad.flatten() for _, weight in sorted(model.named_parameters())])


@pytest.mark.parametrize(
    ("budget", "flags"),
    [
        (100_000, {}),
        (1, {}),
        (200, {"gradient_accumulation_steps": 4, "gradient_checkpointing": False}),
        (200, {"loss_type": "bnpo", "beta": 0.1}),  # the KL term has no gradient at the reference itself
        (200, {"loss_type": "grpo"}),
    ],
)
def test_the_gradient_does_not_depend_on_how_turns_are_split(player, recorded, tmp_path, monkeypatch, budget, flags):
    import torch

    monkeypatch.setenv("RECORDED", str(recorded))
    flags = flags_for(player, tmp_path, [TETRIS], external_plugins=plugins("replay_first_batch"), **PLAIN_SGD | flags)
    build(flags, token_budget=budget, credit="episode", added_variance=0).train()
    expected = policy_gradient(player, recorded, by_rows=flags["loss_type"] == "grpo")
    assert expected.norm() > 0.01
    torch.testing.assert_close(change(player, tmp_path / "checkpoint-1"), expected, atol=2e-6, rtol=1e-3)


@pytest.mark.parametrize("template", ["chatml", "qwen3_thinking"])
def test_the_trained_ids_are_the_sampled_ids(player, tmp_path, template):
    trainer = build(flags_for(player, tmp_path, [HANABI], template=template, temperature=5, beta=0.1))
    trainer.train()
    turns = [turn for group in trainer._batch.groups for episode in group for turn in separate(episode).turns]
    samples = [sample for batch in trainer._update.passes for sample in batch.samples]
    trained = sorted(tuple(sample.ids[: span.end]) for sample in samples for span in sample.spans)
    assert trained == sorted((*turn.reply.tokens.prompt, *turn.reply.tokens.reply) for turn in turns)
    assert metrics(tmp_path)[0]["logprob_gap"] < 1e-4
    tokenizer = trainer.template.tokenizer
    replies = [turn.reply.tokens.reply for turn in turns]
    assert any(tokenizer.encode(tokenizer.decode(ids)) != ids for ids in replies), "a round trip would have passed"
    for turn in turns:
        prompt = tokenizer.decode(turn.reply.tokens.prompt)
        assert turn.messages[-1]["content"] in prompt
        assert prompt.endswith("<think>\n") == turn.reply.text.startswith("<think>\n") == (template != "chatml")


def test_only_the_models_seat_is_trained(player, tmp_path):
    trainer = build(flags_for(player, tmp_path, [replace(HANABI, seats=("bot:expert", "model"))]))
    trainer.train()
    episodes = [episode for group in trainer._batch.groups for episode in group]
    assert {tuple(episode.policies) for episode in episodes} == {("bot:expert", "model")}
    spans = spans_of(trainer._batch.samples)
    assert len(spans) == sum(turn.seat == 1 for episode in episodes for turn in episode.turns) > 0


def test_a_prompt_past_the_context_ends_its_episode_and_not_the_run(player, tmp_path):
    wordy = replace(HANABI, options={})
    trainer = build(flags_for(player, tmp_path, [TETRIS, wordy], max_length=200, max_steps=2))
    trainer.train()
    endings = {(episode.game, episode.ending) for group in trainer._batch.groups for episode in group}
    assert {ending for game, ending in endings if game == "hanabi"} == {Ending.CONTEXT}
    assert [line["truncated_rate"] >= 0.5 for line in metrics(tmp_path)] == [True, True]


def test_a_context_too_small_for_any_turn_names_the_setting(player, tmp_path):
    with pytest.raises(MindgamesError, match="Raise --max_length"):
        build(flags_for(player, tmp_path, [TETRIS], max_length=2)).train()


def test_the_old_one_row_file_gets_a_new_deal_for_each_group(player, tmp_path):
    old = {"messages": [], "env_config": {"name": "hanabi_env", "env_id": "Hanabi-v0-train", "num_players": 2}}
    old["env_config"]["max_steps"] = 1
    flags = flags_for(player, tmp_path, [old], max_steps=2, num_generations=2, generation_batch_size=4)
    build(flags | {"max_completion_length": 1}, sample_episodes=4).train()
    seeds = [episode.seed for episode in read_episodes(tmp_path / "rollouts")]
    assert sorted(map(seeds.count, set(seeds))) == [2, 2, 2, 2]
    assert all(map(is_training_seed, seeds))


def test_a_users_reward_function_counts_with_its_weight(player, tmp_path):
    rows = [row_from_deal(TETRIS) | {"bounty": 3.0}]
    flags = {"reward_funcs": "bounty", "reward_weights": [2, 0.5], "scale_rewards": "none"}
    flags = flags_for(player, tmp_path, rows, external_plugins=plugins("user_rewards"), **flags)
    trainer = build(flags, credit="episode", added_variance=0)
    trainer.train()
    expected = []
    for group in trainer._batch.groups:
        totals = [2 * 3 * len(episode.turns) + 0.5 * episode.reward for episode in group]
        expected += [total - fmean(totals) for total, each in zip(totals, group, strict=True) for _ in each.turns]
    assert any(expected)
    assert [span.advantage for span in spans_of(trainer._batch.samples)] == pytest.approx(expected, abs=1e-4)


def test_a_dataset_that_is_not_ours_gets_the_stock_trainer(player, tmp_path):
    from mindgames.swift.trainer import GameTrainer

    rows = [{"messages": [{"role": "user", "content": f"Say {n}"}]} for n in range(4)]
    flags = {"reward_funcs": "brevity", "external_plugins": plugins("user_rewards"), "per_device_train_batch_size": 16}
    trainer = build(flags_for(player, tmp_path, rows, **flags))
    assert not isinstance(trainer, GameTrainer)
    trainer.train()
    assert change(player, tmp_path / "checkpoint-1").norm() > 0


def test_later_iterations_are_clipped_against_the_first(player, tmp_path):
    rows = [harness.TETRIS]  # whole games, so that no batch is all ties
    flags = flags_for(player, tmp_path, rows, num_iterations=2, max_steps=4, logging_steps=1, learning_rate=1e-2)
    trainer = build(flags)
    trainer.train()
    assert [line["clip_ratio/region_mean"] > 0 for line in trainer.state.log_history[:4]] == [False, True, False, True]
    first, second, third, _ = (line["reward"] for line in metrics(tmp_path))
    assert first == second != third


def test_a_resumed_run_is_the_run_that_was_never_stopped(player, tmp_path):
    """LoRA, a mix of games and a curriculum, over two batches after a checkpoint in the middle of an epoch."""
    import torch
    from safetensors.torch import load_file

    levels = [{"box_type": 1}, {"box_type": 2}, {"box_type": 3}]
    curriculum = {"game": "tetris", "levels": levels, "promote_at": -100, "window": 16}
    settings = {"curriculum": curriculum, "eval_every": 5, "eval_episodes": 4, "sample_episodes": 4}
    flags = flags_for(player, tmp_path, [TETRIS, HANABI] * 4, tuner_type="lora", max_steps=5, save_steps=3)
    settings["shuffle"], flags["dataset_shuffle"] = False, False

    def outcome():
        lines = [{k: v for k, v in line.items() if "seconds" not in k} for line in metrics(tmp_path)]
        adapter = load_file(tmp_path / "checkpoint-5" / "adapter_model.safetensors")
        return lines, list(read_episodes(tmp_path / "rollouts")), adapter

    build(flags, **settings).train()
    lines, episodes, adapter = outcome()
    checkpoint = str(tmp_path / "checkpoint-3")
    build(flags | {"resume_from_checkpoint": checkpoint}, **settings).train(checkpoint)
    resumed_lines, resumed_episodes, resumed_adapter = outcome()
    assert [line["level"] for line in lines] == [0, 0, 1, 1, 2]
    assert [each.options["box_type"] for each in episodes if each.game == "tetris"][::2] == [1, 1, 2, 2, 3]
    assert {"score/tetris", "score/hanabi", "eval_score"} <= lines[-1].keys()
    assert (resumed_lines, resumed_episodes) == (lines, episodes)
    torch.testing.assert_close(resumed_adapter, adapter)


def test_old_checkpoints_go_only_once_a_newer_one_is_whole(player, tmp_path):
    build(flags_for(player, tmp_path, [TETRIS], max_steps=3, save_steps=1, save_total_limit=1)).train()
    (marker,) = tmp_path.glob("checkpoint-*/mindgames_state.json")
    state = json.loads(marker.read_text())
    assert list(state.pop("files")) == [
        "model.safetensors",
        "optimizer.pt",
        "rng_state.pth",
        "scheduler.pt",
        "training_args.bin",
    ]
    assert state.items() >= {"version": 1, "step": 3, "curriculum": {"level": 0, "scores": []}}.items()
    assert list(tmp_path.glob("checkpoint-*")) == [marker.parent]
    marker.unlink()
    with pytest.raises(InputError, match="is not whole"):
        build(flags_for(player, tmp_path, [TETRIS])).train(str(marker.parent))


@pytest.mark.parametrize(
    ("rows", "flags", "message"),
    [
        ([TETRIS], {"scale_rewards": "gdpo"}, "cannot be trained with --scale_rewards"),
        ([TETRIS, {"messages": [{"role": "user", "content": "Hello"}]}], {}, "mixes games with rows that are not"),
        ([replace(TETRIS, options={"box_tipe": 2})], {}, "did you mean 'box_type'"),
    ],
    ids=range(3),
)
def test_what_cannot_be_trained_is_refused_before_any_step(player, tmp_path, rows, flags, message):
    with pytest.raises(InputError, match=message):
        build(flags_for(player, tmp_path, rows, **flags))


def test_full_tuning_in_bfloat16_keeps_a_step_of_its_default_rate(qwen, tmp_path):
    trainer = build(flags_for(qwen, tmp_path, [TETRIS], **AS_ON_A_GPU, learning_rate=1e-6))
    trainer.train()
    assert trainer.args.bf16
    assert (change(qwen, tmp_path / "checkpoint-1") != 0).float().mean() > 0.9


def test_a_checkpoint_that_fills_the_disk_is_named_and_removed(player, tmp_path):
    trainer = build(flags_for(player, tmp_path, [TETRIS]))
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, before[1]))
    try:
        with pytest.raises(DiskFull, match="checkpoint-1 cannot be written"):
            trainer.train()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert not list(tmp_path.glob("checkpoint-*"))


def test_the_best_checkpoints_outlast_later_ones_and_a_resume(player, tmp_path, monkeypatch):
    from mindgames.rl import learner

    (tmp_path / "validation.jsonl").write_text(json.dumps(row_from_deal(replace(TETRIS, seed=7))))
    scores, real, played = iter([5, 9, 7, 1, 2, 8, 2]), learner.mean_payoff, []

    def scripted(episodes):
        played.extend(episodes)
        return real(episodes)._replace(score=next(scores))

    monkeypatch.setattr(learner, "mean_payoff", scripted)
    resume = None
    for steps, kept in ((7, [4, 6, 7]), (12, [4, 10, 12])):
        flags = flags_for(
            player, tmp_path, [TETRIS], max_steps=steps, save_strategy="steps", save_steps=2, save_total_limit=1
        )
        build(flags, validation=tmp_path / "validation.jsonl", keep_best=2).train(resume)
        assert sorted(int(each.name.split("-")[1]) for each in Path(flags["output_dir"]).glob("checkpoint-*")) == kept
        resume = f"{flags['output_dir']}/checkpoint-{steps}"
    assert [episode.seed for episode in played] == [7] * 7


def test_a_checkpoint_at_the_end_of_an_epoch_can_be_the_best(player, tmp_path):
    (tmp_path / "validation.jsonl").write_text(json.dumps(row_from_deal(replace(TETRIS, seed=7))))
    flags = flags_for(player, tmp_path, [TETRIS], max_steps=3, save_strategy="epoch", save_total_limit=1)
    (trainer := build(flags, validation=tmp_path / "validation.jsonl", keep_best=5)).train()
    assert sorted(each.step for each in trainer.learner.best) == [1, 2, 3]
    assert len(list(Path(flags["output_dir"]).glob("checkpoint-*"))) == 3
