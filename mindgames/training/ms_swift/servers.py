"""Rollout servers that other terminals or machines run."""

import json
import os
import socket
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from time import monotonic
from typing import Any

import psutil

from mindgames.core import InputError
from mindgames.core.errors import Settings, validate
from mindgames.core.files import write_whole
from mindgames.runtime.environment import Port, Variables
from mindgames.runtime.layout import Layout, installed_gpus
from mindgames.runtime.ports import ask, check_free, free_port, is_loopback, reachable
from mindgames.runtime.supervisor import RunFailed
from mindgames.swift.flags import PROMPT_FLAGS, PULSE_ROUTE, STACKS_ROUTE, listed
from mindgames.training.recipe import Recipe

_START_SECONDS = 1800  # a server's first start downloads the weights
_LOOK_EVERY = 2.0
_STACK_SECONDS = 15.0


class Nccl(Variables):
    """The weight sync needs the same on both sides."""

    NCCL_P2P_DISABLE: bool | None = None
    NCCL_IB_DISABLE: bool | None = None

    def variables(self, default: bool | None = None) -> dict[str, str]:
        values = {name: default if value is None else value for name, value in self}
        return {name: str(int(value)) for name, value in values.items() if value is not None}


class _Ports(Settings):
    vllm_server_port: list[Port]
    vllm_server_group_port: list[Port]


@dataclass(frozen=True)
class ServerNote:
    """What a rollout launcher leaves for a trainer on the same machine, so that a mismatch is refused at once."""

    pid: int
    model: str
    gpus: Sequence[str]
    nccl: dict[str, str]
    lora_rank: int | None
    context: int | None
    thinking: bool | None
    prompt_flags: dict[str, str] = field(default_factory=dict)

    @staticmethod
    def _path(port: int) -> Path:
        return Path(tempfile.gettempdir(), f"mindgames-{os.getuid()}-rollout-{port}.json")

    @classmethod
    def read(cls, port: int) -> "ServerNote | None":
        try:
            note = cls(**json.loads(cls._path(port).read_bytes()))
        except (OSError, ValueError, TypeError):
            return None
        return note if psutil.pid_exists(note.pid) else None

    @contextmanager
    def posted(self, port: int) -> Iterator[None]:
        if other := self.read(port):  # a server binds its port only after minutes of loading
            raise InputError(f"process {other.pid} is starting a server on port {port}; set PORT={port + 1}")
        write_whole(self._path(port), json.dumps(asdict(self)))
        try:
            yield
        finally:
            self._path(port).unlink(missing_ok=True)


class Servers:
    def __init__(self, flags: dict[str, Any], say: Callable[[str], None]) -> None:
        self._say, self._timeout = say, flags.get("vllm_server_timeout", _START_SECONDS)
        hosts = [reachable(str(host)) for host in listed(flags.get("vllm_server_host"))] or ["127.0.0.1"]
        given = validate(_Ports, {name: listed(flags.get(name)) for name in _Ports.model_fields}, "the flags")
        ports, self._sync_ports = given.vllm_server_port or [8000], given.vllm_server_group_port
        count = max(len(hosts), len(ports))
        if {len(hosts), len(ports)} - {1, count} or len(self._sync_ports) not in (0, count):
            raise InputError(f"there are {count} servers; list that many in each VLLM_SERVER_* variable that is set")
        self._addresses = list(zip(hosts * (count // len(hosts)), ports * (count // len(ports)), strict=True))
        self._local = [port for host, port in self._addresses if is_loopback(host)]
        self._notes: list[ServerNote] = []
        self._answered: set[tuple[str, int]] = set()
        self._looked = 0.0
        self.beats: dict[tuple[str, int], Any] = {}  # when each last finished a turn

    @property
    def context(self) -> int | None:
        return min((note.context for note in self._notes if note.context), default=None)

    @property
    def take_adapters(self) -> bool:
        return any(note.lora_rank for note in self._notes)

    def flags(self) -> dict[str, Any]:
        all_local = len(self._local) == len(self._addresses)
        return {
            "vllm_server_host": [host for host, _ in self._addresses],
            "vllm_server_port": [port for _, port in self._addresses],
            # On another machine only ms-swift's default, 51216 and up, can be expected to pass the firewall.
            "vllm_server_group_port": self._sync_ports or [free_port() for _ in self._local if all_local],
            "vllm_server_timeout": self._timeout,
        }

    def nccl(self) -> dict[str, str]:
        """The server's replace a launcher's defaults."""
        return self._notes[0].nccl if self._notes else {}

    def check_against(self, recipe: Recipe, layout: Layout, dry_run: bool, flags: dict[str, Any]) -> None:
        """A dry run may be meant for another machine, and so reads no note."""
        self._notes = [note for note in map(ServerNote.read, self._local) if note and not dry_run]
        written = {name: str(flags[name]) for name in PROMPT_FLAGS if name in flags}
        if written and not self._notes:
            self._say(f"warning: the rollout server writes the prompts, so it needs --{' and --'.join(written)} too")
        for note in self._notes:
            if shared := [gpu for gpu in layout.train if gpu in note.gpus and not layout.cpu]:
                others = [gpu for gpu in installed_gpus() if gpu not in note.gpus][: len(layout.train)]
                advice = f"set CUDA_VISIBLE_DEVICES={','.join(others)}" if others else "use VLLM_MODE=colocate"
                raise InputError(f"the rollout server is on GPU {','.join(shared)} too; {advice}")
            for name, value in Nccl.read().variables().items():
                if value != note.nccl[name]:
                    raise InputError(f"the weight sync needs the rollout server's value: set {name}={note.nccl[name]}")
            if recipe.tuner == "lora" and note.lora_rank and recipe.lora_rank > note.lora_rank:
                raise InputError(
                    f"the rollout server takes adapters up to rank {note.lora_rank}; set LORA_RANK={note.lora_rank},"
                    f" or start it with VLLM_MAX_LORA_RANK={recipe.lora_rank}"
                )
            if "thinking" in recipe.sampling.model_fields_set and recipe.sampling.thinking != note.thinking:
                raise InputError("the rollout server writes the prompts; start it with the same ENABLE_THINKING")
            for name in (name for name, value in written.items() if note.prompt_flags.get(name) != value):
                raise InputError(f"the rollout server writes the prompts; start it with the same --{name}")
            if note.model != recipe.model:
                self._say(f"warning: the rollout server has MODEL={note.model}, and the trainer MODEL={recipe.model}")

    def check_sync_ports(self) -> None:
        for (host, _), port in zip(self._addresses, self._sync_ports, strict=False):
            if is_loopback(host):
                check_free(port, "VLLM_SERVER_GROUP_PORT")

    def check_alive(self) -> None:
        """A trainer whose server dies during the weight sync would wait for ever."""
        if monotonic() - self._looked < _LOOK_EVERY:
            return
        first_look, self._looked = not self._looked, monotonic()
        for host, port in self._addresses:
            try:
                socket.create_connection((host, port), timeout=_LOOK_EVERY).close()
                self._answered.add((host, port))
                self.beats[host, port] = ask(host, port, PULSE_ROUTE, _LOOK_EVERY) or self.beats.get((host, port))
            except OSError as error:
                if (host, port) in self._answered and isinstance(error, ConnectionRefusedError):
                    raise RunFailed(
                        f"the rollout server at {host}:{port} has gone; start it again, and this command resumes"
                    ) from None
                if first_look:
                    self._say(f"No rollout server answers at {host}:{port} yet; the trainer waits for one")

    def stacks(self) -> str:
        reports = {f"{host}:{port}": ask(host, port, STACKS_ROUTE, _STACK_SECONDS) for host, port in self._addresses}
        told = {place: (report and json.loads(report)) or "does not answer" for place, report in reports.items()}
        return "\n".join(f"The server at {place}: {report}" for place, report in told.items())
