"""`python -m mindgames.swift.parse JSON`: read command lines with ms-swift's parsers, and load and start nothing."""

import argparse
import json
import sys

from swift import arguments
from swift.utils.utils import _patch_get_type_hints
from transformers import HfArgumentParser

from mindgames.core.errors import unknown

ARGUMENT_CLASSES = {"rollout": "RolloutArguments", "rlhf": "RLHFArguments", "sft": "SftArguments"}


def problem(program: str, flags: list[str]) -> str | None:
    with _patch_get_type_hints():
        parser = HfArgumentParser([getattr(arguments, ARGUMENT_CLASSES[program])], exit_on_error=False)
    try:
        known, rest = parser.parse_known_args(flags)
    except argparse.ArgumentError as error:
        return f"swift {program}: {error}"
    if rest and not rest[0].startswith("--"):
        return f"swift {program}: {rest[0][:80]!r} is one value too many for the flag before it"
    if rest:
        message = unknown("flag", rest[0], (f"--{name}" for name in vars(known)))
        return f"swift {program}: {message.partition('; choose from')[0]}"
    return None


if __name__ == "__main__":
    for program, *flags in json.loads(sys.argv[1]):
        if found := problem(program, flags):
            sys.exit(f"mindgames: {found}")
