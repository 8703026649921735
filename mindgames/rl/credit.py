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
) -> list[list[float]]:
    """One advantage for each turn of each episode of a group that shares a deal.

    `episode`: the mover's total reward, less the group's mean for that seat.
    `turn`: the mover's discounted return from this turn on, less the mean over the episodes in which that seat came
    to a turn of the same number.
    `scale` divides by the deviation of the seat's totals. `bonuses` are paid to every seat as each episode ends.
    """
    paid = list(zip(group, bonuses or [0.0] * len(group), strict=True))
    result = [[0.0] * len(episode.turns) for episode in group]
    for seat in range(len(group[0].rewards)):
        totals = [episode.rewards[seat] + bonus for episode, bonus in paid]
        if credit == "episode":
            mean = fmean(totals)
            centred = [
                {index: total - mean for index, turn in enumerate(episode.turns) if turn.seat == seat}
                for episode, total in zip(group, totals, strict=True)
            ]
        else:
            centred = _centre([_returns(episode, seat, discount, bonus) for episode, bonus in paid])
        deviation = stdev(totals) if len(totals) > 1 else 0.0
        # Returns can differ where totals are tied. Dividing those by almost nothing would swamp the batch.
        divisor = deviation + _EPSILON if scale and deviation > _TIE else 1.0
        for by_turn, values in zip(result, centred, strict=True):
            for index, value in values.items():
                by_turn[index] = value / divisor if abs(value) > _TIE else 0.0
    return result


def is_tied(group: Sequence[Episode], bonuses: Sequence[float] | None = None) -> bool:
    """Whether the model's seats earned the same in every episode, which leaves episode credit nothing to learn."""
    paid = list(zip(group, bonuses or [0.0] * len(group), strict=True))
    by_seat = ([episode.rewards[seat] + bonus for episode, bonus in paid] for seat in group[0].own_seats)
    return all(max(totals) - min(totals) <= _TIE for totals in by_seat)


def weighted(episode: Episode, weight: float) -> Episode:
    """The episode with its rewards scaled beside those of a user's own reward functions."""
    if weight == 1:
        return episode
    turns = [replace(turn, rewards=[weight * reward for reward in turn.rewards]) for turn in episode.turns]
    return replace(episode, turns=turns, rewards=[weight * reward for reward in episode.rewards])


def _returns(episode: Episode, seat: int, discount: float, bonus: float) -> dict[int, float]:
    """The return from each of a seat's turns, by index. Rewards shrink by `discount` at each later turn of its own."""
    returns, ahead = {}, bonus
    for index in reversed(range(len(episode.turns))):
        ahead += episode.turns[index].rewards[seat]
        if episode.turns[index].seat == seat:
            returns[index] = ahead
            ahead *= discount
    return dict(reversed(returns.items()))


def _centre(returns: list[dict[int, float]]) -> list[dict[int, float]]:
    by_number = defaultdict(list)
    for episode in returns:
        for number, value in enumerate(episode.values()):
            by_number[number].append(value)
    means = {number: fmean(values) for number, values in by_number.items()}
    return [{index: value - means[n] for n, (index, value) in enumerate(episode.items())} for episode in returns]
