"""Means with 95% intervals. Episodes of one deal or question share their luck, so that is the unit of evidence."""

import math
from array import array
from collections.abc import Sequence
from statistics import NormalDist
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, PlainSerializer
from pydantic.dataclasses import dataclass
from scipy.special import stdtrit

_UPPER_TAIL = 0.975
Z_95 = NormalDist().inv_cdf(_UPPER_TAIL)

_NULL_UNLESS_FINITE = PlainSerializer(lambda value: value if math.isfinite(value) else None, when_used="json")


def _null_as(default: float) -> Any:
    return BeforeValidator(lambda value: default if value is None else value)


@dataclass(frozen=True, slots=True)
class Interval:
    """A mean and its 95% interval. With too few deals the bounds are infinite, which JSON stores as null."""

    mean: Annotated[float, _null_as(math.nan), _NULL_UNLESS_FINITE]
    low: Annotated[float, _null_as(-math.inf), _NULL_UNLESS_FINITE]
    high: Annotated[float, _null_as(math.inf), _NULL_UNLESS_FINITE]

    def __format__(self, spec: str) -> str:
        """`f"{interval:.1%}"` gives `41.0% [31.9%, 50.8%]`."""
        spec = spec or ".3f"
        if math.isnan(self.mean):
            return "n/a"
        bounds = f"{self.low:{spec}}, {self.high:{spec}}" if math.isfinite(self.low) else "too few deals"
        return f"{self.mean:{spec}} [{bounds}]"

    def __str__(self) -> str:
        return format(self)


UNKNOWN = Interval(math.nan, -math.inf, math.inf)


class Column:
    """A column of values beside a column of deals that other columns share, in 10 bytes a value."""

    def __init__(self, deals: Sequence[int]) -> None:
        self._deals, self._totals, self._counts = deals, array("d"), array("H")

    def add(self, row: int, total: float, count: int = 1) -> None:
        """Add `count` observations of the deal in `row`, which sum to `total`. A row that is skipped has none."""
        skipped = [0] * (row - len(self._totals))
        self._totals.extend([*skipped, total])
        self._counts.extend([*skipped, count])

    def mean(self) -> Interval:
        """Student's t interval on the cluster-robust standard error."""
        if not any(self._counts):
            return UNKNOWN
        mean, variance, deals = self._estimate()
        if deals == 1:
            return Interval(mean, -math.inf, math.inf)
        margin = float(stdtrit(deals - 1, _UPPER_TAIL)) * math.sqrt(variance * deals / (deals - 1))
        return Interval(mean, mean - margin, mean + margin)

    def rate(self) -> Interval:
        """Wilson's interval, which keeps its width at 0% and 100%, on the sample size that the clustering leaves."""
        if not any(self._counts):
            return UNKNOWN
        rate, variance, deals = self._estimate()
        # Deals that all agree say nothing of how alike a deal's episodes are, so each counts once.
        size = min(rate * (1 - rate) / variance, sum(self._counts)) if variance > 1e-18 else deals
        centre = (rate * size + Z_95**2 / 2) / (size + Z_95**2)
        margin = Z_95 * math.sqrt(size * rate * (1 - rate) + Z_95**2 / 4) / (size + Z_95**2)
        return Interval(rate, 0.0 if rate == 0 else centre - margin, 1.0 if rate == 1 else centre + margin)

    def _estimate(self) -> tuple[float, float, int]:
        """The mean, its variance, and the number of deals. Exact sums make them the same in any order of arrival."""
        mean = math.fsum(self._totals) / math.fsum(self._counts)
        rows = np.flatnonzero(self._counts)
        _, deal = np.unique(np.asarray(self._deals)[rows], return_inverse=True)
        residuals = np.bincount(deal, np.asarray(self._totals)[rows] - mean * np.asarray(self._counts)[rows])
        return mean, math.fsum(residuals**2) / math.fsum(self._counts) ** 2, len(residuals)


def mean_interval(values: Sequence[float], deals: Sequence[int] | None = None) -> Interval:
    """The mean of values that are independent, or that cluster by the numbers in `deals`."""
    return _column(values, deals).mean()


def rate_interval(values: Sequence[float], deals: Sequence[int] | None = None) -> Interval:
    """The mean of values that are 0 or 1, which may cluster by the numbers in `deals`."""
    return _column(values, deals).rate()


def rate_difference(differences: Sequence[float], deals: Sequence[int] | None = None) -> Interval:
    """The mean of paired differences of rates.

    One imagined pair each way (Bonett and Price's adjustment) keeps the width when no real pair disagrees.
    """
    mean = math.fsum(differences) / len(differences)
    numbers = range(len(differences)) if deals is None else deals
    _, deal, sizes = np.unique(numbers, return_inverse=True, return_counts=True)
    size = sizes.mean()
    totals, sizes = np.array([*np.bincount(deal, differences), -size, size]), np.array([*sizes, size, size])
    centre = float(totals.sum() / sizes.sum())
    margin = Z_95 * float(np.linalg.norm(totals - centre * sizes) / sizes.sum())
    return Interval(mean, max(min(centre - margin, mean), -1.0), min(max(centre + margin, mean), 1.0))


def _column(values: Sequence[float], deals: Sequence[int] | None) -> Column:
    column = Column(range(len(values)) if deals is None else deals)
    for row, value in enumerate(values):
        column.add(row, value)
    return column
