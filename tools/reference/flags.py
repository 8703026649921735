"""Where ms-swift's flags go, which of them mindgames sets, and which it refuses."""

import re
from collections import defaultdict
from collections.abc import Mapping

from mindgames.runs.recipe import BATCH_FLAGS, FLAG_REACH
from mindgames.swift import limits
from mindgames.swift.flags import ADAPTER_FLAGS, PROMPT_FLAGS, rollout_flags, trainer_flags
from mindgames.swift.gym import GYM_FLAGS
from mindgames.training.ms_swift import flags as tables
from mindgames.training.ms_swift.commands import MODE_FLAGS, MODEL_FLAGS
from tools.reference.text import flags, names, spelt

_LEAVE_OUT = re.compile(r"^leave it out; |; leave it out$")
_CODE = re.compile(r"`[^`]*`|--\w+(?: \S*\d+)?|\w+[._]\w[\w.]*|\b[A-Z]{7,}\b")  # as an error spells a name


def parts() -> dict[str, str]:
    reserved: limits.Limits = {name: ((), f"use {advice}") for name, advice in tables.RESERVED.items()}
    return {
        "model_flags": flags(name for name in MODEL_FLAGS if name not in PROMPT_FLAGS),
        "prompt_flags": flags(name for name in PROMPT_FLAGS if name != "system"),
        "adapter_flags": flags(ADAPTER_FLAGS),
        "batch_flags": flags(BATCH_FLAGS),
        "mode_flags": flags(MODE_FLAGS),
        "gym_flags": flags(GYM_FLAGS),
        "evaluation_flags": flags(f"vllm_{name}" for name in tables.FOR_VLLM_SERVE),
        "adjustable_flags": flags(name for name in FLAG_REACH if name not in (*BATCH_FLAGS, "vllm_server_*")),
        "set_for_trainer": _settings(trainer_flags("server", cpu=False)),
        "set_for_server": _settings(rollout_flags(cpu=False)),
        "refused_always": _refusals({**reserved, **tables.NEVER}),
        "refused_for_games": _refusals({**limits.LIMITS, **tables.NOT_FOR_GAMES, **limits.OF_A_TEACHER}),
        "beside_a_teacher": flags(name for name in limits.BESIDE_A_TEACHER if name != "loss_type"),
        "need_a_teacher": flags(limits.NEED_A_TEACHER),
        "no_epochs": flags(tables.NO_EPOCHS),
        "no_pipeline": flags(tables.NO_PIPELINE),
        "fixed_reference": flags(tables.FIXED_REFERENCE),
        "never_asleep": flags(tables.NEVER_ASLEEP),
        "sampler_only": flags(tables.SAMPLER_ONLY),
        "loader_only": flags(name for name in tables.NOT_FOR_EVALUATIONS if name not in tables.SAMPLER_ONLY),
        "not_an_adapter": flags(tables.NOT_AN_ADAPTER_TO_VLLM),
    }


def _settings(values: Mapping[str, object]) -> str:
    left_out = ("external_plugins", *MODE_FLAGS)  # a path of this machine, and what `gpus` chooses
    return names(f"--{name}={spelt(value)}" for name, value in values.items() if name not in left_out)


def _refusals(table: limits.Limits) -> str:
    """Each with the advice that its error gives. Flags with the same advice share an entry."""
    by_advice = defaultdict(list)
    for name, (allowed, advice) in table.items():
        unnamed = [value for value in allowed if isinstance(value, str) and value not in advice]
        by_advice[advice].append(f"`--{name}`" + (f" (except {names(unnamed)})" if unnamed else ""))
    return "\n".join(f"- {', '.join(entries)}: {_sentence(advice)}" for advice, entries in by_advice.items())


def _sentence(advice: str) -> str:
    text = _CODE.sub(lambda found: f"`{found[0].strip('`')}`", _LEAVE_OUT.sub("", advice))
    return f"{text[0].upper()}{text[1:]}."
