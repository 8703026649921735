"""Who sits where, and in which order the tables play."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import combinations
from typing import TypeVar

T = TypeVar("T")

Seating = tuple[int, ...]
"""The number of the player in each seat."""

GAMES_FOLDER = "games"


def seatings(players: int, seats: int, *, self_play: bool) -> list[Seating]:
    """Each player of a pair takes each seat once, alone, and copies of the other fill the rest."""
    found = [(player,) * seats for player in range(players) if self_play]
    for pair in combinations(range(players), 2):
        for alone, others in (pair, pair[::-1]):
            found += [tuple(alone if seat == place else others for seat in range(seats)) for place in range(seats)]
    return list(dict.fromkeys(found))


def folder_name(names: Sequence[str]) -> str:
    """A seating's folder. Its name depends only on who sits there, so that players can be added to a tournament."""
    words = [re.sub("[^A-Za-z0-9]+", "-", re.split("[:/]", name)[-1]).strip("-")[-24:] for name in names]
    return f"{'_'.join(words)[:120]}_{hashlib.sha256(repr(list(map(str, names))).encode()).hexdigest()[:8]}"


def stages(tables: Iterable[Seating], local: Collection[int]) -> list[tuple[set[int], list[Seating]]]:
    """The tables that play together, after the local models that they need: two at most. Most stages load only one."""
    by_need = defaultdict(list)
    for table in tables:
        by_need[tuple(sorted({player for player in table if player in local}))].append(table)
    return [(set(need), by_need[need]) for need in sorted(by_need)]


def in_turn(queues: Iterable[Iterator[T]]) -> Iterator[T]:
    """An item from each queue in turn, so that a tournament that stops has played every table about as often."""
    waiting = list(queues)
    while waiting:
        asked, waiting = waiting, []
        for queue in asked:
            if (each := next(queue, None)) is not None:
                waiting.append(queue)
                yield each
