"""The rollout servers that a trainer launcher is pointed at, which other terminals or machines run."""

import http.client
import json
import socket
from contextlib import closing
from time import monotonic
from typing import Annotated, Any

from pydantic import Field

from mindgames.core import InputError
from mindgames.launchers.shared import NCCL_VARIABLES, ServerNote, is_dry_run, say
from mindgames.runtime.layout import Layout, installed_gpus
from mindgames.runtime.processes import free_port
from mindgames.runtime.supervisor import RunFailed
from mindgames.swift.flags import PROMPT_FLAGS, PULSE_ROUTE, STACKS_ROUTE
from mindgames.training.ms_swift import plan, preflight
from mindgames.training.recipe import Recipe
from mindgames.training.variables import Variables

_Port = Annotated[int, Field(ge=1, le=65535)]
_START_SECONDS = 1800  # a server's first start downloads the weights
_LOOK_EVERY = 2.0
_STACK_SECONDS = 15.0


class Servers:
    def __init__(self, variables: Variables) -> None:
        self._variables = variables
        hosts = [plan.reachable(host) for host in variables.words("VLLM_SERVER_HOST")] or ["127.0.0.1"]
        ports: list[int] = variables.each("VLLM_SERVER_PORT", _Port) or [8000]
        count = max(len(hosts), len(ports))
        self._sync_ports: list[int] = variables.each("VLLM_SERVER_GROUP_PORT", _Port)
        if {len(hosts), len(ports)} - {1, count} or len(self._sync_ports) not in (0, count):
            raise InputError(f"there are {count} servers; list that many in each VLLM_SERVER_* variable that is set")
        self._addresses = list(zip(hosts * (count // len(hosts)), ports * (count // len(ports)), strict=True))
        self._local = [port for host, port in self._addresses if plan.is_loopback(host)]
        self._notes = [note for note in map(ServerNote.read, self._local) if note and not is_dry_run(variables)]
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
            "vllm_server_timeout": self._variables.count("VLLM_SERVER_TIMEOUT") or _START_SECONDS,
        }

    def nccl(self) -> dict[str, str]:
        """The weight sync needs the same on both sides, so the server's replace this launcher's defaults."""
        return self._notes[0].nccl if self._notes else {}

    def check_against(self, recipe: Recipe, layout: Layout) -> None:
        given = self._variables.given
        for name in filter(plan.ENGINE.fullmatch, recipe.swift):
            raise InputError(f"--{name} sets up vLLM, which the rollout server runs; give it to that launcher")
        written = {name: str(recipe.swift[name]) for name in PROMPT_FLAGS if name in recipe.swift}
        if written and not self._notes:
            say(f"warning: the rollout server writes the prompts, so it needs --{' and --'.join(written)} too")
        for note in self._notes:
            if shared := [gpu for gpu in layout.train if gpu in note.gpus and not layout.cpu]:
                others = [gpu for gpu in installed_gpus() if gpu not in note.gpus][: len(layout.train)]
                advice = f"set CUDA_VISIBLE_DEVICES={','.join(others)}" if others else "use VLLM_MODE=colocate"
                raise InputError(f"the rollout server is on GPU {','.join(shared)} too; {advice}")
            for name in NCCL_VARIABLES:
                if name in given and self._variables.flag(name) != (note.nccl[name] == "1"):
                    raise InputError(f"the weight sync needs the rollout server's value: set {name}={note.nccl[name]}")
            if recipe.tuner == "lora" and note.lora_rank and recipe.lora_rank > note.lora_rank:
                raise InputError(
                    f"the rollout server takes adapters up to rank {note.lora_rank}; set LORA_RANK={note.lora_rank},"
                    f" or start it with VLLM_MAX_LORA_RANK={recipe.lora_rank}"
                )
            if "ENABLE_THINKING" in given and recipe.sampling.thinking != note.thinking:
                raise InputError("the rollout server writes the prompts; start it with the same ENABLE_THINKING")
            for name in (name for name, value in written.items() if note.prompt_flags.get(name) != value):
                raise InputError(f"the rollout server writes the prompts; start it with the same --{name}")
            if note.model != recipe.model:
                say(f"warning: the rollout server has MODEL={note.model}, and the trainer MODEL={recipe.model}")

    def check_sync_ports(self) -> None:
        for (host, _), port in zip(self._addresses, self._sync_ports, strict=False):
            if plan.is_loopback(host):
                preflight.check_free(port, "VLLM_SERVER_GROUP_PORT")

    def check_alive(self) -> None:
        """A trainer whose server dies during the weight sync would wait for ever."""
        if monotonic() - self._looked < _LOOK_EVERY:
            return
        first_look, self._looked = not self._looked, monotonic()
        for host, port in self._addresses:
            try:
                socket.create_connection((host, port), timeout=_LOOK_EVERY).close()
                self._answered.add((host, port))
                self.beats[host, port] = _get(host, port, PULSE_ROUTE, _LOOK_EVERY) or self.beats.get((host, port))
            except OSError as error:
                if (host, port) in self._answered and isinstance(error, ConnectionRefusedError):
                    raise RunFailed(
                        f"the rollout server at {host}:{port} has gone; start it again, and this command resumes"
                    ) from None
                if first_look:
                    say(f"No rollout server answers at {host}:{port} yet; the trainer waits for one")

    def stacks(self) -> str:
        silent = "does not answer"
        reports = [(host, port, _get(host, port, STACKS_ROUTE, _STACK_SECONDS)) for host, port in self._addresses]
        return "\n".join(f"The server at {host}:{port}: {report or silent}" for host, port, report in reports)


def _get(host: str, port: int, route: str, timeout: float) -> Any:
    """None from a server that is busy or has no such route."""
    with closing(http.client.HTTPConnection(host, port, timeout=timeout)) as link:
        try:
            link.request("GET", route)
            response = link.getresponse()
            return json.load(response) if response.status == 200 else None
        except (OSError, ValueError, http.client.HTTPException):
            return None
