"""Two runs, paired by deal, so that the luck of the deal cancels."""

from collections import defaultdict
from collections.abc import Callable
from itertools import islice
from pathlib import Path

import numpy as np
from pydantic import BaseModel, ConfigDict

from mindgames.core import Episode, InputError, read_episodes
from mindgames.core.identity import episode_deal, literal_deal, same_file, short_name
from mindgames.evaluation.stats import Interval, mean_interval, rate_difference
from mindgames.evaluation.summary import Summary, summarize


class Comparison(BaseModel):
    """`score`, `success` and `reward` are b less a. `a` and `b` summarise the deals that both runs played."""

    model_config = ConfigDict(frozen=True)

    deals: int
    unpaired: int  # deals that only one of the runs played
    score: Interval
    success: Interval
    reward: Interval
    a: Summary
    b: Summary


def compare(folder_a: Path | str, folder_b: Path | str) -> Comparison:
    older = [one for folder in (folder_a, folder_b) for one in islice(read_episodes(folder), 1) if one.setup is None]

    def by_older_options(episode: Episode) -> int:
        """An older record of a game in a file holds no setup, and none of the options that the game has gained."""
        names = episode.options if episode.setup is None else {*episode.setup, *older[0].options}
        return literal_deal(short_name(episode.game), episode.seed, {name: episode.options.get(name) for name in names})

    for identify in (episode_deal, by_older_options) if older else (episode_deal,):
        (a, games_a), (b, games_b) = by_deal(folder_a, identify), by_deal(folder_b, identify)
        if shared := {deal for deal in a.keys() & b.keys() if same_file(games_a[deal], games_b[deal])}:
            break
    else:
        raise InputError(f"{folder_a} and {folder_b} share no deal: {_why_apart(folder_a, folder_b)}")
    score, success, reward = np.array([b[deal] - a[deal] for deal in sorted(shared)]).T.tolist()
    score_is_success = len(shared) > 1 and all(run[deal][0] == run[deal][1] for run in (a, b) for deal in shared)
    summary_a, summary_b = (
        summarize(episode for episode in read_episodes(folder) if identify(episode) in shared)
        for folder in (folder_a, folder_b)
    )
    changes = {"score": (rate_difference if score_is_success else mean_interval)(score)}
    changes |= {"success": rate_difference(success), "reward": mean_interval(reward)}
    return Comparison(deals=len(shared), unpaired=len(a.keys() ^ b.keys()), a=summary_a, b=summary_b, **changes)


def by_deal(
    folder: Path | str, identify: Callable[[Episode], int] = episode_deal
) -> tuple[dict[int, np.ndarray], dict[int, str]]:
    """Each deal's mean score, success and reward, and its game."""
    figures, games = defaultdict(list), {}
    for episode in read_episodes(folder):
        figures[deal := identify(episode)].append(episode.own)
        games[deal] = episode.game
    if not figures:
        raise InputError(f"{folder} holds no finished episode")
    return {deal: np.mean(payoffs, axis=0) for deal, payoffs in figures.items()}, games


def _why_apart(folder_a: Path | str, folder_b: Path | str) -> str:
    a, b = next(read_episodes(folder_a)), next(read_episodes(folder_b))
    if not same_file(a.game, b.game):
        return f"one plays {a.game} and the other {b.game}"
    for name in a.options | b.options:
        if a.options.get(name) != b.options.get(name):
            return f"option {name} is {a.options.get(name)!r} in one and {b.options.get(name)!r} in the other"
    return f"their seeds differ (such as {a.seed} and {b.seed}); evaluate both with the same --seed"
