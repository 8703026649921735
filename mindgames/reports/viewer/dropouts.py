"""A seat that runs out of context leaves no turn in the record. A replay gives it one."""

import re
from dataclasses import replace
from typing import Any

from mindgames.core import Ending, Episode, Reply, Turn

_NO_REPLY = Reply("")
_FORFEITED = re.compile(r"seat (\d+) forfeited")


def is_dropout(turn: Turn) -> bool:
    return turn.reply is _NO_REPLY


def is_untold(episode: Episode) -> bool:
    """Earlier releases stored only that some seat ran out of context."""
    return episode.ending is Ending.CONTEXT and not episode.dropouts


def with_dropouts(episode: Episode) -> Episode:
    """Each has a turn, which takes its rewards back from the move before it."""
    turns = list(episode.turns)
    if is_untold(episode):
        nothing, seat = [0.0] * len(episode.rewards), _guilty_seat(episode)
        turns[-1:] = [replace(turn, rewards=nothing) for turn in turns[-1:]]
        seat = seat if seat is not None else turns[-1].seat if turns else 0
        turns.append(Turn(seat, episode.state, [], _NO_REPLY, nothing))
    for dropout in reversed(episode.dropouts or ()):
        turns.insert(dropout.after, Turn(dropout.seat, dropout.state, [], _NO_REPLY, dropout.rewards))
        if dropout.after:
            moved = turns[dropout.after - 1]
            own = [round(both - cost, 9) for both, cost in zip(moved.rewards, dropout.rewards, strict=True)]
            turns[dropout.after - 1] = replace(moved, rewards=own)
    return replace(episode, turns=turns)


def remarks_on_dropout(episode: Episode) -> dict[str, Any]:
    """`episode` is as it was stored. A dropout is `anonymous` if that does not say whose it was."""
    remarks = {"dropout": True, "mishap": "out of context", "unseen": None}
    if not is_untold(episode):
        return remarks | {"event": "The prompt does not fit the context, so the seat forfeits every turn from here on."}
    paid = ", ".join(f"{each:g}" for each in (episode.turns[-1] if episode.turns else episode).rewards)
    event = f"A prompt did not fit the context. The record holds one reward for that and the last move: {paid}."
    return remarks | {"event": event, "anonymous": _guilty_seat(episode) is None}


def _guilty_seat(episode: Episode) -> int | None:
    said = _FORFEITED.fullmatch(episode.why_ended or "")
    return 0 if len(episode.policies) == 1 else int(said[1]) if said and int(said[1]) < len(episode.policies) else None
