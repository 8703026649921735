"""Runs the real commands as a user would, and watches their processes."""

import json
import os
import re
import shlex
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

CHECKOUT = Path(__file__).parents[2]
PLUGINS = Path(__file__).with_name("plugins")
MINDGAMES = [sys.executable, "-m", "mindgames"]
PATIENCE = 1500  # seconds; a busy machine is many times slower than a quiet one
_KEPT = ("PATH", "HOME", "LANG", "TMPDIR", "PYTHONPATH", "PYTHONDONTWRITEBYTECODE")


def script(name):
    return ["bash", str(next(CHECKOUT.glob(f"tools/*/{name}")))]


class Running:
    """A command with only the given variables, and nothing that it started left when the block ends."""

    def __init__(self, argv, folder, **variables):
        folder.mkdir(parents=True, exist_ok=True)
        self.log = folder / f"output-{time.monotonic_ns()}.txt"
        usual = {"PYTHON": sys.executable, "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", "HF_HUB_OFFLINE": "1"}
        kept = {name: os.environ[name] for name in _KEPT if name in os.environ}
        environment = kept | usual | {name: str(value) for name, value in variables.items()}
        with self.log.open("wb") as file:
            self.process = psutil.Popen(
                list(map(str, argv)), cwd=folder, env=environment, stdin=subprocess.DEVNULL, stdout=file, stderr=file
            )
        self.family = set()

    @property
    def output(self):
        return self.log.read_text(errors="replace")

    def until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not (found := condition()):
            assert self.process.poll() is None, self.output[-6000:]
            assert time.monotonic() < deadline, self.output[-6000:]
            time.sleep(0.2)
        self.family |= set(self.process.children(recursive=True))
        return found

    def child(self, program):
        """The process of `swift PROGRAM`, once it is there."""

        def find():
            for child in self.process.children():
                with suppress(psutil.Error):
                    if child.cmdline()[2:4] == ["mindgames.swift", program]:
                        return child
            return None

        return self.until(find)

    def finish(self, status=0, within=PATIENCE):
        assert self.process.wait(within) == status, self.output[-6000:]
        return self.output

    def survivors(self, within=0):
        deadline = time.monotonic() + within
        while (alive := [each for each in self.family if _is_alive(each)]) and time.monotonic() < deadline:
            time.sleep(0.1)
        return alive

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process.poll() is None:
            self.process.terminate()
            self.process.wait(60)


def run(argv, folder, status=0, **variables):
    with Running(argv, folder, **variables) as running:
        return running.finish(status)


def metrics(folder):
    file = folder / "metrics.jsonl"
    return [json.loads(line) for line in file.read_text().split("\n")[:-1]] if file.exists() else []


def card_command(card):
    """The one that a model's card gives."""
    program, *words = shlex.split(re.search(r"(?m)^`{3,}sh\n(.*)$", card)[1])
    assert program == "mindgames"
    return [*MINDGAMES, *words]


def _is_alive(process):
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def show_eight_gpus(mebibytes):
    """By the `nvidia-smi` of the fixture `machine`."""
    sizes = "".join(f"{index}, {mebibytes}\\n" for index in range(8))
    Path("bin/nvidia-smi").write_text(
        f'#!/bin/sh\ncase "$1" in *memory*) printf "{sizes}";; *) echo 0 1 2 3 4 5 6 7;; esac'
    )
    Path("bin/nvidia-smi").chmod(0o755)
