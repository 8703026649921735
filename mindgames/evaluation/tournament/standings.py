"""What `tournament.json` holds. docs/tournaments.md defines each figure."""

from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, Field, NonNegativeInt, model_validator

from mindgames.core.errors import stored
from mindgames.core.files import read_json, write_whole
from mindgames.evaluation.folder import TOURNAMENT_FILE
from mindgames.evaluation.stats import UNKNOWN, Interval
from mindgames.evaluation.tournament.schedule import GAMES_FOLDER

RateBy = Literal["wins", "score"]


class Player(BaseModel):
    name: str
    label: str
    games: int
    forfeits: int
    invalid_rate: Interval
    rating: Interval = UNKNOWN  # this and the next two are of competitive games
    rating_without_forfeits: Interval = UNKNOWN
    share: Interval = UNKNOWN
    with_itself: Interval = UNKNOWN  # this and the next are of cooperative games
    with_strangers: Interval = UNKNOWN


class Pair(BaseModel):
    """`player`'s figures at the tables that it shared with `other`. Both are places in the list of players."""

    player: NonNegativeInt
    other: NonNegativeInt
    games: int
    score: Interval
    forfeits: int
    out_of_context: int
    wins: int = 0  # this and the rest are of competitive games
    draws: int = 0
    losses: int = 0
    share: Interval = UNKNOWN
    lead: Interval = UNKNOWN


class Table(BaseModel):
    seats: list[NonNegativeInt]
    folder: str = Field(pattern=rf"^{GAMES_FOLDER}/[\w-]+$")


class Standings(BaseModel):
    version: Literal[1] = 1
    game: str
    competitive: bool
    rate_by: RateBy
    seats: int
    deals: int
    episodes: int
    planned: int
    failed: int
    spent: float | None
    notes: list[str]
    players: list[Player] = Field(min_length=2)
    pairs: list[Pair]
    tables: list[Table]

    @model_validator(mode="after")
    def _names_only_its_players(self) -> Self:
        named = [each for pair in self.pairs for each in (pair.player, pair.other)]
        if max([*named, *(seat for table in self.tables for seat in table.seats)], default=0) >= len(self.players):
            raise ValueError("a pair or a table names a player that is not in the list")
        return self

    def write(self, folder: Path) -> None:
        """A figure of the other kind of game is left out."""
        write_whole(folder / TOURNAMENT_FILE, self.model_dump_json(indent=2, exclude_unset=True) + "\n")


def read_standings(folder: Path) -> Standings:
    file = folder / TOURNAMENT_FILE
    with stored(file):
        return Standings.model_validate(read_json(file))
