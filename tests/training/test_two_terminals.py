"""The launchers train a bfloat16 Qwen3 through one real vLLM server."""

import json
import signal
from contextlib import ExitStack
from dataclasses import replace

import pytest

from mindgames import read_episodes
from mindgames.core import Deal
from mindgames.datasets.rows import row_from_deal
from mindgames.runtime.ports import ask, free_port
from tests.swift.harness import HANABI, TETRIS, in_matrix
from tests.training import wandb_offline
from tests.training.hub_stand_in import WRITE_TOKEN, serve_hub
from tests.training.running import MINDGAMES, PATIENCE, PLUGINS, Running, metrics, run, script

pytestmark = [pytest.mark.slow, pytest.mark.timeout(PATIENCE)]

TRAIN = script("train_grpo_msswift.sh")
GAP = 0.05  # what bfloat16 leaves is about a tenth of this


@pytest.fixture(scope="module")
def servers():
    with ExitStack() as stack:
        yield stack, []


@pytest.fixture
def rollout_server(servers, qwen, tmp_path_factory):
    """`rollout_hanabi_gym.sh` on real vLLM. It is slow to start, so the tests share one until a test kills it."""
    stack, started = servers
    if not started or ask("127.0.0.1", started[-1].port, "/health/", 120) is None:
        variables = {"MODEL": qwen, "PORT": free_port(), "CUDA_VISIBLE_DEVICES": "", "VLLM_MAX_MODEL_LEN": 256}
        server = Running(script("rollout_hanabi_gym.sh"), tmp_path_factory.mktemp("rollout-server"), **variables)
        started.append(stack.enter_context(server))
        server.port = variables["PORT"]
        server.until(lambda: ask("127.0.0.1", server.port, "/health/", 5) is not None)
    return started[-1]


@pytest.fixture
def variables(rollout_server, qwen, tmp_path):
    # One row with no messages and no seed, as the old launchers' file had.
    config = {"name": "hanabi_env", "env_id": "Hanabi-v0-train", "num_players": 2, **HANABI.options}
    (hanabi_rows := tmp_path / "hanabi.grpo.jsonl").write_text(json.dumps({"messages": [], "env_config": config}))
    return {
        "MODEL": qwen,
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
    assert max(line["logprob_gap"] for line in metrics(out)) < GAP
    adapter = load_file(out / "model" / "adapter_model.safetensors")
    assert max(weight.abs().max() for name, weight in adapter.items() if "lora_B" in name) > 1e-2  # it starts at 0


def test_hanabi_trains_an_adapter_and_is_published(variables, tmp_path):
    assert "takes adapters up to rank 32" in run(TRAIN, tmp_path, 1, **variables, LORA_RANK=64)
    train_and_publish(variables, tmp_path)


@pytest.mark.matrix
def test_a_server_that_has_held_an_adapter_tunes_every_weight(variables, tmp_path):
    train_and_publish(variables, tmp_path)
    overlap_on_two_nodes_with_a_bot_and_a_game_past_the_context(variables | {"OUTPUT_DIR": tmp_path / "full"}, tmp_path)


def train_and_publish(variables, tmp_path):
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
    assert (
        repo.files["adapter_model.safetensors"]
        == (out / "checkpoints/checkpoint-3/adapter_model.safetensors").read_bytes()
    )
    (logged,) = wandb_offline.read_runs(out)
    assert logged.exit_code == 0
    assert [artifact.type for artifact in logged.artifacts].count("model") == 1
    written = [output.encode(), *repo.files.values(), *(f.read_bytes() for f in out.rglob("*") if f.is_file())]
    assert not any(WRITE_TOKEN.encode() in content for content in written)


def rows(folder, *deals):
    (folder / "rows.jsonl").write_text("\n".join(json.dumps(row_from_deal(deal)) for deal in deals))
    return folder / "rows.jsonl"


def overlap_on_two_nodes_with_a_bot_and_a_game_past_the_context(variables, tmp_path):
    """The server still holds the adapter of the trainer before."""
    deals = [
        TETRIS,
        replace(HANABI, seats=("model", "bot:expert")),
        Deal(f"{PLUGINS / 'growing_game.py'}:Growing"),
        TETRIS,
    ]
    full = {"TUNER_TYPE": "full", "DEEPSPEED": "zero2", "LEARNING_RATE": "1e-3", "MAX_STEPS": 4}
    overlap = {"MINDGAMES_OVERLAP": "true", "MINDGAMES_EVAL_EPISODES": 4, "MINDGAMES_SAMPLE_EPISODES": 4}
    dataset = {"DATASET": rows(tmp_path, *deals), "GENERATION_BATCH_SIZE": 16}
    cluster = {"NNODES": 2, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    train, variables = [*TRAIN, "--eval_steps", 2], variables | full | overlap | dataset | cluster
    with Running(train, tmp_path, NODE_RANK=1, **variables) as second:
        run(train, tmp_path, NODE_RANK=0, **variables)
        second.finish()
    out = variables["OUTPUT_DIR"]
    assert len(list(out.glob("checkpoints/checkpoint-4/global_step4/*optim_states.pt"))) == 2  # a shard from each node
    assert [line["logprob_gap"] < GAP for line in metrics(out)] == [True] * 4
    assert [line["weight_versions"] for line in metrics(out)] == [1] * 4
    assert ["eval_score" in line for line in metrics(out)] == [False, True, False, True]
    episodes = list(read_episodes(out / "rollouts"))
    assert {tuple(each.policies) for each in episodes} == {("model",), ("model", "bot:expert")}
    assert {each.ending for each in episodes if "Growing" in each.game} == {"context"}


def test_ranks_that_stop_sharing_gradients_stop_the_run(variables, tmp_path):
    drifting = {"EXTERNAL_PLUGINS": PLUGINS / "drift_apart.py", "NPROC_PER_NODE": 2, "SAVE_STEPS": 1}
    output = run(TRAIN, tmp_path, 1, **variables | drifting)
    assert "\nerror: the trainer's ranks hold different weights after step 1" in output
    assert [line["weight_versions"] for line in metrics(variables["OUTPUT_DIR"])] == [2]
    assert not list(variables["OUTPUT_DIR"].glob("checkpoints/checkpoint-*"))


@pytest.mark.parametrize("overlap", [True, *in_matrix(False)])
def test_a_broken_sync_stops_the_trainer(variables, tmp_path, overlap):
    broken = {"EXTERNAL_PLUGINS": PLUGINS / "stale_sampler.py", "MAX_STEPS": 40, "MINDGAMES_OVERLAP": overlap}
    output = run(TRAIN, tmp_path, 1, **variables | broken)
    assert "\nerror: the sampler/trainer log-prob gap was" in output
    assert f"The sampler is at http://127.0.0.1:{variables['VLLM_SERVER_PORT']}" in output
    gaps = [line["logprob_gap"] for line in metrics(variables["OUTPUT_DIR"])]
    assert gaps[0] < GAP < 0.1 < gaps[-1]
    assert not (variables["OUTPUT_DIR"] / "model").exists()


@pytest.mark.matrix
def test_a_long_step_is_no_stall_and_a_stuck_turn_is_shown(variables, tmp_path):
    release = tmp_path / "release"
    slow = Deal(f"{PLUGINS / 'slow_game.py'}:Slow", None, {"release": str(release)})
    try:
        output = run(TRAIN, tmp_path, 1, **variables | {"DATASET": rows(tmp_path, slow), "STALL_MINUTES": 0.75})
    finally:
        release.touch()
    # The last turn comes a minute into the step, and no other turn waits in this function.
    assert "nothing moved for 0.75 minutes" in output
    assert "in wait_for_the_dealer" in output.partition("the rollout server's game loop (process")[2]
    assert "in training_step" in output.partition("the trainer (process")[2]


def test_a_game_that_hangs_stops_training_with_its_seed_and_traceback(variables, tmp_path):
    hanging = Deal(f"{PLUGINS / 'slow_game.py'}:Impatient", 77, {"release": str(tmp_path / "never")})
    output = run(TRAIN, tmp_path, 1, **variables | {"DATASET": rows(tmp_path, hanging)})
    assert "slow_game.py:Impatient failed on seed 77: a turn was still running after 0.2 s" in output
    assert "in step\n" in output


@pytest.mark.matrix
def test_an_env_trains_by_ms_swifts_flags_and_resumes_after_an_outage(rollout_server, qwen, tmp_path):
    configs = ({"seed": seed, "folder": str(tmp_path)} for seed in range(3))
    (tmp_path / "rows.jsonl").write_text("\n".join(json.dumps({"query": "Down", "env_config": c}) for c in configs))
    out, keys = (
        tmp_path / "out",
        ("dataset=rows.jsonl#16", "evaluation.episodes=0", "learning_rate=1e-2", "merge=false"),
    )
    train = [*MINDGAMES, "train", "--model", qwen, "--gpus=cpu", "--out=out", "--set=replays=0"]
    train += [f"--with={key}" for key in keys]
    flags = ["--", "--vllm_server_host", "127.0.0.1", "--vllm_server_port", rollout_server.port]
    flags += ["--external_plugins", PLUGINS / "echo_env.py", "--multi_turn_scheduler", "gym_scheduler"]
    flags += ["--gym_env", "echo", "--use_gym_env", "true", "--max_turns", 3, "--max_completion_length", 4]
    with Running([*train, "--steps", 100_000, *flags], tmp_path) as trainer:
        trainer.until(lambda: len(metrics(out)) >= 2)
        (tmp_path / "down").touch()
        output = trainer.finish(1)
    stopped = metrics(out)
    assert "the echo is gone" in output and f"can resume from step {len(stopped)}" in output

    (tmp_path / "down").unlink()
    run([*train, "--steps", len(stopped) + 2, *flags], tmp_path)
    assert metrics(out)[:-2] == stopped
    assert_trained_in_sync(out, len(stopped) + 2)
    for episode in (episodes := list(read_episodes(out / "rollouts"))):
        assert [turn.rewards for turn in episode.turns] == [[(1 + len(turn.reply.text)) / 4] for turn in episode.turns]
    assert {(each.game, len(each.turns), each.seed < 3) for each in episodes} == {("swift:echo", 3, True)}
    assert {each.turns[0].messages[0]["content"] for each in episodes} == {"Down"}
    events = (tmp_path / "events").read_text().split()
    assert events.count("open") == events.count("close")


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
    assert max(line["logprob_gap"] for line in metrics(out)) < GAP
