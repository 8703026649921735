"""The machines of a run, and this one's place among them: by torchrun's variables, or else by SLURM's."""

import re
from dataclasses import dataclass

from pydantic import NonNegativeInt, PositiveInt

from mindgames.core import InputError
from mindgames.runtime.environment import Port, Variables

MASTER_PORT = 29500  # torchrun's
_JOB_PORTS = 3000  # above that one, for jobs that share a machine


class TorchrunVariables(Variables):
    NNODES: PositiveInt | None = None
    NODE_RANK: NonNegativeInt | None = None
    MASTER_ADDR: str = ""
    MASTER_PORT: Port | None = None


class _Slurm(Variables):
    SLURM_JOB_ID: NonNegativeInt = 0
    SLURM_NODEID: NonNegativeInt | None = None
    SLURM_NNODES: PositiveInt = 1
    SLURM_JOB_NODELIST: str = ""
    SLURM_STEP_NUM_NODES: PositiveInt | None = None
    SLURM_STEP_NUM_TASKS: PositiveInt | None = None
    SLURM_STEP_NODELIST: str = ""
    ENVIRONMENT: str = ""

    @property
    def count(self) -> int:
        """The nodes that srun has started this command on. A batch script itself runs on one, whatever its job has."""
        is_script = self.ENVIRONMENT == "BATCH" or self.SLURM_NODEID is None
        return self.SLURM_STEP_NUM_NODES or (1 if is_script else self.SLURM_NNODES)

    @property
    def first_host(self) -> str:
        """The first name in SLURM's list, such as `gpu07` of `gpu[07-09,12],spare`."""
        return re.sub(r"\[(\d+)[^\]]*\]", r"\1", self.SLURM_STEP_NODELIST or self.SLURM_JOB_NODELIST).partition(",")[0]


@dataclass(frozen=True)
class Nodes:
    """Node 0 leads, and is the first that trains."""

    count: int = 1
    servers: int = 0  # the last so many only serve
    rank: int | None = None  # None on a machine that is not one of them, such as a login node
    address: str = ""  # of node 0
    port: int = MASTER_PORT
    problem: str = ""  # why this process cannot be one of them

    @classmethod
    def read(cls, asked: str | None = None) -> "Nodes":
        """`asked` is a recipe's `nodes`. Without it there are as many as the command was started on."""
        given, slurm = TorchrunVariables.read(), _Slurm.read()
        counts = [int(count) for count in asked.split("+")] if asked else [given.NNODES or slurm.count]
        count, servers = sum(counts), sum(counts[:-1])
        if given.NNODES not in (None, count):
            return cls(count, servers, problem=f"nodes is {asked}, but NNODES={given.NNODES}; make them agree")
        if count == 1:
            return cls()
        if given.NODE_RANK is None and slurm.count > 1:
            port = given.MASTER_PORT or MASTER_PORT + slurm.SLURM_JOB_ID % _JOB_PORTS
            place = slurm.SLURM_NODEID, given.MASTER_ADDR or slurm.first_host, port
            return cls(count, servers, *place, problem=_problem_of_step(slurm, count))
        place = given.NODE_RANK, given.MASTER_ADDR, given.MASTER_PORT or MASTER_PORT
        return cls(count, servers, *place, problem=_problem_of_variables(given, count))

    def __str__(self) -> str:
        """The counts as a recipe's `nodes` spells them."""
        return f"{self.servers}+{self.trainers}" if self.servers else str(self.count)

    @property
    def trainers(self) -> int:
        return self.count - self.servers

    @property
    def leads(self) -> bool:
        return not self.rank

    def check_place(self, *, needed: bool) -> None:
        if self.problem:
            raise InputError(self.problem)
        if needed and self.count > 1 and self.rank is None:
            raise InputError(
                f"this run has {self.count} nodes, so start it on each: with srun (--slurm prints a batch script), or"
                " with NODE_RANK and MASTER_ADDR set. --nodes 1 runs it on this machine alone"
            )

    def variables(self, rank: int | None = None) -> dict[str, str]:
        """torchrun's variables for the nodes that train."""
        place = {"NODE_RANK": (self.rank or 0) if rank is None else rank, "MASTER_ADDR": self.address or "node0"}
        values = {"NNODES": self.trainers, **place, "MASTER_PORT": self.port}
        return {name: str(value) for name, value in values.items()} if self.count > 1 else {}


def _problem_of_step(slurm: _Slurm, count: int) -> str:
    if slurm.count != count:
        return f"this run has {count} nodes, but srun has started it on {slurm.count}; change --nodes of one of them"
    if slurm.SLURM_STEP_NUM_TASKS not in (None, count):
        return "a node's one command starts all of its processes; give srun --ntasks-per-node=1"
    return ""


def _problem_of_variables(given: TorchrunVariables, count: int) -> str:
    if given.NNODES is None and given.NODE_RANK is None:
        return ""
    if given.NODE_RANK is None or count <= given.NODE_RANK:
        return f"with {count} nodes, give each machine a NODE_RANK of its own from 0 to {count - 1}"
    return (
        "" if given.MASTER_ADDR else f"with {count} nodes, set MASTER_ADDR to the address of the one with NODE_RANK=0"
    )
