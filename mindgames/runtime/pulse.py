"""How a run's processes show their supervisor that work is finishing and, when it stops, where they stand.

They share the folder that `MINDGAMES_PULSE` names. Where it is unset, `beat` and `attend` do nothing.
"""

import faulthandler
import os
import signal
import time
from contextlib import suppress
from pathlib import Path

import psutil

VARIABLE = "MINDGAMES_PULSE"
_BEAT = "beat"
_ANSWER_SECONDS = 2.0
_FRAMES = 12
_IDLE = tuple(f'/{name}.py"' for name in ("threading", "queue", "selectors", "thread"))  # where helper threads sleep


def beat() -> None:
    """Note that a turn or a pass has finished."""
    if folder := os.environ.get(VARIABLE):
        with suppress(OSError):
            Path(folder, _BEAT).touch()


def last_beat(folder: Path) -> int:
    with suppress(OSError):
        return (folder / _BEAT).stat().st_mtime_ns
    return 0


def attend(name: str = "vLLM") -> None:
    """Let the supervisor ask for this process's stacks. vLLM calls this in each of its own, as a plugin."""
    if folder := os.environ.get(VARIABLE):
        with suppress(OSError):  # also when this process attends already
            file = Path(folder, f"{os.getpid()}.stack").open("x", buffering=1)  # noqa: SIM115 (faulthandler keeps it)
            file.write(f"{name}{f' rank {rank}' if (rank := os.environ.get('RANK')) else ''}\n")
            # The handler needs no interpreter lock, so it answers from inside a stuck collective too.
            faulthandler.register(signal.SIGURG, file)


def stacks(folder: Path) -> str:
    """Where each attending process is now. SIGURG does nothing to any other that has since got the same number."""
    asked = []
    for file in sorted(folder.glob("*.stack"), key=lambda file: int(file.stem)):
        with suppress(psutil.Error, OSError):
            process, start = psutil.Process(int(file.stem)), file.stat().st_size
            if process.create_time() > file.stat().st_mtime + _ANSWER_SECONDS:
                continue
            stopped = process.status() == psutil.STATUS_STOPPED
            if process.pid == os.getpid():  # the handler would read this thread's frames as they change, and may crash
                with file.open("a") as own:
                    faulthandler.dump_traceback(own)
            else:
                process.send_signal(signal.SIGURG)
            if stopped:
                process.resume()
            asked.append((file, start, ", which a signal had stopped" * stopped))
    time.sleep(_ANSWER_SECONDS if asked else 0)
    lines = []
    for file, start, state in asked:
        written = file.read_bytes()
        name = written.partition(b"\n")[0].decode()
        lines += [f"{name} (process {file.stem}{state}), innermost call first:"]
        lines += _busy_threads(written[start:].decode(errors="replace")) or ["  no answer"]
    return "\n".join(lines)


def _busy_threads(dump: str) -> list[str]:
    """faulthandler writes a heading and the frames of each thread, and the main thread last."""
    threads = [frames for block in dump.split("\n\n") if (frames := block.splitlines()[1 : _FRAMES + 1])]
    busy = [frames for frames in threads[:-1] if not any(place in frames[0] for place in _IDLE)]
    return [*sum(threads[-1:], []), *(line for frames in busy for line in ("  and in another thread:", *frames))]
