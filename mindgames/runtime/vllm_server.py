"""A `vllm serve` that lives as long as a `with` block."""

import asyncio
import os
import re
import secrets
import sys
import threading
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import NoReturn, TypeVar

from mindgames.core.errors import InputError, MindgamesError, require
from mindgames.runtime.ports import ask, free_port, port_is_free, reachable
from mindgames.runtime.processes import Process
from mindgames.runtime.waiting import guarded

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


class VllmServer:
    """Entering waits until the model answers at `base_url` to `api_key`. Leaving ends every process of the server.

    A thread starts a crashed server again, up to `restarts` times, while the clients' retries bridge the gap. After
    that `failure` says why it is down, and `guard` raises it.
    """

    def __init__(
        self,
        model: str,
        log: Path,
        *,
        flags: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
        host: str = "127.0.0.1",
        port: int | None = None,
        api_key: str | None = None,
        restarts: int = 0,
        timeout: float = START_SECONDS,
        say: Callable[[str], None] = lambda line: None,
    ) -> None:
        self.model, self.log, self.host, self.port = model, log, host, port or free_port()
        self.api_key = api_key or secrets.token_urlsafe()
        self.failure: ServerError | None = None
        self._flags, self._env = flags, env or {}
        self._restarts, self._timeout, self._say = restarts, timeout, say
        self._process: Process | None = None
        self._leaving = threading.Event()
        self._watcher = threading.Thread(target=self._watch, daemon=True)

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
        return [*serve, *cpu_flags, *self._flags, "--host", self.host, "--port", str(self.port)]

    async def guard(self, work: Awaitable[T]) -> T:
        """Await `work`, but cancel it as soon as the server is down for good."""
        return await guarded(work, self._down())

    async def _down(self) -> NoReturn:
        while not self.failure:
            await asyncio.sleep(_LOOK_EVERY)
        raise self.failure

    async def serve(self, work: Callable[[], Awaitable[T]]) -> T:
        """The `with` block and `guard` in one, for a caller whose event loop must go on while the server starts."""
        starting = asyncio.create_task(asyncio.to_thread(self.__enter__))
        try:
            await asyncio.shield(starting)
            return await self.guard(work())
        finally:
            self._leaving.set()
            await asyncio.wait([starting])
            self.__exit__()

    def __enter__(self) -> "VllmServer":
        require("vllm", "serve")
        if not port_is_free(self.port, self.host):
            raise InputError(f"cannot listen on {self.host}, port {self.port}; stop what is there, or choose another")
        try:
            self._start()
        except BaseException:
            self._stop()
            raise
        self._watcher.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._leaving.set()
        if self._watcher.is_alive():
            self._watcher.join()
        self._stop()

    def _start(self) -> None:
        wanted = ENVIRONMENT | (CPU_ENVIRONMENT if is_cpu_build() else {})
        defaults = {name: os.environ.get(name, value) for name, value in wanted.items()}
        self._say(f"Starting vLLM with {self.model}; its log is {self.log}")
        # The key goes by the environment, because any user can read a command line.
        self._process = Process(self.command, self.log, env={**defaults, **self._env, "VLLM_API_KEY": self.api_key})
        deadline = time.monotonic() + self._timeout
        while not (ask(reachable(self.host), self.port, "/health", 5) is not None or self._leaving.wait(_LOOK_EVERY)):
            if (status := self._process.poll()) is not None:
                raise self._error(f"exited with status {status} while starting")
            if time.monotonic() > deadline:
                raise self._error(f"was not ready after {self._timeout:g} s")

    def _stop(self) -> None:
        if self._process:
            self._process.stop()

    def _watch(self) -> None:
        restarts = 0
        while self._process and not self._leaving.wait(_LOOK_EVERY):
            if (status := self._process.poll()) is None:
                continue
            if restarts == self._restarts:
                self.failure = self._error(f"exited with status {status} after {restarts} restarts")
                return
            restarts += 1
            self._say(f"vLLM exited with status {status}; restart {restarts} of {self._restarts}")
            self._stop()
            with suppress(ServerError):  # a start that fails counts as one more crash
                self._start()
                continue
            self._stop()

    def _error(self, what: str) -> ServerError:
        lines = self._process.tail(200).splitlines() if self._process else []
        # The engine's own error comes first; the front end then reports only that the engine died.
        cause = next((found[0] for line in lines if (found := _EXCEPTION.search(line))), "".join(lines[-1:]))
        return ServerError(f"vLLM {what}; see {self.log}\n{cause[:500]}".strip())
