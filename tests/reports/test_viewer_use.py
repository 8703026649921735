"""Finding one's way in the viewer: small windows, long texts, the filter, links, and two runs side by side."""

from dataclasses import replace

import pytest

from mindgames.core import Reply
from tests.evaluation.played import Erring, made_up, save
from tests.reports.scripted import Script, played

pytestmark = pytest.mark.slow

PHONE, LAPTOP, WIDE = (400, 750), (1024, 700), (1600, 900)


@pytest.mark.parametrize(("size", "players"), [(PHONE, 2), (PHONE, 5), (LAPTOP, 4), (LAPTOP, 5)], ids=str)
def test_the_move_and_the_lives_stay_in_view(show, size, players):
    episode = played("hanabi", 3, Erring(), players=players, deduction="counting")
    page = show([episode], at="#episode=0&view=seat", size=size)
    for turn in episode.turns[: players + 1]:
        assert page.in_view(".headline b", turn.move) and page.in_view(".lives", f"Lives {turn.state['lives']}")
        assert page.in_view(".moving .card b")
        page.press("ArrowRight")
    assert page.evaluate("document.documentElement.scrollWidth") == size[0]
    page.click(".reply pre")
    assert page.in_view(".reply pre") and page.in_view(".headline b") and page.in_view(".lives")


def test_a_narrow_page_opens_its_list_of_turns(show):
    episode = played("hanabi", 3)
    page = show([episode], at="#episode=0&turn=40", size=PHONE)
    assert not page.in_view("#moves .chosen")
    page.click("#turns")
    assert page.in_view("#moves .chosen", episode.turns[39].move)
    page.click("#moves li:nth-child(43)")
    assert page.text("#position").startswith("Turn 43 of")
    assert page.in_view(".headline b", episode.turns[42].move)
    page.press("t", "Escape")
    assert page.in_view(".headline b") and not page.in_view("#moves .chosen")


def test_the_filter_finds_the_rows_or_says_what_it_did_not_understand(show):
    boards = ([4, 4], [4, 4], [5, 4], [14, 4])
    page = show(
        [made_up(n, n % 2, step=89 + n, options={"dim_board": each, "box": 3}) for n, each in enumerate(boards)]
    )
    understood = {
        "step>=90": "123",
        "step <= 90": "01",
        "score!=0": "13",
        "dim_board=4x4": "01",
        "dim_board=[5, 4]": "2",
        "dim_board!=4,4": "23",
        "box==3 game=demo": "0123",
        'outcome="cut short"': "",
    }
    for text, seeds in understood.items():
        page.filter(text)
        assert ("".join(page.column("seed")), page.text("#faults")) == (seeds, ""), text
    faults = {"scor>1": "no column scor", "step>x": "x is not a number", "step=>9": "compare with", "step<": "no value"}
    for text, fault in (faults | {"game>1": "game holds no numbers"}).items():
        page.filter(f"seed<2 {text}")
        assert page.in_view("#faults p", f"“{text}” was not understood") and fault in page.text("#faults")
        assert page.column("seed") == ["0", "1"]


def test_a_link_keeps_its_game_its_filter_and_its_sort_when_the_run_has_grown(show, tmp_path):
    def run(evaluated, steps):
        save(tmp_path / "training/eval/before", [made_up(seed, 0.0) for seed in evaluated])
        save(tmp_path / "training/rollouts", [made_up(7, step, step=step, turns=3) for step in steps])
        return tmp_path / "training"

    page = show(run([0], [1, 2, 3]))
    page.filter("step>=2")
    page.click("th", "score")
    page.click("th", "score")
    to_the_list = page.place
    page.go("Enter")
    page.press("ArrowRight", "v")
    link = page.place

    page = show(run([2, 1, 0], [1, 2, 3, 4]), at=link)
    assert (page.text("#heading"), page.text("#position")) == ("demo seed 7 · step 3 · rollouts", "Turn 2 of 3")
    assert (page.text("[aria-pressed=true]"), page.place) == ("Seat 0", link)
    page.go("Escape")
    assert (page.column("step"), page.texts("th[aria-sort=descending]")) == (["4", "3", "2"], ["score"])
    assert show(tmp_path / "training", at=to_the_list).column("step") == ["4", "3", "2"]
    assert not page.in_view("#missing")

    page = show(run([0], [1, 2]), at=link)
    assert page.in_view("#missing", "not on this page") and page.column("step") == ["2"]


def test_an_address_of_an_earlier_release_still_opens(show):
    page = show([made_up(seed, 1.0, turns=20) for seed in range(5)], at="#episode=3&turn=12&view=seat")
    shown = [page.text(each) for each in ("#heading", "#position", "[aria-pressed=true]")]
    assert shown == ["demo seed 3 · run", "Turn 12 of 20", "Seat 0"]


@pytest.mark.parametrize("size", [PHONE, LAPTOP], ids=str)
def test_long_reasoning_gets_room_and_scrolls(show, size):
    episode = played("hanabi", 3)
    turns = [replace(turn, reply=Reply(turn.reply.text, "A thought.\n" * 500)) for turn in episode.turns]
    page, pane = show([replace(episode, turns=turns)], at="#episode=0&turn=5", size=size), ".reasoning .content"

    def unread():
        return page.each(pane, "(pane) => pane.scrollHeight - pane.scrollTop - pane.clientHeight")[0]

    shared = page.boxes(pane)[0]["height"]
    assert shared > size[1] / 2
    page.click(pane)
    page.press("End")
    assert unread() <= 1 and page.text("#position").startswith("Turn 5 ")
    page.press("ArrowRight")
    at_first = unread()
    page.wheel(pane, 200)
    page.until(lambda: unread() < at_first, "scrolling")
    page.press("End")
    assert page.text("#position").startswith("Turn 6 ")
    page.click(".reasoning button")
    page.press("ArrowRight")
    assert page.boxes(pane)[0]["height"] > shared + 80
    page.press("End")
    assert page.text("#position") == "The end"


def test_the_score_comes_first_among_several_games(show):
    page = show([played("hanabi"), played("tetris"), played("arithmetic")], size=PHONE)
    assert page.texts("#columns th")[:3] == ["score", "outcome", "game"]
    assert page.in_view("#rows td:nth-child(-n+3)")


@pytest.mark.parametrize("size", [PHONE, WIDE], ids=str)
def test_a_deal_is_shown_before_and_after_training_in_step(show, tmp_path, size):
    before = [played("hanabi", seed, Script("play 0")) for seed in (0, 1, 2)]
    after = [played("hanabi", seed, style="terse") for seed in (1, 0)]  # how a game is shown is no part of its deal
    save(tmp_path / "training/eval/before", before)
    save(tmp_path / "training/eval/after", [*after, played("hanabi", 2, players=3)])
    page = show(tmp_path / "training", at="#episode=0", size=size)
    page.click("#pair")
    page.wait(".paired")
    assert (page.texts(".name > b"), page.texts(".name .score b")) == (
        ["before", "after"],
        ["0", f"{after[1].score:g}"],
    )
    for pair in list(zip(before[0].turns, after[1].turns, strict=False))[:3]:
        assert page.texts(".headline b") == [turn.move for turn in pair]
        assert page.texts(".hand .card") == [card for turn in pair for hand in turn.state["hands"] for card in hand]
        assert page.in_view(".headline b") and page.in_view(".lives")
        page.press("ArrowRight")
    left, right = page.boxes(".side")
    assert left["right"] <= right["left"] if size == WIDE else left["bottom"] <= right["top"]
    page.press(*["ArrowRight"] * len(before[0].turns))
    page = show(tmp_path / "training", at=page.place, size=size)
    assert page.texts(".headline b") == ["The end", after[1].turns[len(before[0].turns) + 3].move]
    page.go("n")
    assert (page.text("#heading"), page.texts(".headline b")) == ("hanabi seed 1", ["play 0", after[0].turns[0].move])
    page.go("n")
    assert page.count(".side") == 1 and not page.in_view("#pair")


def test_any_run_that_shares_the_deal_can_be_the_other_side(show, tmp_path):
    def run(name):
        return save(tmp_path / name, [made_up(0, 1.0, repeat=n, reply=Reply(f"{name}{n}")) for n in range(2)])

    page = show(*map(run, "abc"), at="#episode=3")
    page.go("s")
    assert (page.texts(".reply pre"), page.texts("#partner option")) == (["a1", "b1"], ["a", "c"])
    page.evaluate("document.getElementById('partner').focus()")
    page.go("ArrowDown")
    assert page.texts(".reply pre") == ["b1", "c1"]
    page.go("s")
    assert page.texts(".reply pre") == ["b1"]
