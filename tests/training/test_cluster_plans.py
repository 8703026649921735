"""What a login node shows of a run on several nodes."""

import os
import re
import shlex

import pytest
from typer.testing import CliRunner

from mindgames.cli import build_app
from mindgames.core import InputError
from mindgames.training.recipe import load_recipe
from tests.training.test_resolve import begin, command, quickly  # noqa: F401


def printed(line):
    return CliRunner().invoke(build_app(), ["train", *shlex.split(line)], catch_exceptions=False).stdout


def parts(line):
    """By the heading of each kind of node: its GPUs and program, for each of its commands."""
    _, *pieces = re.split(r"(?m)^# (.*):\n", printed(f"hanabi --dry-run --with warm_start.steps=0 {line}"))
    found = r"CUDA_VISIBLE_DEVICES=(\S*) .* mindgames.swift (\w+)"
    return {heading: re.findall(found, text) for heading, text in zip(pieces[::2], pieces[1::2], strict=True)}


ALL, LOW, HIGH = "0,1,2,3,4,5,6,7", "0,1,2,3", "4,5,6,7"
BOTH = {"Each of nodes 0 to 3 serves and trains, as node 0 does": [(LOW, "rollout"), (HIGH, "rlhf")]}


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (
            "--nodes 3+1",
            {"Node 0 trains": [(ALL, "rlhf")], "Each of nodes 1 to 3 serves, as node 1 does": [(ALL, "rollout")]},
        ),
        (
            "--nodes 1+2 --gpus 4",
            {"Each of nodes 0 to 1 trains, as node 0 does": [(LOW, "rlhf")], "Node 2 serves": [(LOW, "rollout")]},
        ),
        ("--nodes 4", BOTH),
        ("--nodes 3+1 --gpus 4+4", BOTH),
        ("--nodes 2 --gpus 8", {"Each of nodes 0 to 1 trains, as node 0 does": [(ALL, "rlhf")]}),
    ],
)
def test_no_gpu_of_any_node_is_idle(line, expected):
    assert parts(line) == expected


def test_the_trainer_knows_every_server_and_only_the_nodes_that_train():
    os.environ.update(SLURM_NODEID="3", SLURM_STEP_NUM_NODES="4", SLURM_STEP_NODELIST="gpu[1-4]")
    (trainer,) = [line for line in printed("hanabi --dry-run --nodes 2+2").splitlines() if " rlhf " in line]
    assert "NNODES=2 NODE_RANK=0 MASTER_ADDR=gpu1 " in trainer and "--vllm_server_host node2 node3 " in trainer


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--gpus 24+8", "use --nodes 3+1 --gpus 8"),
        ("--nodes 1+3", "equal shares for 24 trainer processes"),
        ("--nodes 3+0", "SERVE+TRAIN"),
        ("--nodes 3+1 -- --use_vllm false", "use --nodes 4 --gpus 8"),
        ("--nodes 3+1 -- --vllm_server_host far", "starts its own server"),
    ],
)
@pytest.mark.parametrize("how", ["--dry-run", "--slurm"])
def test_a_plan_that_cannot_work_is_refused(how, line, cause):
    with pytest.raises(InputError, match=re.escape(cause)):
        printed(f"hanabi {how} {line}")


def test_a_run_moves_to_a_cluster_and_back(command, machine):  # noqa: F811
    machine(8)
    begin(command("hanabi --out run"))
    begin(moved := command("run --nodes 3+1"))
    assert (moved.layout.nodes.servers, len(moved.layout.serve), moved.layout.ranks) == (3, 8, 8)
    assert command("run").layout == moved.layout
    assert command("run --nodes 1").layout.gpus == "4+4"


def test_a_batch_script_holds_the_run_that_was_planned(command):  # noqa: F811
    words = (
        """--nodes 3+1 --steps 7 --with 'system_prompt=a $(b) "c"; d' --out 'my "runs"/x\n#SBATCH y' -- --epsilon 0.3"""
    )
    script = printed(f"hanabi --slurm {words}")
    assert "#SBATCH --nodes=4\n#SBATCH --ntasks-per-node=1\n#SBATCH --gpus-per-node=8\n" in script
    assert "#SBATCH y" not in script.partition("\n\n")[0]
    started = shlex.split(script.partition(" -m mindgames train ")[2].partition(" &\n")[0])
    again, planned = command(shlex.join(started)), command(f"hanabi {words}")
    assert (again.recipe, again.folder.path) == (planned.recipe, planned.folder.path)


@pytest.mark.parametrize(
    ("changes", "variables", "expected"),
    [
        ({}, {}, 2),
        ({"seats": ["model", "openai:some/model"]}, {}, 1),
        ({"trainer": {"overlap": True}}, {}, 1),
        ({"trainer": {"overlap": "off"}}, {"MINDGAMES_MAX_STALENESS": "3"}, 0),
        ({"trainer": {"max_staleness": 3}}, {"MINDGAMES_OVERLAP": "false"}, 3),
        ({"trainer": {"max_staleness": 3, "overlap": True}}, {}, 3),
        ({"swift": {"async_generate": True}}, {"MINDGAMES_MAX_STALENESS": "3"}, 1),
        ({}, {"MINDGAMES_OVERLAP": "false"}, 0),
    ],
)
def test_staleness_has_a_default_and_overlap_as_its_switch(changes, variables, expected):
    os.environ.update(variables)
    assert load_recipe("hanabi", gpus="4+4", **changes).trainer.max_staleness == expected


@pytest.mark.matrix
def test_a_run_that_stored_overlap_keeps_it_and_can_move_to_one_gpu(command):  # noqa: F811
    begin(run := command("hanabi --gpus 4+4 --out run"))
    run.folder.recipe.write_text(run.folder.recipe.read_text().replace("max_staleness: 2", "overlap: true"))
    assert [command(f"run {gpus}").recipe.trainer.max_staleness for gpus in ("", "--gpus 1")] == [1, 0]
