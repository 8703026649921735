"""The processes in which math-verify runs. Its own time limit needs the main thread and takes over SIGALRM.

They are plain subprocesses: `multiprocessing` would import the caller's program again, and refuses a daemon children.
"""

import atexit
import json
import os
import queue
import select
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO

from mindgames.core import PolicyError

MAX_WORKERS = max(2, min(os.cpu_count() or 1, 8))
_PROGRAM = Path(__file__).with_name("verifier.py")
_WALL_SECONDS = 600  # only ends a worker that is frozen; the limit that answers meet is on CPU time


class _Broken(Exception):
    """A worker failed, which says nothing about the answer."""


class _Worker:
    def __init__(self) -> None:
        with ExitStack() as stack:
            self._errors = stack.enter_context(tempfile.TemporaryFile())
            # Nothing is ever written to this pipe. The system closes it when we die, and that ends the worker.
            theirs, ours = os.pipe()
            self._lifeline = stack.enter_context(open(ours, "wb", buffering=0))
            with open(theirs, "rb"):
                self._process = stack.enter_context(_start(theirs, self._errors))
            stack.callback(self._process.kill)
            self.close = stack.pop_all().close

    def ask(self, gold: str, answer: str, seconds: float) -> bool | None:
        assert self._process.stdin and self._process.stdout
        self._process.stdin.write(json.dumps([gold, answer, seconds]).encode() + b"\n")
        waiting = select.poll()
        waiting.register(self._process.stdout, select.POLLIN)
        if not waiting.poll(_WALL_SECONDS * 1000):
            raise _Broken(f"it gave no sign for {_WALL_SECONDS} s")
        if (verdict := self._process.stdout.read(1)) in (b"0", b"1"):
            return verdict == b"1"
        if verdict:
            raise _Broken("something in it wrote to the standard output")
        if self._process.wait() == -signal.SIGPROF:
            return None
        self._errors.seek(0)
        last_line = self._errors.read().decode(errors="replace").strip().rpartition("\n")[2]
        raise _Broken(f"it ended with status {self._process.returncode}. {last_line[:300]}".strip())

    def disown(self) -> None:
        """Close a fork's copies of the pipes, which would keep the worker alive after its parent."""
        for pipe in (self._lifeline, self._process.stdin, self._process.stdout):
            assert pipe
            pipe.close()


def _start(lifeline: int, errors: IO[bytes]) -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        [sys.executable, "-P", str(_PROGRAM), str(lifeline)],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=errors,
        pass_fds=[lifeline],
        env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "PYTHONHASHSEED": "0"},
        start_new_session=True,  # Ctrl-C is for the caller, which may want the verdicts that are under way
    )


class _Pool:
    def __init__(self) -> None:
        self._room = threading.Semaphore(MAX_WORKERS)
        self._idle: queue.LifoQueue[_Worker] = queue.LifoQueue()
        self._all: set[_Worker] = set()

    def verify(self, gold: str, answer: str, seconds: float) -> bool | None:
        with self._room:
            try:
                return self._ask(self._idle.get_nowait(), gold, answer, seconds)
            except (queue.Empty, _Broken, OSError):  # one that lay idle may have been killed from outside
                pass
            try:
                return self._ask(_Worker(), gold, answer, seconds)
            except (_Broken, OSError) as error:
                raise PolicyError(f"the process that runs math-verify failed: {error}") from None

    def _ask(self, worker: _Worker, gold: str, answer: str, seconds: float) -> bool | None:
        self._all.add(worker)
        verdict = None
        try:
            verdict = worker.ask(gold, answer, seconds)
        finally:
            if verdict is None:
                self._all.discard(worker)
                worker.close()
            else:
                self._idle.put(worker)
        return verdict

    def close(self) -> None:
        with suppress(queue.Empty):
            while True:
                self._all.discard(worker := self._idle.get_nowait())
                worker.close()

    def start_afresh(self) -> None:
        for worker in self._all:
            worker.disown()
        _Pool.__init__(self)


_POOL = _Pool()
atexit.register(_POOL.close)
os.register_at_fork(after_in_child=_POOL.start_afresh)


def verify(gold: str, answer: str, seconds: float) -> bool | None:
    """math-verify's verdict on two pieces of LaTeX, or None if it needs more CPU time. Blocks without the GIL."""
    return _POOL.verify(gold, answer, seconds)
