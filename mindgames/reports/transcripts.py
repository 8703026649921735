"""A record's conversations as a reader wants them: each message once, and each call with its result."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from mindgames.core import Deal, Episode, IllegalMove, InputError, Message, Turn
from mindgames.core.calls import Call, answering, read_calls
from mindgames.core.dialogue import NOT_MADE, REFUSED
from mindgames.games.tetris.tools import ToolTetris


class Answered(NamedTuple):
    call: Call
    result: str | None  # None if nothing answered it, as when the game ended first
    is_bad: bool  # it was malformed or refused, and its result says so


def new_messages(episode: Episode) -> Iterator[tuple[int | None, list[Message]]]:
    """For each turn, the number of the turn that it continues, and what its prompt adds to that conversation."""
    latest: dict[int, int] = {}
    for number, turn in enumerate(episode.turns):
        earlier, known = latest.get(turn.seat) if turn.continues else None, 0
        if earlier is not None:
            known = len(episode.turns[earlier].messages) + 1 + len(episode.turns[earlier].answers or ())
        latest[turn.seat] = number
        yield earlier, turn.messages[known:]


def answers_of(episode: Episode, turn: Turn) -> tuple[list[Answered], list[Message]]:
    """The reply's calls, and whatever else answered it."""
    calls, answers = read_calls(turn.reply.text) if episode.tools else [], turn.answers or []
    results = [answer["content"] for answer in answers[: len(calls)]]
    # A turn's error is that of its first bad call. Before that one, such a result is a tool's own words.
    first = next((place for place, result in enumerate(results) if result.startswith(f"{REFUSED}{turn.error}")), 0)
    answered = [
        Answered(call, result, turn.error is not None and place >= first and result.startswith(REFUSED))
        for place, (call, result) in enumerate(zip(calls, results, strict=False))
    ]
    return answered + [Answered(call, None, False) for call in calls[len(results) :]], answers[len(calls) :]


def call_line(call: Call) -> str:
    return call.text if call.fault else f"{call.name} {json.dumps(call.arguments, ensure_ascii=False)}"


def with_results(episode: Episode) -> Episode:
    """Earlier releases stored Tetris by tool calls with no `tools` and no `answers`.

    No prompt holds the last turn's results, so the moves are made again. They must lead to the stored board.
    """
    if episode.tools or episode.game != "tetris" or not episode.options.get("tool_calls"):
        return episode
    with suppress(InputError, IllegalMove):
        game = Deal("tetris", episode.seed, episode.options | {"style": "full"}).make()  # as the tool then answered
        assert isinstance(game, ToolTetris)
        turns = [_made_again(game, turn) for turn in episode.turns]
        if game.state()["board"] == episode.state.get("board"):
            return replace(episode, tools=game.tool_schemas(), turns=turns)
    return episode


def _made_again(game: ToolTetris, turn: Turn) -> Turn:
    if turn.error is None:
        game.step(turn.move or "")
    else:
        game.penalize()  # it counts as a call
    answers = exchange.answers if (exchange := game.take_exchange()) else []
    return replace(turn, answers=answering(turn.said(has_tools=True), answers, NOT_MADE)[: len(answers)] or None)
