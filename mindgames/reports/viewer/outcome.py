"""How an episode came out, and why."""

from contextlib import suppress
from dataclasses import replace
from statistics import fmean
from typing import Any

from mindgames.core import Ending, Episode
from mindgames.core.task import graded
from mindgames.datasets.rollouts import Rollout
from mindgames.evaluation.tournament.scorebook import forfeiting_seats
from mindgames.games.code.game import last_attempt
from mindgames.games.hanabi import story as hanabi
from mindgames.games.tetris import story as tetris

_CUT_SHORT = {Ending.STEP_LIMIT: "step limit", Ending.CONTEXT: "out of context"}
_WITH_A_KEY = ("addition", "arithmetic", "qa")


def outcome(episode: Episode) -> str:
    """The model's. With no opponent, a score above 0 that is short of success has neither won nor lost."""
    own, several, competitive = episode.own, len(episode.policies) > 1, episode.competitive
    if not episode.judged:
        return "not judged"
    if own.success:
        return "draw" if competitive and all(episode.successes) else "won"
    if _winners(episode) or (competitive and own.score < max(episode.scores)):
        return "lost"
    if competitive:
        return "cut short" if episode.truncated else "draw"
    if own.score > 0 or (several and competitive is None):
        return "cut short" if episode.truncated else "ended"
    return "lost"


def outcome_of_rollout(rollout: Rollout) -> str | None:
    """None if the row does not tell."""
    if rollout.success:
        return "won"
    if rollout.success is not None and (rollout.reward if rollout.score is None else rollout.score) <= 0:
        return "lost"
    return "cut short" if rollout.truncated else None if rollout.success is None else "ended"


def whose(episode: Episode) -> str | None:
    """The seats whose result `outcome` is, where the seats are opponents."""
    seats = episode.own_seats if len(episode.own_seats) < len(episode.policies) else [0]
    return _seats(seats) if episode.competitive else None


def results_by_player(episode: Episode) -> list[dict[str, Any]]:
    """A tournament's game as the table of pairs counts it for each player. Copies of a player are one side."""
    results, forfeits = [], forfeiting_seats(episode)
    for name in dict.fromkeys(episode.policies):
        ours = [seat for seat, each in enumerate(episode.policies) if each == name]
        theirs = [seat for seat, each in enumerate(episode.policies) if each != name] or ours
        own = replace(episode, model_seats=ours).own
        lead = fmean(episode.successes[seat] for seat in ours) - fmean(episode.successes[seat] for seat in theirs)
        result = {
            "outcome": "won" if lead > 0 else "lost" if lead else "draw",
            "score": own.score,
            "reward": own.reward,
        }
        results.append({"player": name, **result, "forfeits": not forfeits.isdisjoint(ours)})
    return results


def reason(episode: Episode) -> str | None:
    words = episode.why_ended or _from_the_record(episode)
    return ": ".join(filter(None, [_CUT_SHORT.get(episode.ending), words])) or None


def _from_the_record(episode: Episode) -> str | None:
    """What the final state tells, where the record holds no reason."""
    state, success = episode.state, episode.success
    if episode.ending is Ending.CONTEXT:
        return None
    ended_invalid = bool(episode.turns) and episode.turns[-1].error is not None
    with suppress(KeyError):
        if episode.game == "hanabi":
            return hanabi.why_ended(state, success, episode.truncated)
        if episode.game == "tetris":
            return tetris.why_ended(episode.metrics, episode.truncated, gave_up=ended_invalid)
        if episode.game == "code":
            return last_attempt(state)
    if _is_task(episode):
        key = state.get("answer") if episode.game in _WITH_A_KEY else None
        return graded(state["submitted"], episode.score, success, key)
    if episode.game.startswith("textarena:") and isinstance(state.get("outcome"), str):
        return state["outcome"]
    if ended_invalid and not episode.truncated and episode.turns[-1].seat in forfeiting_seats(episode):
        return f"seat {episode.turns[-1].seat} forfeited"
    winners = _winners(episode)
    return f"{_seats(winners)} won" if winners else None


def _seats(seats: list[int]) -> str:
    return f"seat{'s' * (len(seats) > 1)} {', '.join(map(str, seats))}"


def _winners(episode: Episode) -> list[int]:
    """Where some seats succeeded and others did not."""
    return [] if all(episode.successes) else [seat for seat, success in enumerate(episode.successes) if success]


def _is_task(episode: Episode) -> bool:
    return "question" in episode.state and isinstance(episode.state.get("submitted", 0), str | None)
