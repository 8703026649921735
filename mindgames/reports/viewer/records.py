"""An episode or a rollout as the page holds it: an entry for the list, and a replay."""

import hashlib
import json
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

from mindgames.core import Episode, Message, Turn
from mindgames.core.calls import read_calls
from mindgames.core.episode import Payoff
from mindgames.core.identity import deal_id, episode_deal
from mindgames.datasets.rollouts import Rollout
from mindgames.reports.sources import Matchup
from mindgames.reports.transcripts import Answered, answers_of, call_line, new_messages, with_results
from mindgames.reports.viewer.dropouts import is_dropout, is_untold, remarks_on_dropout, with_dropouts
from mindgames.reports.viewer.events import describe
from mindgames.reports.viewer.outcome import outcome, outcome_of_rollout, reason, results_by_player, whose

_MAX_OPTION_CHARS = 24  # longer values, such as a fixed deck, get no column in the list

Data = dict[str, Any]


def record_of(played: Episode | Rollout, seating: Matchup | None) -> tuple[Data, Data]:
    """The entry, and the replay."""
    replay = _rollouts_replay(played) if isinstance(played, Rollout) else _replay(_seated(played, seating))
    return entry_of(played, seating), replay


def entry_of(played: Episode | Rollout, seating: Matchup | None) -> Data:
    entry = _rollouts_entry(played) if isinstance(played, Rollout) else _entry(played, seating)
    options = {name: value for name, value in played.options.items() if len(str(value)) <= _MAX_OPTION_CHARS}
    return entry | {"turns": len(played.turns), "options": options}


def _name(*parts: Any) -> str:
    """An address names a game by its deal and its replies, which no other episode of the page can change."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:12]


def _seated(episode: Episode, seating: Matchup | None) -> Episode:
    """No player of a tournament is the model, so the figures there are seat 0's."""
    if not seating:
        return episode
    return replace(episode, policies=seating.labels, model_seats=[0], competitive=seating.competitive)


def _entry(stored: Episode, seating: Matchup | None) -> Data:
    """A tournament's game has `results`, and the list shows that of the player whom the filter asks about."""
    episode = _seated(stored, seating)
    place = episode.game, episode.seed, episode.repeat, episode.step, episode.options, stored.policies
    counts = [turn.reply.usage.completion_tokens for turn in episode.turns if turn.reply.usage]
    entry = {
        **{name: getattr(episode, name) for name in ("game", "seed", "repeat", "step", "metrics")},
        **(episode.own._asdict() if episode.judged else dict.fromkeys(Payoff._fields)),
        "id": _name(place, [turn.reply.text for turn in episode.turns]),
        "deal": f"{episode_deal(episode):x}",
        "policy": " + ".join(dict.fromkeys(episode.policies)),
        "seats": episode.policies if seating or len(set(episode.policies)) > 1 else [],
        "player": whose(episode),
        "outcome": outcome(episode),
        "reason": reason(episode),
        "invalid": episode.invalid,
        "tokens": sum(filter(None, counts)) or None,
    }
    if seating and seating.competitive and episode.judged:
        entry["results"] = results = results_by_player(episode)
        entry |= results[0]
        entry["winner"] = ", ".join(each["player"] for each in results if each["outcome"] == "won") or "draw"
        entry["forfeit"] = ", ".join(each["player"] for each in results if each["forfeits"]) or None
    return entry


def _replay(stored: Episode) -> Data:
    """Turns refer to messages by number, since most prompts repeat the rules, and to the turn that they continue."""
    episode, numbers = with_dropouts(with_results(stored)), dict[str, int]()

    def numbered(messages: list[Message]) -> list[int]:
        return [numbers.setdefault(json.dumps(message), len(numbers)) for message in messages]

    drawing, (*remarks, end) = describe(episode)
    turns: list[Data] = []
    for turn, (earlier, new), remark in zip(episode.turns, new_messages(episode), remarks, strict=True):
        turns.append(_turn(episode, turn, numbered(turn.answers or [])) | remark | {"messages": numbered(new)})
        if earlier is not None:
            before = episode.turns[earlier]
            between = numbered([before.said(bool(episode.tools)), *(before.answers or ())])
            turns[-1] |= {"continues": earlier, "messages": between + turns[-1]["messages"]}
        if is_dropout(turn):
            turns[-1] |= remarks_on_dropout(stored)
    if is_untold(stored) and stored.turns and stored.turns[-1].error is None:
        turns[-2] |= dict.fromkeys(("event", "unseen", "mishap"))  # the forfeits' work would be told as this move's
    kept = ("options", "policies", "rewards", "scores", "state", "final_view", "tools")
    replay = {name: getattr(episode, name) for name in kept} | end
    return replay | {"drawing": drawing, "turns": turns, "messages": list(map(json.loads, numbers))}


def _turn(episode: Episode, turn: Turn, answers: list[int]) -> Data:
    """The first of `answers` are the results of its calls."""
    reply, calls = turn.reply, answers_of(episode, turn)[0]
    in_the_move = read_calls(turn.move) if calls and turn.move else []
    return {
        **{name: getattr(turn, name) for name in ("seat", "state", "error", "rewards", "note")},
        **{name: getattr(reply, name) for name in ("text", "reasoning", "finish_reason", "provider")},
        "move": "; ".join(map(call_line, in_the_move)) or turn.move,
        "usage": asdict(reply.usage) if reply.usage else {},
        **({"toolCalls": list(map(_call, calls)), "answers": answers} if calls or answers else {}),
    }


def _call(answered: Answered) -> Data:
    """An argument that is a text, such as a program, keeps its line breaks."""
    call = answered.call
    arguments = [
        [name, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)]
        for name, value in call.arguments.items()
    ]
    shown = {"malformed": call.text} if call.fault else {"name": call.name, "arguments": arguments}
    return {**shown, "bad": answered.is_bad}


def _rollouts_entry(rollout: Rollout) -> Data:
    place = {name: getattr(rollout, name) for name in ("game", "seed", "task", "repeat")}
    return {
        **place,
        **{name: getattr(rollout, name) for name in ("score", "reward", "tokens")},
        "id": _name(place, rollout.options, rollout.model, rollout.messages),
        # A task's number is its line in some file, so only a seed shows that two files share a deal.
        "deal": None if rollout.seed is None else f"{deal_id(rollout.game or '', rollout.seed, rollout.options):x}",
        "policy": rollout.model,
        "outcome": outcome_of_rollout(rollout),
        "reason": "the environment truncated it" if rollout.truncated else None,
        "metrics": {},
    }


def _rollouts_replay(rollout: Rollout) -> Data:
    """A rollout has no state, no invalid replies and no reward for a turn."""
    starts = [*(turn.seen for turn in rollout.turns), len(rollout.messages)]
    turns: list[Data] = [
        {
            "seat": 0,
            "rewards": [],
            "usage": {},
            "seen": turn.seen,
            "move": " ".join(turn.calls or turn.said)[:200],
            "text": turn.text,
            "reasoning": "\n".join(turn.reasoning) or None,
            "calls": list(filter(None, map(_actions_answered, rollout.messages[turn.seen + 1 : end]))),
        }
        for turn, end in zip(rollout.turns, starts[1:], strict=True)
    ]
    kept = {"options": rollout.options, "policies": [rollout.model], "rewards": [rollout.reward]}
    return {**kept, "drawing": "rollout", "turns": turns, "messages": rollout.messages}


def _actions_answered(message: Message) -> list[str]:
    """The tool of Tetris lists the actions that a call has made."""
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        return [str(step["action_label"]).lower() for step in json.loads(message["content"])["steps"]]
    return []
