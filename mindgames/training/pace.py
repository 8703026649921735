"""What a run's first steps say of how long the rest will take."""

from collections.abc import Callable, Mapping
from statistics import fmean
from time import monotonic
from typing import Any, NamedTuple

_STEPS, _SECONDS = 10, 60.0  # either is enough to go by


class Seconds(NamedTuple):
    """The seconds of a mean step."""

    play: float
    train: float
    whole: float


class Pace:
    """Says once how long the run will take. The slow first step counts only if no other will come in time."""

    def __init__(
        self, say: Callable[[str], None], staleness: int = 0, advise: Callable[[Seconds], str | None] | None = None
    ) -> None:
        self._say, self._staleness, self._advise = say, staleness, advise
        self._steps: list[Mapping[str, Any]] = []
        self._first_ended, self._has_said = 0.0, False

    def add(self, step: int, figures: Mapping[str, Any]) -> None:
        if self._has_said:
            return
        self._first_ended = self._first_ended or monotonic()
        self._steps.append(figures)
        later, left, waited = self._steps[1:], figures["max_steps"] - step, monotonic() - self._first_ended
        if left and (len(later) >= _STEPS or (later and waited >= _SECONDS) or left == 1):
            self._has_said = True
            seconds = _mean(later or self._steps, waited / len(later) if later else 0.0)
            seconds = seconds._replace(play=seconds.play / max(self._staleness, 1))  # so many batches share that time
            self._say(self._line(seconds, left))
            if later and self._advise and (advice := self._advise(seconds)):
                self._say(advice)

    def _line(self, seconds: Seconds, left: int) -> str:
        play, train, whole = seconds
        parts = f"{play / whole:.0%} play and {train / whole:.0%} training" + ", which overlap" * bool(self._staleness)
        return f"About {_duration(left * whole)} of GRPO left. A step takes {_duration(whole)}: {parts}."


def _mean(steps: list[Mapping[str, Any]], waited: float) -> Seconds:
    play, train, both = (fmean(each[f"{part}_seconds"] for each in steps) for part in ("rollout", "train", "step"))
    return Seconds(play, train, max(both, waited))  # the clock also counts the optimiser, held-out games and saving


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.2g} s"
    return f"{seconds / 60:.0f} min" if seconds < 90 * 60 else f"{seconds / 3600:.1f} h"
