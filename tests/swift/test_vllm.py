"""Training through real vLLM: a rollout server, and an engine in the trainer's process."""

import contextlib
import os
import signal
import subprocess
from dataclasses import replace

import pytest

from mindgames import read_episodes
from mindgames.swift.flags import command, rollout_flags
from tests.swift import harness
from tests.swift.harness import HANABI, TETRIS, change, flags_for, launch, metrics, plugins

pytestmark = pytest.mark.slow

CONTEXT = 256


@pytest.fixture(scope="module")
def server(player, tmp_path_factory):
    port, log = harness.free_port(), tmp_path_factory.mktemp("server") / "server.log"
    address = {"model": player, "host": "127.0.0.1", "port": port, "vllm_max_model_len": CONTEXT}
    start = command("rollout", rollout_flags(cpu=True) | harness.MODEL_FLAGS | address)
    with log.open("w") as file:
        process = subprocess.Popen(start, env=harness.environment(), stdout=file, stderr=file, start_new_session=True)
    yield {"vllm_server_host": "127.0.0.1", "vllm_server_port": port, "vllm_server_timeout": 600}
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def server_flags(player, folder, rows, server, **flags):
    return flags_for(player, folder, rows, "server", vllm_server_group_port=harness.free_port(), **server, **flags)


def assert_trained_in_sync(player, folder, steps):
    gaps = [line["logprob_gap"] for line in metrics(folder) if "logprob_gap" in line]
    assert len(gaps) >= steps - 1
    assert max(gaps) < 1e-3
    assert change(player, folder / f"checkpoint-{steps}").abs().max() > 1e-3


def test_overlap_trains_in_sync_on_two_ranks_with_a_bot_and_a_game_past_the_context(player, server, tmp_path):
    rows = [TETRIS, replace(HANABI, seats=("model", "bot:expert")), replace(HANABI, options={}), TETRIS]
    flags = server_flags(player, tmp_path, rows, server, max_steps=4, ddp_backend="gloo", deepspeed="zero2")
    launch(flags, {"overlap": True, "eval_every": 2, "eval_episodes": 4, "sample_episodes": 4}, NPROC_PER_NODE="2")
    assert_trained_in_sync(player, tmp_path, 4)
    assert ["eval_score" in line for line in metrics(tmp_path)] == [False, True, False, True]
    episodes = list(read_episodes(tmp_path / "rollouts"))
    assert {tuple(each.policies) for each in episodes} == {("model",), ("model", "bot:expert"), ("model", "model")}
    assert {each.ending for each in episodes if each.policies == ["model", "model"]} == {"context"}


def test_a_broken_sync_stops_an_overlapped_run(player, server, tmp_path):
    flags = server_flags(player, tmp_path, [TETRIS], server, max_steps=30, learning_rate=3e-3)
    output = launch(flags | {"external_plugins": plugins("lose_weight_updates")}, {"overlap": True}, succeeds=False)
    assert "\nmindgames: the sampler/trainer log-prob gap was" in output
    assert metrics(tmp_path)[0]["logprob_gap"] < 1e-3
    assert len(metrics(tmp_path)) < 15


def test_the_same_server_trains_a_dataset_that_is_not_ours(player, server, tmp_path):
    rows = [{"messages": [{"role": "user", "content": f"Say {n}"}]} for n in range(4)]
    flags = {"reward_funcs": "brevity", "external_plugins": plugins("user_rewards"), "per_device_train_batch_size": 16}
    launch(server_flags(player, tmp_path, rows, server, **flags))
    assert change(player, tmp_path / "checkpoint-1").abs().max() > 1e-4


def test_colocated_vllm_plays_with_each_new_adapter(player, tmp_path):
    lora = {"tuner_type": "lora", "vllm_enable_lora": True, "vllm_max_model_len": CONTEXT}
    launch(flags_for(player, tmp_path, [TETRIS, HANABI], "colocate", max_steps=3, **lora))
    assert [(line["logprob_gap"] < 1e-3, line["grad_norm"] > 0) for line in metrics(tmp_path)] == [(True, True)] * 3
