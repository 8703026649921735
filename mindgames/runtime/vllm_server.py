"""A `vllm serve` that lives as long as the work that needs it."""

import asyncio
import json
import os
import re
import secrets
import shutil
import sys
import sysconfig
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import NoReturn, TypeVar

from mindgames.core.errors import InputError, MindgamesError, require
from mindgames.core.files import read_json
from mindgames.policies.adapters import (
    ADAPTER_CONFIG,
    base_of,
    chat_template,
    fetch_adapter,
    has_tokenizer,
    is_adapter,
    template_of,
)
from mindgames.runtime import secret
from mindgames.runtime.layout import device_list, gpu_variables, visible_gpus
from mindgames.runtime.ports import ask, free_port, is_loopback, port_is_free, reachable
from mindgames.runtime.processes import Process
from mindgames.runtime.waiting import guarded, in_thread

T = TypeVar("T")

START_SECONDS = 1800.0  # a first start downloads the weights
_LOOK_EVERY = 0.5
_EXCEPTION = re.compile(r"\b\w*(Error|Exception|error): .*")
_CHAT_FLAG = re.compile(r"--(tool.call.parser|(default.)?chat.template|tokenizer|config)")
ENVIRONMENT = {
    # FlashInfer compiles its sampler as the server warms up, and dies on a machine with no nvcc (vllm#49497).
    "VLLM_USE_FLASHINFER_SAMPLER": "0",
    # vLLM 0.23 gives Qwen3 on CUDA a new model runner. The older is the one that the CPU build, and so the tests, run.
    "VLLM_USE_V2_MODEL_RUNNER": "0",
    # With several copies vLLM gives up after 600 s, the download included. Whoever starts it has a deadline already.
    "VLLM_ENGINE_READY_TIMEOUT_S": "86400",
}
CPU_ENVIRONMENT = {
    "VLLM_CPU_KVCACHE_SPACE": "2",  # gigabytes; it would otherwise claim most of the memory
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",  # or it binds itself to cores that others need
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",  # the model runs in the engine's process, which spares starting another
}
ADAPT_TO_CPU = "MINDGAMES_VLLM_ON_CPU"  # `serve` or `train` in a vLLM of ours, which `swift/cpu.py` then adapts
_CPU_FLAGS = ("--enforce-eager",)
_LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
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


def vllm_lora_rank(rank: int) -> int:
    """The least room that vLLM can make for an adapter."""
    return next((size for size in _LORA_RANKS if size >= rank), rank)


def check_gpu_serving(devices: Sequence[str]) -> None:
    """Refuse now what vLLM would fail on only once a model has loaded."""
    for name in (name for name in devices if not name.isdigit()):
        raise InputError(
            f"vLLM takes GPUs by index, and nvidia-smi has none for {name[:80]}; set CUDA_VISIBLE_DEVICES to indexes"
            " (in a container that holds one MIG instance, 0)"
        )
    compilers = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]
    if not any(map(shutil.which, compilers)):
        raise InputError(
            f"vLLM's kernels need a C compiler, and there is no {' or '.join(compilers)};"
            " install one (apt install gcc), or name one in CC"
        )
    # Triton looks for the header there, also on Debian, whose default scheme is another.
    scheme = sysconfig.get_default_scheme().replace("posix_local", "posix_prefix")
    searched = [sysconfig.get_paths(scheme)["include"]]
    searched += [folder for name in ("CPATH", "C_INCLUDE_PATH") for folder in os.environ.get(name, "").split(":")]
    if not any(folder and Path(folder, "Python.h").is_file() for folder in searched):
        package = f"python3.{sys.version_info.minor}-dev"
        raise InputError(
            f"vLLM's kernels need Python.h, which is not in {searched[0]}; install it (apt install {package}),"
            " or name its folder in CPATH"
        )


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
        self._adapter = Path(self.model).expanduser() if is_adapter(self.model) else None

    @property
    def base_url(self) -> str:
        host = reachable(self.host)
        return f"http://{f'[{host}]' if ':' in host else host}:{self.port}/v1"

    @property
    def has_own_chat(self) -> bool:
        """Whether flags choose how it writes prompts or reads calls."""
        return any(_CHAT_FLAG.match(flag) for flag in self.flags)

    @property
    def command(self) -> list[str]:
        """`vllm serve` in this interpreter. Of two flags with one name, vLLM takes the later."""
        program = ["-c", _RENAMED_VLLM] if _version("vllm-cpu") else ["-m", "vllm.entrypoints.cli.main"]
        serve = [sys.executable, *program, "serve", *self._model_flags()]
        cpu_flags = _CPU_FLAGS if is_cpu_build() else ()
        guard = [] if is_loopback(self.host) else [f"--middleware={secret.__name__}.{secret.RequireSecret.__name__}"]
        return [*serve, *cpu_flags, *self.flags, *guard, "--host", self.host, "--port", str(self.port)]

    @property
    def variables(self) -> dict[str, str]:
        """The server's variables. The key is among them, because any user can read a command line."""
        wanted = ENVIRONMENT | (CPU_ENVIRONMENT if is_cpu_build() else {})
        defaults = {name: os.environ.get(name, value) for name, value in wanted.items()}
        keys = dict.fromkeys(("VLLM_API_KEY", secret.VARIABLE), self.api_key)
        return defaults | ({ADAPT_TO_CPU: "serve"} if is_cpu_build() else {}) | keys

    def _model_flags(self) -> list[str]:
        """An adapter is served on its base, under its own name and with its own tokenizer and chat template."""
        if not (adapter := self._adapter):
            return [self.model]
        config = read_json(adapter / ADAPTER_CONFIG)
        rank = vllm_lora_rank(max([config.get("r", 1), *(config.get("rank_pattern") or {}).values()]))
        flags = [base_of(adapter), "--enable-lora", f"--max-lora-rank={rank}"]
        flags += ["--lora-modules", json.dumps({"name": self.model, "path": str(adapter)})]
        template = chat_template(adapter)
        if has_tokenizer(adapter):
            flags += [f"--tokenizer={adapter}"]
            template = None if template else template_of(base_of(adapter))  # vLLM would not look there
        if template:
            flags += [f"--chat-template={template}"]
        return flags

    async def serve(self, work: Callable[[], Awaitable[T]]) -> T:
        """Begin `work` once the model answers, and cancel it if the server is down for good. No process is left."""
        if self._is_up:  # for work that this is a part of
            return await work()
        require("vllm", "serve")
        if not is_cpu_build():
            check_gpu_serving(visible_gpus())
        self._adapter = self._adapter or fetch_adapter(self.model)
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
        chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
        self.say(f"Starting vLLM with {self.model}; its log is {self.log}")
        variables = self.variables | (gpu_variables(device_list(chosen)) if chosen else {})
        self._process = Process(self.command, self.log, env=variables)

    async def is_ready(self) -> bool:
        health = partial(ask, reachable(self.host), self.port, "/health", 5, secret.header(self.api_key))
        return await asyncio.wrap_future(in_thread(health)) is not None

    async def _ready(self) -> None:
        deadline = time.monotonic() + self.timeout
        while not await self.is_ready():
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
        lines = [line for line in self._process.tail(200).splitlines() if "WARNING" not in line]
        # The engine's own error comes first; the front end then reports only that the engine died.
        cause = next((found[0] for line in lines if (found := _EXCEPTION.search(line))), "".join(lines[-1:]))
        return ServerError(f"vLLM {what}; see {self.log}\n{cause[:500]}".strip())
