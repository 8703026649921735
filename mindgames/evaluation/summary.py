"""The figures of a set of episodes, gathered one episode at a time."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

from mindgames.core import Ending, Episode, Reply
from mindgames.core.errors import stored
from mindgames.core.files import read_json, write_whole
from mindgames.core.identity import episode_question
from mindgames.evaluation.envs import ENV_NAMES, EnvFigures
from mindgames.evaluation.stats import Column, Interval

SUMMARY_FILE = "summary.json"
_SUMMED = ("prompt_tokens", "completion_tokens", "reasoning_tokens", "cost")


class Latency(BaseModel):
    """Seconds from asking for a reply to having it, retries included."""

    mean: float
    median: float
    p95: float


class Summary(BaseModel):
    """What `summary.json` holds. docs/evaluation.md defines each figure. None is unknown, not zero."""

    model_config = ConfigDict(frozen=True)

    version: Literal[1] = 1
    games: list[str]
    policies: list[str]
    episodes: int
    deals: int
    failed: int = 0
    unplayed: int = 0
    score: Interval
    success: Interval
    reward: Interval
    seat_rewards: list[Interval]
    turns: Interval
    invalid_rate: Interval
    cut_off_rate: Interval
    truncated_rate: Interval
    endings: dict[str, int]
    metrics: dict[str, Interval]
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    reasoning_tokens: int | None = None
    cost: float | None = None
    spent: float | None = None
    latency: Latency | None
    providers: dict[str, int]
    notes: list[str] = []
    baselines: dict[str, "Summary"] = {}
    envs: dict[str, Any] = {}

    def write(self, folder: Path) -> None:
        write_whole(folder / SUMMARY_FILE, self.model_dump_json(indent=2) + "\n")


def read_summary(folder: Path) -> Summary:
    file = folder / SUMMARY_FILE
    with stored(file):
        return Summary.model_validate(read_json(file))


class Tally:
    """Keeps a few numbers of each episode and none of its text."""

    def __init__(self) -> None:
        self._deals = array("q")
        self._columns: dict[str, Column] = defaultdict(lambda: Column(self._deals))
        self._metrics: dict[str, Column] = defaultdict(lambda: Column(self._deals))
        self._seats: dict[int, Column] = defaultdict(lambda: Column(self._deals))
        self._score_is_success = True
        self._games: dict[str, EnvFigures] = defaultdict(EnvFigures)
        self._policies: dict[int, dict[str, None]] = defaultdict(dict)  # by repeat: where seats rotate, 0 is as given
        self._endings: Counter[str] = Counter()
        self._providers: Counter[str] = Counter()
        self._usage: dict[str, Any] = {}
        self._seconds: Counter[float] = Counter()

    @property
    def episodes(self) -> int:
        return len(self._deals)

    def add(self, episode: Episode) -> None:
        row, own, turns = len(self._deals), episode.own, episode.own_turns
        self._deals.append(episode_question(episode))
        self._score_is_success &= own.score == own.success
        self._games[episode.game].add(episode)
        self._policies[episode.repeat] |= dict.fromkeys(episode.policies)
        self._endings[episode.ending.value] += 1
        payoff = own._asdict() if episode.judged else {}
        for name, value in (payoff | {"truncated": episode.truncated, "turns": len(episode.turns)}).items():
            self._columns[name].add(row, value)
        self._columns["invalid"].add(row, sum(turn.error is not None for turn in turns), len(turns))
        self._columns["cut_off"].add(row, sum(turn.reply.finish_reason == "length" for turn in turns), len(turns))
        for seat, reward in enumerate(episode.rewards if episode.judged else ()):
            self._seats[seat].add(row, reward)
        for name, value in episode.metrics.items():
            self._metrics[name].add(row, value)
        for turn in episode.turns:
            self._add_reply(turn.reply)

    def summary(self) -> Summary:
        columns, deals = self._columns, len(np.unique(self._deals))
        return Summary(
            games=sorted(self._games),
            policies=list({name: None for _, names in sorted(self._policies.items()) for name in names}),
            episodes=self.episodes,
            deals=deals,
            score=columns["score"].rate() if self._score_is_success and deals > 1 else columns["score"].mean(),
            success=columns["success"].rate(),
            reward=columns["reward"].mean(),
            seat_rewards=[column.mean() for column in self._seats.values()],
            turns=columns["turns"].mean(),
            invalid_rate=columns["invalid"].rate(),
            cut_off_rate=columns["cut_off"].rate(),
            truncated_rate=columns["truncated"].rate(),
            endings=dict(sorted(self._endings.items())),
            metrics={name: column.mean() for name, column in sorted(self._metrics.items())},
            latency=self._latency(),
            providers=dict(self._providers.most_common()),
            notes=self._unjudged(),
            envs={ENV_NAMES.get(game, game): each.figures() for game, each in sorted(self._games.items())},
            **self._usage,
        )

    def _unjudged(self) -> list[str]:
        """A note on how far the unjudged episodes could lower the success rate, since they may be the hard ones."""
        if not (count := self._endings[Ending.UNJUDGED]):
            return []
        least = self._columns["success"].rate().mean * (1 - count / self.episodes) if count < self.episodes else 0.0
        left_out = f"{count:,} of {self.episodes:,} episodes could not be judged, and are in no mean"
        return [f"{left_out}. Had they all failed, success would be {least:.1%}"]

    def _add_reply(self, reply: Reply) -> None:
        if reply.provider:
            self._providers[reply.provider] += 1
        if reply.usage is None:
            return
        for name in _SUMMED:
            if (value := getattr(reply.usage, name)) is not None:
                self._usage[name] = self._usage.get(name, 0) + value
        if reply.usage.seconds is not None:
            self._seconds[float(f"{reply.usage.seconds:.3g}")] += 1  # three digits bound the number of keys

    def _latency(self) -> Latency | None:
        if not self._seconds:
            return None
        seconds, counts = np.array(sorted(self._seconds.items())).T
        median, p95 = seconds[np.searchsorted(counts.cumsum(), counts.sum() * np.array([0.5, 0.95]))]
        return Latency(mean=np.average(seconds, weights=counts), median=median, p95=p95)


def summarize(episodes: Iterable[Episode]) -> Summary:
    tally = Tally()
    for episode in episodes:
        tally.add(episode)
    return tally.summary()
