"""The ms-swift settings that have no meaning for a batch of turns. They are refused, never ignored."""

import math
from collections.abc import Mapping
from typing import Any

from mindgames.core import InputError
from mindgames.swift.flags import SCHEDULER, SCHEDULERS, listed, meaning

WHY_NO_SCHEDULER = (
    "a scheduler may rewrite the conversation, its tokens and its loss mask, and pays no reward for a turn; write its"
    " rules as an Env, or as a mindgames.Conversation"
)
_LEAVE_OUT = "leave it out"
_HELD_OUT = "leave it out, and set trainer.eval_every (MINDGAMES_EVAL_EVERY) to play held-out deals"
_FOR_AN_ENV = "it is for an environment of ms-swift's; leave it out, or name no game"
_LOSSES = ("dapo", "grpo", "bnpo", "dr_grpo", "cispo", "sapo", "fipo")

Limits = Mapping[str, tuple[tuple[Any, ...], str]]
"""For each flag, the values that are fine, and what to do about any other."""

LIMITS: Limits = {
    "val_dataset": ((), _HELD_OUT),
    "split_dataset_ratio": ((0,), _HELD_OUT),
    "advantage_estimator": (("grpo", "rloo"), "use grpo or rloo"),
    "advantage_reweight": ((), _LEAVE_OUT),
    "scale_rewards": (("group", "batch"), "use group, batch or none"),
    "loss_type": (_LOSSES, f"use one of {', '.join(_LOSSES)}"),
    "use_liger_kernel": ((False,), "leave it out; logits are made for reply tokens only"),
    "sequence_parallel_size": ((1,), "leave it at 1"),
    "padding_free": ((False,), "leave it out; turns are batched by length, within trainer.token_budget"),
    "packing": ((False,), "leave it out; turns are batched by length, within trainer.token_budget"),
    "chord_sft_dataset": ((), "warm-start with SFT first"),
    "sdar_loss_coef": ((0,), _LEAVE_OUT),
    "streaming": ((False,), _LEAVE_OUT),
    "max_turns": ((), "the game decides when it ends; use its option max_steps, as in --set max_steps=10"),
    "multi_turn_scheduler": ((SCHEDULER,), _FOR_AN_ENV),
    "gym_env": ((), _FOR_AN_ENV),
    "completion_length_limit_scope": (("per_round",), "leave it out; --max_completion_length bounds each turn"),
    "loss_scale": (("default", "last_round"), "leave it out; every sampled token is trained on, and no other"),
    "truncation_strategy": ((), "leave it out; a prompt is never cut, and one past max_length ends its episode"),
    "vllm_use_async_engine": ((True,), "leave it out; a server needs it to play games side by side"),
    "vllm_reasoning_parser": ((), "leave it out; the games read past a thought by themselves"),
}
# ms-swift fills these in by itself, they matter only to a server, or a trainer reads them with its rows.
_ONLY_AS_TYPED = {"loss_scale", "truncation_strategy", "vllm_use_async_engine"}
_ONLY_AS_TYPED |= {"multi_turn_scheduler", "gym_env", "max_turns"}

_IN_THE_TRAINER = "the trainer loads the teacher; name it with --teacher_model"
OF_A_TEACHER: Limits = {
    "teacher_model_server": ((), _IN_THE_TRAINER),
    "teacher_tag_key": (("dataset",), _IN_THE_TRAINER),
    "teacher_deepspeed": ((), "leave it out; --deepspeed zero3 divides the teacher too"),
}
NEED_A_TEACHER = ("teacher_kl_coef", "teacher_adapters", "teacher_model_type", "teacher_model_revision")
_ONE_ADVANTAGE = "it needs one advantage for a whole reply, and a teacher gives one to each token"
BESIDE_A_TEACHER: Limits = {
    "loss_type": (tuple(name for name in _LOSSES if name != "fipo"), f"{_ONE_ADVANTAGE}; use dapo"),
    "off_policy_sequence_mask_delta": ((), f"{_ONE_ADVANTAGE}; leave it out"),
}


def unsupported(flags: Mapping[str, Any], limits: Limits = LIMITS) -> list[str]:
    """Takes values as they were typed, or as ms-swift has parsed them."""
    return [name for name, (allowed, _) in limits.items() if meaning(flags.get(name)) not in (None, *allowed)]


def refuse_flags(flags: Mapping[str, Any], limits: Limits = LIMITS) -> None:
    for name in unsupported(flags, limits):
        refuse_scheduler({name: flags[name]})
        opening = "games cannot be trained" if limits is LIMITS else "this run cannot be made"
        raise InputError(f"{opening} with --{name} {str(flags[name])[:80]}: {limits[name][1]}")


def refuse_scheduler(flags: Mapping[str, Any]) -> None:
    if (name := flags.get("multi_turn_scheduler")) not in (None, *SCHEDULERS):
        raise InputError(f"--multi_turn_scheduler {str(name)[:80]} cannot be driven: {WHY_NO_SCHEDULER}")


def refuse_kl_in_reward(flags: Mapping[str, Any]) -> None:
    """ms-swift turns it on for `rloo`. With no `beta` it does nothing."""
    asked, is_rloo = meaning(flags.get("kl_in_reward")), meaning(flags.get("advantage_estimator")) == "rloo"
    if flags["beta"] and (is_rloo if asked is None else asked):
        raise InputError(
            "games cannot be trained with --kl_in_reward, which rloo turns on; add --kl_in_reward false, so that"
            " the KL term goes to the loss, or set --beta 0"
        )


def refuse_teacher_flags(flags: Mapping[str, Any], *, is_own_base: bool) -> None:
    """`is_own_base` says that the teacher is the student without its adapter, so that no second model is loaded."""
    refuse_flags(flags, OF_A_TEACHER)
    if not flags.get("teacher_model"):
        cure = "there is no teacher; add --teacher_model, or leave it out"
        idle: Limits = {**dict.fromkeys(NEED_A_TEACHER, ((), cure)), "offload_teacher_model": ((False,), cure)}
        refuse_flags(flags, idle)
        return
    refuse_flags(flags, BESIDE_A_TEACHER)
    if is_own_base:
        cure = "the teacher is the student's own base, and is not loaded again; leave it out"
        revisions = (meaning(flags.get("model_revision")),)
        refuse_flags(flags, {"offload_teacher_model": ((False,), cure), "teacher_model_revision": (revisions, cure)})
    weight = meaning(flags.get("teacher_kl_coef"))
    if weight is not None and not (isinstance(weight, float) and 0 <= weight < math.inf):
        raise InputError(f"--teacher_kl_coef {str(flags['teacher_kl_coef'])[:80]}: expected a number from 0 up")
    if meaning(flags.get("dynamic_sample")) and not listed(flags.get("reward_funcs")):  # as ms-swift refuses it
        raise InputError("tied groups learn from a teacher, so they are not replaced; set trainer.dynamic_sample=false")


def refuse_other_tokens(student: Mapping[str, int], teacher: Mapping[str, int], name: str) -> None:
    """Refuse a teacher whose vocabulary gives any of the student's tokens another id. It may hold more."""
    if lacking := [token for token, number in student.items() if teacher.get(token) != number]:
        token = min(lacking, key=student.__getitem__)
        theirs = f"id {teacher[token]}" if token in teacher else "no token"
        raise InputError(
            f"the teacher {name} has another tokenizer: {token[:40]!r} is id {student[token]} to the student, and"
            f" {theirs} to the teacher. Take a teacher of the student's family; small models need one game and one seed"
        )


def refuse_unsupported(parsed: Any, trainer_arguments: dict[str, Any], overlaps: bool) -> None:
    """Check a trainer that ms-swift's own command started, since no launcher has checked it."""
    args, is_own_base = trainer_arguments["args"], trainer_arguments["teacher_use_disable_adapter"]
    refuse_flags({name: getattr(args, name, None) for name in LIMITS.keys() - _ONLY_AS_TYPED})
    refuse_kl_in_reward(vars(args))
    as_typed = {"teacher_model": parsed.model} if is_own_base else {}
    as_typed |= {"teacher_kl_coef": None} if parsed.teacher_kl_coef == 1 else {}
    refuse_teacher_flags(vars(parsed) | as_typed, is_own_base=is_own_base)
    refusals = [
        (args.eval_strategy != "no", "a validation set", _HELD_OUT),
        (trainer_arguments["template"].sequence_parallel_size > 1, "--sequence_parallel_size", "leave it at 1"),
        (args.num_generations < 2, "--num_generations 1", "a group has 2 episodes or more, with a teacher too"),
        (not hasattr(trainer_arguments["train_dataset"], "__len__"), "--streaming", _LEAVE_OUT),
        (overlaps and args.vllm_mode != "server", "overlap outside server mode", "turn overlap off"),
        (overlaps and args.num_iterations > 1, "overlap with --num_iterations", "turn one of them off"),
    ]
    for applies, setting, cure in refusals:
        if applies:
            raise InputError(f"games cannot be trained with {setting}: {cure}")
