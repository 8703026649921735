"""Weights & Biases, kept at arm's length: the client runs in a process of its own, which training never waits for."""

import json
import os
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import Self
from urllib.parse import urlsplit

import psutil

from mindgames.core.errors import InputError
from mindgames.policies.adapters import is_adapter
from mindgames.policies.folders import MODEL_FOLDER
from mindgames.publishing.wandb_run import check_project, check_variables, check_with_client
from mindgames.runs.sections import Wandb

LOG_FILE = "logs/wandb.log"
CHECK_SECONDS = 45.0
ABORT_SECONDS = 10.0
FINISH_SECONDS = 180.0
_SLOWEST_UPLOAD = 2_000_000  # bytes a second; an artifact extends the deadline by its size at this rate
_SAME_MODE = {"dryrun": "offline", "run": "online", "shared": "online"}
_CLIENT = (sys.executable, "-m", "mindgames.publishing.wandb_client")


def artifact_name(given: str | None, run: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]", "-", given or f"{run}-ckpt")[:128]


def describe_wandb(wandb: Wandb, folder: Path) -> str:
    """Check the names, and word where the run will be logged. Needs neither the network nor the client."""
    if not wandb.project:
        return "off"
    variables = _checked_environment(wandb)
    if (mode := _mode(variables)) == "disabled":
        return "disabled by WANDB_MODE"
    project = "/".join(filter(None, [variables.get("WANDB_ENTITY"), wandb.project]))
    run = variables.get("WANDB_NAME", folder.resolve().name)
    host = urlsplit(variables.get("WANDB_BASE_URL", "")).hostname
    text = f"project {project}, run {run}, {mode}" + (f", server {host}" if host else "")
    if not wandb.artifact:
        return f"{text}; no artifact"
    aliases = ", ".join(dict.fromkeys([*wandb.artifact_aliases, "latest"]))  # the client always adds this one
    return f"{text}; artifact {artifact_name(wandb.artifact_name, run)} ({aliases})"


def check_wandb(wandb: Wandb) -> str | None:
    """Refuse a bad name or key. An outage is no reason not to train, so it gives only a warning."""
    variables = _checked_environment(wandb)
    check_with_client(variables)
    if _mode(variables) != "online":
        return None
    process = subprocess.Popen([*_CLIENT, "check"], stdout=PIPE, stderr=DEVNULL, env=variables, text=True)
    try:
        verdict = process.communicate(timeout=CHECK_SECONDS)[0].strip()
    except subprocess.TimeoutExpired:
        verdict = "unreachable"
    finally:
        _kill(process)
    if verdict in ("missing", "rejected"):
        cause = "W&B needs a key" if verdict == "missing" else "W&B rejected the key"
        raise InputError(f"{cause}: set WANDB_API_KEY, run `wandb login`, or set WANDB_MODE=offline")
    return None if verdict == "accepted" else "W&B did not answer; training goes on, and is logged there once it does"


class Tracker:
    """Follows a training folder and logs it to one W&B run, the same one each time. No method raises."""

    def __init__(self, folder: Path, wandb: Wandb) -> None:
        self.folder, self._wandb = folder.resolve(), wandb
        self._variables = {"WANDB_NAME": self.folder.name} | _environment(wandb)
        self._process: subprocess.Popen[str] | None = None

    def __enter__(self) -> Self:
        log = self.folder / LOG_FILE
        with suppress(OSError):  # `finish` reports a client that never started
            log.parent.mkdir(parents=True, exist_ok=True)
            with log.open("ab") as output:
                self._process = subprocess.Popen(
                    [*_CLIENT, "follow", str(self.folder), str(os.getpid())],
                    stdin=PIPE,  # closes when we die, however we die, and the client then ends the run
                    stdout=output,
                    stderr=output,
                    env=self._variables,
                    text=True,
                    start_new_session=True,  # Ctrl-C is for the supervisor, which then closes the run in good order
                )
        return self

    def finish(self, pushed_to: str | None = None) -> str | None:
        """End the run as a success. Returns a warning if W&B may lack some of it.

        A whole model that has been `pushed_to` the Hub needs no second copy, so the artifact only says where it is.
        """
        seconds, has_weights = FINISH_SECONDS, not pushed_to or is_adapter(self.folder / MODEL_FOLDER)
        if self._wandb.artifact and has_weights:
            with suppress(OSError):
                seconds += sum(file.stat().st_size for file in self.folder.glob("model/*")) / _SLOWEST_UPLOAD
        order = {"settings": self._wandb.model_dump(), "has_weights": has_weights, "pushed_to": pushed_to}
        if self._end(json.dumps(order) + "\n", seconds):
            return None
        return f"W&B may lack part of this run, though the training folder has all of it; see {self.folder / LOG_FILE}"

    def __exit__(self, *_: object) -> None:
        self._end("", ABORT_SECONDS)

    def _end(self, order: str, seconds: float) -> bool:
        process, self._process = self._process, None
        if process is None:
            return False
        try:
            with suppress(subprocess.TimeoutExpired, OSError):
                process.communicate(order, timeout=seconds)
        finally:
            _kill(process)
        return process.returncode == 0


def _checked_environment(wandb: Wandb) -> dict[str, str]:
    from_variable = wandb.project == os.environ.get("WANDB_PROJECT")
    check_project(wandb.project or "", "WANDB_PROJECT" if from_variable else "wandb.project")
    variables = _environment(wandb)
    check_variables(variables)
    if wandb.artifact and _mode(variables) != "disabled":
        for alias in wandb.artifact_aliases:
            if set(alias) & set("/:"):
                raise InputError(f"wandb.artifact_aliases: {alias[:80]!r} has / or :, which W&B refuses in an alias")
    return variables


def _mode(variables: dict[str, str]) -> str:
    mode = variables.get("WANDB_MODE", "online")
    return _SAME_MODE.get(mode, mode)


def _environment(wandb: Wandb) -> dict[str, str]:
    """Launchers export empty variables for unset ones, which the client would take as values."""
    variables = {key: value for key, value in os.environ.items() if value or not key.startswith("WANDB_")}
    if "WANDB_MODE" in variables:
        variables["WANDB_MODE"] = variables["WANDB_MODE"].strip().lower()
    given = {"WANDB_NAME": wandb.name, "WANDB_PROJECT": wandb.project, "WANDB_ENTITY": wandb.entity}
    return variables | {key: value for key, value in given.items() if value}


def _kill(process: "subprocess.Popen[str]") -> None:
    if process.poll() is None:
        with suppress(psutil.Error):
            for service in psutil.Process(process.pid).children(recursive=True):  # it leaves the process group
                service.kill()
        process.kill()
    process.wait()
