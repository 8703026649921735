import contextlib
import os
import signal
import subprocess
from dataclasses import replace

import pytest

from mindgames.swift.flags import command, rollout_flags
from tests.swift import harness
from tests.swift.harness import CONTEXT, HANABI, TETRIS, build, flags_for


@pytest.fixture(scope="session")
def recorded(player, tmp_path_factory):
    """A file of one batch that the model played: two groups of short games, then two of long ones."""
    folder = tmp_path_factory.mktemp("recorded")
    trainer = build(flags_for(player, folder, [TETRIS]))
    long = replace(HANABI, options={"style": "terse", "max_steps": 12})
    deals = [replace(deal, seed=seed) for deal in (TETRIS, long) for seed in (1, 2)]
    episodes = trainer.rollouts.start([(deal, repeat) for deal in deals for repeat in range(4)])().episodes
    (folder / "episodes.jsonl").write_text("".join(f"{episode.to_json()}\n" for episode in episodes))
    return folder / "episodes.jsonl"


@pytest.fixture(scope="module")
def thinking():
    return False


@pytest.fixture(scope="module")
def server(qwen, thinking, tmp_path_factory):
    """One for all of a file's cases, so those that tune every weight follow trainers that left an adapter on it."""
    port, log = harness.free_port(), tmp_path_factory.mktemp("server") / "server.log"
    flags = {"model": qwen, "host": "127.0.0.1", "port": port, "vllm_max_model_len": CONTEXT, "vllm_enable_lora": True}
    flags |= {"vllm_engine_kwargs": '{"max_num_batched_tokens": 256}'}  # so that prompts are read in pieces
    start = command("rollout", rollout_flags(cpu=True) | flags | {"use_hf": True, "enable_thinking": thinking})
    variables = harness.environment(MINDGAMES_ADAPTER_SLOTS="3", FORK_SERVER="1")
    with log.open("w") as file:
        process = subprocess.Popen(start, env=variables, stdout=file, stderr=file, start_new_session=True)
    yield {"vllm_server_host": "127.0.0.1", "vllm_server_port": port, "vllm_server_timeout": 600}
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
