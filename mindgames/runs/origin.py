"""What a training folder's results came from, beyond what its recipe says."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, field_validator

from mindgames.core import Deal, each_kind
from mindgames.core.errors import validate
from mindgames.core.files import content_digest, write_whole
from mindgames.datasets.files import with_count
from mindgames.games.qa.options import HUB, QAOptions
from mindgames.games.qa.tables import hub_digest
from mindgames.runs.recipe import Recipe
from mindgames.runs.sections import EXPERT

ORIGIN_FILE = "origin.json"
FURTHER, ASKED, MEASURED = "further.", "questions.", "evaluation.questions."


class Source(NamedTuple):
    """A local file, or questions on the Hub."""

    file: Path
    subset: str | None = None
    split: str | None = None

    @property
    def is_on_hub(self) -> bool:
        return str(self.file).startswith(HUB)

    def digest(self) -> str:
        return hub_digest(*self) if self.is_on_hub else content_digest(self.file)


class Origin(BaseModel):
    """The manifest of a training folder."""

    version: Literal[2] = 2
    kind: Literal["swift", "mint"]  # the back end
    typed: list[str] = []  # the keys that its commands have given; the package's defaults gave the rest
    datasets: dict[str, str] = {}  # a digest of content for each key of `data_sources`

    @field_validator("typed")
    @classmethod
    def _by_key(cls, typed: list[str]) -> list[str]:
        return ["trainer.max_staleness" if key == "trainer.overlap" else key for key in typed]

    def with_run(self, typed: Iterable[str], sources: Mapping[str, Source]) -> "Origin":
        """A recipe's file that is absent now keeps its digest, since it may come back changed."""
        kept = {key: digest for key, digest in self.datasets.items() if not key.startswith(FURTHER)}
        datasets = kept | {key: each.digest() for key, each in sources.items()}
        return Origin(kind=self.kind, typed=sorted({*self.typed, *typed}), datasets=datasets)

    def write(self, folder: Path) -> None:
        write_whole(folder / ORIGIN_FILE, self.model_dump_json(indent=2) + "\n")


def data_sources(recipe: Recipe) -> dict[str, Source]:
    """The files of a run's rows and questions, each under the name that `Origin.datasets` has for it."""
    warm = recipe.warm_start
    datasets = [Path(name.partition("#")[0]) for name in (str(recipe.dataset or ""), *recipe.further_datasets)]
    own = Path(with_count(str(recipe.dataset))[0]) if recipe.game and recipe.dataset else recipe.dataset
    further = [path for path in datasets if path != own and os.path.isfile(path)]
    named = {
        "dataset": own,
        "evaluation.dataset": recipe.evaluation.dataset,
        "warm_start.source": Path(warm.source) if warm.steps and warm.source != EXPERT else None,
        **{f"{FURTHER}{number}": path for number, path in enumerate(further, start=1)},
    }
    curriculum, evaluation = recipe.trainer.curriculum, recipe.evaluation
    trained = _asking(recipe.deals())
    rows = _asking(recipe.evaluation_rows()) if evaluation.dataset and evaluation.episodes else trained
    measured = [each | evaluation.options for each in rows]
    measured += _asking(Deal(each.game, options=each.options) for each in evaluation.games)
    levels = curriculum.levels if curriculum and curriculum.teaches("qa") else ()
    on_hub: dict[str, Source] = {}
    for use, options in ((ASKED, [*trained, *levels]), (MEASURED, measured)):
        files = dict.fromkeys(Path(str(each["file"])).expanduser() for each in options if "file" in each)
        named |= {f"{use}{number}": file for number, file in enumerate(files, start=1)}
    taught = [each | level for each in trained for level in levels] or trained
    is_measured = evaluation.episodes or recipe.trainer.eval_every
    for use, options in ((ASKED, taught), (MEASURED, measured if is_measured else [])):
        fetched = dict.fromkeys(source for source in map(_questions, options) if source.is_on_hub)
        on_hub |= {f"{use}hub.{number}": source for number, source in enumerate(fetched, start=1)}
    return {key: Source(path) for key, path in named.items() if path and os.path.isfile(path)} | on_hub


def _asking(deals: Iterable[Deal]) -> list[dict[str, Any]]:
    """The options of each kind of deal of `qa`. Another game's option called `file` is its own affair."""
    return [deal.options for deal in each_kind(deal for deal in deals if deal.game == "qa")]


def _questions(options: Mapping[str, Any]) -> Source:
    place = validate(QAOptions, {"file": ""} | {key: options[key] for key in options.keys() & Source._fields}, "qa")
    return Source(place.file, place.subset, place.split)
