"""ms-swift's `--system`, as the games' `system_prompt`. ms-swift itself uses it only where a prompt has no rules."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from swift.utils import get_logger

from mindgames.core import Deal
from mindgames.core.files import read_json
from mindgames.datasets.rows import takes_system_prompt
from mindgames.policies.folders import CHECKPOINT_MARKER
from mindgames.swift.identify import SUPPLIED_SYSTEMS
from mindgames.swift.settings import ProcessSettings

IN_FORCE = "system_prompt"  # a key of a checkpoint's marker


def system_prompt(flag: str | None, deals: Sequence[Deal], args: Any, settings: ProcessSettings) -> str | None:
    """What every deal gets. ms-swift has already read a `.txt` file into `flag`."""
    if settings.scaffolds is not None:
        return settings.scaffolds.system_prompt
    if not flag or flag in SUPPLIED_SYSTEMS or not takes_system_prompt(deals):
        return None
    marker = Path(args.resume_from_checkpoint or "", CHECKPOINT_MARKER)
    if args.resume_from_checkpoint and marker.exists() and not read_json(marker).get(IN_FORCE):
        get_logger().warning("this run began without --system ahead of the games' rules, and goes on without it")
        return None
    return flag
