"""The one way that a W&B run is opened."""

import os
from pathlib import Path
from typing import Any

from mindgames.core.errors import require

DEFAULT_PROJECT = "mindgames"


def start_run(folder: Path, job: str, **arguments: Any) -> Any:
    """Open a run whose files live under `folder`. The `WANDB_*` variables choose its mode, project, entity and name."""
    require("wandb", "train")
    import wandb

    # Nothing of the machine goes up by itself: not the console, the command line, the code or the git remote.
    settings = wandb.Settings(
        console="off", save_code=False, disable_git=True, x_disable_meta=True, x_save_requirements=False
    )
    project = os.environ.get("WANDB_PROJECT") or DEFAULT_PROJECT
    return wandb.init(dir=folder, job_type=job, project=project, settings=settings, **arguments)
