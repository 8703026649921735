"""A `vllm serve` that lives as long as the work that needs it."""

import asyncio
import os
import re
import secrets
import sys
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import NoReturn, TypeVar

from mindgames.core.errors import InputError, MindgamesError, require
from mindgames.runtime.ports import ask, free_port, port_is_free, reachable
from mindgames.runtime.processes import Process
from mindgames.runtime.waiting import guarded, in_thread

T = TypeVar("T")

START_SECONDS = 1800.0  # a first start downloads the weights
_LOOK_EVERY = 0.5
_EXCEPTION = re.compile(r"\b\w*(Error|Exception|error): .*")
ENVIRONMENT = {
    # FlashInfer compiles its sampler as the server warms up, and dies on a machine with no nvcc (vllm#49497).
    "VLLM_USE_FLASHINFER_SAMPLER": "0",
    # vLLM 0.23 gives Qwen3 on CUDA a new model runner. The older is the one that the CPU build, and so the tests, run.
    "VLLM_USE_V2_MODEL_RUNNER": "0",
}
CPU_ENVIRONMENT = {
    "VLLM_CPU_KVCACHE_SPACE": "2",  # gigabytes; it would otherwise claim most of the memory
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",  # or it binds itself to cores that others need
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",  # the model runs in the engine's process, which spares starting another
}
_CPU_FLAGS = ("--enforce-eager", "--dtype", "float32")
# The `vllm` command of vllm-cpu 0.23.0 dies looking up its own version under the name `vllm`.
_RENAMED_VLLM = (
    "import importlib.metadata as m; real = m.version;"
    ' m.version = lambda name: real("vllm-cpu") + "+cpu" if name == "vllm" else real(name);'
    " from vllm.entrypoints.cli.main import main; main()"
)


class ServerError(MindgamesError):
    """The server did not start, or died more often than allowed."""


def _version(distribution: str) -> str:
    try:
        return version(distribution)
    except PackageNotFoundError:
        return ""


def is_cpu_build() -> bool:
    return bool(_version("vllm-cpu")) or _version("vllm").endswith("+cpu")


@dataclass
class VllmServer:
    """A crashed server is started again, up to `restarts` times, while the clients' retries bridge the gap."""

    model: str
    log: Path
    flags: Sequence[str] = ()
    host: str = "127.0.0.1"
    port: int = 0  # for a free one
    api_key: str = field(default="", repr=False)  # for a new one
    restarts: int = 0
    timeout: float = START_SECONDS
    say: Callable[[str], None] = lambda line: None

    def __post_init__(self) -> None:
        self.port, self.api_key = self.port or free_port(), self.api_key or secrets.token_urlsafe()
        self._is_up = False

    @property
    def base_url(self) -> str:
        host = reachable(self.host)
        return f"http://{f'[{host}]' if ':' in host else host}:{self.port}/v1"

    @property
    def command(self) -> list[str]:
        """`vllm serve` in this interpreter. Of two flags with one name, vLLM takes the later."""
        program = ["-c", _RENAMED_VLLM] if _version("vllm-cpu") else ["-m", "vllm.entrypoints.cli.main"]
        serve = [sys.executable, *program, "serve", self.model]
        cpu_flags = _CPU_FLAGS if is_cpu_build() else ()
        return [*serve, *cpu_flags, *self.flags, "--host", self.host, "--port", str(self.port)]

    async def serve(self, work: Callable[[], Awaitable[T]]) -> T:
        """Begin `work` once the model answers, and cancel it if the server is down for good. No process is left."""
        if self._is_up:  # for work that this is a part of
            return await work()
        require("vllm", "serve")
        if not port_is_free(self.port, self.host):
            raise InputError(f"cannot listen on {self.host}, port {self.port}; stop what is there, or choose another")
        self._start()
        try:
            await self._ready()
            self._is_up = True
            return await guarded(work(), self._watch())
        finally:
            self._is_up = False
            self._process.stop()

    def _start(self) -> None:
        wanted = ENVIRONMENT | (CPU_ENVIRONMENT if is_cpu_build() else {})
        defaults = {name: os.environ.get(name, value) for name, value in wanted.items()}
        self.say(f"Starting vLLM with {self.model}; its log is {self.log}")
        # The key goes by the environment, because any user can read a command line.
        self._process = Process(self.command, self.log, env={**defaults, "VLLM_API_KEY": self.api_key})

    async def _ready(self) -> None:
        deadline = time.monotonic() + self.timeout
        while await asyncio.wrap_future(in_thread(lambda: ask(reachable(self.host), self.port, "/health", 5))) is None:
            await asyncio.sleep(_LOOK_EVERY)
            if (status := self._process.poll()) is not None:
                raise self._error(f"exited with status {status} while starting")
            if time.monotonic() > deadline:
                raise self._error(f"was not ready after {self.timeout:g} s")

    async def _watch(self) -> NoReturn:
        for restart in range(self.restarts + 1):
            while (status := self._process.poll()) is None:
                await asyncio.sleep(_LOOK_EVERY)
            if restart < self.restarts:
                self.say(f"vLLM exited with status {status}; restart {restart + 1} of {self.restarts}")
                self._process.stop()
                self._start()
                try:
                    await self._ready()
                except ServerError:  # a start that fails counts as one more crash
                    self._process.stop()
        raise self._error(f"exited with status {status} after {self.restarts} restarts")

    def _error(self, what: str) -> ServerError:
        lines = self._process.tail(200).splitlines()
        # The engine's own error comes first; the front end then reports only that the engine died.
        cause = next((found[0] for line in lines if (found := _EXCEPTION.search(line))), "".join(lines[-1:]))
        return ServerError(f"vLLM {what}; see {self.log}\n{cause[:500]}".strip())
