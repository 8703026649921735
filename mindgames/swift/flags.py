"""The ms-swift flags and variables that the plugin needs, and command lines made of them."""

import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from mindgames.runtime import vllm_server
from mindgames.runtime.layout import Mode

SCHEDULER, GYM_SCHEDULER, OPENENV_SCHEDULER = SCHEDULERS = ("mindgames", "gym_scheduler", "openenv_scheduler")
WARM_START = "MINDGAMES_WARM_START"  # is set for the `swift sft` that a run of games starts
PLUGIN = Path(__file__).with_name("plugin") / "__init__.py"

# The flags that change how a prompt is written.
PROMPT_FLAGS = ("template", "template_backend", "system", "response_prefix", "use_chat_template")
# Those that shape a LoRA adapter. One that is trained further keeps what it was made with.
ADAPTER_FLAGS = (
    *("lora_alpha", "lora_dropout", "lora_bias", "lora_dtype", "use_rslora", "use_dora", "init_weights"),
    *("target_modules", "target_regex", "target_parameters", "modules_to_save"),
)
PLAY_ROUTE, PULSE_ROUTE, STACKS_ROUTE = "/mindgames/play", "/mindgames/pulse", "/mindgames/stacks"  # on a server
PAUSE_ROUTE, RESUME_ROUTE, GAMES_ROUTE = "/mindgames/pause", "/mindgames/resume", "/mindgames/games"

CPU_ENVIRONMENT = {"DS_ACCELERATOR": "cpu", **vllm_server.CPU_ENVIRONMENT}
QUICK_ON_CPU = {"torch_dtype": "float32", "gradient_checkpointing": False}
_SWITCHES = dict.fromkeys(("true", "t", "yes", "y"), True) | dict.fromkeys(("false", "f", "no", "n"), False)


def rollout_flags(*, cpu: bool) -> dict[str, Any]:
    flags: dict[str, Any] = {"external_plugins": [PLUGIN], "multi_turn_scheduler": SCHEDULER}
    flags |= {"vllm_use_async_engine": True, "vllm_enable_prefix_caching": True}
    return flags | ({"vllm_enforce_eager": True} if cpu else {})  # compiling for a CPU takes many minutes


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
    if cpu and mode == "colocate":
        flags["vllm_enforce_eager"] = True
    return flags | (cpu_flags(mode) if cpu else {})


def cpu_flags(mode: Mode) -> dict[str, Any]:
    """vLLM runs on a CPU only to rehearse a GPU run, so beside it the trainer keeps the model's type.

    Otherwise the CPU is there to train, and most have no fast 16-bit arithmetic.
    """
    flags = {"use_cpu": True, "fp16": False}  # ms-swift would turn float16 on for a float32 model
    return flags | (QUICK_ON_CPU if mode == "transformers" else {})


def meaning(value: Any) -> Any:
    """A flag's value in one spelling: None if it is empty, a number if it is one or a switch, and otherwise text."""
    if isinstance(value, list | tuple) and len(value) < 2:
        value = value[0] if value else None
    text = str(value).strip().lower()
    try:
        return _SWITCHES[text] if text in _SWITCHES else float(text)
    except ValueError:
        return None if text in ("", "none") else text


def listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]


def arguments(flags: Mapping[str, Any]) -> list[str]:
    """Spell flags as ms-swift reads them. None and empty lists are left out."""
    words = []
    for name, value in flags.items():
        if values := listed(value):
            words += [f"--{name}", *(json.dumps(v) if isinstance(v, bool | dict) else str(v) for v in values)]
    return words


def command(program: Literal["rollout", "rlhf", "sft"], flags: Mapping[str, Any]) -> list[str]:
    """`swift PROGRAM`, started through this package so that it also runs without a GPU."""
    return [sys.executable, "-m", "mindgames.swift", program, *arguments(flags)]
