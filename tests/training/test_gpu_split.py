"""After its first steps a run names a quicker split of its GPUs, and only one that it would accept."""

import json
import os
import shlex
from contextlib import suppress
from pathlib import Path

import pytest

from mindgames.policies.manifest import write_manifest
from mindgames.runs.folder import TrainingFolder
from mindgames.runs.names import nested
from mindgames.runtime.supervisor import RunFailed
from mindgames.training import pipeline
from mindgames.training.display import Display
from mindgames.training.ms_swift import backend, model_check, programs
from mindgames.training.recipe import Sources
from tests.training.finished_run import append, metrics_line
from tests.training.running import show_eight_gpus
from tests.training.test_fit import ATTENTION, MIXTURE, QWEN3_8B
from tests.training.test_memory import QWEN_32B

PLAY, TRAINING = (80, 20), (20, 80)  # seconds of each, named for the slower
ALTERNATING = {"trainer": {"overlap": False}}
BY_SIX = {"groups_per_step": 6}  # 96 episodes, which six trainers can share
ONE_COPY = {"config": MIXTURE, "swift": ATTENTION}  # the sync hangs on several copies of experts
LARGE = {"config": QWEN_32B, "trainer": {"token_budget": 2048}}
QUANTISED = QWEN3_8B | {"quantization_config": {"bits": 4}}  # has no estimate of memory


def prepared(source, changes, said):
    display = Display()
    display.say = said.append
    return pipeline.prepare(backend.SwiftBackend, Sources.of(source, changes), Path("out"), display, offline=True)


@pytest.fixture
def advice(machine, monkeypatch):
    """What a run on eight 80 GB GPUs says after its pace, with its trainer's figures made up."""
    monkeypatch.setattr(model_check, "_ask", lambda *args, **kwargs: None)
    show_eight_gpus(81559)
    Path("model").mkdir()

    def train(seconds, config=QWEN3_8B, saves=False, **changes):
        Path("model/config.json").write_text(json.dumps(config))
        said, (play, training) = [], seconds
        run = prepared("hanabi", {"model": "./model", "gpus": "4+4", "keep_best": 0} | changes, said)
        whole = max(seconds) if run.recipe.trainer.overlap else sum(seconds)
        play *= max(run.recipe.trainer.max_staleness, 1)  # so many batches are in play together

        def supervise(children, watch, *args, **kwargs):
            if saves:
                (checkpoint := run.folder.checkpoints / "checkpoint-5").mkdir(parents=True)
                write_manifest(checkpoint / "mindgames_state.json", {"version": 1, "step": 5})
            figures = {"rollout_seconds": play, "train_seconds": training, "step_seconds": whole, "max_steps": 500}
            append(run.folder.metrics, "".join(metrics_line(step, **figures) for step in range(1, 13)))
            watch()

        monkeypatch.setattr(programs, "supervise", supervise)
        with run.folder.claimed(run.recipe, run.typed), suppress(RunFailed):  # for want of a last checkpoint
            run._waiting = []
            run.train()
        [pace] = [number for number, line in enumerate(said) if "of GRPO left" in line]
        return " ".join(line for line in said[pace + 1 :] if not line.startswith("GRPO"))

    return train


@pytest.mark.parametrize(
    ("seconds", "changes", "words", "saved"),
    [
        (PLAY, {}, "--gpus 6+2", "17% to 33%"),  # play takes 67 s, or at best 53, and training 40
        ((80, 5), {}, "--gpus 7+1", "21% to 43%"),
        ((95, 5), ALTERNATING, "--gpus 6+2", "11% to 27%"),
        (TRAINING, BY_SIX, "--gpus 2+6", "about 33%"),
        ((10, 90), BY_SIX | ALTERNATING, "--gpus 2+6", "about 20%"),
        (TRAINING, BY_SIX | {"seats": "model,openai:partner"}, "--gpus 2+6", "about 33%"),
        ((80, 5), {"server": {"tensor_parallel": 2}}, "--gpus 7+1 --with server.tensor_parallel=1", "21% to 43%"),
        (
            (80, 5),
            {"config": QUANTISED, "server": {"tensor_parallel": 2}},
            "--gpus 6+2 --with server.tensor_parallel=2",
            "17% to 33%",
        ),
        (PLAY, BY_SIX | ONE_COPY | {"gpus": "2+6"}, "--gpus 4+4 --with server.tensor_parallel=4", "25% to 50%"),
        (TRAINING, BY_SIX | LARGE, "--gpus 2+6 --with server.tensor_parallel=2", "about 33%"),
    ],
)
def test_the_quickest_split_is_named_in_a_command_that_the_folder_takes(advice, seconds, changes, words, saved):
    line = advice(seconds, **changes)
    assert line.startswith(f"With {words}, a step should take {saved} less time. This run can switch, and goes on")
    _, _, folder, _, gpus, *more = shlex.split(line.rpartition(": ")[2])
    keys = nested({"gpus": gpus} | dict(each.split("=") for each in more[1::2]))
    resumed = prepared(folder, keys, [])
    resumed.check(dry_run=True)
    server, trainer = resumed.grpo_commands()
    copies, size = (server.flags[f"vllm_{name}_parallel_size"] for name in ("data", "tensor"))
    assert f"--gpus {copies * size}+{trainer.variables['NPROC_PER_NODE']}" in words


@pytest.mark.parametrize(
    ("seconds", "changes"),
    [
        pytest.param((50, 50), {}, id="even"),
        pytest.param((80, 37), {}, id="a gain of 7.5%"),
        pytest.param(PLAY, ALTERNATING, id="training would lose what play gains"),
        pytest.param(PLAY, {"trainer": {"dynamic_sample": True}}, id="further batches are not overlapped"),
        pytest.param(PLAY, {"seats": "model,openai:partner"}, id="play waits for an API"),
        pytest.param(TRAINING, {}, id="128 episodes do not divide by 5, 6 or 7"),
        pytest.param(TRAINING, BY_SIX | {"swift": {"steps_per_generation": 24}}, id="batch flags"),
        pytest.param(PLAY, {"server": {"swift": {"vllm_data_parallel_size": 4}}}, id="copies were asked for"),
        pytest.param(PLAY, {"config": QWEN_32B}, id="64 heads do not divide by 6"),
        pytest.param(PLAY, {"tuner": "full", "deepspeed": "zero3"}, id="two trainers have no room"),
        pytest.param(TRAINING, BY_SIX | {"config": QUANTISED}, id="two servers may have no room"),
        pytest.param(PLAY, {"gpus": "8"}, id="colocated"),
        pytest.param(PLAY, {"gpus": "cpu:4+4"}, id="processes on a CPU"),
    ],
)
def test_nothing_is_said_of_a_small_gain_or_of_a_split_that_may_not_run(advice, seconds, changes):
    assert advice(seconds, **changes) == ""


@pytest.mark.parametrize(("saves", "words"), [(False, "only before its first checkpoint"), (True, "for a new run")])
def test_deepspeeds_checkpoint_binds_a_run_to_its_split(advice, saves, words):
    line = advice(PLAY, saves=saves, deepspeed="zero2")
    assert bool(TrainingFolder(Path("out")).last_checkpoint()) == saves
    assert words in line and "only the 4 trainer processes" in line and ("mindgames train" in line) != saves


@pytest.mark.parametrize(("nodes", "is_said"), [(2, True), (3, False)])
def test_the_trainers_of_every_node_must_share_the_episodes(advice, nodes, is_said):
    os.environ.update(NNODES=str(nodes), NODE_RANK="0", MASTER_ADDR="127.0.0.1")
    line = advice(TRAINING, **BY_SIX)
    assert ("--gpus 2+6" in line and "on every node" in line) if is_said else line == ""
