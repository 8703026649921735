"""The learner's past selves, as folders under `pool/` beside the checkpoints."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from swift.utils import get_logger

from mindgames.core import Seat
from mindgames.core.files import read_json, write_whole, writing
from mindgames.policies.adapters import ADAPTER_CONFIG, BASE_KEY

POOL_FOLDER = "pool"

logger = get_logger()


class Snapshots:
    """Every rank makes each call. A snapshot is listed in a checkpoint only once it is whole."""

    def __init__(self, trainer: Any) -> None:
        self._trainer, self._folder = trainer, Path(trainer.args.output_dir, POOL_FOLDER).absolute()
        self._checkpointed: set[str] = set()  # those that a resumed run would begin with

    def take(self, step: int) -> str:
        """The policy that plays the weights as they are now."""
        trainer, folder = self._trainer, self._folder / f"step-{step}"
        with writing(folder):
            trainer.save_model(str(folder))
            self._name_base(folder)
        trainer.accelerator.wait_for_everyone()
        return f"hf:{folder}"

    def prune(self, kept: Mapping[int, str], *, checkpointed: bool = False) -> None:
        if checkpointed:
            self._checkpointed = set(kept.values())
        for folder in self._folder.glob("step-*") if self._trainer.args.should_save else ():
            if f"hf:{folder}" not in {*kept.values(), *self._checkpointed}:
                shutil.rmtree(folder, ignore_errors=True)

    def restore(self, listed: Mapping[int, str], checkpoint: Path) -> dict[int, str]:
        """Those beside the checkpoint come first, since the run's folder may have been copied or moved."""
        found = {}
        for step, policy in listed.items():
            places = checkpoint.absolute().parent / POOL_FOLDER / f"step-{step}", Path(Seat(policy).name)
            if folder := next(filter(Path.is_dir, places), None):
                self._name_base(folder)
                found[step] = f"hf:{folder}"
            else:
                logger.warning(f"{places[0]} is gone, so the pool goes on without the model of step {step}")
        self._checkpointed = set(found.values())
        self._trainer.accelerator.wait_for_everyone()
        return found

    def _name_base(self, folder: Path) -> None:
        """After a move, PEFT would still name the model's old place."""
        file, base = folder / ADAPTER_CONFIG, self._trainer.model.model_info.model_dir
        if self._trainer.args.should_save and file.is_file() and (config := read_json(file)).get(BASE_KEY) != base:
            write_whole(file, json.dumps(config | {BASE_KEY: base}, indent=2))
