"""Builds ms-swift's own arguments, with all of their checks, from dry-run commands: `COMMANDS.json MODEL`.

The GPUs, the other ranks and the server are imagined, and a small model stands in for one of gigabytes.
"""

import json
import os
import sys
from pathlib import Path
from unittest import mock

from peft import LoraConfig
from swift import arguments
from swift.utils import parse_args
from transformers import TrainingArguments

from mindgames.swift.identify import model_flags
from mindgames.swift.parse import ARGUMENT_CLASSES, problem

commands, model = json.loads(Path(sys.argv[1]).read_text()), sys.argv[2]
stand_in = ["--model", model, *model_flags(["--model", model])]
assert stand_in[2:] == ["--model_type", "llama", "--template", "chatml"]
assert "did you mean '--epsilon'" in problem("rlhf", ["--epsilno", "1"])
assert "invalid float value" in problem("rlhf", ["--epsilon", "wide"])

for command in commands:
    program, *flags = command["argv"]
    assert problem(program, flags) is None
    if "--adapters" in flags:  # the warm start, which a dry run does not train
        LoraConfig().save_pretrained(flags[flags.index("--adapters") + 1])
    gpus, ranks = len(command["CUDA_VISIBLE_DEVICES"].split(",")), int(command.get("NPROC_PER_NODE", 1))
    with (
        mock.patch.dict(os.environ, DS_ACCELERATOR="cpu"),
        mock.patch("swift.arguments.deploy_args.get_device_count", return_value=gpus),
        mock.patch("swift.arguments.rlhf_args.set_default_ddp_config"),
        mock.patch("swift.rlhf_trainers.VLLMClient"),
        mock.patch("accelerate.PartialState._shared_state", {}),
        mock.patch.object(TrainingArguments, "world_size", ranks),
    ):
        on_cpu = [] if program == "rollout" else ["--use_cpu", "true"]
        built, rest = parse_args(getattr(arguments, ARGUMENT_CLASSES[program]), [*flags, *stand_in, *on_cpu])
    assert rest == []
    if program == "rlhf":
        training = built.training_args
        assert training.steps_per_generation * ranks == training.generation_batch_size
    print(f"\naccepted {program}")
