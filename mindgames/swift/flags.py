"""The ms-swift flags and variables that the plugin needs, and command lines made of them."""

import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from mindgames.evaluation import vllm_server

Mode = Literal["server", "colocate", "transformers"]

SCHEDULER = "mindgames"
PLUGIN = Path(__file__).with_name("plugin") / "__init__.py"

CPU_ENVIRONMENT = {"DS_ACCELERATOR": "cpu", **vllm_server.CPU_ENVIRONMENT}


def rollout_flags(*, cpu: bool) -> dict[str, Any]:
    flags = {
        "external_plugins": [PLUGIN],
        "multi_turn_scheduler": SCHEDULER,
        "vllm_use_async_engine": True,
        "vllm_enable_prefix_caching": True,
    }
    return flags | ({"vllm_enforce_eager": True, "torch_dtype": "float32"} if cpu else {})


def trainer_flags(mode: Mode, *, cpu: bool) -> dict[str, Any]:
    flags: dict[str, Any] = {
        "rlhf_type": "grpo",
        "external_plugins": [PLUGIN],
        "use_vllm": mode != "transformers",
        "check_model": False,  # or ms-swift asks ModelScope about every local folder
        "loss_type": "dapo",  # every sampled token weighs the same, however the game is cut into turns
        "lora_dropout": 0,  # dropout would open a gap between the sampler's log-probs and the trainer's
    }
    if mode != "transformers":
        flags["vllm_mode"] = mode
    if mode == "server":
        flags["vllm_server_pass_dataset"] = True
    if cpu:
        flags |= {"use_cpu": True, "torch_dtype": "float32", "bf16": False, "fp16": False}
    if cpu and mode == "colocate":
        flags["vllm_enforce_eager"] = True
    return flags


def arguments(flags: Mapping[str, Any]) -> list[str]:
    """Spell flags as ms-swift reads them. None and empty lists are left out."""
    words = []
    for name, value in flags.items():
        values = value if isinstance(value, list | tuple) else [value]
        if value is not None and values:
            words += [f"--{name}", *(json.dumps(v) if isinstance(v, bool | dict) else str(v) for v in values)]
    return words


def command(program: Literal["rollout", "rlhf", "sft"], flags: Mapping[str, Any]) -> list[str]:
    """`swift PROGRAM`, started through this package so that it also runs without a GPU."""
    return [sys.executable, "-m", "mindgames.swift", program, *arguments(flags)]
