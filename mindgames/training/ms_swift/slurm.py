"""A batch script for a run. It saves before its time limit, and puts itself back in the queue."""

import os
import re
import shlex
import sys
from collections.abc import Sequence

from mindgames.runtime.layout import USUAL_GPUS
from mindgames.runtime.supervisor import Suspended
from mindgames.training.ms_swift.plan import Plan

_WARNING_SECONDS = 900  # for a step to end and its checkpoint to be written


def batch_script(run: Plan, source: str | None, options: Sequence[str], flags: Sequence[str]) -> str:
    """The words are those of `mindgames train`, apart from its folder and its machines."""
    layout, folder, gpus = run.layout, run.folder, len(run.layout.devices)
    where = ["--nodes", str(layout.nodes), "--gpus", layout.gpus, "--out", str(folder.path)]
    train = [sys.executable, "-m", "mindgames", "train", *filter(None, [source]), *options, *where]
    is_whole = layout.cpu or layout.nodes.count > 1 or gpus >= USUAL_GPUS
    asked = [
        "job-name=" + re.sub(r"[^\w.-]", "_", folder.path.name, flags=re.ASCII),
        f"nodes={layout.nodes.count}",
        "ntasks-per-node=1",
        *([] if layout.cpu else [f"gpus-per-node={gpus}"]),
        *(["exclusive", "mem=0"] if is_whole else ["cpus-per-gpu=8", "mem-per-gpu=64G"]),
        f"signal=B:USR1@{_WARNING_SECONDS}",
        "requeue",
        "open-mode=append",
    ]
    lines = [
        "#!/bin/bash",
        *(f"#SBATCH --{each}" for each in asked),
        "# Give sbatch the rest, as in: sbatch --time=12:00:00 --partition=NAME THIS_FILE",
        "",
        f"cd {shlex.quote(os.getcwd())} || exit",
        "",
        "# Shortly before the time limit, ask the trainer to save and stop.",
        f"save_and_stop() {{ touch {shlex.quote(str(folder.stop))}; }}",
        "trap save_and_stop USR1",
        "",
        "# With --wait, the other nodes end a minute after one has, even if they never met it.",
        f"srun --label --wait=60 --cpu-bind=none {shlex.join([*train, *(['--', *flags] if flags else [])])} &",
        "wait $! || wait $!  # the signal cuts the first short",
        "status=$?",
        "",
        f'if [ $status = {Suspended.status} ]; then scontrol requeue "$SLURM_JOB_ID"; fi',
        "exit $status",
    ]
    return "\n".join(lines)
