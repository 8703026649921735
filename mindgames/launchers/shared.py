"""What the launchers that train and serve have in common."""

import os
import sys
from pathlib import Path

from pydantic import PositiveInt

from mindgames.runtime.environment import Listed, Variables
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


class LauncherVariables(Variables):
    """Those that are not just another name for a recipe's key."""

    DRY_RUN: bool = False
    MODEL: str = ""
    USE_HF: bool = True
    DATASET: Listed[str] = []
    OUTPUT_DIR: Path | None = None
    EXTERNAL_PLUGINS: Listed[str] = []
    REWARD_FUNCS: Listed[str] = []
    VLLM_MAX_MODEL_LEN: PositiveInt | None = None

    def gpus(self, default: str) -> tuple[str, ...]:
        """None if CUDA_VISIBLE_DEVICES is empty, or if it is unset and MODEL is to run on a machine that has none."""
        if "CUDA_VISIBLE_DEVICES" not in os.environ and self.MODEL and not self.DRY_RUN and not installed_gpus():
            say("There is no GPU, so this runs on the CPU")
            return ()
        devices = device_list(os.environ.setdefault("CUDA_VISIBLE_DEVICES", default))
        if devices and not self.DRY_RUN:
            advice = "set it to GPUs that exist, or to nothing for the CPU"
            preflight.check_gpus(devices, f"CUDA_VISIBLE_DEVICES={','.join(devices)}", advice)
        return devices

    @property
    def plugins(self) -> list[str]:
        # Commands written for the old launchers name their plugin, whose work ours does.
        return [in_checkout(name) for name in self.EXTERNAL_PLUGINS if Path(name).name != "hanabi_gym_plugin.py"]

    def flags(self, *names: str) -> dict[str, object]:
        """Those of these variables that are set, as ms-swift's flags of the same names."""
        values = dict(self) | {"EXTERNAL_PLUGINS": self.plugins, "USE_HF": None if self.USE_HF else "false"}
        return {name.lower(): values[name] for name in names if values[name]}
