"""Training runs that differ only by seed, taken together as one setting."""

import json
import math
import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from mindgames.core.episode import METRICS_FILE
from mindgames.core.reach import Reach
from mindgames.evaluation.compare import Played, by_deal
from mindgames.evaluation.stats import UNKNOWN, Interval, mean_interval, rate_difference, rate_interval
from mindgames.evaluation.summary import Summary
from mindgames.reports.sources import natural_key, stage_summaries
from mindgames.rl.record import read_steps
from mindgames.runs.folder import STAGES, TrainingFolder
from mindgames.runs.migration import read_recipe
from mindgames.runs.names import dotted
from mindgames.runs.recipe import DEFAULT_GAME, Recipe

FIGURES = ("score", "success")  # in the order of an episode's `own`
_MOST_KEYS_IN_A_LABEL = 3


@dataclass(frozen=True)
class SeedRun:
    name: str
    folder: Path
    values: dict[str, Any]  # its recipe, by dotted key

    @property
    def seed(self) -> str:
        return str(self.values.get("seed", 0))

    @cached_property
    def steps(self) -> list[dict[str, Any]]:
        return read_steps(self.folder / METRICS_FILE)

    @property
    def origin(self) -> str:
        """The digests of its data, which the recipe does not tell."""
        origin = TrainingFolder(self.folder).origin
        return json.dumps(origin.datasets if origin else {}, sort_keys=True)

    @property
    def has_trained(self) -> bool:
        return bool(self.steps) and self.steps[-1]["step"] >= self.steps[-1].get("max_steps", 0)

    @cached_property
    def summaries(self) -> list[Summary]:
        """Before and after, if both are whole. A run that is being trained further still has its earlier `after`."""
        found = list(stage_summaries(self.folder).values()) if self.has_trained or not self.steps else []
        return found if len(found) == len(STAGES) and not any(s.failed or s.unplayed for s in found) else []


@dataclass(frozen=True)
class Scores:
    """One figure of a setting on held-out deals: a row for each seed, and a column for each deal."""

    values: np.ndarray
    seeds: list[str]
    deals: list[int]
    is_rate: bool
    is_change: bool = False
    questions: list[int] | None = None  # by deal

    def interval(self) -> Interval:
        """The seeds' margin and the deals', added as independent errors are.

        Every seed plays the same deals, so the spread between seeds alone would miss their luck.
        """
        if not self.values.size:
            return UNKNOWN
        of_deals = (rate_difference if self.is_change else rate_interval) if self.is_rate else mean_interval
        seeds = mean_interval(self.values.mean(1).tolist())
        deals = of_deals(self.values.mean(0).tolist(), self.questions)
        below, above = (math.hypot(seeds.high - seeds.mean, end - deals.mean) for end in (deals.low, deals.high))
        low, high = seeds.mean - below, seeds.mean + above
        if self.is_rate and math.isfinite(low):
            low, high = max(low, -1.0 if self.is_change else 0.0), min(high, 1.0)
        return Interval(seeds.mean, low, high)

    def pairs_with(self, other: "Scores") -> bool:
        return (self.seeds, self.deals) == (other.seeds, other.deals)

    def less(self, other: "Scores") -> Interval:
        """Seed by seed and deal by deal, if both have the same. Otherwise neither's luck cancels."""
        if self.pairs_with(other):
            return replace(self, values=self.values - other.values, is_change=True).interval()
        own, theirs = self.interval(), other.interval()
        below = math.hypot(own.mean - own.low, theirs.high - theirs.mean)
        above = math.hypot(own.high - own.mean, theirs.mean - theirs.low)
        return Interval(mean := own.mean - theirs.mean, mean - below, mean + above)


@dataclass(frozen=True)
class Setting:
    label: str
    runs: list[SeedRun]

    @property
    def measured(self) -> list[SeedRun]:
        return [run for run in self.runs if run.summaries]

    @property
    def games(self) -> set[str]:
        return {game for run in self.measured for game in run.summaries[0].games}

    def scores(self, stage: str, figure: str) -> Scores:
        """On the deals that all of its measured runs have played."""
        played, column = self._played[stage], FIGURES.index(figure)
        deals = sorted(set.intersection(*map(set, played))) if played else []
        values = np.array([[each[deal].figures[column] for deal in deals] for each in played])
        questions = [played[0][deal].question for deal in deals]
        return Scores(values, [run.seed for run in self.measured], deals, figure == "success", questions=questions)

    @cached_property
    def _played(self) -> dict[str, list[dict[int, Played]]]:
        return {stage: [by_deal(run.folder / place) for run in self.measured] for stage, place in STAGES.items()}


def find_settings(folders: Mapping[str, Path]) -> list[Setting]:
    """Of those that are training folders, in the order in which each setting first comes."""
    groups: dict[str, list[SeedRun]] = defaultdict(list)
    for name, folder in folders.items():
        if TrainingFolder(folder).recipe.is_file():
            run = SeedRun(name, folder, _values_of(folder))
            groups[json.dumps(_shared(run), sort_keys=True, default=str)].append(run)
    recipes = [_shared(runs[0]) for runs in groups.values()]
    keys = dict.fromkeys(key for values in recipes for key in values)
    varied = [key for key in keys if any(values.get(key) != recipes[0].get(key) for values in recipes)]
    labels = [_common_name(runs) for runs in groups.values()]
    if varied and (len(varied) <= _MOST_KEYS_IN_A_LABEL or len(set(labels)) < len(labels)):
        labels = [", ".join(f"{key}={_spelt(values.get(key))}" for key in varied) for values in recipes]
    by_seed = (sorted(runs, key=lambda run: natural_key(run.seed)) for runs in groups.values())
    return list(map(Setting, labels, by_seed))


def _values_of(folder: Path) -> dict[str, Any]:
    """A key that the folder's release did not have yet has its default, but no run was thinned without the key."""
    defaults = Recipe.model_validate({"game": DEFAULT_GAME}).model_dump(mode="json", exclude={"game"})
    layers = (dotted(defaults), [("trainer.added_variance", 0.0)], dotted(read_recipe(folder)))
    return {key: value for layer in layers for key, value in layer if value is not None}


def _shared(run: SeedRun) -> dict[str, Any]:
    """Branches are one setting if their parents are."""

    def counts(key: str) -> bool:
        key = key.rpartition("parent.recipe.")[2]
        return key not in ("seed", "parent.checkpoint", "parent.digest") and Recipe.reach(key) != Reach.NOTHING

    return {key: value for key, value in run.values.items() if counts(key)}


def _common_name(runs: Sequence[SeedRun]) -> str:
    names = [re.sub(r"[-_./]*seed[-_]?\d+", "", run.name) for run in runs]
    return os.path.commonprefix(names).strip("-_./") or ", ".join(run.name for run in runs)


def _spelt(value: Any) -> str:
    return value if isinstance(value, str) else "unset" if value is None else json.dumps(value, default=str)
