"""What the launchers that train and serve have in common."""

import os
import sys
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field, PositiveInt

from mindgames.runtime.environment import Listed, Variables, given
from mindgames.runtime.layout import device_list, installed_gpus
from mindgames.training.ms_swift import preflight

CHECKOUT = Path(__file__).parents[2]


def say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def in_checkout(name: str) -> str:
    """A relative path that the working directory lacks is looked for in the checkout."""
    for path in (Path(name).expanduser(), CHECKOUT / name):
        if path.exists():
            return str(path.absolute())
    return name


def _found(names: list[str]) -> list[str]:
    return list(map(in_checkout, names))


def _plugins(names: list[str]) -> list[str]:
    # Commands written for the old launchers name their plugin, whose work ours does.
    return _found([name for name in names if Path(name).name != "hanabi_gym_plugin.py"])


# The variables that several launchers read. A launcher declares only those that it honours.
Context = Annotated[PositiveInt | None, Field(description="vLLM's context. Unset, a server takes the model's own")]
Datasets = Annotated[
    Listed[str], AfterValidator(_found), Field(description="The keys `dataset` and `further_datasets`")
]
OutputDir = Annotated[Path | None, Field(description="The training folder")]
Plugins = Annotated[Listed[str], AfterValidator(_plugins), Field(description="Plugins to load after that of mindgames")]
Rewards = Annotated[Listed[str], Field(description="Rewards that are added to the game's")]
UseHf = Annotated[bool, Field(description="`false` downloads from ModelScope. Evaluations then need a local `MODEL`")]


class LauncherVariables(Variables):
    """A launcher's own variables. Those that are just another name for a recipe's key are in `runs/names.py`."""

    DRY_RUN: bool = Field(False, description="Print the commands and start nothing")

    def gpus(self, default: str) -> tuple[str, ...]:
        """The GPUs to use: none if CUDA_VISIBLE_DEVICES is empty, or if MODEL is set on a machine that has none."""
        names_a_model = "MODEL" in given(os.environ)
        if "CUDA_VISIBLE_DEVICES" not in os.environ and names_a_model and not self.DRY_RUN and not installed_gpus():
            say("There is no GPU, so this runs on the CPU")
            return ()
        devices = device_list(os.environ.setdefault("CUDA_VISIBLE_DEVICES", default))
        if devices and not self.DRY_RUN:
            advice = "set it to GPUs that exist, or to nothing for the CPU"
            preflight.check_gpus(devices, f"CUDA_VISIBLE_DEVICES={','.join(devices)}", advice)
        return devices

    def flags(self, *names: str) -> dict[str, object]:
        """The named variables that are set, as ms-swift's flags of the same names."""
        values = dict(self)
        values["USE_HF"] = "false" if values.get("USE_HF") is False else None  # a flag is needed only to turn it off
        return {name.lower(): values[name] for name in names if values[name]}
