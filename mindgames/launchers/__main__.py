"""`python -m mindgames.launchers LAUNCHER PROFILE [ms-swift's flags]`."""

import sys

from mindgames.core.errors import MindgamesError
from mindgames.launchers import gpu_check, rollout, sft, split, trainer

LAUNCHERS = {
    "rollout": rollout.launch,
    "trainer": trainer.launch,
    "sft": sft.launch,
    "split": split.launch,
    "gpu_check": gpu_check.launch,
}


def main(launcher: str, profile: str, *words: str) -> int:
    if {"-h", "--help"} & set(words):
        print(sys.modules[LAUNCHERS[launcher].__module__].__doc__)
        print(
            "Its settings are variables, which docs/settings.md lists. Arguments go to ms-swift. DRY_RUN=1 only prints."
        )
        return 0
    try:
        LAUNCHERS[launcher](profile, [word for word in words if word != "--"])
    except (MindgamesError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Stopped.", file=sys.stderr)
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
