"""Every way of training, in bfloat16 on two ranks through real vLLM: `bash tools/test.sh -m matrix`.

The suite leaves it out for its length, but for one short run of colocated vLLM.
"""

import itertools
import json
from dataclasses import replace

import pytest

from mindgames.training.ms_swift.export import copy_model
from tests.swift import harness
from tests.swift.harness import CONTEXT, HANABI, TETRIS, build, flags_for, launch, metrics, plugins

pytestmark = pytest.mark.slow

QUESTIONS = [{"messages": [{"role": "user", "content": word}]} for word in ("left ", "down ", "play 0 ", "right ")]
ZEROS = ("ddp", "zero2", "zero3")
# `merged` is LoRA for a vLLM that takes no adapters.
CASES = [
    *itertools.product(ZEROS, ("lora", "full"), ("server", "colocate"), ("games", "questions")),
    *itertools.product(ZEROS, ("merged",), ("colocate",), ("games",)),
]


def settings(qwen, folder, tuner, data, mode, **more):
    flags = {
        **harness.AS_ON_A_GPU,
        "tuner_type": "full" if tuner == "full" else "lora",
        "external_plugins": plugins("replay_first_batch", "watch_weights", "user_rewards"),
        "reward_funcs": "brevity",
        "temperature": 1,
        "save_steps": 1,
        "logging_steps": 1,
        "rollout_importance_sampling_mode": "token_truncate" if mode == "transformers" else None,
        # With this epsilon Adam's step is in proportion to the gradient, so a wrongly scaled one shows.
        "adam_epsilon": 1,
        "learning_rate": 0.1,
        "max_grad_norm": 0,
        "weight_decay": 0,
    }
    if data == "questions":
        flags |= {"per_device_train_batch_size": 8, "gradient_accumulation_steps": 2 if mode == "transformers" else 1}
    if mode == "colocate":
        flags |= {"vllm_enable_lora": tuner == "lora", "vllm_max_model_len": CONTEXT}
    return flags_for(qwen, folder, [TETRIS, HANABI] if data == "games" else QUESTIONS, mode, **flags | more)


def held(folder, rank, step, when="end"):
    import torch

    return torch.load(folder / "watch" / f"{rank}-{step}-{when}.pt")


def same(first, second):
    return first.keys() == second.keys() and all(
        first[name].dtype == second[name].dtype and first[name].equal(second[name]) for name in first
    )


def types(weights):
    return {weight.dtype for weight in weights.values()}


def first_update(folder):
    import torch

    before, after = held(folder, 0, 0, "begin")["trained"], held(folder, 0, 1)["trained"]
    if torch.bfloat16 in types(after):  # these round much of one step off, and DeepSpeed's own copies keep it
        from deepspeed.utils.zero_to_fp32 import get_fp32_state_dict_from_zero_checkpoint

        exact = get_fp32_state_dict_from_zero_checkpoint(folder / "checkpoint-1", exclude_frozen_parameters=True)
        assert all(exact[name].bfloat16().equal(after[name]) for name in after)
        after = exact
    return torch.cat([(after[name].float() - before[name].float()).flatten() for name in before])


@pytest.fixture(scope="module")
def games(qwen, tmp_path_factory):
    """One batch: two groups of short games, then two of long ones."""
    folder = tmp_path_factory.mktemp("games")
    trainer = build(flags_for(qwen, folder, [TETRIS], **harness.AS_ON_A_GPU, temperature=1))
    long = replace(HANABI, options=HANABI.options | {"max_steps": 12})
    deals = [replace(deal, seed=seed) for deal in (TETRIS, long) for seed in (1, 2)]
    episodes = trainer.rollouts.start([(deal, repeat) for deal in deals for repeat in range(4)])().episodes
    (folder / "episodes.jsonl").write_text("".join(f"{episode.to_json()}\n" for episode in episodes))
    return folder / "episodes.jsonl"


@pytest.fixture(scope="module")
def one_rank(qwen, games, tmp_path_factory):
    folders = {}

    def update(tuner, data):
        if (tuner, data) not in folders:
            folder = folders[tuner, data] = tmp_path_factory.mktemp("one_rank")
            variables = {"RECORDED": str(games), "WATCH": str(folder / "watch")}
            launch(settings(qwen, folder, tuner, data, "transformers"), **variables)
        return first_update(folders[tuner, data])

    return update


def test_a_colocated_vllm_follows_the_adapter(qwen, tmp_path):
    flags = {**harness.AS_ON_A_GPU, "tuner_type": "lora", "vllm_enable_lora": True, "vllm_max_model_len": CONTEXT}
    launch(flags_for(qwen, tmp_path, [TETRIS], "colocate", **flags, max_steps=3, learning_rate=0.02, temperature=1))
    assert [step["logprob_gap"] < 0.05 for step in metrics(tmp_path)] == [True] * 3
    assert metrics(tmp_path)[0]["grad_norm"] > 0


@pytest.mark.matrix
@pytest.mark.parametrize(("zero", "tuner", "mode", "data"), CASES)
def test_two_ranks_train_one_model_and_resume(qwen, games, one_rank, request, tmp_path, zero, tuner, mode, data):
    import torch

    def train(**more):
        more |= {"ddp_backend": "gloo", "deepspeed": None if zero == "ddp" else zero}
        if mode == "server":
            more |= request.getfixturevalue("server") | {"vllm_server_group_port": harness.free_port()}
        variables = {"NPROC_PER_NODE": "2", "RECORDED": str(games), "WATCH": str(tmp_path / "watch")}
        launch(settings(qwen, tmp_path, tuner, data, mode, **more), {"token_budget": 300}, **variables)

    train(max_steps=2)
    train(max_steps=3, resume_from_checkpoint=tmp_path / "checkpoint-2")

    start = held(tmp_path, 0, 0, "begin")
    assert types(start["frozen"]) == (set() if tuner == "full" else {torch.bfloat16})
    for step in (1, 2, 3):
        first, second = (held(tmp_path, rank, step) for rank in (0, 1))
        assert same(first["trained"], second["trained"])
        assert same(first["frozen"], start["frozen"]) and same(second["frozen"], start["frozen"])
        assert types(first["trained"]) == types(start["trained"])
    assert zero != "ddp" or types(start["trained"]) == {torch.float32}  # DeepSpeed has float32 copies of its own

    expected = one_rank("full" if tuner == "full" else "lora", data)
    error = ((first_update(tmp_path) - expected).norm() / expected.norm()).item()
    print(f"\nupdate of norm {expected.norm():.3f}, off by {error:.1%}")
    assert error < 0.05

    assert same(held(tmp_path, 1, 2, "begin")["trained"], held(tmp_path, 1, 2)["trained"])
    assert not same(held(tmp_path, 0, 3)["trained"], held(tmp_path, 0, 2)["trained"])
    assert optimiser_steps(tmp_path / "checkpoint-3") == {3}
    gaps = sampler_gaps(tmp_path, data)
    print(f"gaps {gaps}")
    assert len(gaps) == 2 and max(gaps) < 0.05


@pytest.mark.matrix
@pytest.mark.parametrize("zero", ZEROS)
def test_a_warm_adapter_trains_on_beside_its_frozen_copy(qwen, server, tmp_path, zero):
    build(flags_for(qwen, tmp_path, [TETRIS], **harness.AS_ON_A_GPU, tuner_type="lora", learning_rate=2e-2)).train()
    warm, folder = tmp_path / "warm", tmp_path / "run"
    copy_model(tmp_path / "checkpoint-1", warm)
    more = {"adapters": warm, "ref_adapters": warm, "beta": 0.1, "ddp_backend": "gloo", "temperature": 1, **server}
    more |= {"deepspeed": None if zero == "ddp" else zero, "tuner_type": "lora", "logging_steps": 1}
    for resumed in (None, folder / "checkpoint-2"):
        more |= {"vllm_server_group_port": harness.free_port(), "max_steps": 3 if resumed else 2}
        flags = flags_for(qwen, folder, [TETRIS], "server", **harness.AS_ON_A_GPU, **more)
        launch(flags | {"resume_from_checkpoint": resumed}, {"token_budget": 300}, NPROC_PER_NODE="2")
    history = json.loads((folder / "checkpoint-3" / "trainer_state.json").read_text())["log_history"]
    first, *later = (line["kl"] for line in history if "kl" in line)
    assert first == pytest.approx(0, abs=1e-7) and len(later) == 2 and min(later) > 1e-5
    assert max(line["logprob_gap"] for line in metrics(folder)) < 0.05


def optimiser_steps(checkpoint):
    import torch

    def counts(value):
        if isinstance(value, dict):
            return {int(value["step"])} if "exp_avg" in value else set().union(*map(counts, value.values()))
        return set()

    files = [*checkpoint.glob("optimizer.pt"), *checkpoint.glob("global_step*/*optim_states.pt")]
    return set().union(*(counts(torch.load(file, weights_only=False)) for file in files))


def sampler_gaps(folder, data):
    """Of the steps that the sampler played: the second, and the one after the resume."""
    if data == "games":
        return [line["logprob_gap"] for line in metrics(folder)[1:]]
    history = json.loads((folder / "checkpoint-3" / "trainer_state.json").read_text())["log_history"]
    return [line["rollout_correction/log_ppl_abs_diff"] for line in history if line["step"] > 1 and "loss" in line]
