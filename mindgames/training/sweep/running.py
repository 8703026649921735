"""Each run is a `mindgames train` of its own, so that whatever ends one leaves the others alone."""

import signal
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from mindgames.core.errors import InputError, MindgamesError
from mindgames.core.files import locked, writing
from mindgames.core.signals import as_interrupt
from mindgames.runtime.layout import gpu_variables, visible_gpus
from mindgames.runtime.processes import Process
from mindgames.training.backend import Backend
from mindgames.training.ms_swift.backend import SwiftBackend
from mindgames.training.sweep.warm_starts import take_warm_start, warm_start_of

_LOOK_EVERY = 0.25
_GRACE_SECONDS = 30.0  # a run ends its own processes first, and then its W&B run

Slot = Mapping[str, str]
"""The variables that give a run its own GPUs."""


@dataclass(frozen=True, eq=False)
class SweepRun:
    name: str
    backend: Backend
    argv: Sequence[str]

    @cached_property
    def warm_start(self) -> str | None:
        return warm_start_of(self.backend)


def slots_for(runs: Sequence[SweepRun], parallel: int) -> list[Slot]:
    """An equal share of the visible GPUs for each of the runs that go at once."""
    local = [run.backend for run in runs if isinstance(run.backend, SwiftBackend)]
    if any(each.layout.nodes.count > 1 for each in local):
        raise InputError("a sweep runs on one machine; set NNODES=1, and give each machine some of the --seeds")
    if parallel > 1 and any(each.servers or each.recipe.server.port or each.recipe.server.sync_port for each in local):
        raise InputError("runs that go at once need a server each; name no server and no port, or leave --parallel out")
    on_gpus = [each for each in local if not each.layout.cpu]
    if parallel == 1 or not on_gpus:
        return [{} for _ in range(parallel)]
    gpus = visible_gpus()
    needed = max(len(each.layout.devices) if "gpus" in each.typed else 1 for each in on_gpus)
    if (share := len(gpus) // parallel) < needed:
        raise InputError(f"--parallel {parallel} needs {parallel * needed} GPUs, and {len(gpus)} are visible")
    return [gpu_variables(gpus[n * share : (n + 1) * share]) for n in range(parallel)]


class _Going:
    """A run in progress, whose output is shown as it comes."""

    def __init__(self, run: SweepRun, slot: Slot, log: Path, stack: ExitStack, say: Callable[[str], None]) -> None:
        self.run, self.slot, self._say = run, slot, say
        with writing(log):
            log.parent.mkdir(exist_ok=True)
            self._output = stack.enter_context(log.open("a+b"))
        self._process = stack.enter_context(Process(run.argv, log, env=slot, grace=_GRACE_SECONDS))
        self._begun = b""  # a line that has no end yet

    def status(self) -> int | None:
        status = self._process.poll()
        *lines, self._begun = (self._begun + self._output.read() + b"\n" * (status is not None)).split(b"\n")
        for line in filter(bytes.strip, lines):
            self._say(f"[{self.run.name}] {line.decode(errors='replace').rstrip()}")
        if status is not None:
            self._process.stop()  # or what a crash left behind would hold the next run's GPUs
            self._output.close()
        return status


class Sweep:
    def __init__(self, runs: Sequence[SweepRun], slots: Sequence[Slot], out: Path, say: Callable[[str], None]) -> None:
        self._runs, self._out, self._say = runs, out, say
        self._waiting, self._free, self._going = list(runs), list(slots), list[_Going]()

    def log_of(self, run: SweepRun) -> Path:
        return self._out / "logs" / f"{run.name}.log"

    def run(self) -> list[SweepRun]:
        """Returns the runs that failed."""
        failed = []
        refusal = f"another sweep is running in {self._out}; wait for it, or use another folder"
        with locked(self._out / "logs", refusal), as_interrupt(signal.SIGTERM), ExitStack() as stack:
            while self._waiting or self._going:
                while self._free and (run := next(filter(self._is_ready, self._waiting), None)):
                    self._start(run, stack)
                time.sleep(_LOOK_EVERY)
                for going in list(self._going):
                    if (status := going.status()) is not None:
                        self._going.remove(going)
                        self._free.append(going.slot)
                        failed += [going.run] * bool(status)
                        self._say(f"[{going.run.name}] {'FAILED' if status else 'Finished'}")
        return failed

    def _is_ready(self, run: SweepRun) -> bool:
        """A run waits while another makes the warm start that it will take."""
        makers = [each.run for each in self._going if run.warm_start and each.run.warm_start == run.warm_start]
        return not makers or any(each.backend.start.exists() for each in (run, *makers))

    def _start(self, run: SweepRun, stack: ExitStack) -> None:
        self._waiting.remove(run)
        slot = self._free.pop(0)
        where = f", on GPU {slot['CUDA_VISIBLE_DEVICES']}" if slot else ""
        self._say(f"[{run.name}] Run {len(self._runs) - len(self._waiting)} of {len(self._runs)}{where}")
        for other in (each for each in self._runs if run.warm_start and each.warm_start == run.warm_start):
            with suppress(MindgamesError):  # the run then makes its own, or says what is wrong with its folder
                if other.backend.start.exists() and not run.backend.start.exists():
                    take_warm_start(run.backend, other.backend)
                    self._say(f"[{run.name}] Took the {other.backend.start.name.replace('_', ' ')} of {other.name}")
        self._going.append(_Going(run, slot, self.log_of(run), stack, self._say))
