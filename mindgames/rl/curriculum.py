"""Moving through a game's difficulty on measured scores."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

from pydantic import Field

from mindgames.core.deal import Deal
from mindgames.core.episode import Episode
from mindgames.core.errors import Settings
from mindgames.core.identity import same_file
from mindgames.core.registry import canonical_name


class Curriculum(Settings):
    """Levels of one game, easiest first. Deals of other games are played as they are."""

    game: str
    levels: list[dict[str, Any]] = Field(min_length=1, description="Options that replace the deal's, for each level")
    promote_at: float = Field(description="The mean score that ends a level")
    window: int = Field(256, ge=1, description="How many recent episodes that mean covers")

    def teaches(self, game: str) -> bool:
        return same_file(canonical_name(self.game), canonical_name(game))


@dataclass
class Standing:
    """Where a run stands in its curriculum. Checkpoints store it."""

    level: int = 0
    scores: list[float] = field(default_factory=list)

    def apply(self, curriculum: Curriculum, deal: Deal) -> Deal:
        taught = curriculum.teaches(deal.game)
        return replace(deal, options=deal.options | curriculum.levels[self.level]) if taught else deal

    def record(self, curriculum: Curriculum, episodes: Sequence[Episode], level: int) -> None:
        """Count episodes that were dealt at `level`. Overlapped rollouts may arrive after that level has ended."""
        if level != self.level:
            return
        self.scores += [each.own.score for each in episodes if each.judged and curriculum.teaches(each.game)]
        del self.scores[: -curriculum.window]
        passed = len(self.scores) == curriculum.window and fmean(self.scores) >= curriculum.promote_at
        if passed and self.level + 1 < len(curriculum.levels):
            self.level += 1
            self.scores = []
