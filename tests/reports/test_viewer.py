import math
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from mindgames.cli import view as view_command
from mindgames.core import InputError, Reply, Turn
from mindgames.reports import viewer
from mindgames.reports.viewer import write_page
from tests.cli.commands import alone
from tests.evaluation.played import MARKUP, Erring, made_up, save
from tests.reports.nemo_rows import by_tools, collected, gymnasium, row
from tests.reports.scripted import played
from tests.training.finished_run import finished_run

SUITS = {"R": "red", "Y": "yellow", "G": "green", "W": "white", "B": "blue"}


@pytest.fixture(scope="module")
def games():
    return {"hanabi": played("hanabi", 3, Erring(), players=3), "tetris": played("tetris", 1, dim_board=[5, 4])}


def test_the_command_writes_the_page_and_opens_it(tmp_path, monkeypatch):
    opened = []
    monkeypatch.setattr("webbrowser.open", opened.append)
    run = save(tmp_path / "run", [made_up(seed, 1.0) for seed in range(3)])
    result = CliRunner().invoke(alone(view_command), [str(run), "--limit", "2"])
    assert opened == [(run / "view.html").as_uri()]
    assert "only the first 2 episodes" in result.stderr
    assert (run / "view.html").read_text().count('<script type="text/plain">') == 2
    assert CliRunner().invoke(alone(view_command), [str(run), "--no-open"]).stderr == ""
    assert len(opened) == 1


def test_a_page_that_would_be_too_large_says_what_it_leaves_out(tmp_path, monkeypatch):
    monkeypatch.setattr(viewer, "MAX_PAGE_BYTES", 2)
    runs = [save(tmp_path / name, [made_up(seed, 1.0) for seed in range(3)]) for name in "ab"]
    assert [note.split(" episodes")[0] for note in write_page(runs, tmp_path / "view.html")] == [
        "a: only the first 1",
        "b: only the first 1",
    ]


def test_bad_input_overwrites_nothing(tmp_path):
    run, page = save(tmp_path / "run", []), tmp_path / "view.html"
    page.write_text("older")
    with pytest.raises(InputError, match="no finished episode"):
        write_page([run], page)
    with pytest.raises(InputError, match="must end in .html"):
        write_page([run], run / "episodes.jsonl")
    assert page.read_text() == "older"
    assert sorted(file.name for file in tmp_path.iterdir()) == ["run", "view.html"]


@pytest.mark.slow
def test_the_list_sorts_filters_and_pages_through_3200_episodes(show):
    page = show([made_up(seed, float(seed * 7 % 3200), options={"level": seed % 2}) for seed in range(3200)])
    assert page.text("#count") == "1–100 of 3,200 episodes"
    page.click("th", "score")
    assert page.column("score") == [str(n) for n in range(100)]
    page.click("th", "score")
    page.press("ArrowRight")
    assert page.column("score")[:2] == ["3099", "3098"]
    page.filter("won score < 9 level=")
    page.press("1")
    assert page.column("score") == ["7", "5", "3"]
    page.press("ArrowDown", "Enter")
    page.wait("#facts", "score 5")
    page.press("n")
    page.wait("#facts", "score 3")
    page.press("Escape")
    page.wait("#list:not([hidden])")
    assert "3" in page.texts("#rows .chosen td")


@pytest.mark.slow
def test_hanabi_is_drawn_as_it_was_and_a_seat_never_sees_its_own_cards(show, games):
    episode = games["hanabi"]
    page = show([episode], at="#episode=0")
    for turn in episode.turns[:8]:
        state = turn.state
        assert page.texts(".hand .card") == [card for hand in state["hands"] for card in hand]
        assert page.texts(".piles .card") == [f"{suit}{height}" for suit, height in state["fireworks"].items()]
        assert sorted(page.texts(".discards .card")) == sorted(state["discards"])
        assert page.count(".hints i:not(.out)") == state["info_tokens"]
        assert "".join(page.texts(".knowledge i:not(.out)")) == "".join(map("".join, state["knowledge"]))
        assert page.texts(".touched .card") == touched(turn)
        assert page.texts(".prompt pre") == [message["content"] for message in turn.messages]
        assert page.texts(".reasoning pre, .reply pre") == [turn.reply.reasoning, turn.reply.text]
        page.press("v")
        others = [card for seat, hand in enumerate(state["hands"]) if seat != turn.seat for card in hand]
        assert page.texts(".hand .card:not(.back)") == others
        page.press("v", "ArrowRight")
    page.press("Home", "v")
    backs = page.each(".moving .card", "(card) => card.outerHTML")
    assert (len(backs), len(set(backs))) == (5, 1)
    page.press("End")
    assert page.texts(".piles b") == [str(height) for height in episode.state["fireworks"].values()]
    assert page.place.endswith(f"&turn={len(episode.turns) + 1}&view=seat")


def touched(turn):
    if turn.error:
        return []
    verb, target, *clue = turn.move.split()
    if verb != "hint":
        return [turn.state["hands"][turn.seat][int(target)]]
    return [card for card in turn.state["hands"][int(target)] if clue[0] in (SUITS[card[0]], card[1])]


@pytest.mark.slow
def test_tetris_is_drawn_before_and_after_each_move(show, games):
    episode = games["tetris"]
    page = show([episode], at="#episode=0&turn=2")
    states = [*(turn.state for turn in episode.turns), episode.state]
    cells = page.each(".board i", "(cell) => cell.className")
    drawn = "".join({"": "_", "settled": "#", "piece": "X"}[cell] for cell in cells)
    assert drawn == (states[1]["board"] + states[2]["board"]).replace("\n", "")
    corners = [page.boxes(".board i")[index] for index in (0, 4, 5)]
    assert corners[0]["y"] == corners[1]["y"] < corners[2]["y"]


@pytest.mark.slow
def test_any_other_game_shows_its_state_to_the_referee_alone(show):
    state = {"secret": 10**20 + 1, "odds": math.nan, "grid": [["X", None], ["O", "X"]], "piles": [3, {"top": True}]}
    turn = Turn(0, state, [{"role": "user", "content": "Guess."}], Reply("7"), [0.0], "7")
    page = show([replace(made_up(0, 1.0), turns=[turn]), made_up(1, 0.0, turns=0)], at="#episode=0")
    assert page.texts(".drawing pre") == ["100000000000000000001", "NaN", "3", "true"]
    assert page.texts(".grid td") == ["X", "", "O", "X"]
    page.click("#as-seat")
    assert page.text(".drawing") == "Guess."
    page.press("n")
    page.wait(".result")


@pytest.mark.slow
def test_a_models_text_stays_text(show, tmp_path):
    text, shown = MARKUP + "\r\n\x00\x1b[2J\x9b", MARKUP + "\n\\u0000\\u009b"
    call = {"role": "assistant", "content": None, "tool_calls": [{"name": "step"}]}
    turn = Turn(
        0, {text: text}, [call, {"role": text, "content": text}], Reply(text, text, text, text), [0.0], text, text
    )
    episode = made_up(0, 1.0, game=text, policies=[text], options={"a": "<b>"}, metrics={text: 1})
    page = show(save(tmp_path / "<b>{{ 7 }}\x1b[2J", [replace(episode, turns=[turn]), made_up(1, 1.0)]))
    assert page.column("policy") == [shown, "model"]
    page.press("Enter")
    page.wait("#replay:not([hidden])")
    assert page.texts(".reasoning pre, .reply pre, .drawing pre") == [shown] * 3
    assert page.texts(".prompt pre")[-1] == shown
    assert '"name": "step"' in page.text(".prompt")
    assert page.count("img") == 0
    assert page.evaluate("document.title") == "<b>{{ 7 }} · mindgames"


@pytest.mark.slow
def test_a_training_folder_shows_its_stages_and_its_rollouts_by_step(show, tmp_path):
    page = show(finished_run(tmp_path / "training"))
    assert page.column("run") == ["before"] * 4 + ["after"] * 4 + ["rollouts"] * 3
    assert page.in_view("#curve .score", "last step 3") and page.in_view("#curve .success", "last step 50%")
    page.press("/", *"step>1")
    assert page.column("step") == ["2", "3"]
    page.click("#rows tr:last-child")
    page.wait("#heading", "step 3")


@pytest.mark.slow
def test_nemo_gyms_rollouts_show_what_they_hold_and_no_more(show, tmp_path):
    rows = [by_tools(9, True), gymnasium(3, 1, -0.5), row(0.25), row(0, mask_sample=True)]
    page = show(collected(tmp_path / "rollouts.jsonl", rows).parent)
    assert page.texts("#columns th") == ["reward", "outcome", "game", "task", "repeat", "reason", "turns", "tokens"]
    assert (page.column("outcome"), page.column("tokens")) == (["won", "lost", ""], ["", "40", ""])
    assert "1 failed or masked" in page.text("#notes")
    page.press("Enter")
    page.wait("#replay:not([hidden])")
    assert page.texts(".reasoning pre, .reply pre") == ["Look first.", 'step({"actions": []})']
    page.press("ArrowRight")
    assert page.texts(".prompt summary") == ["user", "assistant", "tool"]
    cells = page.each(".board i", "(cell) => cell.className[0] ?? '_'")
    assert "".join(cells) == "_pp___" + "p___ss"
    page.press("n")
    page.wait("#heading", "task 3 · repeat 1")
    assert page.count(".board i") == 4
    page.press("n")
    page.wait("#facts", "0.25")
    page.press("End")
    assert page.text("#facts") == "reward 0.25"
    assert not {"null", "undefined", "score", "invalid"} & set(
        page.each("#replay", "(all) => all.innerText")[0].split()
    )


@pytest.mark.slow
def test_a_note_is_shown_as_text_on_the_turn_that_wrote_it(show):
    episode = made_up(0, 1.0, turns=2, policies=[MARKUP, "other"], rewards=[1.0, 1.0])
    page = show([replace(episode, turns=[replace(episode.turns[0], note=MARKUP), episode.turns[1]])], at="#episode=0")
    assert (page.texts(".note pre"), page.texts(".seats b")) == ([MARKUP], [MARKUP, "other"])
    page.press("ArrowRight")
    assert (page.count(".note"), page.count("img")) == (0, 0)
