"""Rollout servers that other terminals or machines run."""

import json
import socket
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from http import HTTPStatus
from time import monotonic, sleep
from typing import Any

from mindgames.core import InputError, each_kind
from mindgames.core.errors import Settings, stored, validate
from mindgames.environments.rows import environment_class
from mindgames.policies.adapters import same_model
from mindgames.runs.recipe import Recipe
from mindgames.runtime import secret
from mindgames.runtime.environment import Port
from mindgames.runtime.layout import Layout, installed_gpus
from mindgames.runtime.ports import answers, ask, check_free, free_port, get, is_loopback, reachable
from mindgames.runtime.supervisor import RunFailed
from mindgames.runtime.waiting import in_thread
from mindgames.swift.about import ABOUT_ROUTE, AboutServer, Nccl
from mindgames.swift.flags import GAMES_ROUTE, PROMPT_FLAGS, PULSE_ROUTE, SCHEDULER, STACKS_ROUTE, listed, meaning
from mindgames.swift.gym import Gym
from mindgames.swift.limits import refuse_scheduler

_START_SECONDS = 1800  # a server's first start downloads the weights
_LOOK_EVERY = 2.0
_ANSWER_SECONDS = 15.0


class _Flags(Settings):
    vllm_server_port: list[Port]
    vllm_server_group_port: list[Port]
    vllm_server_timeout: int | float


class Servers:
    def __init__(self, flags: dict[str, Any], say: Callable[[str], None]) -> None:
        self._say, timeout = say, {"vllm_server_timeout": flags.get("vllm_server_timeout", _START_SECONDS)}
        hosts = [reachable(str(host)) for host in listed(flags.get("vllm_server_host"))] or ["127.0.0.1"]
        given = validate(_Flags, {name: listed(flags.get(name)) for name in _Flags.model_fields} | timeout, "the flags")
        self._timeout = given.vllm_server_timeout
        ports, self._sync_ports = given.vllm_server_port or [8000], given.vllm_server_group_port
        count = max(len(hosts), len(ports))
        if {len(hosts), len(ports)} - {1, count} or len(self._sync_ports) not in (0, count):
            raise InputError(f"there are {count} servers; list that many in each VLLM_SERVER_* variable that is set")
        self._addresses = list(zip(hosts * (count // len(hosts)), ports * (count // len(ports)), strict=True))
        self._local = [port for host, port in self._addresses if is_loopback(host)]
        self._about: dict[tuple[str, int], AboutServer] = {}
        self._warned: set[str] = set()
        self._looked = 0.0
        self.beats: dict[tuple[str, int], Any] = {}  # when each last finished a turn

    @property
    def context(self) -> int | None:
        return min((about.context for about in self._about.values() if about.context), default=None)

    @property
    def take_adapters(self) -> bool:
        return any(about.lora_rank for about in self._about.values())

    @property
    def gyms(self) -> list[Gym]:
        return [about.gym for about in self._about.values()]

    def look(self) -> None:
        """Ask each server that is up what it is."""
        for host, port in (address for address in self._addresses if answers(*address)):
            status, answer = get(host, port, ABOUT_ROUTE, _ANSWER_SECONDS, secret.header())
            if status == HTTPStatus.UNAUTHORIZED:
                raise InputError(f"the rollout server at {host}:{port} asks for its secret; {secret.ADVICE}")
            if status != HTTPStatus.OK:
                raise InputError(
                    f"what listens at {host}:{port} is no rollout server of this release; start one with"
                    " `mindgames rollout`, or name another port"
                )
            with stored(f"the server at {host}:{port}"):
                self._about[host, port] = AboutServer.model_validate_json(answer)

    def wait(self) -> None:
        deadline = monotonic() + self._timeout
        for host, port in (address for address in self._addresses if not answers(*address)):
            self._say(f"No rollout server answers at {host}:{port} yet; the trainer waits for one")
            while not answers(host, port):
                if monotonic() > deadline:
                    raise RunFailed(f"no rollout server answered at {host}:{port} within {self._timeout} seconds")
                sleep(1)
        self.look()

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
        """The NCCL variables of a server on this machine, which replace a launcher's defaults."""
        return next((about.nccl for about in self._about.values() if about.machine == socket.gethostname()), {})

    def check_against(self, recipe: Recipe, layout: Layout, *, thinking_is_typed: bool) -> None:
        for about in self._about.values():
            if about.machine == socket.gethostname():
                _check_neighbour(about, layout)
            _check_gym(about.gym, recipe)
            if recipe.tuner == "lora" and about.lora_rank and recipe.lora_rank > about.lora_rank:
                raise InputError(
                    f"the rollout server takes adapters up to rank {about.lora_rank}; set LORA_RANK={about.lora_rank}"
                    f" (lora_rank), or start it with VLLM_MAX_LORA_RANK={recipe.lora_rank}"
                )
            if about.thinking not in (None, recipe.sampling.thinking):
                if thinking_is_typed or recipe.evaluation.episodes:
                    raise InputError("the rollout server writes the prompts; give both sides the same ENABLE_THINKING")
                self._warn("the rollout server's ENABLE_THINKING is in force, and not that of this run's recipe")
            for name in (name for name in PROMPT_FLAGS if name in recipe.swift):
                if meaning(about.prompt_flags.get(name)) != meaning(recipe.swift[name]) and name != "system":
                    raise InputError(f"the rollout server writes the prompts; start it with the same --{name}")
            if recipe.swift.get("system") and not about.prompt_flags.get("system"):  # it holds a file's text by now
                raise InputError("the rollout server writes the prompts; start it with the same --system")
            if not same_model(about.model, recipe.model):
                self._warn(f"the rollout server has MODEL={about.model}, and the trainer MODEL={recipe.model}")

    def _warn(self, sentence: str) -> None:
        if sentence not in self._warned:
            self._warned.add(sentence)
            self._say(f"warning: {sentence}")

    def check_sync_ports(self) -> None:
        for (host, _), port in zip(self._addresses, self._sync_ports, strict=False):
            if is_loopback(host):
                check_free(port, "VLLM_SERVER_GROUP_PORT")

    def check_alive(self) -> None:
        """A trainer whose server dies during the weight sync would wait for ever."""
        if monotonic() - self._looked < _LOOK_EVERY:
            return
        self._looked = monotonic()
        for host, port in self._addresses:
            try:
                socket.create_connection((host, port), timeout=_LOOK_EVERY).close()
            except ConnectionRefusedError:
                raise RunFailed(
                    f"the rollout server at {host}:{port} has gone; start it again, and this command resumes"
                ) from None
            except OSError:  # a network that is slow or down may come back, and a stall has its own limit
                continue
            beat = ask(host, port, PULSE_ROUTE, _LOOK_EVERY, secret.header())
            self.beats[host, port] = beat or self.beats.get((host, port))

    def stacks(self) -> str:
        lines, headers = [], secret.header()
        for (host, port), stall in zip(self._addresses, stalls(self._addresses, headers), strict=True):
            report = ask(host, port, STACKS_ROUTE, _ANSWER_SECONDS, headers)
            lines.append(f"The server at {host}:{port} {stall or 'is waiting'}: {json.loads(report) if report else ''}")
        return "\n".join(lines)


def stalls(addresses: Sequence[tuple[str, int]], headers: Mapping[str, str]) -> list[str]:
    """When nothing moves: what is wrong with each server, or nothing for one that only waits for the trainer."""
    asked = [in_thread(partial(ask, *address, GAMES_ROUTE, _ANSWER_SECONDS, headers)) for address in addresses]
    counts = [each.result() for each in asked]
    return [
        "does not answer" if n is None else f"has stalled with {int(n)} games in play" * bool(int(n)) for n in counts
    ]


def _check_gym(gym: Gym, recipe: Recipe) -> None:
    """The evaluations play in the run's own process, so its recipe must hold the server's limit too."""
    if (gym.max_turns or gym.multi_turn_scheduler != SCHEDULER) and (deals := recipe.deals()):
        refuse_scheduler(dict(gym))
        for deal in each_kind(deals) if gym.max_turns else ():
            if not environment_class(deal.game):
                raise InputError(f"the rollout server's --max_turns is not for {deal.game}; start it without that")
            if str(deal.options.get("max_steps")) != str(gym.max_turns):
                raise InputError(f"the rollout server has --max_turns {gym.max_turns}; give this side the same flag")


def _check_neighbour(about: AboutServer, layout: Layout) -> None:
    """Refuse a server on the trainer's machine that shares its GPUs, or has other NCCL settings."""
    if shared := [gpu for gpu in layout.train if gpu in about.gpus and not layout.cpu]:
        others = [gpu for gpu in installed_gpus() if gpu not in about.gpus][: len(layout.train)]
        advice = f"set CUDA_VISIBLE_DEVICES={','.join(others)}" if others else "use VLLM_MODE=colocate"
        raise InputError(f"the rollout server is on GPU {','.join(shared)} too; {advice}")
    for name, value in Nccl.read().variables().items():
        if value != about.nccl[name]:
            raise InputError(f"the weight sync needs the rollout server's value: set {name}={about.nccl[name]}")
