"""Runs programs together, and ends them all when one dies, when they stall, or when told to."""

import os
import re
import signal
import sys
import sysconfig
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic

from mindgames.core.errors import MindgamesError
from mindgames.core.files import full_disk, writing
from mindgames.core.signals import as_interrupt
from mindgames.runtime import pulse
from mindgames.runtime.processes import Process

GRACE_SECONDS = 5.0  # between SIGTERM and SIGKILL
_LOOK_EVERY = 0.25
_SHOWN_LINES = 12
_RANK = r"(?:\[rank\d+\]: )?"
_OUR_CAUSE = re.compile(rf"{_RANK}mindgames: (.*)")
_EXCEPTION = re.compile(r"(?:^|[\])]:? )[\w.]*(?:Error|Exception)(?:: |$)")
_KILLED_RANK = re.compile(r"failed \(exitcode: (-\d+)\) local_rank: (\d+)")  # torchrun's words


class RunFailed(MindgamesError):
    """A program died or stalled. All of the run's processes have ended."""

    child: "Child | None" = None  # the one that died


class Suspended(MindgamesError):
    """The run was asked to save and stop, and has."""

    status = os.EX_TEMPFAIL


@dataclass(frozen=True)
class Child:
    name: str
    argv: Sequence[str]
    log: Path
    variables: Mapping[str, str] = field(default_factory=dict)


def supervise(
    children: Sequence[Child],
    watch: Callable[[], object] = lambda: None,
    stall_minutes: float | None = None,
    other_stacks: Callable[[], str] = lambda: "",
    *,
    aloud: bool = False,
) -> None:
    """Run until the last child succeeds; those before it serve that one and must stay up.

    `watch` is called a few times a second. The run has stalled when, for `stall_minutes`, its answer stays the same
    and no child finishes a turn or a pass. `other_stacks` adds processes that run elsewhere to the report of that.
    `aloud` shows the last child's log as it grows.
    """
    # A scheduler's SIGTERM ends the run as Ctrl-C does.
    with as_interrupt(signal.SIGTERM), ExitStack() as stack:
        beats = Path(stack.enter_context(TemporaryDirectory(prefix="mindgames-")))
        if aloud:
            watch = _echoing(watch, children[-1].log, stack)
        running = [(child, stack.enter_context(_start(child, beats))) for child in children]
        main = running[-1][1]
        seen, since = (watch(), 0), monotonic()
        while main.wait(_LOOK_EVERY) != 0:
            # A dead server soon takes the trainer with it, so the server is asked first.
            for child, process in running:
                if (status := process.poll()) is not None and (process, status) != (main, 0):
                    watch()
                    # With no room left, a program cannot even log why it died.
                    causes = [full_disk(child.log.parent), _report(child, process, _ending(status))]
                    failure = RunFailed("\n".join(filter(None, causes)))
                    failure.child = child
                    raise failure
            if (now := (watch(), pulse.last_beat(beats))) != seen:
                seen, since = now, monotonic()
            elif stall_minutes and monotonic() - since > stall_minutes * 60:
                stalled = (
                    f"nothing moved for {stall_minutes:g} minutes: no turn and no pass finished"
                    " (raise stall_minutes if one of those, or the start, takes longer)"
                )
                logs = [_report(*each, "was stopped") for each in running]
                raise RunFailed("\n".join(filter(None, [stalled, other_stacks(), pulse.stacks(beats), *logs])))
        watch()


def _echoing(watch: Callable[[], object], log: Path, stack: ExitStack) -> Callable[[], object]:
    with writing(log):
        log.parent.mkdir(parents=True, exist_ok=True)
        output = stack.enter_context(log.open("a+b"))

    def echo() -> object:
        sys.stdout.buffer.write(output.read())
        sys.stdout.flush()
        return watch()

    return echo


def _start(child: Child, beats: Path) -> Process:
    # vLLM and DeepSpeed look for `ninja` on PATH, which lacks this environment unless it was activated.
    path = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    variables = {"PATH": path, pulse.VARIABLE: str(beats), **child.variables}
    with writing(child.log):
        return Process(child.argv, child.log, env=variables, grace=GRACE_SECONDS)


def _ending(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    hint = ", which is also what running out of memory does" if -status == signal.SIGKILL else ""
    return f"was killed by signal {-status} ({signal.strsignal(-status)}){hint}"


def _report(child: Child, process: Process, ending: str) -> str:
    lines = process.tail(500).splitlines()
    if causes := [found[1] for line in lines if (found := _OUR_CAUSE.match(line))]:
        return f"{causes[0]}\n(the {child.name} {ending}; its log is {child.log})"
    for number, line in enumerate(lines):
        if killed := _KILLED_RANK.search(line):
            ending, lines = f"lost its rank {killed[2]}, which {_ending(int(killed[1]))}", lines[:number]
            break
    # torchrun and vLLM's front end follow the error that matters with long reports of their own.
    first = next((n for n, line in enumerate(lines) if _EXCEPTION.search(line)), None)
    shown = (lines[: first + 1] if first is not None and (process.poll() or 0) > 0 else lines)[-_SHOWN_LINES:]
    return "\n".join([f"the {child.name} {ending}; from {child.log}:", *(f"  {line[:400]}" for line in shown)])
