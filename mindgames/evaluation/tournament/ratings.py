"""Bradley-Terry ratings: one fit to all games, so that their order plays no part."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.special import expit

from mindgames.evaluation.stats import UNKNOWN, Interval

RESAMPLES = 1000
POINTS = 400 / math.log(10)  # Elo's scale: a lead of 400 points is odds of 10 to 1
_FLOOR = 1e-4  # of a game, won each way, so that every resample has a finite fit
_MAX_STEPS = 200


@dataclass(frozen=True, slots=True)
class Games:
    """An entry for each game between two players."""

    first: np.ndarray
    second: np.ndarray
    share: np.ndarray  # of the game that went to the first: 1 for a win, 0.5 for a draw
    deal: np.ndarray
    by_score: bool = False  # the shares stand for margins

    def where(self, chosen: np.ndarray) -> "Games":
        return Games(self.first[chosen], self.second[chosen], self.share[chosen], self.deal[chosen], self.by_score)


class Ratings:
    """A player that won or lost everything would have no finite rating, so each is given one more game, a draw.

    Resamples draw the deals again, and that game too (Jeffreys's prior), or a clean sweep would have an interval of no
    width. Only the largest set of players that games connect is rated. `beside` is another fit, whose zero these take.
    """

    def __init__(self, games: Games, players: int, resamples: int = RESAMPLES, beside: "Ratings | None" = None) -> None:
        met = np.zeros((players, players), bool)
        met[games.first, games.second] = met[games.second, games.first] = True
        _, parts = connected_components(met)
        rated = (parts == np.bincount(parts).argmax()) & met.any(1)
        self._fits = np.full((1, players), math.nan)  # to the games themselves, and then to each resample
        if rated.any():
            games, number = games.where(rated[games.first]), rated.cumsum() - 1
            among = replace(games, first=number[games.first], second=number[games.second])
            fits, known = _fits(among, met[np.ix_(rated, rated)], resamples)
            # Zero is the mean by how well each player is known. In a plain mean, one that lost all would blur the rest.
            level = np.nan_to_num(beside._fits[0, rated]) if beside else 0
            fits -= np.average(fits - level, axis=1, weights=known, keepdims=True)
            self._fits = np.full((len(fits), players), math.nan)
            self._fits[:, rated] = fits

    def of(self, player: int) -> Interval:
        return _interval(self._fits[:, player])

    def lead(self, player: int, other: int) -> Interval:
        """One rating minus the other. The two share their luck, so its bounds are not the differences of theirs."""
        return _interval(self._fits[:, player] - self._fits[:, other])


def _interval(fits: np.ndarray) -> Interval:
    mean = float(fits[0])
    if math.isnan(mean):
        return UNKNOWN
    low, high = np.quantile(fits[1:], [0.025, 0.975]).tolist() if len(fits) > 1 else (-math.inf, math.inf)
    return Interval(mean, min(low, mean), max(high, mean))


def _fits(games: Games, met: np.ndarray, resamples: int) -> tuple[np.ndarray, np.ndarray]:
    """The ratings of each fit, and how much the games say of each player."""
    size, rng = len(met), np.random.default_rng(0)
    _, deal = np.unique(games.deal, return_inverse=True)
    deals, ahead, behind = deal.max() + 1, games.first * size + games.second, games.second * size + games.first

    def wins(weights: np.ndarray) -> np.ndarray:
        won = np.bincount(ahead, weights * games.share, size**2)
        return (won + np.bincount(behind, weights * (1 - games.share), size**2)).reshape(size, size)

    half_draws = met * 0.5 * size / met.sum()  # spread over a player's opponents
    tables = [wins(np.ones(len(deal))) + half_draws]
    for _ in range(resamples if deals > 1 else 0):
        times = np.bincount(rng.integers(deals, size=deals), minlength=deals)
        tables.append(wins(times[deal]) + rng.gamma(half_draws) + met * _FLOOR)
    strengths = _maximum_likelihood(np.array(tables))
    known = _information(tables[0][None], strengths[:1])[0].sum(1)
    if games.by_score:
        for table, fit in zip(tables, strengths, strict=True):
            _lift_winners(table, fit)
    return strengths * POINTS, known


def _lift_winners(wins: np.ndarray, strengths: np.ndarray) -> None:
    """The fit follows total winnings, so fleecing a weak player can outrank those to whom one loses chips.

    Players that each win from all the rest are raised until they lead them by the least of those pairs' own leads,
    unless that would put an overall loser above an overall winner.
    """
    leads, totals = np.log((wins + _FLOOR) / (wins.T + _FLOOR)).round(9), (wins - wins.T).sum(1)
    order = np.argsort(-(leads > 0).sum(1))
    leads, totals = leads[np.ix_(order, order)], totals[order]
    for cut in range(1, len(order)):
        if (least := leads[:cut, cut:].min()) > 0 and not totals[:cut].min() < 0 < totals[cut:].max():
            gap = strengths[order[:cut]].min() - strengths[order[cut:]].max()
            strengths[order[:cut]] += max(least - gap, 0)


def _maximum_likelihood(wins: np.ndarray) -> np.ndarray:
    """Newton's method on a stack of tables, in which `wins[:, i, j]` is how often i beat j."""
    size = wins.shape[1]
    strengths, moving = np.zeros(wins.shape[:2]), np.arange(len(wins))
    for _ in range(_MAX_STEPS):
        won, now = wins[moving], strengths[moving]
        slope = (won - (won + won.swapaxes(1, 2)) * _chances(now)).sum(2)
        information = _information(won, now)
        # Adding a constant to every entry fixes the mean, which the games leave free.
        curvature = np.eye(size) * (information.sum(2, keepdims=True) + 1e-9) - information + 1 / size
        step = np.linalg.solve(curvature, slope[..., None])[..., 0]
        length = np.abs(step).max(1)
        strengths[moving] += step / np.maximum(length, 1)[:, None]
        if not len(moving := moving[length > 1e-6]):
            break
    return strengths


def _chances(strengths: np.ndarray) -> np.ndarray:
    return expit(strengths[:, :, None] - strengths[:, None, :])


def _information(wins: np.ndarray, strengths: np.ndarray) -> np.ndarray:
    chances = _chances(strengths)
    return (wins + wins.swapaxes(1, 2)) * chances * chances.swapaxes(1, 2)
