"""The deals that a trainer makes of the rows that ms-swift has loaded, and of the files that its variables name."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from mindgames.core import Deal, InputError
from mindgames.core.deal import seeded
from mindgames.core.episode import DATASET_FILE
from mindgames.core.splits import FIRST_VALIDATION_SEED, Part
from mindgames.datasets.files import read_deals
from mindgames.environments.rows import are_questions, environment_class, parts_of, row_id
from mindgames.swift.gym_hooks import trainers_gym
from mindgames.swift.limits import refuse_scheduler
from mindgames.swift.settings import PluginSettings


class Dealt(NamedTuple):
    dataset: Any  # the rows of `training`, in its order
    training: list[Deal]
    held_out: list[Deal]
    validation: list[Deal]
    holds_out: bool = False  # some of the loaded rows are kept from training


def dealt_rows(dataset: Any, names: Sequence[str], settings: PluginSettings) -> Dealt:
    """`names` are those of --dataset. An environment's rows that are questions are never trained on and reported."""
    gym, rows = trainers_gym(), list(dataset)
    refuse_scheduler(dict(gym))
    environment = gym.environment(rows)
    deals = [deal for row in rows if (deal := gym.deal(row, environment))]
    if len(deals) < len(rows):
        raise InputError("the dataset mixes games with rows that are not games; train on each kind by itself")

    def written(file: Path | None) -> list[Deal]:
        return list(map(gym.limited, read_deals(file, environment, is_ours=True))) if file else []

    held_out = list(seeded(written(settings.held_out)))
    validation = list(seeded(written(settings.validation), FIRST_VALIDATION_SEED))
    is_measured = settings.eval_every or validation
    is_divided = settings.run_dir and list(map(Path, names)) == [settings.run_dir / DATASET_FILE]  # by its recipe
    if is_divided or not (is_measured and are_questions(deals)):
        return Dealt(dataset, deals, held_out, validation)
    if settings.eval_every and not held_out:
        held_out = list(seeded(parts_of(deals, None, validates=False)[Part.HELD_OUT]))
    reported = {row_id(deal) for deal in [*held_out, *validation] if environment_class(deal.game)}
    kept = [place for place, deal in enumerate(deals) if row_id(deal) not in reported]
    if not kept:
        raise InputError("every row of the dataset is in MINDGAMES_HELD_OUT too, so none is left to train on")
    held_out = held_out if settings.held_out else held_out[: settings.eval_episodes]
    training = [deals[place] for place in kept]
    return Dealt(dataset.select(kept), training, held_out, validation, holds_out=len(kept) < len(deals))
