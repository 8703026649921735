"""What a report says of one run, gathered in one pass that keeps a few numbers of each episode and no text."""

import json
import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mindgames.core import Episode, Reply
from mindgames.core.identity import episode_deal, episode_question
from mindgames.datasets.rollouts import Rollout
from mindgames.evaluation.stats import UNKNOWN, Z_95, Interval, mean_interval, rate_interval
from mindgames.evaluation.summary import Tally

MAX_OPTION_VALUES = 24  # an option with more, such as a fixed deck, is not a category

_Place = tuple[int, int | None, *tuple[str, ...]]
"""What the episodes of a group share: the deal, the training step, and who sat in each seat."""


class Option(NamedTuple):
    game: str  # empty for the choice of game itself
    name: str


@dataclass(frozen=True, slots=True)
class Slice:
    """The figures of the episodes that share one value of an option, or of all. One that some lack is NaN."""

    episodes: int
    score: Interval
    success: Interval
    reward: Interval


@dataclass(slots=True)
class _Group:
    rewards: list[float]
    size: int = 0
    tied: bool = True


class Analysis:
    def __init__(self, episodes: Iterable[Episode | Rollout]) -> None:
        self._deals = array("q")
        self._columns: dict[str, array[float]] = defaultdict(lambda: array("d"))
        self._groups: dict[_Place, _Group] = {}
        self._values: dict[Option, dict[str, int]] = defaultdict(lambda: {"unset": 0})
        self._codes: dict[Option, bytearray] = defaultdict(bytearray)  # by episode: its value's number
        self._tasks: dict[str | int, int] = {}
        self.models: dict[str, None] = {}  # this and the next are of rollouts
        self.ungrouped = 0
        tally = Tally()
        for episode in episodes:
            if isinstance(episode, Rollout):
                self._add_rollout(episode)
            else:
                tally.add(episode)
                if episode.judged:
                    self._add_episode(episode)
        self.summary = tally.summary() if tally.episodes else None  # rollouts lack most of a summary's figures

    @property
    def episodes(self) -> int:
        return len(self._deals)

    @property
    def games(self) -> set[str]:
        return self._values[Option("", "game")].keys() - {"unset"}

    def _add_episode(self, episode: Episode) -> None:
        counts = [count for turn in episode.turns if (count := _reply_tokens(turn.reply)) is not None]
        figures = episode.own._asdict() | {"tokens": sum(counts) if counts else None}
        place: _Place = episode_deal(episode), episode.step, *episode.policies
        self._add(episode, place, episode.rewards, figures, episode_question(episode))

    def _add_rollout(self, rollout: Rollout) -> None:
        self.models |= dict.fromkeys(filter(None, [rollout.model]))
        self.ungrouped += rollout.group is None
        task = self._tasks.setdefault(rollout.group or self.episodes, len(self._tasks))
        figures = {name: getattr(rollout, name) for name in ("score", "success", "reward", "tokens", "truncated")}
        self._add(rollout, (task, None), [round(rollout.reward, 6)], figures, task)

    def _add(
        self, episode: Episode | Rollout, place: _Place, rewards: list[float], figures: dict[str, Any], cluster: int
    ) -> None:
        game = episode.game or "unset"
        options = {Option(game, name): value for name, value in episode.options.items()}
        for option, value in {Option("", "game"): game, **options}.items():
            values, codes = self._values[option], self._codes[option]
            if len(values) <= MAX_OPTION_VALUES + 1:
                codes.extend(bytes(len(self._deals) - len(codes)))
                codes.append(values.setdefault(_label(value), len(values)))
        self._deals.append(cluster)
        for name, figure in (figures | {"turns": len(episode.turns)}).items():
            self._columns[name].append(math.nan if figure is None else figure)
        group = self._groups.setdefault(place, _Group(rewards))
        group.size += 1
        group.tied &= group.rewards == rewards  # they come rounded

    def overall(self) -> Slice:
        return self._slice(slice(None))

    def interval(self, name: str, chosen: np.ndarray | slice = slice(None), *, rate: bool = False) -> Interval:
        """A figure's interval. It is unknown if any chosen episode lacks the figure, since those may have lost."""
        values, deals = self.column(name)[chosen], np.asarray(self._deals)[chosen].tolist()
        return UNKNOWN if np.isnan(values).any() else (rate_interval if rate else mean_interval)(values.tolist(), deals)

    def column(self, name: str) -> np.ndarray:
        """`score`, `success`, `reward`, `turns` or `tokens`, by episode. Tokens are NaN where nobody counted them."""
        return np.asarray(self._columns[name])

    def commonest_rewards(self, count: int) -> list[tuple[float, int]]:
        return Counter(round(reward, 6) + 0.0 for reward in self._columns["reward"]).most_common(count)

    def correlation(self, name: str) -> Interval | None:
        """Pearson's r of reward with a column, and Fisher's interval with each deal counted once."""
        known = np.isfinite(self.column(name))
        values, rewards = self.column(name)[known], self.column("reward")[known]
        if not (known.any() and np.ptp(values) and np.ptp(rewards)):
            return None
        r = float(np.corrcoef(values, rewards)[0, 1])
        deals = len(np.unique(np.asarray(self._deals)[known]))
        if deals <= 3:
            return Interval(r, -math.inf, math.inf)
        centre, margin = math.atanh(max(min(r, 1 - 1e-12), 1e-12 - 1)), Z_95 / math.sqrt(deals - 3)
        return Interval(r, math.tanh(centre - margin), math.tanh(centre + margin))

    def groups(self) -> tuple[list[int], Interval]:
        """The size of each group of episodes that share a deal, and the share of them in which all rewards tie."""
        groups = [group for group in self._groups.values() if group.size > 1]
        return [group.size for group in groups], rate_interval([group.tied for group in groups])

    def breakdowns(self) -> dict[Option, dict[str, Slice]]:
        """The figures by value, for each option that varies within the run."""
        result = {}
        games, game_codes = self._values[Option("", "game")], self._padded(Option("", "game"))
        for option, values in self._values.items():
            if len(values) > MAX_OPTION_VALUES + 1:
                continue
            applies = game_codes == games.get(option.game) if option.game else True
            masks = {label: (self._padded(option) == code) & applies for label, code in values.items()}
            if len(present := {label: mask for label, mask in masks.items() if mask.any()}) > 1:
                result[option] = {label: self._slice(mask) for label, mask in present.items()}
        return result

    def _padded(self, option: Option) -> np.ndarray:
        return np.frombuffer(self._codes[option].ljust(len(self._deals), b"\0"), np.uint8)

    def _slice(self, chosen: np.ndarray | slice) -> Slice:
        scores, successes = self.column("score")[chosen], self.column("success")[chosen]
        score = self.interval("score", chosen, rate=np.array_equal(scores, successes))
        return Slice(len(scores), score, self.interval("success", chosen, rate=True), self.interval("reward", chosen))


def _label(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _reply_tokens(reply: Reply) -> int | None:
    if reply.usage and reply.usage.completion_tokens is not None:
        return reply.usage.completion_tokens
    return len(reply.tokens.reply) if reply.tokens else None
