"""The viewer on games with tools, and on conversations."""

import json
from pathlib import Path

import pytest

from mindgames import read_episodes, tool_call
from mindgames.reports.viewer.records import record_of
from tests.evaluation.played import MARKUP
from tests.reports.scripted import DECK, Script, calls, played
from tests.reports.talking import CALLS, GUESS, SUMS

STORED = Path(__file__).parents[1] / "formats/tools.v1"


def shown_calls(page):
    parts = "['.called b', '.pill', '.returned'].map((part) => call.querySelector(part)?.textContent ?? '')"
    return [tuple(each) for each in page.each(".tool-call", f"(call) => {parts}")]


def prompt(page):
    return page.texts(".prompt .message:not(.tools, .earlier) > pre:first-of-type")


@pytest.mark.parametrize(
    ("game", "reply", "limit"), [(GUESS, "1", "max_steps"), (SUMS, tool_call("add", numbers=[1]), "max_calls")]
)
def test_a_replay_grows_in_proportion_to_its_turns(game, reply, limit):
    short, long = (record_of(played(game, 0, Script(reply), **{limit: count}), None)[1] for count in (10, 100))
    assert len(long["turns"]) >= 100 and len(json.dumps(long)) < 10.5 * len(json.dumps(short))


@pytest.mark.slow
@pytest.mark.parametrize("size", [(1280, 720), (375, 700)])
def test_each_call_stands_with_its_result_and_its_fault(show, size):
    episode = played(SUMS, 0, Script(*CALLS))
    page = show([episode], at="#episode=0", size=size)
    assert shown_calls(page) == [("lookup", "", f"Row {MARKUP}"), ("add", "", "5")]
    assert (page.texts(".asked dt"), page.texts(".asked dd")) == (["key", "numbers"], [MARKUP, "[2, 3]"])
    assert page.text(".headline b").startswith('lookup {"key": ') and page.count("img") == 0
    assert max(box["right"] for box in page.boxes(".tool-call, .tool-call pre")) <= size[0]
    page.click(".tools summary", "lookup, add")
    assert "Read the table." in page.text(".tools") and "The row." in page.text(".tools")
    page.press("ArrowRight")
    assert [each[:2] for each in shown_calls(page)] == [
        ("lookup", ""),
        ("lookup", "refused: the model's fault"),
        ("", "malformed: the model's fault"),
    ]
    assert page.texts(".asked > pre") == ["{oops"]
    assert page.text(".event") == "Invalid: that row is locked. The call's result tells the model so."
    assert page.texts("#moves .move")[1:] == ["bad call", "bad call", "5", "The end"]
    page.press("ArrowRight", "ArrowRight")
    whole = [message["content"] for message in episode.turns[3].messages]
    assert prompt(page) == whole[-1:] and not shown_calls(page)
    page.click(".earlier summary", "9 earlier messages")
    assert prompt(page) == whole


@pytest.mark.slow
def test_a_conversation_shows_the_games_answers_to_the_last(show):
    page = show([played(GUESS, 0, Script("1", "4"))], at="#episode=0")
    assert page.texts(".answers pre") == ["Not 1.", "Once more."]
    page.press("ArrowRight")
    assert (page.texts(".answers pre"), prompt(page)) == (["Right."], ["Not 1.", "Once more."])


@pytest.mark.slow
def test_tetris_shows_its_results_however_it_was_stored(show):
    (stored,) = read_episodes(STORED)
    assert stored.tools is None and not any(turn.answers for turn in stored.turns)
    today = played(
        "tetris", 1, Script(calls(""), calls("up"), calls("right"), calls("down " * 4, "left")), tool_calls=4
    )
    for source in (STORED, [today]):
        page = show(source, at="#episode=0&turn=2")
        assert [each[:2] for each in shown_calls(page)] == [("step", "refused: the model's fault")]
        page.press("ArrowRight")
        assert page.text(".returned") == stored.turns[3].messages[-1]["content"]
        page.press("ArrowRight")
        made, unmade = page.texts(".returned")
        assert (json.loads(made)["observation"], unmade) == (stored.state["board"], "This call was not made.")
        assert page.text(".tools summary") == "tools: step"


@pytest.mark.slow
def test_a_seat_is_shown_its_own_conversation_and_no_other(show):
    replies = ["Hmm.", *(f"Secret of seat {turn % 2}.\nplay 0" for turn in range(40))]  # seat 0 has a second try
    episode = played("hanabi", 0, Script(*replies), deck=DECK, conversation=True)
    page = show([episode], at="#episode=0&turn=2&view=seat")
    page.click(".earlier summary")
    assert len(episode.turns) > 4
    for turn in episode.turns[1:]:
        assert prompt(page) == [message["content"] for message in turn.messages]
        assert f"Secret of seat {1 - turn.seat}" not in page.text("#replay")
        page.press("ArrowRight")
