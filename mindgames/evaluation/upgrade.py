"""Upgrades the summary of an evaluation from before episodes had `scores`."""

from collections.abc import Sequence
from pathlib import Path

from mindgames.core import Deal, read_episodes
from mindgames.core.episode import EPISODES_FILE, MAX_EPISODE_CHARS
from mindgames.core.files import read_jsonl
from mindgames.evaluation.baselines import baselines
from mindgames.evaluation.summary import Summary, read_summary, summarize


def upgraded_summary(folder: Path, deals: Sequence[Deal]) -> Summary:
    """The summary of an evaluation of these deals. One that tells of seat 0, whoever sat there, is written anew."""
    _, first = next(read_jsonl(folder / EPISODES_FILE, MAX_EPISODE_CHARS), (0, {}))
    if any(deal.seats for deal in deals) and "scores" not in first:
        summarize(read_episodes(folder)).model_copy(update={"baselines": baselines(deals)}).write(folder)
    return read_summary(folder)
