"""What the viewer says of a game: its outcome, each move's effect, and what a seat knew."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

from mindgames.reports.rollouts import rollout_row
from tests.reports.nemo_rows import collected
from tests.reports.scripted import DECK, Script, calls, played

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
DICE = f"{ROOT}/examples/liars_dice.py:LiarsDice"
DOWN = "down " * 60


def results(page):
    return list(zip(page.column("outcome"), page.column("reason"), strict=True))


@pytest.fixture(scope="module")
def endings():
    short = next(episode for seed in range(20) if 0 < (episode := played("hanabi", seed)).score < 25)
    wrong, misplays = played("addition", 1, Script("1000")), Script("play 0", "play 4", "play 3")
    overflowed = played("hanabi", 0, Script("play 1", None), deck=DECK)  # its forfeits take every life
    return [
        (played("tetris", 1, Script(DOWN)), "lost", "a piece locked in the top row"),
        (played("hanabi", 0, misplays, deck=DECK), "lost", "no life is left, with the fireworks at 0"),
        (wrong, "lost", f"1000 is wrong: the answer is {wrong.state['answer']}"),
        (played("addition", 1, Script("Hmm.")), "lost", "no valid answer was given"),
        (played("addition", 1), "won", "the answer is right"),
        (played("tetris", 1, box_type=1), "won", "a row was cleared"),
        (played("tetris", 1, Script("left"), max_steps=3), "lost", "step limit: the actions ran out"),
        (played("tetris", 1, Script(calls("")), tool_calls=2), "lost", "step limit: the tool calls ran out"),
        (played("tetris", 1, Script("Done."), tool_calls=2), "lost", "a reply made no tool call"),
        (played("tetris", 1, Script(calls("up")), tool_calls=5), "lost", "an invalid reply forfeited the game"),
        (short, "ended", f"the deck ran out, with the fireworks at {short.score:g}"),
        (replace(overflowed, why_ended=None), "lost", "out of context"),
        (replace(overflowed, why_ended=None, score=1, scores=[1, 1]), "cut short", "out of context"),
        (played(DICE, 0, Script("4x6", "liar")), "lost", "seat 1 won"),
        (played(DICE, 0, Script("4x6", "Hmm.")), "won", "seat 1 forfeited"),
    ]


@pytest.mark.parametrize("stored_earlier", [False, True])
def test_the_list_and_the_end_give_the_outcome_and_its_reason(show, endings, stored_earlier):
    left_out = {"why_ended": None, "competitive": None} if stored_earlier else {}
    page = show([replace(episode, **left_out) for episode, *_ in endings])
    expected = [(outcome, reason) for _, outcome, reason in endings]
    assert results(page) == expected
    for word in ("won", "lost"):
        page.filter(word)
        assert results(page) == [each for each in expected if each[0] == word]
    for key, (_, reason) in zip(("Enter", "n", "n"), expected, strict=False):
        page.go(key)
        assert reason not in page.text("#replay") and not page.count(".stamp")
        page.press("End")
        assert (page.text(".caption .outcome"), page.text(".caption .reason")) == ("lost", reason)
        assert page.in_view(".caption .reason") and page.in_view(".stamp", "Game over")


def test_other_libraries_games_and_code_say_why_they_ended(show):
    for module in ("pyspiel", "textarena", "pydantic_monty"):
        pytest.importorskip(module)
    marks = [
        f"<answer>{'xo'[turn % 2]}({cell // 3},{cell % 3})</answer>" for turn, cell in enumerate(b"\0\1\2\4\3\5\7\6\10")
    ]
    page = show(
        [
            played("code", 0, Script("```python\ndef sign(n):\n    return 7\n```"), problem="sign"),
            played("openspiel:tic_tac_toe", 0, Script(*marks)),
            played("openspiel:tic_tac_toe", 0, Script("Hmm.")),
            played("textarena:TicTacToe-v0", 0, Script(*(f"[{cell}]" for cell in (0, 3, 1, 4, 8, 5)))),
        ]
    )
    (code, failure), *others = results(page)
    assert code == "lost" and failure.startswith("30 of 30 tests went wrong. sign(")
    assert others == [
        ("draw", "seat 0 moved last, and the seats are paid 0, 0"),
        ("lost", "seat 0 forfeited"),
        ("lost", "Player 1 has won!"),
    ]
    page.go("Enter")
    assert page.text(".event") == failure


def test_the_episodes_of_version_1_open_with_their_outcomes(show):
    page = show(ROOT / "tests/formats/episodes.v1.jsonl")
    assert results(page) == [
        ("ended", "the deck ran out, with the fireworks at 2"),
        ("won", "a row was cleared"),
        ("won", "the answer is right"),
    ]
    page = show(ROOT / "tests/formats/tournament.v1/out")
    assert results(page) == [("lost", "seat 1 won"), ("won", "seat 0 won")]
    page = show(ROOT / "tests/formats/trained.v1/run")
    decided = {
        (outcome, float(score) > 0) for outcome, score in zip(page.column("outcome"), page.column("score"), strict=True)
    }
    assert decided == {("won", True), ("lost", False)}


def events(page, turns):
    told = []
    for _ in range(turns):
        told.append(page.text(".event"))
        page.press("ArrowRight")
    return told


def test_a_misplay_and_a_forfeit_are_told_in_words(show):
    hanabi = played(
        "hanabi", 0, Script("play 0", "play 0", "Hmm.", "Hmm.", "hint 0 1", "discard 2", "play 3"), deck=DECK
    )
    page = show([hanabi, played("tetris", 1, Script("Hmm.")), played(DICE, 0, Script("Hmm."))], at="#episode=0")
    assert page.texts("#moves .move")[:4] == ["play 0: misplay", "play 0", "invalid", "forfeit"]
    assert events(page, 6) == [
        "Misplays red 3, with red at 0, and loses a life: 2 left.",
        "Plays red 1, which scores.",
        "Invalid: it names no move. The seat tries again.",
        "Invalid: it names no move. Forfeits yellow 1 and a life: 1 left.",
        "Hints rank 1 to seat 0: slots 0, 1, 3.",
        "Discards blue 4.",
    ]
    page.press("Home", "v")
    assert page.text(".event") == "Misplays the card in slot 0 and loses a life: 2 left."
    assert not re.search("red 3|R3|yellow 1|Y1|blue 4|B4", page.each("#replay", "(all) => all.outerHTML")[0])
    page.press("ArrowRight")
    assert "seat 0: Misplays red 3" in page.text(".previous")
    page.go("n")
    assert events(page, 2)[1] == "Invalid: it names no move. Forfeits 8 actions. The piece stays where it is."
    page.go("n")
    assert events(page, 2)[1] == "Invalid: it names no move. No try is left: the seat forfeits, and the game ends."


def drawn_knowledge(page, seats):
    """What is under each card of those hands, in the words of a prompt."""
    row = "(row) => [...row.querySelectorAll('i:not(.out)')].map((mark) => mark.textContent).join('')"
    slot = f"(slot) => [[...slot.querySelectorAll('.knowledge div')].map({row}).join(' '), slot.lastChild.textContent]"
    return [tuple(each) for seat in seats for each in page.each(f".hand:nth-child({seat + 1}) .slot", slot)]


@pytest.mark.parametrize("deduction", ["none", "hints", "counting"])
def test_a_seat_is_shown_what_its_prompt_told_it(show, deduction):
    full, terse = (played("hanabi", 4, players=3, deduction=deduction, style=s) for s in ("full", "terse"))
    page, differs = show([full, terse], at="#episode=0&view=seat"), False
    for number in range(0, len(full.turns), 8):
        turn = full.turns[number]
        page.click(f"#moves li:nth-child({number + 1})")
        seats = [(turn.seat + offset) % 3 for offset in (1, 2, 0)]
        told = re.findall(r"^\d: (?:\w\d )?\[(.*)\] ?(.*)", turn.messages[-1]["content"], re.MULTILINE)
        assert drawn_knowledge(page, seats) == told
        labels = [label for seat in seats for label in turn.state["knowledge"][seat]]
        differs |= [known.replace(" ", "") for known, _ in told] != labels
    assert differs == (deduction != "hints")
    page.go("n")
    page.click("#moves li:nth-child(31)")
    turn = terse.turns[30]
    words = re.findall(r",(\w+) (?:me|\+\d/)\d:(\S*)", turn.messages[-1]["content"])
    drawn = drawn_knowledge(page, [(turn.seat + offset) % 3 for offset in (1, 2, 0)])
    assert [(remark, set(known) - set("? ")) for known, remark in drawn] == [(w, set(k) - {"_"}) for w, k in words]


def test_tetris_shows_the_actions_that_were_made(show, tmp_path):
    by_tools = played("tetris", 1, Script(calls("", "right", "left down"), calls("left", "right")), tool_calls=4)
    overlong = played("tetris", 1, Script(DOWN))
    page = show([by_tools, overlong], collected(tmp_path / "rollouts.jsonl", [rollout_row(by_tools, 0)]))
    page.go("Enter")
    assert page.texts(".call") == ["→", "←↓"]
    page.press("ArrowRight")
    assert (page.texts(".call"), page.text(".event")) == (["←"], "Makes 1 action. The game ends before the other 1.")
    page.go("n")
    assert page.text(".actions") == "↓" * overlong.state["steps"] != "↓" * 60
    page.go("n")
    assert page.texts(".call") == ["→", "←↓"]
    page.press("ArrowRight")
    assert page.texts(".call") == ["←"]
