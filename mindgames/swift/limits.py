"""The ms-swift settings that have no meaning for a batch of turns. They are refused, never ignored."""

from typing import Any

from mindgames.core import InputError
from mindgames.swift.settings import TrainerSettings


def refuse_unsupported(args: Any, trainer_arguments: dict[str, Any], settings: TrainerSettings) -> None:
    teacher = any(trainer_arguments.get(f"teacher_{name}") for name in ("model", "model_server", "use_disable_adapter"))
    refusals = [
        (args.async_generate, "--async_generate", "set MINDGAMES_OVERLAP=true"),
        (args.dynamic_sample, "--dynamic_sample", "leave it out; tied groups already cost no training time"),
        (args.eval_strategy != "no", "a validation set", "set MINDGAMES_EVAL_EVERY"),
        (args.advantage_estimator != "grpo", f"--advantage_estimator {args.advantage_estimator}", "use grpo"),
        (args.scale_rewards not in ("group", "none"), f"--scale_rewards {args.scale_rewards}", "use group or none"),
        (args.loss_type == "real", "--loss_type real", "use dapo or grpo"),
        (args.kl_in_reward, "--kl_in_reward", "leave it out; --beta adds the KL term to the loss"),
        (args.log_entropy, "--log_entropy", "leave it out; `entropy` is always logged"),
        (args.top_entropy_quantile < 1, "--top_entropy_quantile", "leave it at 1"),
        (args.use_liger_kernel, "--use_liger_kernel", "leave it out; logits are made for reply tokens only"),
        (trainer_arguments["template"].sequence_parallel_size > 1, "--sequence_parallel_size", "leave it at 1"),
        (trainer_arguments.get("chord_sft_dataset"), "--chord_sft_dataset", "warm-start with SFT first"),
        (teacher, "a teacher model", "leave it out"),
        (not hasattr(trainer_arguments["train_dataset"], "__len__"), "--streaming", "leave it out"),
        (settings.overlap and args.vllm_mode != "server", "overlap outside server mode", "turn overlap off"),
        (settings.overlap and args.num_iterations > 1, "overlap with --num_iterations", "turn one of them off"),
    ]
    for applies, setting, cure in refusals:
        if applies:
            raise InputError(f"games cannot be trained with {setting}: {cure}")
