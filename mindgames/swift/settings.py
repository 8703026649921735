"""What a trainer's process is told beside ms-swift's flags, by variables."""

import json
import os
from pathlib import Path

from pydantic import Field, TypeAdapter

from mindgames.core import Sampling
from mindgames.core.errors import stored
from mindgames.core.files import read_json
from mindgames.core.scaffolds import Scaffolds
from mindgames.policies.folders import CHECKPOINT_MARKER
from mindgames.rl.best import Validated
from mindgames.rl.settings import PREFIX, TableSettings, TrainerSettings, TrainerVariables

CHECKPOINT_VERSION = 1
REFERENCE_FILE = "reference.safetensors"  # in a checkpoint, where the KL term's reference moves
MAX_ADAPTER_SLOTS = 16


def read_best(checkpoint: Path) -> list[Validated]:
    """The best checkpoints up to this one, less any that someone has deleted."""
    with stored(marker := checkpoint / CHECKPOINT_MARKER):
        listed = TypeAdapter(list[Validated]).validate_python(read_json(marker).get("best", []))
    return [each for each in listed if checkpoint.with_name(f"checkpoint-{each.step}").is_dir()]


class ProcessSettings(TrainerSettings, TableSettings):
    """The recipe's `trainer`, and what the learner needs from the rest of it."""

    held_out: Path | None = None  # the deals of `eval_every`; unset, the dataset's games on new seeds
    held_out_sampling: Sampling = Sampling()  # replaces the keys of training's that it names
    validation: Path | None = None  # the deals that each checkpoint plays; unset, it plays none
    keep_best: int = Field(1, ge=0)  # how many checkpoints are kept for their scores on those
    scaffolds: Scaffolds | None = None  # its `system_prompt` goes to every row; unset, that of --system does
    shuffle: bool | None = None  # whether each lap of the dataset has a new order; unset, as --dataset_shuffle says
    adapter_slots: int = Field(1, ge=1, le=MAX_ADAPTER_SLOTS)  # adapters that vLLM holds on the GPU at once

    def environment(self) -> dict[str, str]:
        """A default is spelt out only where the process would inherit another value."""
        inherited = {key for key in type(self).model_fields if PREFIX + key.upper() in map(str.upper, os.environ)}
        values = dict.fromkeys(inherited) | self.model_dump(mode="json", include=inherited)
        values |= self.model_dump(mode="json", exclude_defaults=True)
        return {
            PREFIX + key.upper(): json.dumps(value) if not isinstance(value, str | None) else value or ""
            for key, value in values.items()
        }


class ProcessVariables(TrainerVariables, ProcessSettings):
    pass
