import json

import pytest

from mindgames.core import Deal
from mindgames.runtime.processes import free_port
from tests.training.running import Running, script

HANABI = Deal("hanabi", None, {"variant": "mini", "style": "terse"})


@pytest.fixture(scope="session")
def hanabi_model(tmp_path_factory):
    """A small model that half knows Hanabi, so that the episodes of a group differ."""
    from mindgames.training.small.model import build_small_model
    from mindgames.training.small.warm_start import warm_start

    folder = tmp_path_factory.mktemp("hanabi-model")
    base = build_small_model([HANABI], folder / "base", layers=2)
    return warm_start(base, [HANABI], folder / "warm", episodes=100, steps=60, batch_size=32, learning_rate=3e-3)


@pytest.fixture(scope="session")
def hanabi_rows(tmp_path_factory):
    """One row with no messages and no seed, as the old launchers' file had."""
    config = {"name": "hanabi_env", "env_id": "Hanabi-v0-train", "num_players": 2, **HANABI.options}
    file = tmp_path_factory.mktemp("hanabi-rows") / "hanabi.grpo.jsonl"
    file.write_text(json.dumps({"messages": [], "env_config": config}) + "\n")
    return file


@pytest.fixture(scope="session")
def rollout_server(qwen, tmp_path_factory):
    """`rollout_hanabi_gym.sh` on real vLLM. It takes minutes to start, so there is one, and the last test kills it."""
    port, folder = free_port(), tmp_path_factory.mktemp("rollout-server")
    variables = {"MODEL": qwen, "PORT": port, "CUDA_VISIBLE_DEVICES": "", "VLLM_MAX_MODEL_LEN": 256}
    with Running(script("rollout_hanabi_gym.sh"), folder, **variables) as server:
        server.port = port
        server.child("rollout")
        yield server
