"""Two runs, paired by deal, so that the luck of the deal cancels."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict

from mindgames.core import Episode, InputError, read_episodes
from mindgames.core.identity import episode_deal, episode_question, literal_deal, same_file, short_name
from mindgames.evaluation.stats import Interval, mean_interval, rate_difference
from mindgames.evaluation.summary import Summary, summarize


class Comparison(BaseModel):
    """`score`, `success` and `reward` are b less a. `a` and `b` summarise the deals that both runs played."""

    model_config = ConfigDict(frozen=True)

    deals: int  # those that ask the same question count as one
    unpaired: int  # deals that only one of the runs played
    score: Interval
    success: Interval
    reward: Interval
    a: Summary
    b: Summary


class Played(NamedTuple):
    figures: np.ndarray  # the mean score, success and reward
    game: str
    question: int
    setup: tuple[str, ...]  # the names of the options that fix the deal


def compare(folder_a: Path | str, folder_b: Path | str) -> Comparison:
    identify: Callable[[Episode], int] = episode_deal
    a, b = by_deal(folder_a), by_deal(folder_b)
    if a.keys() != b.keys() and len(setups := {each.setup for run in (a, b) for each in run.values()}) > 1:
        # A setup leaves out the defaults, which two runs may not share. The values that were in force still tell.
        by_values = partial(_deal_by_values, set().union(*setups))
        regrouped = by_deal(folder_a, by_values), by_deal(folder_b, by_values)
        if len(_shared(*regrouped)) > len(_shared(a, b)):
            identify, (a, b) = by_values, regrouped
    if not (shared := _shared(a, b)):
        raise InputError(f"{folder_a} and {folder_b} share no deal: {_why_apart(folder_a, folder_b)}")
    pairs = [(a[deal], b[deal]) for deal in sorted(shared)]
    score, success, reward = np.array([new.figures - old.figures for old, new in pairs]).T.tolist()
    questions = [new.question for _, new in pairs]
    count = len(set(questions))
    score_is_success = count > 1 and all(each.figures[0] == each.figures[1] for pair in pairs for each in pair)
    summary_a, summary_b = (
        summarize(episode for episode in read_episodes(folder) if identify(episode) in shared)
        for folder in (folder_a, folder_b)
    )
    changes = {"score": (rate_difference if score_is_success else mean_interval)(score, questions)}
    changes |= {"success": rate_difference(success, questions), "reward": mean_interval(reward, questions)}
    return Comparison(deals=count, unpaired=len(a.keys() ^ b.keys()), a=summary_a, b=summary_b, **changes)


def by_deal(folder: Path | str, identify: Callable[[Episode], int] = episode_deal) -> dict[int, Played]:
    figures, asked = defaultdict(list), {}
    for episode in read_episodes(folder):
        if episode.judged:
            figures[deal := identify(episode)].append(episode.own)
            asked[deal] = episode.game, episode_question(episode), tuple(episode.setup)
    if not figures:
        raise InputError(f"{folder} holds no finished episode that was judged")
    return {deal: Played(np.mean(payoffs, axis=0), *asked[deal]) for deal, payoffs in figures.items()}


def _deal_by_values(names: set[str], episode: Episode) -> int:
    return literal_deal(short_name(episode.game), episode.seed, {name: episode.options.get(name) for name in names})


def _shared(a: dict[int, Played], b: dict[int, Played]) -> set[int]:
    return {deal for deal in a.keys() & b.keys() if same_file(a[deal].game, b[deal].game)}


def _why_apart(folder_a: Path | str, folder_b: Path | str) -> str:
    a, b = next(read_episodes(folder_a)), next(read_episodes(folder_b))
    if not same_file(a.game, b.game):
        return f"one plays {a.game} and the other {b.game}"
    for name in a.options | b.options:
        if a.options.get(name) != b.options.get(name):
            return f"option {name} is {a.options.get(name)!r} in one and {b.options.get(name)!r} in the other"
    return f"their seeds differ (such as {a.seed} and {b.seed}); evaluate both with the same --seed"
