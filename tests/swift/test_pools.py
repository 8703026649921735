"""Frozen seats beside a real learner: on the rollout server, on a colocated vLLM, and on the trainer's own model."""

import json
import re
import shutil
from dataclasses import replace
from statistics import fmean

import pytest

from mindgames import read_episodes
from tests.evaluation.endpoint import COST, Endpoint, completion, error
from tests.swift import harness
from tests.swift.harness import HANABI, flags_for, launch, metrics, plugins

pytestmark = [pytest.mark.slow, pytest.mark.matrix]

# Longer than a block of vLLM's prefix cache, which one adapter must never read for another.
SHORT_GAMES = replace(HANABI, options=HANABI.options | {"max_steps": 6, "system_prompt": "hanabi " * 70})
# In the probe of full tuning with no vLLM, one rank plays only copies and never calls the learner.
CASES = [
    (mode, zero, tuner)
    for mode in ("server", "colocate", "transformers")
    for zero, tuner in (("ddp", "lora"), ("zero3", "lora"), ("zero3", "full"))
]


@pytest.fixture(scope="module")
def qwen(tmp_path_factory):
    from mindgames.training.small.tiny_qwen import build_tiny_qwen

    return build_tiny_qwen([SHORT_GAMES], tmp_path_factory.mktemp("qwen"))


def agreement(one, other):
    return sum(a == b for a, b in zip(one, other, strict=True)) / len(one)


def snapshots(folder):
    return sorted(path.name for path in (folder / "pool").iterdir())


@pytest.mark.parametrize(("mode", "zero", "tuner"), CASES)
def test_frozen_seats_stay_while_the_learner_moves_through_an_outage_and_a_resume(
    qwen, player, request, tmp_path, mode, zero, tuner
):
    first, moved, probed = tmp_path / "first", tmp_path / "moved", tmp_path / "probed.jsonl"
    others = [f"hf:{qwen}", f"hf:{player}"]  # the learner's start, and a model that shares nothing with it

    def answer(request):
        return error(503, retry_after=0) if not moved.exists() and len(metrics(first)) == 3 else completion("discard 0")

    def train(folder, succeeds, **more):
        more |= harness.AS_ON_A_GPU | {"ddp_backend": "gloo", "deepspeed": None if zero == "ddp" else zero}
        more |= {"tuner_type": tuner, "learning_rate": 3e-3, "temperature": 1}
        more |= {"max_steps": 5, "save_steps": 100, "generation_batch_size": 24}
        more |= {"external_plugins": plugins("probe_seats"), "reward_funcs": "redness"}
        if mode == "server":
            more |= request.getfixturevalue("server") | {"vllm_server_group_port": harness.free_port()}
        if mode == "colocate":
            more |= {"vllm_enable_lora": tuner == "lora", "vllm_max_model_len": harness.CONTEXT}
        rows = [SHORT_GAMES] * 5 + [replace(SHORT_GAMES, seats=("model", "openai:partner"))]
        settings = {
            "pool": {"members": {"past": 3, "model": 1, others[1]: 1}, "snapshot_every": 2, "snapshots": 2},
            "api": {"base_url": endpoint.url, "attempts": 1},
            "sample_episodes": 24,
            "adapter_slots": 2,
        }
        variables = {"NPROC_PER_NODE": "2", "PROBED": str(probed), "PROBE_TOO": json.dumps(others)}
        return launch(flags_for(qwen, folder, rows, mode, **more), settings, succeeds, **variables)

    with Endpoint(answer) as endpoint:
        output = train(first, succeeds=False)
        assert re.search("openai:partner failed on attempt 1.*can resume from step 3", output), output[-5000:]
        assert len(metrics(first)) == 3 and snapshots(first) == ["step-0", "step-2"]
        shutil.copytree(first, moved, symlinks=True)
        shutil.rmtree(first)
        train(moved, succeeds=True, resume_from_checkpoint=moved / "checkpoint-3")

    steps = [json.loads(line) for line in probed.read_text().splitlines()]
    assert [[name for name in step if name.startswith("past")] for step in steps] == [
        *[["past:0"]] * 2,
        *[["past:0", "past:2"]] * 2,
        ["past:2", "past:4"],
    ]
    # A batch of another shape rounds otherwise in bfloat16, which now and then tips a draw.
    for name in ("past:0", "past:2", *others):
        earliest, *later = (step[name] for step in steps if name in step)
        assert min(agreement(earliest, replies) for replies in later) > 0.9, name
    assert agreement(steps[0]["past:0"], steps[0][others[0]]) > 0.9
    red = {name: fmean("red" in reply for reply in replies) for name, replies in (steps[0] | steps[-1]).items()}
    print(f"\nshares of replies that say red: {red}")
    assert red["past:0"] < 0.3 and red["past:4"] > 0.5 and red["model"] > 0.5
    assert snapshots(moved) == ["step-0", "step-2", "step-4"]  # the first is for checkpoint 3, should 5 be damaged

    episodes, lines = list(read_episodes(moved / "rollouts")), metrics(moved)
    assert {tuple(episode.model_seats) for episode in episodes} == {(0,), (1,), (0, 1)}
    assert [line["step"] for line in lines] == [1, 2, 3, 4, 5] and max(line["logprob_gap"] for line in lines) < 0.05
    assert {"score_with/past", "score_with/past:2", f"score_with/{others[1]}"} <= set().union(*lines)
    bought = sum(episode.policies[turn.seat] == "openai:partner" for episode in episodes for turn in episode.turns)
    assert bought and lines[-1]["api_spent"] == pytest.approx(bought * COST)
