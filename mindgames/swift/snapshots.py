"""The learner's past selves, as folders under `pool/` beside the checkpoints."""

import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from swift.utils import get_logger

from mindgames.core import InputError, Seat
from mindgames.core.files import read_json, sync_all, writing
from mindgames.policies.adapters import name_base
from mindgames.policies.folders import CHECKPOINT_MARKER, marked_checkpoints, step_of

POOL_FOLDER = "pool"
_FALLBACKS = 2  # the last checkpoint, and the one before

logger = get_logger()


class Snapshots:
    """Every rank makes each call. A snapshot is listed in a checkpoint only once it is whole."""

    def __init__(self, trainer: Any) -> None:
        self._trainer, self._folder = trainer, Path(trainer.args.output_dir, POOL_FOLDER).absolute()

    def take(self, step: int) -> str:
        """Save the weights as they are now, and return the policy that plays them."""
        trainer, folder = self._trainer, self._folder / f"step-{step}"
        with writing(folder):
            trainer.save_model(str(folder))
            self._name_base(folder)
            if trainer.args.should_save:
                sync_all(folder)
        trainer.accelerator.wait_for_everyone()
        return f"hf:{folder}"

    def prune(self, kept: Mapping[int, str]) -> None:
        """Remove the snapshots that neither the pool has now, nor a checkpoint that a run may fall back to."""
        if not self._trainer.args.should_save:
            return
        steps = {str(step) for step in kept}
        saved = marked_checkpoints(self._folder.parent)
        for checkpoint in [each for each in saved if step_of(each) <= self._trainer.state.global_step][-_FALLBACKS:]:
            with suppress(InputError):  # nothing resumes from a damaged one
                steps |= read_json(checkpoint / CHECKPOINT_MARKER).get("pool", {}).get("snapshots", {}).keys()
        for folder in self._folder.glob("step-*"):
            if folder.name.removeprefix("step-") not in steps:
                shutil.rmtree(folder, ignore_errors=True)

    def restore(self, listed: Mapping[int, str], checkpoint: Path) -> dict[int, str]:
        """Find the snapshots again: beside the checkpoint first, since the folder may have been copied or moved."""
        found = {}
        for step, policy in listed.items():
            places = checkpoint.absolute().parent / POOL_FOLDER / f"step-{step}", Path(Seat(policy).name)
            if folder := next(filter(Path.is_dir, places), None):
                self._name_base(folder)
                found[step] = f"hf:{folder}"
            else:
                logger.warning(f"{places[0]} is gone, so the pool goes on without the model of step {step}")
        self._trainer.accelerator.wait_for_everyone()
        return found

    def _name_base(self, folder: Path) -> None:
        if self._trainer.args.should_save:
            name_base(folder, self._trainer.model.model_info.model_dir)
