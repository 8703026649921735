import json
import math

import numpy as np
import pytest
from pydantic import TypeAdapter

from mindgames.evaluation.stats import Interval, mean_interval, rate_difference, rate_interval


def bounds(interval):
    return pytest.approx((interval.mean, interval.low, interval.high), abs=1e-4)


def test_a_mean_has_students_interval():
    assert bounds(mean_interval([1, 2, 3, 4, 5])) == (3, 1.0368, 4.9632)


@pytest.mark.parametrize(
    ("wins", "games", "low", "high"),  # the first three are from Newcombe (1998), table I
    [(81, 263, 0.2553, 0.3662), (0, 20, 0, 0.1611), (1, 29, 0.0061, 0.1718), (20, 20, 0.8389, 1), (1, 1, 0.2065, 1)],
)
def test_a_rate_has_wilsons_interval(wins, games, low, high):
    assert bounds(rate_interval([1] * wins + [0] * (games - wins))) == (wins / games, low, high)


def test_one_deal_gives_no_bounds_and_json_stays_valid():
    interval, adapter = mean_interval([7, 9], deals=[0, 0]), TypeAdapter(Interval)
    assert interval == Interval(8, -math.inf, math.inf)
    assert json.loads(adapter.dump_json(interval)) == {"mean": 8, "low": None, "high": None}
    assert adapter.validate_json(adapter.dump_json(interval)) == interval
    assert f"{interval:.1f}" == "8.0 [too few deals]"


@pytest.mark.parametrize("interval", [mean_interval, rate_interval])
@pytest.mark.parametrize("values", [[0, 1, 1, 0, 1], [0] * 5])
def test_copies_of_a_deal_add_no_evidence(interval, values):
    once = interval(values)
    assert bounds(interval(values * 8, deals=[*range(5)] * 8)) == (once.mean, once.low, once.high)


def test_intervals_cover_the_truth_when_deals_differ():
    rng, deals = np.random.default_rng(0), np.repeat(np.arange(30), 8).tolist()
    covered = np.zeros(2)
    for _ in range(300):
        luck = rng.beta(0.5, 0.5, 30)[deals]
        mean = mean_interval((luck + rng.normal(0, 0.1, 240)).tolist(), deals)
        rate = rate_interval((rng.random(240) < luck).tolist(), deals)
        covered += [mean.low <= 0.5 <= mean.high, rate.low <= 0.5 <= rate.high]
    assert covered / 300 == pytest.approx([0.95, 0.95], abs=0.035)


def test_a_difference_of_rates_never_claims_certainty():
    assert bounds(rate_difference([0] * 20)) == (0, -0.1260, 0.1260)
    assert rate_difference([1]).low < 0
    assert 0 < rate_difference([1] * 20).low < rate_difference([1] * 20).high == 1
