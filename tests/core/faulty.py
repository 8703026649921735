"""A game that misbehaves on seed 3, in the way that its option names."""

import asyncio
import math
import re
import time

from mindgames import Options
from tests.core.toy import Count


class FaultyOptions(Options):
    fault: str = ""


class Faulty(Count):
    options_class = FaultyOptions
    time_limit = 0.2

    def __init__(self, seed, options):
        super().__init__(seed, options)
        self.fault = options.fault if seed == 3 else ""
        assert self.fault != "deal", "no such deal"

    def step(self, move):
        if self.fault == "raise":
            raise KeyError("no such card")
        if self.fault == "exit":
            raise SystemExit(0)
        if self.fault == "cancel":
            raise asyncio.CancelledError
        if self.fault == "regex":
            re.match("(a+)+b", "a" * 99)
        if self.fault == "sleep":
            time.sleep(3600)
        while self.fault == "spin":
            try:  # noqa: SIM105
                sum(range(100))
            except Exception:
                pass
        return super().step(move) * (math.nan if self.fault == "reward" else 1)

    def prompt(self):
        return super().prompt()[2 * (self.fault == "prompt")] and super().prompt()

    def state(self):
        return super().state() | {"extra": {"set": {1}, "state": math.inf}.get(self.fault)}

    def metrics(self):
        return {"rate": {"metrics": math.nan, "no metric": None}.get(self.fault, 0.5)}

    score = property(lambda self: math.nan if self.fault == "score" else 0)


class Blocking(Faulty):
    blocking = True
