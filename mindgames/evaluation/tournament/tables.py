"""The standings as tables of text, which the terminal and the report both show."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from mindgames.evaluation.cells import shown
from mindgames.evaluation.tournament.standings import Pair, Player, Standings

_SHARE = {"wins": "Share", "score": "Share by score"}


class TextTable(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]


def text_tables(standings: Standings, quote: Callable[[str], str] = str) -> Iterator[TextTable]:
    """The tables, strongest player first: by rating, or else by score with strangers. `quote` wraps each name."""
    means = [(each.rating if standings.competitive else each.with_strangers).mean for each in standings.players]
    order = sorted(range(len(means)), key=lambda player: math.inf if math.isnan(means[player]) else -means[player])
    names = [quote(player.label) for player in standings.players]
    pairs = {(pair.player, pair.other): pair for pair in standings.pairs}
    spoilt = any(pair.forfeits or pair.out_of_context for pair in standings.pairs)
    rows = [{"Player": names[each], **_player(standings.players[each], standings, spoilt)} for each in order]
    yield _table("Ratings" if standings.competitive else "Players", rows)
    if not standings.competitive:
        rows = [{"": names[a]} | {names[b]: _score(pairs.get((a, b))) for b in order} for a in order]
        beside = "with the column's" if standings.seats == 2 else "among copies of the column's"
        yield _table(f"Cross-play: the score of the row's player {beside}", rows)
    elif met := [
        (a, b) for place, a in enumerate(order) for b in order[place + 1 :] if {(a, b), (b, a)} <= pairs.keys()
    ]:
        rows = [
            {"Player": names[a], "Against": names[b], **_pair(pairs[a, b], pairs[b, a], standings, spoilt)}
            for a, b in met
        ]
        yield _table("Pairs", rows)
    mirrored = standings.competitive or standings.seats == 2  # a pair and its reverse are the same games
    if lost := sum(pair.out_of_context for pair in standings.pairs if pair.player <= pair.other or not mirrored):
        yield _table("Context", [{"Games in which a seat ran out of context": shown(lost, ",")}])


def _table(title: str, rows: list[dict[str, str]]) -> TextTable:
    return TextTable(title, list(rows[0]), [list(row.values()) for row in rows])


def _player(player: Player, standings: Standings, spoilt: bool) -> dict[str, str]:
    cells: dict[str, str]
    if standings.competitive:
        cells = {"Rating": shown(player.rating, "+z.0f"), _SHARE[standings.rate_by]: shown(player.share, ".1%")}
    else:
        cells = {"With itself": shown(player.with_itself, ".2f"), "With strangers": shown(player.with_strangers, ".2f")}
    invalid = player.invalid_rate.mean
    cells["Games"] = shown(player.games, ",")
    cells["Invalid replies"] = "n/a" if math.isnan(invalid) else shown(invalid, ".1%")
    cells["Forfeits"] = shown(player.forfeits, ",")
    if standings.competitive and spoilt:
        cells["Rating without forfeits"] = shown(player.rating_without_forfeits, "+z.0f")
    return cells


def _pair(pair: Pair, mirror: Pair, standings: Standings, spoilt: bool) -> dict[str, str]:
    cells = {"Won-drawn-lost": f"{pair.wins}-{pair.draws}-{pair.losses}"}
    cells[_SHARE[standings.rate_by]] = shown(pair.share, ".1%")
    cells |= {"Score": shown(pair.score, "+z.2f"), "Lead in rating": shown(pair.lead, "+z.0f")}
    return cells | ({"Forfeits: own, other's": f"{pair.forfeits}, {mirror.forfeits}"} if spoilt else {})


def _score(pair: Pair | None) -> str:
    return shown(pair.score, ".2f") if pair else "n/a"
