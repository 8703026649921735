"""What makes two episodes the same deal, and two runs' settings the same.

A deal is its seed and its setup: the game, and the options that are neither at their defaults nor only for display.
"""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, get_args

from pydantic_core import to_jsonable_python

from mindgames.core.episode import Episode
from mindgames.core.game import Options
from mindgames.core.reach import Reach, reach_of
from mindgames.core.registry import canonical_name, game_class, game_file, game_names
from mindgames.core.scaffolds import scaffold_options


@cache
def default_options(kind: type[Options]) -> dict[str, Any]:
    fields = {name: field for name, field in kind.model_fields.items() if not field.is_required()}
    return to_jsonable_python({name: field.get_default(call_default_factory=True) for name, field in fields.items()})


@cache
def adjustable(kind: type[Options]) -> set[str]:
    """The options that say how a game is reached and not what it is, so that a resume may change them."""
    return {name for name in kind.model_fields if reach_of(kind, name) is Reach.PACE}


def recorded_options(options: Options) -> dict[str, Any]:
    """As an episode keeps them: all but the adjustable ones, and those that are unset by default and still are."""
    defaults = default_options(type(options))
    values = options.model_dump(mode="json", exclude=adjustable(type(options)) or None)
    return {name: value for name, value in values.items() if value is not None or defaults.get(name) is not None}


def chosen_options(kind: type[Options], options: Mapping[str, Any]) -> dict[str, Any]:
    """The recorded options that are not at their defaults, with a digest of where each path leads."""
    defaults = default_options(kind)
    chosen = {name: value for name, value in options.items() if value != defaults.get(name)}
    for name, field in kind.model_fields.items():
        if chosen.get(name) and Path in (field.annotation, *get_args(field.annotation)):
            chosen[name] = f"file {_digest(str(Path(chosen[name]).expanduser().resolve())):x}"
    return chosen


@lru_cache(maxsize=256)
def short_name(game: str) -> str:
    """A game's name, less the folders before its file: a record does not say where its run was started."""
    file, name = game_file(game)
    return f"{file.resolve().name}:{name}" if file else name


def setup_of(kind: type[Options], options: Mapping[str, Any]) -> dict[str, Any]:
    shown = (*kind.display_options, *scaffold_options(kind))
    return {name: value for name, value in chosen_options(kind, options).items() if name not in shown}


def deal_id(game: str, seed: int, setup: Mapping[str, Any]) -> int:
    return literal_deal(short_name(game), seed, {"setup": setup})


def literal_deal(game: str, seed: int, options: Mapping[str, Any]) -> int:
    """By the name as it is spelt and every option that is set, whether or not that is its default."""
    given = {name: value for name, value in options.items() if value is not None}
    alike = json.loads(json.dumps(given), parse_int=float)  # jq and pandas rewrite 1.0 as 1, and 1 as 1.0
    return _digest(json.dumps([canonical_name(game), seed, alike], sort_keys=True))


def episode_deal(episode: Episode) -> int:
    """The same for every episode of a deal. A game's file is never loaded for it: reading a record runs no code."""
    known = episode.game in game_names()
    setup = setup_of(game_class(episode.game).options_class, episode.options) if known else episode.setup
    return deal_id(episode.game, episode.seed, setup)


def episode_question(episode: Episode) -> int:
    """The unit of evidence: the same for all episodes that ask one question, or where a game asks none, of a deal."""
    question = episode.question
    return episode_deal(episode) if question is None else _digest(f"{short_name(episode.game)} {question}")


def same_file(old: str, new: str) -> bool:
    """Whether two spellings name one file or one game in it. An old one that leads nowhere was for another folder."""
    (old_file, _), (new_file, _) = game_file(old), game_file(new)
    if old_file and new_file:
        elsewhere = not (os.path.exists(old_file) and os.path.exists(new_file))
        return short_name(old) == short_name(new) and (elsewhere or old_file.samefile(new_file))
    old, new = os.path.expanduser(old), os.path.expanduser(new)
    return old == new or (os.path.exists(old) and os.path.exists(new) and os.path.samefile(old, new))


def differences(old: Any, new: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """The dotted name of each setting that has changed, and a sentence on it."""
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new) and all(map(_is_section, old + new)):
        old, new = dict(enumerate(old)), dict(enumerate(new))
    if _is_section(old) and _is_section(new):
        for key in old | new:
            yield from differences(old.get(key), new.get(key), f"{name}.{key}".lstrip("."))
    elif old != new and not (isinstance(old, str) and isinstance(new, str) and same_file(old, new)):
        yield name, f"{name} was {json.dumps(old)[:200]} and is now {json.dumps(new)[:200]}"


def _is_section(value: Any) -> bool:
    return isinstance(value, dict)


def _digest(text: str) -> int:
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8]) >> 1
