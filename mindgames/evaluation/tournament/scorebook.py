"""A few numbers of each of a tournament's games, and the figures that follow from them."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import product
from statistics import fmean
from typing import Any

import numpy as np

from mindgames.core import Ending, Episode
from mindgames.core.identity import episode_deal
from mindgames.evaluation.stats import Column, Interval, mean_interval, rate_interval
from mindgames.evaluation.tournament.players import short_labels
from mindgames.evaluation.tournament.ratings import Games, Ratings
from mindgames.evaluation.tournament.schedule import Seating
from mindgames.evaluation.tournament.standings import Pair, Player, RateBy
from mindgames.policies.commentary import remarks

# A row is one game from the side of one of its players. Any copies of that player are on the same side.
_FIELDS = {"player": "i", "other": "i", "deal": "q", "repeat": "q", "alone": "b", "won": "d", "score": "d"}
_FIELDS |= {"margin": "d", "forfeit": "b", "spoilt": "b", "out_of_context": "b", "turns": "i", "invalid": "i"}


def forfeiting_seats(episode: Episode) -> set[int]:
    """The seats that ran out of retries, or whose invalid reply ended the game."""
    turns = episode.turns if episode.judged else []
    seats = {each.seat for each in remarks(turns, episode.options.get("retries", 0)) if each.move is None}
    return seats | {turn.seat for turn in turns[-1:] if turn.error is not None and not episode.truncated}


class Scorebook:
    def __init__(
        self, names: Sequence[str], tables: Sequence[Seating], competitive: bool, rate_by: RateBy | None
    ) -> None:
        self._names, self._competitive, self._rate_by = names, competitive, rate_by
        self._tables = Counter(frozenset(table) for table in tables)
        self._rows: dict[str, array[Any]] = {name: array(code) for name, code in _FIELDS.items()}

    def add(self, table: Seating, episode: Episode) -> None:
        if not episode.judged:
            return
        scores, successes = episode.scores, episode.successes
        forfeits, out_of_context = forfeiting_seats(episode), episode.ending is Ending.CONTEXT
        shared = {"deal": episode_deal(episode), "repeat": episode.repeat, "out_of_context": out_of_context}
        for player in set(table):
            ours = [seat for seat, each in enumerate(table) if each == player]
            theirs = [seat for seat, each in enumerate(table) if each != player] or ours
            errors = [turn.error is not None for turn in episode.turns if turn.seat in ours]
            row = shared | {
                "player": player,
                "other": table[theirs[0]],
                "alone": len(ours) == 1 or ours == theirs,
                "won": fmean((1 + successes[one] - successes[two]) / 2 for one, two in product(ours, theirs)),
                "score": fmean(scores[seat] for seat in ours),
                "margin": fmean(scores[one] - scores[two] for one, two in product(ours, theirs)),
                "forfeit": bool(forfeits.intersection(ours)),
                "spoilt": bool(forfeits) or out_of_context,
                "turns": len(errors),
                "invalid": sum(errors),
            }
            for name, column in self._rows.items():
                column.append(row[name])

    def figures(self) -> tuple[list[Player], list[Pair], RateBy]:
        """The figures of each player and of each pair, and what the ratings count."""
        rows, size = self._whole_rounds(), len(self._names)
        widest = np.abs(rows["margin"]).max(initial=0) or 1
        shares = {"wins": rows["won"], "score": (1 + rows["margin"] / widest) / 2}
        rate_by = self._rate_by or _measure(shares["wins"], shares["score"])
        rows["share"] = shares[rate_by]
        players = [_of_player(rows[rows["player"] == player]) for player in range(size)]
        cells = {cell: rows[places] for cell, places in sorted(_places(rows["player"], rows["other"]).items())}
        pairs = {cell: _of_pair(own, self._competitive) for cell, own in cells.items()}
        if self._competitive:
            self._rate(rows, players, pairs, rate_by)
            for cell, own in cells.items():
                pairs[cell]["share"] = _share(own, rate_by)
        else:
            for player, figures in enumerate(players):
                own = rows[(rows["player"] == player) & (rows["alone"] == 1)]
                figures["with_itself"] = _mean(own[own["other"] == player], "score")
                figures["with_strangers"] = _mean(own[own["other"] != player], "score")
        named = zip(self._names, short_labels(self._names), players, strict=True)
        return (
            [Player(name=name, label=label, **figures) for name, label, figures in named],
            [Pair(player=player, other=other, **figures) for (player, other), figures in pairs.items()],
            rate_by if self._competitive else "wins",
        )

    def _whole_rounds(self) -> np.ndarray:
        """A deal counts for a pair once it is finished in all their seatings. Part of it would favour a seat.

        The rows come sorted, so that no figure depends on the order in which games ended.
        """
        rows = np.zeros(len(self._rows["deal"]), [*_FIELDS.items(), ("share", "d")])
        for name, column in self._rows.items():
            rows[name] = column
        rows.sort()
        _, first, counts = np.unique(rows[["player", "other", "deal", "repeat"]], return_index=True, return_counts=True)
        needed = [self._tables[frozenset(pair)] for pair in rows[["player", "other"]][first].tolist()]
        return rows[np.repeat(counts >= np.array(needed, int), counts)]

    def _rate(
        self,
        rows: np.ndarray,
        players: list[dict[str, Any]],
        pairs: dict[tuple[int, int], dict[str, Any]],
        rate_by: RateBy,
    ) -> None:
        once = rows[rows["player"] < rows["other"]]
        games = Games(once["player"], once["other"], once["share"], once["deal"], rate_by == "score")
        ratings = clean = Ratings(games, len(players))
        if once["spoilt"].any():
            clean = Ratings(games.where(once["spoilt"] == 0), len(players), beside=ratings)
        for player, figures in enumerate(players):
            figures |= {"rating": ratings.of(player), "rating_without_forfeits": clean.of(player)}
            figures["share"] = _share(rows[rows["player"] == player], rate_by)
        for pair, figures in pairs.items():
            figures["lead"] = ratings.lead(*pair)


def _measure(by_wins: np.ndarray, by_score: np.ndarray) -> RateBy:
    """Many small wins can lose chips, so the score counts, unless it adds nothing to who won or runs against it."""
    won, margin = by_wins - 0.5, by_score - 0.5
    return "wins" if np.allclose(won, margin) or not margin.any() or won @ margin < 0 else "score"


def _places(players: np.ndarray, others: np.ndarray) -> dict[tuple[int, int], list[int]]:
    places = defaultdict(list)
    for place, pair in enumerate(zip(players.tolist(), others.tolist(), strict=True)):
        places[pair].append(place)
    return places


def _of_player(rows: np.ndarray) -> dict[str, Any]:
    invalid = Column(rows["deal"].tolist())
    for place, (count, turns) in enumerate(rows[["invalid", "turns"]].tolist()):
        invalid.add(place, count, turns)
    return {"games": len(rows), "forfeits": int(rows["forfeit"].sum()), "invalid_rate": invalid.rate()}


def _of_pair(rows: np.ndarray, competitive: bool) -> dict[str, Any]:
    rows = rows if competitive else rows[rows["alone"] == 1]
    figures = {"games": len(rows), "score": _mean(rows, "score"), "forfeits": int(rows["forfeit"].sum())}
    figures["out_of_context"] = int(rows["out_of_context"].sum())
    if competitive:
        outcomes = Counter(np.sign(rows["won"] - 0.5).tolist())
        figures |= {"wins": outcomes[1], "draws": outcomes[0], "losses": outcomes[-1]}
    return figures


def _mean(rows: np.ndarray, name: str) -> Interval:
    return mean_interval(rows[name].tolist(), rows["deal"].tolist())


def _share(rows: np.ndarray, rate_by: RateBy) -> Interval:
    return (rate_interval if rate_by == "wins" else mean_interval)(rows["share"].tolist(), rows["deal"].tolist())
