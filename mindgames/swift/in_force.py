"""Every flag of a trainer's command line, compared with what the built trainer will do. A difference stops it."""

import argparse
import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields
from enum import Enum
from pathlib import Path
from typing import Any

from swift.utils import json_parse_to_dict
from swift.utils.utils import _patch_get_type_hints
from torch.optim.lr_scheduler import LambdaLR
from transformers import HfArgumentParser, TrainerCallback

from mindgames.core import InputError
from mindgames.swift.flags import listed, meaning

# ms-swift turns these into what they name: a path, a file's text, a configuration, a list of packages.
_RESOLVED = """
    model adapters ref_adapters ref_model reward_model teacher_model dataset val_dataset cached_dataset
    cached_val_dataset custom_dataset_info output_dir logging_dir resume_from_checkpoint external_plugins system
    deepspeed teacher_deepspeed fsdp fsdp_config accelerator_config report_to callbacks debug rope_scaling
    new_special_tokens device_map max_memory local_rank loss_scale reward_funcs response_prefix vllm_engine_kwargs
""".split()  # noqa: SIM905
_OF_THE_ADAPTER = {"lora_rank": "r", "lora_bias": "bias"}
_OF_THE_ADAPTER |= {name: name for name in ("lora_alpha", "lora_dropout", "use_rslora", "use_dora")}
_OF_THE_SAMPLER = {"max_completion_length": "max_tokens", "stop_words": "stop"}
_OF_THE_SAMPLER |= {name: name for name in ("temperature", "top_p", "top_k", "min_p", "repetition_penalty")}
_OF_THE_LOSS = """
    beta loss_type num_generations num_iterations epsilon_high scale_rewards advantage_estimator kl_in_reward
    dynamic_sample overlong_filter top_entropy_quantile importance_sampling_level rollout_importance_sampling_mode
    rollout_importance_sampling_threshold
""".split()  # noqa: SIM905
_PROGRAMS = ("swift/cli/rlhf.py", "mindgames/swift/__main__.py")
_UNSET = object()


class InForce(TrainerCallback):
    """`parsed` is what ms-swift has made of the command line."""

    def __init__(self, trainer: Any, parsed: Any) -> None:
        self._trainer, self._parsed, self._given = trainer, parsed, given_flags(type(parsed), sys.argv)

    def on_train_begin(self, *_: Any, **others: Any) -> None:
        if refused := [sentence for _, sentence in differences(self._given, self._trainer, self._parsed)]:
            raise InputError(f"{'; '.join(refused)}. Leave that out, or change the setting that overrides it")


def given_flags(kind: type, argv: Sequence[str]) -> dict[str, Any]:
    """The flags as they were typed, before ms-swift has rewritten any. A user's own script has none."""
    if not any(map(Path(argv[0]).match, _PROGRAMS)):
        return {}
    with _patch_get_type_hints():
        parser = HfArgumentParser([kind])
    unset = argparse.Namespace(**dict.fromkeys((field.name for field in fields(kind)), _UNSET))
    typed, _ = parser.parse_known_args(argv[1:], unset)
    return {name: value for name, value in vars(typed).items() if value is not _UNSET}


def differences(given: Mapping[str, Any], trainer: Any, parsed: Any) -> Iterator[tuple[str, str]]:
    """The name of each flag that is not in force, and a sentence on it."""
    live = _live(trainer)
    for name, value in given.items():
        if name in _RESOLVED or (name.startswith("vllm_") and not getattr(parsed, "use_vllm", False)):
            continue
        actual = live[name] if name in live else getattr(trainer.args, name, getattr(parsed, name, value))
        if not _is_same(value, actual):
            shown = "it has no effect" if actual is None else f"{_plain(actual)} is in force"
            yield name, f"--{name} {' '.join(map(str, listed(value)))[:80]} was given, but {shown[:200]}"


def _live(trainer: Any) -> dict[str, Any]:
    """The settings that the built objects hold. ms-swift reads any other from its arguments as it goes."""
    args, state, model = trainer.args, trainer.state, trainer.accelerator.unwrap_model(trainer.model)
    found = {"max_length": trainer.template.max_length, "gradient_checkpointing": model.is_gradient_checkpointing}
    found |= {"save_steps": state.save_steps} if args.save_steps >= 1 else {}
    found |= _of_optimiser(trainer)
    if adapter := getattr(model, "peft_config", {}).get("default"):
        found |= {name: getattr(adapter, key) for name, key in _OF_THE_ADAPTER.items() if hasattr(adapter, key)}
    if sampling := getattr(trainer, "request_config", None):
        found |= {name: getattr(sampling, key) for name, key in _OF_THE_SAMPLER.items()}
        found |= {name: getattr(trainer, name) for name in _OF_THE_LOSS} | {"epsilon": trainer.epsilon_low}
        # ms-swift multiplies it by the GPUs that share a sequence, which changes nothing that is learnt.
        sharing = trainer.template.sequence_parallel_size
        found["gradient_accumulation_steps"] = args.gradient_accumulation_steps // sharing
        if args.beta and trainer.ref_model is None:  # an adapter's reference never moves
            found["sync_ref_model"] = False
    return found | getattr(trainer, "taken_over", {})


def _of_optimiser(trainer: Any) -> dict[str, Any]:
    args, groups, scheduler = trainer.args, trainer.optimizer.param_groups, trainer.lr_scheduler
    found: dict[str, Any] = {}
    if not args.optimizer:  # the others give each group of weights a rate of its own
        found["learning_rate"] = groups[0].get("initial_lr", args.learning_rate)
        found["weight_decay"] = max(group.get("weight_decay", args.weight_decay) for group in groups)
    if "betas" in groups[0] and "eps" in groups[0]:
        found |= dict(zip(("adam_beta1", "adam_beta2"), groups[0]["betas"], strict=False))
        found["adam_epsilon"] = groups[0]["eps"]
    elif "sgd" in args.optim:
        found |= dict.fromkeys(("adam_beta1", "adam_beta2", "adam_epsilon"))
    if trainer.is_deepspeed_enabled:
        found["max_grad_norm"] = trainer.model_wrapped.gradient_clipping()
    if args.lr_scheduler_type == "constant_with_warmup":
        found["lr_scheduler_type"] = _AnyOf(["constant", "constant_with_warmup"])
    scheduler = getattr(scheduler, "scheduler", scheduler)  # accelerate wraps it for some DeepSpeed files
    # DeepSpeed's own schedules take their warm-up from the arguments, and transformers compares the two.
    is_deepspeeds = type(scheduler).__module__.startswith("deepspeed")
    if not (is_deepspeeds or (isinstance(scheduler, LambdaLR) and scheduler.lr_lambdas[0](0) < 1)):
        found |= {"warmup_steps": 0, "warmup_ratio": 0}
    return found


class _AnyOf(list[str]):
    """Several spellings of one setting."""


def _is_same(given: Any, actual: Any) -> bool:
    if isinstance(actual, _AnyOf):
        return given in actual
    if isinstance(actual, dict):
        return actual.items() >= json_parse_to_dict(given, strict=False).items() if str(given)[:1] == "{" else True
    ours, theirs = ([meaning(_plain(each)) for each in listed(value)] or [None] for value in (given, actual))
    if ours == [0.0] and theirs == [None]:  # off, in two spellings
        return True
    return len(ours) == len(theirs) and all(map(_is_close, ours, theirs))


def _is_close(one: Any, other: Any) -> bool:
    return math.isclose(one, other) if isinstance(one, float) and isinstance(other, float) else one == other


def _plain(value: Any) -> Any:
    return value.value if isinstance(value, Enum) else str(value).removeprefix("torch.")
