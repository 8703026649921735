import os

import pytest

from mindgames.core import InputError
from mindgames.runtime.nodes import Nodes

JOB = {"SLURM_JOB_ID": 3007, "SLURM_NNODES": 4, "SLURM_JOB_NODELIST": "gpu[07-09,12]", "ENVIRONMENT": "BATCH"}
SCRIPT = JOB | {"SLURM_NODEID": 0}
STEP = JOB | {"SLURM_NODEID": 2, "SLURM_STEP_NUM_NODES": 4, "SLURM_STEP_NUM_TASKS": 4}


def placed(asked, variables):
    os.environ.update({name: str(value) for name, value in variables.items()})
    (nodes := Nodes.read(asked)).check_place(needed=True)
    return nodes


@pytest.mark.parametrize(
    ("asked", "variables", "expected"),
    [
        (None, {}, Nodes()),
        (None, SCRIPT, Nodes()),
        ("1", STEP, Nodes()),
        (None, STEP | {"NNODES": 1}, Nodes()),
        (None, STEP, Nodes(4, 0, 2, "gpu07", 29507)),
        ("3+1", STEP, Nodes(4, 3, 2, "gpu07", 29507)),
        ("3+1", STEP | {"NNODES": 4, "MASTER_ADDR": "ib0", "MASTER_PORT": 5}, Nodes(4, 3, 2, "ib0", 5)),
        ("4", STEP | {"SLURM_STEP_NODELIST": "r[2-3]n[01,05],x"}, Nodes(4, 0, 2, "r2n01", 29507)),
        (None, {"NNODES": 2, "NODE_RANK": 1, "MASTER_ADDR": "a"}, Nodes(2, 0, 1, "a")),
        ("1+1", {"NODE_RANK": 0, "MASTER_ADDR": "a"}, Nodes(2, 1, 0, "a")),
    ],
)
def test_a_node_finds_its_place(machine, asked, variables, expected):
    assert placed(asked, variables) == expected


@pytest.mark.parametrize(
    ("asked", "variables", "cause"),
    [
        ("3+1", {}, "start it on each: with srun"),
        ("3+1", SCRIPT, "start it on each: with srun"),
        ("2+1", STEP, "has 3 nodes, but srun has started it on 4"),
        ("3+1", STEP | {"SLURM_STEP_NUM_TASKS": 32}, "--ntasks-per-node=1"),
        ("3+1", {"NNODES": 2}, "NNODES=2"),
        ("1", {"NNODES": 2}, "NNODES=2"),
        ("3+1", {"NODE_RANK": 4, "MASTER_ADDR": "a"}, "from 0 to 3"),
        ("3+1", {"NODE_RANK": 1}, "set MASTER_ADDR"),
    ],
)
def test_a_start_that_would_wait_for_ever_is_refused(machine, asked, variables, cause):
    with pytest.raises(InputError, match=cause):
        placed(asked, variables)
