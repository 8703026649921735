"""`python -m mindgames.swift.parse QUESTION.json`: what ms-swift makes of a run's flags and prompts."""

import argparse
import inspect
import json
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from swift import arguments
from swift.utils import import_external_file
from swift.utils.utils import _patch_get_type_hints
from transformers import HfArgumentParser, SchedulerType
from transformers.integrations import INTEGRATION_TO_CALLBACK, get_available_reporting_integrations
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS
from transformers.training_args import OptimizerNames

from mindgames.core.errors import MindgamesError, unknown
from mindgames.swift.flags import PLUGIN
from mindgames.swift.prompts import check_prompts

ARGUMENT_CLASSES = {"rollout": "RolloutArguments", "rlhf": "RLHFArguments", "sft": "SftArguments"}
# ms-swift takes any text for these, and fails on it only once the weights have loaded.
_CHOICES = {
    "lr_scheduler_type": [each.value for each in SchedulerType],
    "optim": [each.value for each in OptimizerNames],
    "attn_impl": ["eager", "flash_attn", *ALL_ATTENTION_FUNCTIONS],
    "report_to": [*INTEGRATION_TO_CALLBACK, "none", "all"],
}
_GIVEN_TO_REWARDS = "self completions messages prompt_id request_id finish_reason is_truncated rollout_infos"
_GIVEN_TO_REWARDS += " response_token_ids trainer_state"


def problem(program: str, flags: list[str], columns: list[str] | None = None, installed: bool = False) -> str | None:
    """With `installed`, the packages that the flags need must be here too."""
    with _patch_get_type_hints():
        # An abbreviation would slip past the checks that go by a flag's name.
        kind = getattr(arguments, ARGUMENT_CLASSES[program])
        parser = HfArgumentParser([kind], exit_on_error=False, allow_abbrev=False)
    try:
        known, rest = parser.parse_known_args(flags)
    except argparse.ArgumentError as error:
        return f"swift {program}: {error}"
    if rest and not rest[0].startswith("--"):
        return f"swift {program}: {rest[0][:80]!r} is one value too many for the flag before it"
    if rest:
        message = unknown("flag", rest[0], (f"--{name}" for name in vars(known)))
        return f"swift {program}: {message.partition('; choose from')[0]}"
    given = {name: value for name, value in vars(known).items() if f"--{name}" in flags}
    return next((f"swift {program}: {found}" for found in _late_failures(given, columns, installed)), None)


def _late_failures(given: dict[str, Any], columns: list[str] | None, installed: bool) -> Iterator[str]:
    from swift.optimizers import optimizers_map

    if given.keys() & {"reward_funcs", "optimizer"}:  # which plugins may add to
        for plugin in (*given.get("external_plugins", ()), *given.get("custom_register_path", ())):
            try:
                if Path(plugin) != PLUGIN:
                    import_external_file(plugin)
            except Exception as error:
                yield f"the plugin {plugin} fails as it loads: {type(error).__name__}: {error}".replace("\n", " ")
    for name, choices in (_CHOICES | {"optimizer": list(optimizers_map)}).items():
        values = given.get(name, [])
        for value in values if isinstance(values, list) else [values]:
            if value not in choices and not (name == "attn_impl" and "/" in value):  # that is a kernel on the Hub
                yield unknown(f"--{name}", value, choices)
    if given.get("fsdp") and given.get("deepspeed"):
        yield "--fsdp cannot go with DeepSpeed, which full tuning turns on; use --deepspeed zero3 in its place"
    yield from _wrong_rewards(given, columns)
    if installed:
        for name in set(given.get("report_to", ())) - {*get_available_reporting_integrations(), "none", "all"}:
            yield f"--report_to {name} needs the package of that name; install it, or leave it out"
        if given.get("attn_impl") in ("flash_attn", "flash_attention_2") and not find_spec("flash_attn"):
            yield f"--attn_impl {given['attn_impl']} needs the package flash-attn; install it, or leave the flag out"


def _wrong_rewards(given: dict[str, Any], columns: list[str] | None) -> Iterator[str]:
    from swift.rewards import orms

    for name in given.get("reward_funcs", []):
        if name not in orms:
            yield unknown("reward function", name, orms)
        elif columns is not None:
            function = orms[name].__call__ if inspect.isclass(orms[name]) else orms[name]
            for each in list(inspect.signature(function).parameters.values())[2:]:  # past `self` and the completions
                required = each.default is each.empty and each.kind is each.POSITIONAL_OR_KEYWORD
                if required and each.name not in (*_GIVEN_TO_REWARDS.split(), *columns):
                    yield f"the reward function {name} needs a column `{each.name}`, which these games' rows lack"


def main(file: str) -> None:
    question = json.loads(Path(file).read_bytes())
    asked = question.get("flags", {"commands": []})
    for program, *flags in asked["commands"]:
        if found := problem(program, flags, asked["columns"], asked["installed"]):
            sys.exit(f"mindgames: {found}")
    try:
        if "prompts" in question:
            check_prompts(**question["prompts"])
    except MindgamesError as error:
        sys.exit(f"mindgames: {error}")


if __name__ == "__main__":
    main(sys.argv[1])
