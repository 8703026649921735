"""Which devices serve and which train."""

import importlib.util
import os
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from mindgames.core import InputError
from mindgames.runtime.nodes import Nodes

Mode = Literal["server", "colocate", "transformers"]
USUAL_GPUS = 8  # of a cluster's node
_UUID = "GPU-"


@dataclass(frozen=True)
class Layout:
    """Devices are named as in CUDA_VISIBLE_DEVICES. With `cpu`, each name stands for a process.

    They are those of one node. Where some nodes only serve, `serve` and `train` are each all of a node's.
    """

    mode: Mode
    cpu: bool
    serve: tuple[str, ...] = ()
    train: tuple[str, ...] = ()
    nodes: Nodes = Nodes()

    @property
    def ranks(self) -> int:
        return len(self.train) * self.nodes.trainers

    @property
    def devices(self) -> tuple[str, ...]:
        return self.train if self.nodes.servers else self.serve + self.train

    def on(self, nodes: Nodes) -> "Layout":
        """The layout on these nodes. If a node's own devices are split, every node both serves and trains."""
        if nodes.servers and not self.serve:
            return Layout("server", self.cpu, self.train, self.train, nodes)
        return replace(self, nodes=replace(nodes, servers=0))

    @property
    def gpus(self) -> str:
        """The layout as a recipe's `gpus` spells it."""
        sides = [self.train] if self.nodes.servers else [self.serve, self.train]
        counts = "+".join(str(len(each)) for each in sides if each)
        return f"cpu:{counts}".removesuffix(":1") if self.cpu else counts

    def __str__(self) -> str:
        nodes, own = self.nodes, "the CPU" if self.cpu else f"GPU {','.join(self.train)}"
        if nodes.servers:
            return f"{nodes.count} nodes, {nodes.servers} to play and {nodes.trainers} to train, each on {own}"
        return f"{nodes.count} nodes, each on {self._of_a_node()}" if nodes.count > 1 else self._of_a_node()

    def _of_a_node(self) -> str:
        if self.cpu:
            return "the CPU, with a vLLM server" if self.mode == "server" else "the CPU"
        served = f"with vLLM on GPU {','.join(self.serve)}" if self.serve else "with vLLM elsewhere"
        sampler = {"server": served, "colocate": "shared with vLLM", "transformers": "without vLLM"}[self.mode]
        return f"GPU {','.join(self.train)}, {sampler}"


def installed_gpus() -> list[str]:
    """The index of each GPU that the driver reports."""
    return nvidia_smi("--query-gpu=index", "--format=csv,noheader").split()


def driver_cuda() -> int | None:
    """The newest major version of CUDA that the driver runs, with any compatibility package counted."""
    found = re.search(r"CUDA Version: *(\d+)", nvidia_smi())
    return int(found[1]) if found else None


def nvidia_smi(*flags: str) -> str:
    try:
        return subprocess.run(["nvidia-smi", *flags], capture_output=True, text=True, timeout=60, check=True).stdout
    except (FileNotFoundError, subprocess.CalledProcessError):
        return ""
    except subprocess.TimeoutExpired:
        raise InputError("nvidia-smi did not answer within a minute; check the GPU driver") from None


def device_list(text: str) -> tuple[str, ...]:
    """The devices in a value of CUDA_VISIBLE_DEVICES, where -1 means none. UUIDs become indexes, for vLLM."""
    names = [name for name in text.replace(",", " ").split() if name != "-1"]
    report = nvidia_smi("--query-gpu=index,uuid", "--format=csv,noheader") if _UUID in text else ""
    known = re.findall(rf"(\d+), *({_UUID}\S+)", report)
    matches = {name: [index for index, uuid in known if uuid.startswith(name)] for name in names}  # CUDA takes a prefix
    return tuple(matches[name][0] if len(matches[name]) == 1 else name for name in names)


def gpu_variables(devices: Sequence[str]) -> dict[str, str]:
    """The variables that give a child these GPUs. A UUID's index is nvidia-smi's, which is in the bus's order."""
    by_bus = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"} if _UUID in os.environ.get("CUDA_VISIBLE_DEVICES", "") else {}
    return {"CUDA_VISIBLE_DEVICES": ",".join(devices)} | by_bus


def visible_gpus() -> tuple[str, ...]:
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    installed = installed_gpus()
    return tuple(installed) if chosen is None or not installed else device_list(chosen)


def choose_layout(gpus: str, nodes: Nodes | None = None) -> Layout:
    """Read a recipe's `gpus`. Whether the devices are there is for the preflight to say."""
    if nodes:
        whole = len(visible_gpus()) if nodes.servers and gpus == "auto" else 0
        return choose_layout(str(whole or gpus)).on(nodes)
    if gpus == "auto":
        return _automatic(visible_gpus())
    cpu = gpus.startswith("cpu")
    counts = [int(count) for count in (gpus.removeprefix("cpu").removeprefix(":") or "1").split("+")]
    names = () if cpu else device_list(os.environ.get("CUDA_VISIBLE_DEVICES", ""))
    if len(names) < sum(counts):
        names = tuple(map(str, range(sum(counts))))
    if len(counts) == 2:
        return Layout("server", cpu, names[: counts[0]], names[counts[0] : sum(counts)])
    return Layout("transformers" if cpu else "colocate", cpu, train=names[: counts[0]])


def _automatic(gpus: tuple[str, ...]) -> Layout:
    if not gpus:
        return choose_layout("cpu")
    if importlib.util.find_spec("vllm") is None:
        return Layout("transformers", cpu=False, train=gpus)
    half = len(gpus) // 2
    return Layout("server" if half else "colocate", False, gpus[:half], gpus[half:])
