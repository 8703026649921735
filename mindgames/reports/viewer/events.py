"""What happened in each turn, in words, and what a game's drawing needs besides its state.

A turn may get `event`; `unseen`, which is the event as the seat's view may tell it; and `mishap`, a word for the list.
A move that comes with talk gets `move` and `talk`, each by itself.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import pairwise
from typing import Any, NamedTuple

from mindgames.core import Episode, Turn
from mindgames.games.code.game import last_attempt
from mindgames.games.hanabi import story as hanabi
from mindgames.games.hanabi.options import HanabiOptions
from mindgames.games.tetris.story import actions_made
from mindgames.reports.transcripts import answers_of
from mindgames.reports.viewer import textarena

Remarks = dict[str, Any]


class Step(NamedTuple):
    turn: Turn
    after: dict[str, Any]
    spent: bool  # the reply was invalid, and the seat had no try left
    last: bool
    bad_call: bool  # it was answered as such, and used up no try


def describe(episode: Episode) -> tuple[str, list[Remarks]]:
    """The name of its drawing, and remarks on each turn and then on the end."""
    steps = list(_steps(episode))
    if episode.game.startswith("textarena:"):
        remarks = [_any(step) | textarena.move_and_talk(step.turn) for step in steps]
        return "any", [*remarks, {"state": textarena.final_state(episode)}]
    if tell := _GAMES.get(episode.game):
        with suppress(LookupError, ValueError):  # a record that only bears the name is shown as any other game's
            return episode.game, tell(episode, steps)
    return "any", [*map(_any, steps), {}]


def _steps(episode: Episode) -> Iterator[Step]:
    failures, retries = 0, episode.options.get("retries", 0)
    for turn, following in pairwise([*episode.turns, None]):
        assert turn
        bad_call = turn.error is not None and any(each.is_bad for each in answers_of(episode, turn)[0])
        if not turn.unjudged:
            failures = failures + 1 if turn.error is not None and not bad_call else 0
        if spent := failures > retries:
            failures = 0
        yield Step(turn, following.state if following else episode.state, spent, following is None, bad_call)


def _any(step: Step) -> Remarks:
    if step.turn.unjudged:
        return {"event": f"Could not be judged: {step.turn.unjudged}.", "mishap": "not judged"}
    if step.turn.error is None:
        return {}
    if step.bad_call:
        return {"event": "The call's result tells the model so.", "mishap": "bad call"}
    if step.spent:
        ends = ", and the game ends" if step.last else ""
        return {"event": f"No try is left: the seat forfeits{ends}.", "mishap": "forfeit"}
    return {"event": "The game ends before another try." if step.last else "The seat tries again."}


def _hanabi(episode: Episode, steps: list[Step]) -> list[Remarks]:
    options = HanabiOptions(**{name: episode.options[name] for name in episode.options.keys() & _HANABI_OPTIONS})
    as_in_the_state = options.deduction == "hints" and options.style == "full"

    def told(state: dict[str, Any], seat: int) -> Remarks:
        return {} if as_in_the_state else {"told": hanabi.told(state, seat, options)}

    def happened(step: Step) -> Remarks:
        turn = step.turn
        if said := hanabi.narrate(turn.state, step.after, turn.seat, turn.move if turn.error is None else None):
            return {"event": said.words, "unseen": said.unseen, "mishap": said.mishap}
        return _any(step._replace(spent=False))  # a step limit comes before a forfeit

    remarks = [happened(step) | told(step.turn.state, step.turn.seat) for step in steps]
    return [*remarks, told(episode.state, steps[-1].turn.seat if steps else 0)]


def _tetris(episode: Episode, steps: list[Step]) -> list[Remarks]:
    def happened(step: Step) -> Remarks:
        turn, spent = step.turn, step.after["steps"] - step.turn.state["steps"]
        if turn.error is not None and spent:
            return {"event": f"Forfeits {_actions(spent)}. The piece stays where it is.", "mishap": "forfeit"}
        if turn.error is not None:  # by a tool, the cap on calls comes before a forfeit
            return _any(step._replace(spent=step.spent and not episode.truncated))
        calls, unmade = actions_made(turn.move or "", spent)
        if unmade:
            return {"calls": calls, "event": f"Makes {_actions(spent)}. The game ends before the other {unmade}."}
        idle = "Calls no tool, which ends the game." if turn.move == "stop" else "Only looks at the board."
        return {"calls": calls, "event": f"Makes {_actions(spent)}." if spent else idle}

    return [*map(happened, steps), {}]


def _actions(count: int) -> str:
    return f"{count} action{'s' * (count != 1)}"


def _code(episode: Episode, steps: list[Step]) -> list[Remarks]:
    tested = (_any(step) or {"event": last_attempt(step.after)} for step in steps)
    return [*tested, {}]


_HANABI_OPTIONS = HanabiOptions.model_fields.keys()
_GAMES: dict[str, Callable[[Episode, list[Step]], list[Remarks]]] = {
    "hanabi": _hanabi,
    "tetris": _tetris,
    "code": _code,
}
