"""`python -m mindgames.launchers LAUNCHER PROFILE [ms-swift's flags]`."""

import sys
from importlib import import_module

from mindgames.core.errors import MindgamesError
from mindgames.terminal import guard_streams


def main(launcher: str, profile: str, *words: str) -> int:
    module = import_module(f"{__package__}.{launcher}")
    if launcher not in ("evaluations", "arithmetic.experiment") and {"-h", "--help"} & set(words):
        print(module.__doc__)
        print("docs/settings.md lists its variables. Arguments go to ms-swift. DRY_RUN=1 only prints.")
        return 0
    try:
        module.launch(profile, [word for word in words if word != "--"])
    except (MindgamesError, OSError) as error:
        print(f"{getattr(error, 'traceback', '')}error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Stopped.", file=sys.stderr)
        return 130
    return 0


if __name__ == "__main__":
    guard_streams()
    sys.exit(main(*sys.argv[1:]))
