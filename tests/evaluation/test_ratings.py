import math
from itertools import combinations

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit, log_expit

from mindgames.evaluation.tournament.ratings import POINTS, Games, Ratings

TRUE = np.array([0, 60, 200, 450])


def games_of(*results):
    """Each result is the two players and the first one's share. Each game is a deal of its own."""
    first, second, share = np.array(results).T
    return Games(first.astype(int), second.astype(int), share, np.arange(len(results)))


def simulated(rng, deals, copies=1):
    """A game for each pair on each deal, recorded `copies` times."""
    first, second = np.tile(np.array(list(combinations(range(len(TRUE)), 2))).T, deals)
    share = (rng.random(len(first)) < expit((TRUE[first] - TRUE[second]) / POINTS)).astype(float)
    deal = np.arange(len(first)) // math.comb(len(TRUE), 2)
    return Games(*(np.tile(each, copies) for each in (first, second, share, deal)))


def test_known_strengths_are_recovered():
    ratings = Ratings(simulated(np.random.default_rng(0), 5000), 4, resamples=0)
    assert [ratings.of(player).mean - ratings.of(0).mean for player in range(4)] == pytest.approx(TRUE, abs=12)


def test_the_fit_is_the_maximum_that_a_general_optimiser_finds():
    games = simulated(np.random.default_rng(1), 12)

    def cost(strengths):
        lead, leads = strengths[games.first] - strengths[games.second], strengths[:, None] - strengths
        one_more_draw_each = log_expit(leads[~np.eye(4, dtype=bool)]).sum() / 2 / 3
        return -(games.share @ log_expit(lead) + (1 - games.share) @ log_expit(-lead) + one_more_draw_each)

    best = minimize(cost, np.zeros(4)).x * POINTS
    ratings = Ratings(games, 4, resamples=0)
    assert [ratings.lead(player, 0).mean for player in range(4)] == pytest.approx(best - best[0], abs=0.1)


@pytest.mark.parametrize("copies", [1, 4], ids=["independent games", "games that share their deal's luck"])
def test_intervals_hold_the_truth_about_95_times_in_100(copies):
    rng, leads, own = np.random.default_rng(2), [], []
    limit = Ratings(simulated(rng, 50_000), 4, resamples=0)
    for _ in range(120):
        ratings = Ratings(simulated(rng, 60, copies), 4, resamples=200)
        for a, b in combinations(range(4), 2):
            leads.append(ratings.lead(a, b).low <= TRUE[a] - TRUE[b] <= ratings.lead(a, b).high)
        own += [ratings.of(each).low <= limit.of(each).mean <= ratings.of(each).high for each in range(4)]
    assert 0.89 <= np.mean(leads) <= 0.98
    assert 0.89 <= np.mean(own) <= 0.98


def test_the_order_of_games_plays_no_part():
    results = [(0, 1, 1.0)] * 50 + [(0, 1, 0.0)] * 50
    assert [Ratings(games_of(*each), 2).lead(0, 1).mean for each in (results, results[::-1])] == pytest.approx([0, 0])


def test_two_draws_count_as_a_win_and_a_loss():
    draws, split = ([(0, 1, 1.0)] * 6 + [(0, 1, a), (0, 1, b)] for a, b in ((0.5, 0.5), (1.0, 0.0)))
    leads = [Ratings(games_of(*each), 2).lead(0, 1).mean for each in (draws, split)]
    assert leads == pytest.approx([400 * math.log10(7.5 / 1.5)] * 2)


def test_a_clean_sweep_is_finite_with_an_interval_that_is_long_on_the_open_side():
    few, many = (Ratings(games_of(*[(0, 1, 1.0)] * count), 2).lead(0, 1) for count in (2, 200))
    assert few.low < 0 < few.mean < many.low < many.mean < many.high < 4000
    assert many.high - many.mean > 2 * (many.mean - many.low)


def test_a_player_that_lost_everything_does_not_blur_the_others():
    close = [(0, 1, float(game % 3 > 0)) for game in range(300)]
    ratings = Ratings(games_of(*close, *[(0, 2, 1.0), (1, 2, 1.0)] * 300), 3)
    assert ratings.of(0).low > ratings.of(1).high > ratings.of(2).high


def test_a_second_fit_takes_the_zero_of_the_first():
    close = [(0, 1, float(game % 3 > 0)) for game in range(30)]
    whole = Ratings(games_of(*close, *[(2, 0, 1.0), (2, 1, 1.0)] * 30), 3)
    part = Ratings(games_of(*close), 3, beside=whole)
    assert part.of(0).mean + part.of(1).mean == pytest.approx(whole.of(0).mean + whole.of(1).mean)
    assert whole.of(0).mean + whole.of(1).mean < -10


def test_players_that_no_games_connect_are_not_rated():
    ratings = Ratings(games_of((0, 4, 1.0), (1, 2, 1.0), (2, 3, 0.5)), 6)
    assert [math.isnan(ratings.of(player).mean) for player in range(6)] == [True, False, False, False, True, True]
    assert f"{Ratings(games_of((0, 1, 1.0)), 2).lead(0, 1):.0f}" == "191 [too few deals]"


def by_score(margins):
    """Ratings from each pair's mean margin, given above the diagonal."""
    first, second = np.triu_indices(len(margins), 1)
    games = Games(first, second, (1 + margins[first, second]) / 2, np.zeros(len(first), int), by_score=True)
    ratings = Ratings(games, len(margins))
    return np.array([ratings.of(player).mean for player in range(len(margins))])


def test_fleecing_a_weak_player_does_not_outrank_one_who_wins_from_both():
    careful, greedy, weak = by_score(np.array([[0, 0.05, 0.05], [0, 0, 0.8], [0, 0, 0]]))
    assert careful > greedy > weak


def test_by_score_no_loser_is_above_a_winner_and_whoever_beats_all_is_first():
    rng, champions = np.random.default_rng(0), 0
    for size in [3, 4, 5, 6] * 50:
        margins = np.triu(rng.uniform(-0.5, 1, (size, size)) ** 3, 1)
        ratings, margins = by_score(margins), margins - margins.T
        assert ratings[margins.sum(1) < 0].max() < ratings[margins.sum(1) > 0].min()
        for champion in np.flatnonzero((margins > 0).sum(1) == size - 1):
            champions += 1
            assert ratings.argmax() == champion
    assert champions > 50
