"""What a step's groups say about the run."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np

from mindgames.core import Episode, Seat
from mindgames.core.episode import Payoff
from mindgames.rl.credit import is_tied

Group = Sequence[Episode]


def judged(episodes: Sequence[Episode]) -> list[Episode]:
    return [episode for episode in episodes if episode.judged]


def mean_payoff(episodes: Sequence[Episode]) -> Payoff:
    """The mean over the episodes that were judged. At least one must have been."""
    return Payoff(*map(fmean, zip(*(episode.own for episode in judged(episodes)), strict=True)))


def sampled_tokens(episodes: Sequence[Episode]) -> int:
    turns = (turn for episode in episodes for turn in episode.own_turns)
    return sum(len(turn.reply.tokens.logprobs) for turn in turns if turn.reply.tokens)


def step_figures(
    groups: Sequence[Group], bonuses: Sequence[Sequence[float]] | None = None, is_mix: bool = False
) -> dict[str, float]:
    """The model's figures in one step. In a mix of games, `score/GAME` is added for each."""
    episodes = [episode for group in groups for episode in group]
    sampled = [turn for episode in episodes for turn in episode.own_turns]
    logprobs = [turn.reply.tokens.logprobs for turn in sampled if turn.reply.tokens]
    tokens = sum(map(len, logprobs))
    figures = {
        **mean_payoff(episodes)._asdict(),
        "invalid_rate": sum(turn.error is not None for turn in sampled) / max(len(sampled), 1),
        "truncated_rate": fmean(episode.truncated for episode in episodes),
        "cut_off_rate": sum(turn.reply.finish_reason == "length" for turn in sampled) / max(len(sampled), 1),
        "turns": fmean(len(episode.turns) for episode in episodes),
        "reply_tokens": tokens / max(len(sampled), 1),
        "entropy": -sum(float(np.sum(reply, dtype=float)) for reply in logprobs) / max(tokens, 1),
        "tied_groups": fmean(is_tied(group, bonuses[n] if bonuses else None) for n, group in enumerate(groups)),
    }
    guests = [turn for episode in episodes for turn in episode.turns if _is_a_guests(episode, turn.seat)]
    if guests:  # their forfeits pay the model, and teach it nothing
        figures["guest_invalid_rate"] = fmean(turn.error is not None for turn in guests)
    scored = judged(episodes)
    if unjudged := sum(turn.unjudged is not None for turn in sampled):
        figures |= {"unjudged_rate": unjudged / len(sampled), "unjudged_episodes": len(episodes) - len(scored)}
    if is_mix:
        games = sorted({episode.game for episode in scored})
        figures |= {f"score/{game}": fmean(e.own.score for e in scored if e.game == game) for game in games}
    return figures


def _is_a_guests(episode: Episode, seat: int) -> bool:
    return seat not in episode.own_seats and Seat(episode.policies[seat]).is_guest
