"""From the rewards of a group to an advantage for each turn."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean, stdev
from typing import Literal

from mindgames.core.episode import Episode

Credit = Literal["episode", "turn"]
_TIE = 1e-9
_EPSILON = 1e-4  # as in ms-swift's GRPO


def advantages(
    group: Sequence[Episode],
    credit: Credit = "episode",
    *,
    discount: float = 1.0,
    scale: bool = True,
    bonuses: Sequence[float] | None = None,
    deviation: float | None = None,
    leave_one_out: bool = False,
) -> list[list[float]]:
    """One advantage for each turn of each episode of a group that shares a deal.

    `episode`: the mover's total reward, less the group's mean for that seat.
    `turn`: the mover's discounted return from this turn on, less the mean over the episodes in which that seat came
    to a turn of the same number.
    `scale` divides by the `deviation`, or else by that of the seat's totals. `bonuses` are paid to every seat as each
    episode ends. `leave_one_out` takes each mean over the other episodes alone. A turn or an episode that was not
    judged gets 0, and is in no mean.
    """
    paid = _judged(group, bonuses)
    result = [[0.0] * len(episode.turns) for episode in group]
    judged = [by_turn for by_turn, episode in zip(result, group, strict=True) if episode.judged]
    for seat in range(len(group[0].rewards) if paid else 0):
        totals = [episode.rewards[seat] + bonus for episode, bonus in paid]
        if credit == "episode":
            centred = [
                {index: value for index, turn in enumerate(episode.turns) if turn.seat == seat and not turn.unjudged}
                for (episode, _), value in zip(paid, _less_mean(totals, leave_one_out), strict=True)
            ]
        else:
            centred = _centre([_returns(episode, seat, discount, bonus) for episode, bonus in paid], leave_one_out)
        spread = _deviation(totals) if deviation is None else deviation
        # Returns can differ where totals are tied. Dividing those by almost nothing would swamp the batch.
        divisor = spread + _EPSILON if scale and spread > _TIE else 1.0
        for by_turn, values in zip(judged, centred, strict=True):
            for index, value in values.items():
                by_turn[index] = value / divisor if abs(value) > _TIE else 0.0
    return result


def batch_deviation(episodes: Sequence[Episode], bonuses: Sequence[float]) -> float:
    """The standard deviation of the total rewards of all the model's seats in a batch."""
    paid = _judged(episodes, bonuses)
    return _deviation([episode.rewards[seat] + bonus for episode, bonus in paid for seat in episode.own_seats])


def is_tied(group: Sequence[Episode], bonuses: Sequence[float] | None = None) -> bool:
    """Whether the model's seats earned the same in every episode, which leaves episode credit nothing to learn."""
    paid = _judged(group, bonuses)
    by_seat = ([episode.rewards[seat] + bonus for episode, bonus in paid] for seat in group[0].own_seats)
    return not paid or all(max(totals) - min(totals) <= _TIE for totals in by_seat)


def weighted(episode: Episode, weight: float) -> Episode:
    """The episode with its rewards scaled beside those of a user's own reward functions."""
    if weight == 1:
        return episode
    turns = [replace(turn, rewards=[weight * reward for reward in turn.rewards]) for turn in episode.turns]
    return replace(episode, turns=turns, rewards=[weight * reward for reward in episode.rewards])


def _judged(episodes: Sequence[Episode], bonuses: Sequence[float] | None) -> list[tuple[Episode, float]]:
    paid = zip(episodes, bonuses or [0.0] * len(episodes), strict=True)
    return [(episode, bonus) for episode, bonus in paid if episode.judged]


def _returns(episode: Episode, seat: int, discount: float, bonus: float) -> dict[int, float]:
    """The return from each of a seat's turns, by index. Rewards shrink by `discount` at each later turn of its own."""
    returns, ahead = {}, bonus
    for index in reversed(range(len(episode.turns))):
        ahead += episode.turns[index].rewards[seat]
        if episode.turns[index].seat == seat and not episode.turns[index].unjudged:
            returns[index] = ahead
            ahead *= discount
    return dict(reversed(returns.items()))


def _deviation(totals: Sequence[float]) -> float:
    return stdev(totals) if len(totals) > 1 else 0.0


def _less_mean(values: Sequence[float], leave_one_out: bool) -> list[float]:
    mean, factor = fmean(values), len(values) / max(len(values) - 1, 1) if leave_one_out else 1.0
    return [(value - mean) * factor for value in values]


def _centre(returns: list[dict[int, float]], leave_one_out: bool) -> list[dict[int, float]]:
    by_number = defaultdict(list)
    for episode in returns:
        for number, value in enumerate(episode.values()):
            by_number[number].append(value)
    centred = {number: iter(_less_mean(values, leave_one_out)) for number, values in by_number.items()}
    return [{index: next(centred[number]) for number, index in enumerate(episode)} for episode in returns]
