"""An environment's dataset: reading its rows, and dividing them into training, validation and held-out rows."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from mindgames.core import Deal, InputError, game_class
from mindgames.core.episode import question_id
from mindgames.core.registry import ENVIRONMENTS, game_file, library_of
from mindgames.core.splits import FIRST_TRAINING_SEED, Part, divided
from mindgames.environments.base import Environment

_MOST_SETTINGS = 20


def environment_class(game: str) -> type[Environment] | None:
    kind = game_class(game) if library_of(game) in ENVIRONMENTS or game_file(game)[0] else None
    return kind if kind and issubclass(kind, Environment) else None


def env_config(row: Mapping[str, Any], keep_case: bool = False) -> dict[str, Any]:
    """A row's `env_config` as it was written: HF `datasets` adds None for other rows' keys, or makes it JSON text."""
    config = row.get("env_config")
    if isinstance(config, str):
        try:
            config = json.loads(config)
        except (ValueError, RecursionError):
            return {}
    if not isinstance(config, Mapping):
        return {}
    return {key if keep_case else key.lower(): value for key, value in config.items() if value is not None}


def read_seed(seed: Any) -> int | None:
    if seed is None:
        return None
    digits = str(seed).strip().removesuffix(".0")  # pandas turns a column of integers with gaps into floats
    if not (digits.isdecimal() and len(digits) <= 20):
        raise InputError(f"seed must be a whole number from 0 up, of at most 20 digits, not {str(seed)[:80]!r}")
    return int(digits)


def row_deal(given: Deal, seed: Any, **options: Any) -> Deal:
    """The deal of a row with this seed and these options. The environment gets the row's seed unchanged."""
    if options.get("config") and given.options.get("config"):
        raise InputError("the option config would replace the row's own; give its keys in the rows, or in no row")
    options = {name: value for name, value in options.items() if value} | given.options
    if seed is not None and seed >= FIRST_TRAINING_SEED:
        options["whole_seed"] = True
    return replace(given, seed=seed, options=options)


def row_id(deal: Deal) -> str:
    """An id that rows share if they differ only in their seeds, wherever their server or their game's file is."""
    ours = _option_names(deal.game)
    own = {name: value for name, value in deal.options.items() if name in ("row", "config") or name not in ours}
    return question_id(json.dumps(own, sort_keys=True))


@lru_cache(maxsize=64)
def _option_names(game: str) -> frozenset[str]:
    return frozenset(game_class(game).options_class.model_fields)


def are_questions(deals: Sequence[Deal]) -> bool:
    """Whether each row is a problem of its own, so that another seed would not make it a new one.

    Otherwise the rows are settings: there is one, or there are a few that each come with several seeds. A row that
    is only repeated may be a question that is asked several times.
    """
    environments = set(filter(environment_class, {deal.game for deal in deals}))
    seeds = defaultdict[str, set[int | None]](set)
    for deal in (deal for deal in deals if deal.game in environments):
        seeds[row_id(deal)].add(deal.seed)
        if len(seeds) > _MOST_SETTINGS:
            return True
    return len(seeds) > 1 and 2 * len(seeds) > sum(map(len, seeds.values()))


def parts_of(deals: Sequence[Deal], reported: Sequence[Deal] | None, validates: bool) -> dict[Part, list[Deal]]:
    """The deals of each part, divided as in `qa` unless the `reported` ones are given. Only training keeps repeats."""
    if reported is None and not all(map(environment_class, {deal.game for deal in deals})):
        raise InputError("the dataset mixes an environment's questions with games; measure it on evaluation.dataset")
    ids, found = list(map(row_id, deals)), {part: list[Deal]() for part in Part}
    parts, taken = divided(ids, None if reported is None else set(map(row_id, reported))), set[str]()
    for deal, each in zip(deals, ids, strict=True):
        part = Part.TRAINING if parts[each] is Part.VALIDATION and not validates else parts[each]
        if part is Part.TRAINING or each not in taken:
            found[part].append(deal)
        taken.add(each)
    if not found[Part.TRAINING]:
        raise InputError("every row of the dataset is in evaluation.dataset too, so none is left to train on")
    return found
