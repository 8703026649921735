"""The questions that a run may ask before it is measured."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from mindgames.core import Deal, GameError, each_kind, game_class
from mindgames.core.files import read_jsonl
from mindgames.core.splits import FIRST_TRAINING_SEED, Asks, Part, SampledSplit, Split, asked, question_id
from mindgames.datasets.files import MAX_ROW_CHARS

_OTHER_SEEDS, _STRIDE = 300, 1_000_003


def asks(deal: Deal) -> bool:
    return issubclass(game_class(deal.game), Asks)


def asking(deal: Deal) -> Asks:
    assert isinstance(game := deal.make(), Asks)
    return game


class Seen:
    """Seeds keep apart what a game asks under one set of options. A run may have several, and rows that name seeds."""

    def __init__(self, deals: Sequence[Deal], chats: Path | None = None) -> None:
        self.deals, self.chats = deals, chats
        self._meeting: dict[str, list[Split]] = {}

    def allows(self, deal: Deal, part: Part = Part.HELD_OUT) -> bool:
        if not asks(deal):
            return True
        try:
            game = asking(deal)
        except GameError:  # that is for the episode to report
            return True
        in_chats = self._said and question_id(str(game.prompt()[-1]["content"])) in self._said
        return not in_chats and self._allows(self._splits_for(deal), asked(game), part)

    def rows(self, kind: Deal, total: int) -> Iterator[Deal]:
        """The held-out deals of a game that has only `total` deals."""
        seeds: Iterable[int] = range(total)
        if asks(kind) and (listed := asking(replace(kind, seed=0)).question_split().in_order):
            splits = self._splits_for(kind)  # quicker than dealing every row
            seeds = (seed for seed in seeds if self._allows(splits, listed[seed], Part.HELD_OUT))
        return filter(self.allows, (replace(kind, seed=seed) for seed in seeds))

    def avoided(self, deals: Iterable[Deal], part: Part = Part.HELD_OUT) -> Iterator[Deal]:
        """The deals, each moved to a seed whose question is in `part`. A kind with no such question is left out."""
        has_any: dict[str, bool] = {}
        for deal in deals:
            if has_any.get(deal.kind, True):
                others = (replace(deal, seed=(deal.seed or 0) + n * _STRIDE) for n in range(_OTHER_SEEDS))
                found = next((other for other in others if self.allows(other, part)), None)
                has_any.setdefault(deal.kind, found is not None)
                yield from filter(None, [found])

    def _allows(self, splits: Sequence[Split], question: str, part: Part) -> bool:
        return question not in self._named and all(split.part(question) in (None, part) for split in splits)

    def _splits_for(self, deal: Deal) -> list[Split]:
        """Training's splits for this game. A sampled split claims any question, so it counts only on an overlap."""
        if deal.kind not in self._meeting:
            game = asking(deal)
            found = (split for name, split in self._splits if name == game.name)
            self._meeting[deal.kind] = [
                split for split in found if not isinstance(split, SampledSplit) or split.meets(game.question_split())
            ]
        return self._meeting[deal.kind]

    @cached_property
    def _splits(self) -> list[tuple[str, Split]]:
        kinds = each_kind(replace(deal, seats=()) for deal in self.deals if _is_drawn(deal))
        games = (asking(replace(kind, seed=FIRST_TRAINING_SEED)) for kind in kinds if asks(kind))
        return [(game.name, game.question_split()) for game in games]

    @cached_property
    def _named(self) -> set[str]:
        return {asked(asking(deal)) for deal in self.deals if not _is_drawn(deal) and asks(deal)}

    @cached_property
    def _said(self) -> set[str]:
        """The id of every message in a warm start's own file. A malformed row is left for the warm start to report."""
        rows = read_jsonl(self.chats, MAX_ROW_CHARS) if self.chats and self.chats.is_file() else ()
        messages = (each for _, row in rows if isinstance(row.get("messages"), list) for each in row["messages"])
        return {question_id(str(each.get("content"))) for each in messages if isinstance(each, dict)}


def _is_drawn(deal: Deal) -> bool:
    return deal.seed is None or Part.of(deal.seed) is Part.TRAINING
