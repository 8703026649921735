"""What ms-swift 4.6 and torch get wrong in any trainer, whether or not it plays games."""

import gc
import os
import sys
from functools import cache
from typing import Any

from accelerate import Accelerator
from filelock import FileLock
from swift.trainers import TrainerFactory

from mindgames.runtime import pulse
from mindgames.swift.checkpoints import SftTrainer
from mindgames.swift.client import adapt_client
from mindgames.swift.cpu import adapt_swift
from mindgames.swift.in_force import InForce
from mindgames.swift.ranks import pause_at_exit


@cache
def mend_process() -> None:
    """The set-up of every ms-swift process: `python -m mindgames.swift` or the plugin does it, whichever is first."""
    uses_deepspeed = any(word.startswith("--deepspeed") for word in sys.argv)
    if uses_deepspeed:  # it compiles its extensions the first time that it runs on a machine
        from torch.utils import cpp_extension

        cpp_extension.FileBaton = _BuildLock
    adapt_swift(uses_deepspeed)
    adapt_client()
    _mend_trainers()
    _beat_after_each_pass()
    pause_at_exit()
    gc.freeze()  # or each full collection spends a second on the imported modules. No model is loaded yet


def _beat_after_each_pass() -> None:
    backward = Accelerator.backward

    def backward_and_beat(*args: Any, **kwargs: Any) -> None:
        backward(*args, **kwargs)
        pulse.beat()

    Accelerator.backward = backward_and_beat


def _mend_trainers() -> None:
    make_arguments, choose = TrainerFactory.get_training_args, TrainerFactory.get_trainer_cls

    def get_training_args(parsed: Any) -> Any:
        _sum_passes_in_float32(parsed.deepspeed)
        args = make_arguments(parsed)
        _warm_up(parsed, args)
        return args

    def get_trainer_cls(parsed: Any) -> Any:
        """Give our trainers the parsed command line too, which ms-swift passes to no trainer."""
        make = choose(parsed)

        def build(**kwargs: Any) -> Any:
            trainer = make(parsed, **kwargs)
            trainer.add_callback(InForce(trainer, parsed))
            return trainer

        return build if make.__module__.startswith("mindgames.") else make

    TrainerFactory.get_training_args = staticmethod(get_training_args)
    TrainerFactory.get_trainer_cls = staticmethod(get_trainer_cls)


def make_sft_trainer(parsed: Any, **kwargs: Any) -> Any:
    return SftTrainer(**kwargs)


def _warm_up(parsed: Any, args: Any) -> None:
    """ms-swift's default `warmup_ratio` of 0 overwrites `warmup_steps`, and the constant schedule reads neither."""
    args.warmup_steps = parsed.warmup_ratio or parsed.warmup_steps
    if args.warmup_steps and args.lr_scheduler_type == "constant":
        args.lr_scheduler_type = type(args.lr_scheduler_type)("constant_with_warmup")


def _sum_passes_in_float32(deepspeed: dict[str, Any] | None) -> None:
    """A step has hundreds of passes, and in bfloat16 the later ones hardly count. `Gradient` sums below ZeRO-2."""
    if deepspeed and deepspeed.get("zero_optimization", {}).get("stage", 0) >= 2:
        deepspeed.setdefault("data_types", {}).setdefault("grad_accum_dtype", "fp32")


class _BuildLock:
    """A build lock that dies with its holder. torch's own is a file that a stopped build leaves behind.

    Each process takes it in turn and runs ninja, which builds only what is missing.
    """

    def __init__(self, path: str) -> None:
        self._lock = FileLock(os.path.join(os.path.dirname(path), "mindgames.lock"))

    def try_acquire(self) -> bool:
        return bool(self._lock.acquire())

    def release(self) -> None:
        self._lock.release()
