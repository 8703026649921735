"""Real ms-swift runs at a tiny size, in this process or in their own."""

import gc
import json
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

from mindgames.core import Deal
from mindgames.datasets.rows import row_from_deal
from mindgames.runtime.ports import free_port
from mindgames.swift.flags import CPU_ENVIRONMENT, PLUGIN, arguments, command, trainer_flags
from mindgames.swift.settings import plugin_variables

TETRIS = Deal("tetris", None, {"dim_board": [4, 4], "box_type": 2, "style": "terse"})
HANABI = Deal("hanabi", None, {"variant": "mini", "style": "terse"})
CONTEXT = 256
MODEL_FLAGS = {"model_type": "llama", "template": "chatml", "use_hf": True}
AS_ON_A_GPU = {
    **dict.fromkeys(("model_type", "template", "torch_dtype", "gradient_checkpointing")),  # as ms-swift chooses them
    "enable_thinking": False,
}
PLAIN_SGD = {"optim": "sgd", "learning_rate": 1.0, "max_grad_norm": 0, "weight_decay": 0}


def in_matrix(*cases):
    """Cases of a test that run only with `-m matrix`."""
    return [pytest.param(case, marks=pytest.mark.matrix) for case in cases]


def flags_for(model, folder, rows, mode="transformers", **flags):
    folder.mkdir(parents=True, exist_ok=True)
    lines = [json.dumps(row_from_deal(row) if isinstance(row, Deal) else row) for row in rows]
    (folder / "rows.jsonl").write_text("\n".join(lines))
    usual = {
        "model": model,
        "dataset": folder / "rows.jsonl",
        "output_dir": folder,
        "add_version": False,
        "report_to": "none",
        "tuner_type": "full",
        "num_generations": 4,
        "generation_batch_size": 16,
        "max_completion_length": 8,
        "temperature": 1.5,
        "beta": 0,
        "max_steps": 1,
        "learning_rate": 1e-3,
        "lr_scheduler_type": "constant",
        "dataloader_num_workers": 0,
        "gradient_checkpointing": True,
    }
    return trainer_flags(mode, cpu=True) | MODEL_FLAGS | usual | flags


def build(flags, **settings):
    """The trainer that `swift rlhf` would make of these flags, before it trains."""
    from swift.pipelines.train.rlhf import SwiftRLHF

    class Unstarted(SwiftRLHF):
        def train(self, trainer):
            return trainer

    gc.freeze()  # each trainer collects garbage as it starts, which takes a second among so many modules
    variables = plugin_variables(settings) if settings else {}
    variables["MASTER_PORT"] = str(free_port())  # another worker may hold the default
    # `datasets.map` leaves a plain copy in the place of `os.environ`, which would carry these into later tests.
    with (
        mock.patch.dict(os.environ, variables),
        mock.patch.object(os, "environ", os.environ),
        mock.patch.object(sys, "argv", ["swift/cli/rlhf.py", *arguments(flags)]),
    ):
        return Unstarted(arguments(flags)).run()


def environment(**variables):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"  # DeepSpeed looks there for ninja
    own = {"PATH": path, "OMP_NUM_THREADS": "1", "MASTER_PORT": str(free_port()), "GLOO_SOCKET_IFNAME": "lo"}
    return os.environ | CPU_ENVIRONMENT | own | variables


def launch(flags, settings=None, succeeds=True, **variables):
    """Run the trainer in its own process, and return its output."""
    variables |= plugin_variables(settings or {})
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    done = subprocess.run(command("rlhf", flags), env=environment(**variables), timeout=800, **pipes)
    assert (done.returncode == 0) == succeeds, done.stdout[-6000:]
    return done.stdout


def metrics(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def change(model, checkpoint):
    """How far each weight moved, as one vector."""
    import torch
    from safetensors.torch import load_file

    before, after = (load_file(folder / "model.safetensors") for folder in (model, checkpoint))
    return torch.cat([(after[name] - before[name]).flatten() for name in sorted(before)])


def plugins(*names):
    return [PLUGIN, *(Path(__file__).with_name("plugins") / f"{name}.py" for name in names)]
