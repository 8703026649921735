"""What the plugin is told beside ms-swift's flags, by `MINDGAMES_*` variables."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, Field, TypeAdapter
from pydantic_core import to_jsonable_python
from pydantic_settings import SettingsConfigDict

from mindgames.core import Sampling
from mindgames.core.errors import stored
from mindgames.core.files import read_json
from mindgames.core.scaffolds import Scaffolds
from mindgames.policies.folders import CHECKPOINT_MARKER
from mindgames.rl.best import Validated
from mindgames.rl.schedule import Ancestor
from mindgames.rl.settings import TableSettings, TrainerSettings
from mindgames.runtime.environment import Variables, given

PREFIX = "MINDGAMES_"
OVERLAP = f"{PREFIX}OVERLAP"
CHECKPOINT_VERSION = 1
REFERENCE_FILE = "reference.safetensors"  # in a checkpoint, where the KL term's reference moves
STOP_FILE = "stop"  # in a run's folder, asks the trainer to save and stop after its step
MAX_ADAPTER_SLOTS = 16
# The keys of `trainer` that reach a trainer's process as ms-swift's flags of the same names.
AS_FLAGS = ("advantage_estimator", "scale_rewards", "dynamic_sample", "max_resample_times")


def read_best(checkpoint: Path) -> list[Validated]:
    """The best checkpoints up to this one, less any that someone has deleted."""
    with stored(marker := checkpoint / CHECKPOINT_MARKER):
        listed = TypeAdapter(list[Validated]).validate_python(read_json(marker).get("best", []))
    return [each for each in listed if checkpoint.with_name(f"checkpoint-{each.step}").is_dir()]


class PluginSettings(Variables, TrainerSettings, TableSettings):
    """The recipe's `trainer` and its table, and the files that stand for the rest of it."""

    model_config = SettingsConfigDict(env_prefix=PREFIX, case_sensitive=False)

    run_dir: Path | None = None  # where metrics and rollouts go; unset, ms-swift's output folder
    held_out: Path | None = None  # the deals of `eval_every`; unset, the dataset's games on new seeds
    held_out_sampling: Sampling = Sampling()  # replaces the keys of training's that it names
    validation: Path | None = None  # the deals that each checkpoint plays; unset, it plays none
    keep_best: int = Field(1, ge=0)  # how many checkpoints are kept for their scores on those
    scaffolds: Scaffolds | None = None  # its `system_prompt` goes to every row; unset, that of --system does
    shuffle: bool | None = None  # whether each lap of the dataset has a new order; unset, as --dataset_shuffle says
    ancestors: tuple[Ancestor, ...] = ()  # of a branch, oldest first
    first_level: int = Field(0, ge=0)  # of the curriculum
    adapter_slots: int = Field(1, ge=1, le=MAX_ADAPTER_SLOTS)  # adapters that vLLM holds on the GPU at once

    @classmethod
    def read(cls, **flags: Any) -> Self:
        switch = {name.upper(): value for name, value in given(os.environ).items()}.get(OVERLAP)
        return super().read(**flags | ({"overlap": switch} if switch else {}))


def plugin_variables(settings: Mapping[str, Any]) -> dict[str, str]:
    """The variables that give a process these `PluginSettings`, and that blank any others which it would inherit."""
    variables, inherited = {}, set(map(str.upper, os.environ))
    for key, field in PluginSettings.model_fields.items():
        name, value = PREFIX + key.upper(), settings.get(key, field.default)
        if value != field.default and key not in AS_FLAGS:
            plain = to_jsonable_python(
                value.model_dump(exclude_defaults=True) if isinstance(value, BaseModel) else value
            )
            variables[name] = plain if isinstance(plain, str) else json.dumps(plain)
        elif name in inherited:
            variables[name] = ""
    return variables | ({OVERLAP: ""} if OVERLAP in inherited else {})
