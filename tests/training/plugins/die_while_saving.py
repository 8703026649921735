"""Kills the trainer at the step in DIE_AT_STEP, with the weights written and the optimiser's file cut short."""

import os
import signal
from pathlib import Path

from transformers import Trainer

save = Trainer._save_optimizer_and_scheduler


def save_or_die(self, folder):
    save(self, folder)
    if str(self.state.global_step) == os.environ.get("DIE_AT_STEP"):
        os.truncate(Path(folder, "optimizer.pt"), 100)
        os.kill(os.getpid(), signal.SIGKILL)


Trainer._save_optimizer_and_scheduler = save_or_die
