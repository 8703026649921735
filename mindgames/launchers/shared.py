"""What the launchers have in common."""

import json
import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

import psutil

from mindgames.core import InputError
from mindgames.core.files import write_whole
from mindgames.runtime.layout import device_list, installed_gpus
from mindgames.runtime.supervisor import Job, supervise
from mindgames.training.display import Follower
from mindgames.training.ms_swift import preflight
from mindgames.training.ms_swift.plan import Command
from mindgames.training.ms_swift.preflight import ModelFacts
from mindgames.training.recipe import Recipe
from mindgames.training.variables import Variables

CHECKOUT = Path(__file__).parents[2]
NCCL_VARIABLES = ("NCCL_P2P_DISABLE", "NCCL_IB_DISABLE")
LENGTH_VARIABLES = {"prompt": "MAX_LENGTH", "reply": "MAX_COMPLETION_LENGTH"}


def say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def is_dry_run(variables: Variables) -> bool:
    return bool(variables.flag("DRY_RUN"))


def gpus(variables: Variables) -> tuple[str, ...]:
    """None if CUDA_VISIBLE_DEVICES is empty, or if it is unset and MODEL is to run on a machine that has none."""
    if "CUDA_VISIBLE_DEVICES" in os.environ:
        devices = device_list(os.environ["CUDA_VISIBLE_DEVICES"])
    elif "MODEL" in variables.given and not is_dry_run(variables) and not installed_gpus():
        say("There is no GPU, so this runs on the CPU")
        return ()
    else:
        devices = device_list(variables.text("CUDA_VISIBLE_DEVICES"))
    if devices and not is_dry_run(variables):
        advice = "set it to GPUs that exist, or to nothing for the CPU"
        preflight.check_gpus(devices, f"CUDA_VISIBLE_DEVICES={','.join(devices)}", advice)
    return devices


def uses_hf(variables: Variables) -> bool:
    return variables.flag("USE_HF") is not False


def model_facts(recipe: Recipe, variables: Variables) -> ModelFacts:
    if not (uses_hf(variables) or Path(recipe.model).is_dir()):
        return ModelFacts()  # it comes from ModelScope
    revision = recipe.swift.get("model_revision")
    return preflight.model_facts(recipe.model, offline=is_dry_run(variables), revision=revision)


def passed_on(variables: Variables) -> dict[str, str]:
    """The variables that both sides must agree on."""
    nccl = {name: str(int(bool(variables.flag(name)))) for name in NCCL_VARIABLES if variables.text(name)}
    return nccl | {"USE_HF": str(int(uses_hf(variables)))}


def in_checkout(name: str) -> str:
    """A relative path that the working directory lacks is looked for in the checkout."""
    for path in (Path(name).expanduser(), CHECKOUT / name):
        if path.exists():
            return str(path.absolute())
    return name


def plugins(variables: Variables) -> list[str]:
    # Commands written for the old launchers name their plugin, whose work ours does.
    names = [name for name in variables.words("EXTERNAL_PLUGINS") if Path(name).name != "hanabi_gym_plugin.py"]
    return [in_checkout(name) for name in names]


def run_aloud(
    name: str,
    command: Command,
    log: Path,
    watch: Callable[[], object] = lambda: None,
    stall: float | None = None,
    other_stacks: Callable[[], str] = lambda: "",
) -> None:
    """Supervise one program, and show its log as it grows."""
    output = Follower(log, from_end=True)

    def echo() -> object:
        sys.stdout.buffer.write(output.read())
        sys.stdout.flush()
        return watch()

    say(str(command))
    supervise([Job(name, command.argv, log, command.variables)], echo, stall, other_stacks)


@dataclass(frozen=True)
class ServerNote:
    """What a rollout launcher leaves for a trainer on the same machine, so that a mismatch is refused at once."""

    pid: int
    model: str
    gpus: Sequence[str]
    nccl: dict[str, str]
    lora_rank: int | None
    context: int | None
    thinking: bool | None
    prompt_flags: dict[str, str] = field(default_factory=dict)

    @staticmethod
    def _path(port: int) -> Path:
        return Path(tempfile.gettempdir(), f"mindgames-{os.getuid()}-rollout-{port}.json")

    @classmethod
    def read(cls, port: int) -> "ServerNote | None":
        try:
            note = cls(**json.loads(cls._path(port).read_bytes()))
        except (OSError, ValueError, TypeError):
            return None
        return note if psutil.pid_exists(note.pid) else None

    @contextmanager
    def posted(self, port: int) -> Iterator[None]:
        if other := self.read(port):  # a server binds its port only after minutes of loading
            raise InputError(f"process {other.pid} is starting a server on port {port}; set PORT={port + 1}")
        write_whole(self._path(port), json.dumps(asdict(self)))
        try:
            yield
        finally:
            self._path(port).unlink(missing_ok=True)
