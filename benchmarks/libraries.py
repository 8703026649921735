"""Puts every game of OpenSpiel and TextArena through `mindgames check`, each in a process of its own."""

import argparse
import subprocess
import sys
import time
from collections import Counter, defaultdict

from mindgames.core import InputError, game_class
from mindgames.core.registry import LIBRARIES, adapter
from mindgames.evaluation.check.rewards import UNSETTLED

_ENOUGH_DEALS = 50


def verdicts(game: str, deals: int, seconds: float) -> dict[str, tuple[str, str]]:
    """The status and the detail of each check."""
    argv = [sys.executable, "-m", "mindgames", "check", game, "--deals", str(deals)]
    try:
        done = subprocess.run(argv, capture_output=True, text=True, timeout=seconds)
    except subprocess.TimeoutExpired:
        return {"the whole": ("FAIL", f"it took over {seconds:g} s")}
    lines = [line for line in done.stdout.splitlines() if line[:5].strip() in ("pass", "warn", "skip", "FAIL")]
    found = {line[6:20].strip(): (line[:5].strip(), line[21:]) for line in lines}
    if done.returncode and "FAIL" not in {status for status, _ in found.values()}:
        found["the whole"] = "FAIL", f"exit status {done.returncode}: {done.stderr.strip()[-200:]}"
    return found


def run(library: str, only: list[str], deals: int, seconds: float) -> None:
    passed, refused, failed, counts = [], defaultdict[str, list[str]](list), [], defaultdict[str, Counter[str]](Counter)
    for name in only or [name for name, _ in adapter(library).catalogue()]:
        game, began = f"{library}:{name}", time.monotonic()
        try:
            game_class(game)
        except InputError as error:
            refused[str(error).replace(game, "It")].append(name)
            continue
        found = verdicts(game, deals, seconds)
        if deals < _ENOUGH_DEALS and any(detail.endswith(UNSETTLED) for _, detail in found.values()):
            found = verdicts(game, _ENOUGH_DEALS, seconds)
        for check, (status, _) in found.items():
            counts[check][status] += 1
        faults = [f"{check}: {detail}" for check, (status, detail) in found.items() if status == "FAIL"]
        failed += [f"{name}: {'; '.join(faults)}"] * bool(faults)
        passed += [name] * (not faults)
        print(f"{game}: {'; '.join(faults) or 'passes'} ({time.monotonic() - began:.0f} s)", file=sys.stderr)
    print(f"\n{library}: {len(passed)} pass, {len(failed)} fail, {sum(map(len, refused.values()))} are refused")
    print(*(f"  {check}: {dict(statuses)}" for check, statuses in counts.items()), sep="\n")
    print(f"Pass: {', '.join(passed)}", *(f"Fails: {line}" for line in failed), sep="\n")
    print(*(f"Refused: {', '.join(names)}. {reason}" for reason, names in refused.items()), sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", nargs="?", choices=LIBRARIES, help="both, if left out")
    parser.add_argument("games", nargs="*", help="only these of its games")
    parser.add_argument(
        "--deals", type=int, default=3, help=f"or {_ENOUGH_DEALS}, if lazy play or a forfeit seems to pay"
    )
    parser.add_argument("--seconds", type=float, default=900, help="the limit for one game")
    arguments = parser.parse_args()
    for each in [arguments.library] if arguments.library else LIBRARIES:
        run(each, arguments.games, arguments.deals, arguments.seconds)
