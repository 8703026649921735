"""The same play in another process. The trainer and the rollout server are two, in which strings hash differently."""

import asyncio
import json
import os
import pkgutil
import subprocess
import sys
from collections.abc import Awaitable, Callable
from typing import Any

from mindgames.core import Deal
from mindgames.evaluation.check.players import Broken


def in_another_process(work: Callable[[Deal, Any], Awaitable[list[str]]], deal: Deal, argument: Any) -> list[str]:
    """`work` is a function of a module, and `argument` is JSON data."""
    job = json.dumps([f"{work.__module__}:{work.__name__}", deal.game, deal.options, argument])
    variables = os.environ | {"PYTHONHASHSEED": "2" if os.getenv("PYTHONHASHSEED") == "1" else "1"}
    other = subprocess.run([sys.executable, "-m", __name__], input=job, capture_output=True, text=True, env=variables)
    if other.returncode:
        raise Broken(f"it failed in another process: {other.stderr.strip()[-200:]}")
    return json.loads(other.stdout.splitlines()[-1])


if __name__ == "__main__":
    function, game, options, given = json.load(sys.stdin)
    print("\n" + json.dumps(asyncio.run(pkgutil.resolve_name(function)(Deal(game, options=options), given))))
