"""The runs of a sweep. A run's name follows from its setting and its seed alone, so a sweep can grow and resume."""

import hashlib
import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from mindgames.core import InputError
from mindgames.runs.names import FLAG_KEYS, dotted, merge, nested
from mindgames.runs.recipe import Recipe

MAX_RUNS = 1000
_MAX_NAME_CHARS = 64  # with a seed, it still fits the name of a repository on the Hub
_VALUE_PARTS = re.compile(r'"(?:[^"\\]|\\.)*"|.', re.DOTALL)
_DEPTH = {"[": 1, "{": 1, "]": -1, "}": -1}


@dataclass(frozen=True)
class Cell:
    """One setting on one seed. `changes` go to the recipe."""

    name: str
    setting: str
    changes: dict[str, Any]


def split_values(text: str) -> list[str]:
    """Split at each comma outside brackets and double quotes, so that a value may be a list."""
    values, depth = [""], 0
    for part in _VALUE_PARTS.findall(text):
        depth += _DEPTH.get(part, 0)
        if part == "," and depth <= 0:
            values.append("")
        else:
            values[-1] += part
    return [value.strip() for value in values if value.strip()]


def seeds_of(text: str) -> list[int]:
    words = text.replace(",", " ").split()
    if not words or not all(re.fullmatch("[0-9]{1,10}", word) for word in words):
        raise InputError(f"--seeds {text[:80]}: list whole numbers, as in --seeds 0,1,2")
    return list(dict.fromkeys(map(int, words)))


def cells(fixed: Mapping[str, Any], varied: Mapping[str, Sequence[Any]], seeds: Sequence[int]) -> list[Cell]:
    """The runs, seed after seed, so that a sweep which is stopped early still compares all of its settings."""
    for key, values in varied.items():
        _check(key, values, fixed)
    if (count := len(seeds) * math.prod(map(len, varied.values()))) > MAX_RUNS:
        raise InputError(f"these settings and seeds make {count:,} runs; the limit is {MAX_RUNS:,}")
    found = []
    for seed, *chosen in product(seeds, *varied.values()):
        setting = dict(zip(varied, chosen, strict=True))
        label = _label(setting)
        changes = merge(fixed, nested(setting), {"seed": seed})
        found.append(Cell(f"{label}-seed{seed}".lstrip("-"), label, changes))
    return found


def published_apart(cell: Cell, recipe: Recipe) -> dict[str, Any]:
    """The cell's changes, with its name added to those that every run would otherwise share on W&B and the Hub."""
    names = {"wandb.name": recipe.wandb.name, "wandb.artifact_name": recipe.wandb.artifact_name}
    names["hub.repo"] = recipe.hub.repo
    return merge(cell.changes, nested({key: f"{name.strip()}-{cell.name}" for key, name in names.items() if name}))


def _check(key: str, values: Sequence[Any], fixed: Mapping[str, Any]) -> None:
    if key == "seed":
        raise InputError("--vary seed: list the seeds with --seeds, as in --seeds 0,1,2")
    if not values:
        raise InputError(f"--vary {key[:80]}: list its values, as in {key[:80]}=A,B")
    if len({_label({key: value}) for value in values}) < len(values):
        raise InputError(f"--vary {key[:80]}: a value is given twice")
    given = dict(dotted(fixed))
    if (value := given.get(key, given.get(FLAG_KEYS.get(key.removeprefix("swift."), "")))) is not None:
        raise InputError(f"{key[:80]} is both varied and set to {str(value)[:80]}; leave one of them out")


def _label(setting: Mapping[str, Any]) -> str:
    """A name that is safe for a folder or a repository. Where that loses part of a value, a digest is added."""
    spelt = {key: value if isinstance(value, str) else json.dumps(value) for key, value in sorted(setting.items())}
    exact = "-".join(part for pair in spelt.items() for part in pair)
    safe = re.sub(r"[^A-Za-z0-9_]{2,}|[^A-Za-z0-9_.]", "-", exact).strip("-.")
    if safe == exact and len(safe) <= _MAX_NAME_CHARS:
        return safe
    digest = hashlib.sha256(json.dumps(spelt).encode()).hexdigest()[:6]
    return f"{safe[: _MAX_NAME_CHARS - 7].rstrip('-.')}-{digest}"
