"""The launchers train Hanabi through one real vLLM server. The order matters: the last test kills that server."""

import signal

import pytest

from mindgames import read_episodes
from mindgames.evaluation.processes import free_port
from tests.training import wandb_offline
from tests.training.hub_stand_in import WRITE_TOKEN, serve_hub
from tests.training.running import PATIENCE, PLUGINS, Running, metrics, run, script

pytestmark = [pytest.mark.slow, pytest.mark.timeout(PATIENCE)]

TRAIN = script("train_grpo_msswift.sh")


@pytest.fixture
def variables(rollout_server, hanabi_model, hanabi_rows, tmp_path):
    return {
        "MODEL": hanabi_model,
        "DATASET": hanabi_rows,
        "OUTPUT_DIR": tmp_path / "out",
        "CUDA_VISIBLE_DEVICES": "",
        "VLLM_MODE": "server",
        "VLLM_SERVER_HOST": "127.0.0.1",
        "VLLM_SERVER_PORT": rollout_server.port,
        "REWARD_FUNCS": "",
        "EXTERNAL_PLUGINS": "",
        "NUM_GENERATIONS": 4,
        "GENERATION_BATCH_SIZE": 8,
        "MAX_COMPLETION_LENGTH": 8,
        "LEARNING_RATE": "1e-2",
        "MAX_STEPS": 3,
    }


def assert_trained_in_sync(out, steps):
    from safetensors.torch import load_file

    assert [line["step"] for line in metrics(out)] == list(range(1, steps + 1))
    assert max(line["logprob_gap"] for line in metrics(out)) < 1e-3
    adapter = load_file(out / "model" / "adapter_model.safetensors")
    assert max(weight.abs().max() for name, weight in adapter.items() if "lora_B" in name) > 1e-2  # it starts at 0


def test_hanabi_trains_and_reaches_wandb_and_the_hub(variables, tmp_path):
    out = variables["OUTPUT_DIR"]
    with serve_hub() as hub:
        services = hub.environment(tmp_path) | wandb_offline.environment(tmp_path)
        services |= {"HF_TOKEN": "", "HUB_TOKEN": WRITE_TOKEN, "HF_REPO_ID": "tester/hanabi", "REPORT_TO": "wandb"}
        output = run(TRAIN, tmp_path, **variables, **services)
    assert_trained_in_sync(out, 3)
    episodes = list(read_episodes(out / "rollouts"))
    assert {episode.game for episode in episodes} == {"hanabi"}
    assert len({episode.seed for episode in episodes}) >= 3

    repo = hub.repos["models/tester/hanabi"]
    assert repo.private
    assert repo.files["adapter_model.safetensors"] == (out / "checkpoint-3" / "adapter_model.safetensors").read_bytes()
    (logged,) = wandb_offline.read_runs(out)
    assert logged.exit_code == 0
    assert [artifact.type for artifact in logged.artifacts].count("model") == 1
    written = [output.encode(), *repo.files.values(), *(f.read_bytes() for f in out.rglob("*") if f.is_file())]
    assert not any(WRITE_TOKEN.encode() in content for content in written)


def test_a_broken_sync_stops_the_trainer(variables, tmp_path):
    broken = {"EXTERNAL_PLUGINS": PLUGINS / "stale_sampler.py", "MAX_STEPS": 40}
    output = run(TRAIN, tmp_path, 1, **variables | broken)
    assert "\nerror: the sampler/trainer log-prob gap was" in output
    gaps = [line["logprob_gap"] for line in metrics(variables["OUTPUT_DIR"])]
    assert gaps[0] < 1e-3 < 0.1 < gaps[-1]
    assert not (variables["OUTPUT_DIR"] / "model").exists()


def test_two_nodes_train_together(variables, tmp_path):
    cluster = variables | {"NNODES": 2, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "DEEPSPEED": "zero2"}
    with Running(TRAIN, tmp_path, NODE_RANK=1, **cluster) as second:
        run(TRAIN, tmp_path, NODE_RANK=0, **cluster)
        second.finish()
    out = variables["OUTPUT_DIR"]
    assert_trained_in_sync(out, 3)
    assert len(list(out.glob("checkpoint-3/global_step3/*optim_states.pt"))) == 2  # a shard from each node


def test_ctrl_c_and_then_a_killed_server_each_end_everything(rollout_server, variables, tmp_path):
    out, endless = variables["OUTPUT_DIR"], variables | {"MAX_STEPS": 100_000, "SAVE_STEPS": 1, "LEARNING_RATE": "1e-3"}
    with Running(TRAIN, tmp_path, **endless) as trainer:
        trainer.until(lambda: len(metrics(out)) >= 2)
        trainer.process.send_signal(signal.SIGINT)
        trainer.finish(130, within=30)
        assert not trainer.survivors()

    stopped = metrics(out)
    with Running(TRAIN, tmp_path, **endless) as trainer:
        trainer.until(lambda: len(metrics(out)) > len(stopped))
        rollout_server.child("rollout").kill()
        assert "the rollout server was killed by signal 9" in rollout_server.finish(1, within=30)
        trainer.finish(1, within=60)
        assert not trainer.survivors() and not rollout_server.survivors()
    assert metrics(out)[0] == stopped[0]  # with its timings, so it was resumed and not played again
    assert max(line["logprob_gap"] for line in metrics(out)) < 1e-3
