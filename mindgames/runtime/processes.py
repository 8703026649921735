"""Programs that must leave no process behind, even when this one is killed outright.

Each has a guard: this file, run as a script. The guard follows the program's descendants, and ends them all when its
standard input says so or closes. Run that way, the file can import nothing of mindgames.
"""

import os
import select
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from time import monotonic, sleep
from typing import Any

import psutil

_TAIL_BYTES = 64_000
_LOOK_EVERY = 1.0
_MARK = "GUARDED_BY"  # a variable of each program, with the number of its guard


class Process:
    """A program in a session of its own, with its output appended to `log`. Leaving a `with` block stops it."""

    def __init__(
        self, command: Sequence[str], log: Path, *, env: Mapping[str, str] | None = None, grace: float = 10.0
    ) -> None:
        """`env` is added to this process's environment. `grace` is the seconds between SIGTERM and SIGKILL."""
        self.log = log
        log.parent.mkdir(parents=True, exist_ok=True)
        with log.open("ab") as output:
            self._start = output.tell()
            start: Any = partial(subprocess.Popen, stdout=output, stderr=output, start_new_session=True)
            self._guard = start([sys.executable, "-P", __file__, str(grace)], stdin=subprocess.PIPE, bufsize=0)
            variables = {**os.environ, "PYTHONUNBUFFERED": "1", **(env or {}), _MARK: str(self._guard.pid)}
            try:
                self._program = start(command, env=variables, stdin=subprocess.DEVNULL)
            except OSError:
                self._guard.communicate(b"0\n")
                raise
        self.pid = self._program.pid
        assert self._guard.stdin
        self._guard.stdin.write(f"{self.pid}\n".encode())

    def poll(self) -> int | None:
        """The exit status, or None while it runs."""
        return self._program.poll()

    def wait(self, timeout: float | None = None) -> int | None:
        """The exit status, or None if it still runs after `timeout` seconds."""
        with suppress(subprocess.TimeoutExpired):
            return self._program.wait(timeout)
        return None

    def stop(self) -> None:
        """End the program and all that it started, and wait until they are gone. Call it after a crash too."""
        if self._guard.returncode is None:
            self._guard.communicate(b"stop\n")
        self._program.kill()  # does nothing unless the guard itself was killed
        self._program.wait()

    def tail(self, lines: int = 20) -> str:
        """The end of what this program wrote."""
        with self.log.open("rb") as file:
            file.seek(max(self._start, self.log.stat().st_size - _TAIL_BYTES))
            written = file.read().decode(errors="replace").splitlines()
        return "\n".join([line for line in written if line.strip()][-lines:])

    def __enter__(self) -> "Process":
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()


def _family(session: int, known: set[psutil.Process]) -> set[psutil.Process]:
    """The living members of a session and their descendants, some of which (torchrun's) start sessions of their own."""
    family = {process for process in known if process.is_running()}
    parents = {}
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            parents[process] = process.ppid()
            if os.getsid(process.pid) == session:
                family.add(process)
    newest = set(family)
    while newest:
        pids = {process.pid for process in newest}
        newest = {process for process, parent in parents.items() if parent in pids} - family
        family |= newest
    return {process for process in family if _is_alive(process)}


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def _marked_session() -> int:
    """Find the program by its variable, if the parent was killed before it could send the program's number."""
    sleep(_LOOK_EVERY)  # the pipe closes a moment before the program has its variables
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.environ().get(_MARK) == str(os.getpid()) and os.getsid(process.pid) == process.pid:
                return process.pid
    return 0


def _guard(grace: float) -> None:
    orders = open(0, "rb", buffering=0)  # noqa: SIM115 (unbuffered, so that `select` sees all that is unread)
    parent = os.getppid()
    if not (session := int(orders.readline() or _marked_session())):
        return
    family = _family(session, set())
    # A fork of the parent can hold the pipe open after the parent has died.
    while family and not select.select([orders], [], [], _LOOK_EVERY)[0] and os.getppid() == parent:
        family = _family(session, family)
    for end in (psutil.Process.terminate, psutil.Process.kill):
        deadline = monotonic() + grace
        told: set[psutil.Process] = set()
        while (family := _family(session, family)) and (not told or monotonic() < deadline):
            for process in family - told:
                with suppress(psutil.Error):
                    end(process)
            told |= family
            sleep(0.05)


if __name__ == "__main__":
    _guard(float(sys.argv[1]))
