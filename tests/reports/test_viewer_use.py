"""Finding one's way in the viewer: small windows, long texts, the filter, links, and two runs side by side."""

from dataclasses import replace

import pytest

from mindgames.core import Reply
from tests.evaluation.played import Erring, made_up, save
from tests.reports.scripted import Script, calls, played

pytestmark = pytest.mark.slow

PHONE, LAPTOP, WIDE = (375, 700), (1024, 700), (1600, 900)


@pytest.mark.parametrize(("size", "players"), [(PHONE, 2), ((400, 750), 5), (LAPTOP, 4), (LAPTOP, 5)], ids=str)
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
        'outcome!="cut short"': "0123",
    }
    for text, seeds in understood.items():
        page.filter(text)
        assert ("".join(page.column("seed")), page.text("#faults")) == (seeds, ""), text
    faults = {"scor>1": "no column scor", "step>x": "x is not a number", "step=>9": "compare with", "step<": "no value"}
    for text, fault in (faults | {"game>1": "game holds no numbers"}).items():
        page.filter(f"seed<2 {text}")
        assert page.in_view("#faults p", f"“{text}” was not understood") and fault in page.text("#faults")
        assert page.column("seed") == ["0", "1"]


def test_the_filter_reads_colons_and_or_not_and_curly_quotes(show):
    reasons = ["the top row is full", "the row on top", "both and neither", "out of time"]
    page = show([made_up(n, 2.0 * (n > 1), why_ended=why, policies=[f"bot:b{n}"]) for n, why in enumerate(reasons)])
    understood = {
        "outcome:lost": "01",
        "Outcome: won, seed:>2": "3",
        "bot:b1": "1",
        "policy:bot:b1": "1",
        "lost and seed>0": "1",
        "lost && seed=0 or won AND seed≥3": "03",
        "seed>0 won or lost": "123",
        "won or lost seed<3": "012",
        "not judged or seed=1": "1",
        "not lost -time": "2",
        "“top row”": "0",
        "‘top row’ or reason='out of time'": "03",
        '"both and"': "2",
    }
    for text, seeds in understood.items():
        page.filter(text)
        assert ("".join(page.column("seed")), page.text("#faults")) == (seeds, ""), text
    faults = {
        "lost outcom:won": "“outcom:won” matches no episode, and there is no column outcom.",
        "lost but row": "“but” matches no episode.",
        "(lost": "“(lost” was not understood, and is left out: brackets do not group words.",
    }
    for text, fault in faults.items():
        page.filter(text)
        assert page.text("#faults") == fault and page.in_view("#faults p")


def test_tetris_by_tool_calls_has_one_meaning_for_each_columns_name(show):
    tetris = [played("tetris", 1, Script(calls("left"), "Done."), tool_calls=most) for most in (3, 5)]
    page = show([*tetris, made_up(7, 1.0, options={"seed": 2, "Turns": 9}, metrics={"turns": 4})])
    assert len(names := page.texts("#columns th")) == len(set(map(str.lower, names)))
    assert (page.column("tool_calls"), page.column("option.tool_calls")) == (["1", "1", ""], ["3", "5", ""])
    for text, count in {"tool_calls=1": 2, "tool_calls=5": 0, "option.tool_calls=5": 1, "metric.turns=4": 1}.items():
        page.filter(text)
        assert page.count("#rows tr") == count, text


# The texts with a digit of which a part is cut off by an element round them, or lies beyond the window.
_CLIPPED = r"""(part) => {
  const clipped = [], texts = document.createTreeWalker(part, NodeFilter.SHOW_TEXT), range = new Range();
  while (texts.nextNode()) {
    range.selectNode(texts.currentNode);
    const { right, width } = range.getBoundingClientRect();
    let edge = innerWidth;
    for (let each = texts.currentNode.parentElement; each; each = each.parentElement) {
      if (getComputedStyle(each).overflowX !== 'visible') edge = Math.min(edge, each.getBoundingClientRect().right);
    }
    if (width && right > edge + 1 && /\d/.test(texts.currentNode.data)) clipped.push(texts.currentNode.data);
  }
  return clipped;
}"""


def test_a_replay_375_pixels_wide_clips_no_number(show, tmp_path):
    seats = {"policies": ["openai:a-model-with-a-long-name-32b", "bot:random"], "competitive": True}
    place = {"game": "textarena:IteratedUltimatumGame-v0", "step": 1250}
    for name, score in (("before", 18.7), ("after", -123456.75)):
        save(tmp_path / "training/eval" / name, [made_up(281474976710656, score, rewards=[score, 0], **seats, **place)])
    page = show(tmp_path / "training", at="#episode=0", size=PHONE)
    assert page.in_view("#facts .score", "score 18.7")
    for keys in ([], ["End"]):
        for _ in range(2):
            page.press(*keys)
            assert not any(page.each("#replay > :is(header, footer), .caption", _CLIPPED))
            page.go("s")


def test_the_view_changes_without_losing_the_place_and_down_and_page_down_work_at_once(show):
    episode = played("hanabi", 3)
    turns = [replace(turn, reply=Reply(turn.reply.text, "A thought.\n" * 200)) for turn in episode.turns[:15]]
    episodes, pane = [replace(episode, turns=turns, game="unknown")], ".reasoning .content"
    page = show(episodes, at="#episode=0", size=PHONE)
    page.press("ArrowDown")
    assert 0 < (a_line := page.scrolled(".side")[0][0]) < 100
    page.press("PageDown")
    assert page.scrolled(".side")[0][0] > a_line + 300
    page.press("t", "ArrowDown", "PageDown", "ArrowUp")
    assert page.text("#position") == "Turn 11 of 15" and page.in_view("#moves .chosen")
    page.press("Enter", *["PageDown"] * 6)
    for size in (PHONE, LAPTOP):
        page.resize(*size)
        page.click(pane)
        page.press("PageDown")
        [(read, _)], top = page.scrolled(pane), page.boxes(pane)[0]["top"]
        page.press("v")
        assert page.scrolled(pane)[0][0] == read > 0 and page.boxes(pane)[0]["top"] == pytest.approx(top, abs=1)


def evaluated(folder, before, after):
    """Each stage's scores, by seed. A list is a deal's repeats."""
    for stage, scores in {"before": before, "after": after}.items():
        repeats = {seed: each if isinstance(each, list) else [each] for seed, each in scores.items()}
        said = Reply(f"{folder.name} {stage}")
        episodes = [made_up(n, x, repeat=r, reply=said) for n, each in repeats.items() for r, x in enumerate(each)]
        save(folder / "eval" / stage, episodes)
    return folder


def test_side_by_side_n_goes_to_the_next_pair_of_the_same_training_folder(show, tmp_path):
    folders = [evaluated(tmp_path / name, dict.fromkeys(range(4), 0.0), dict.fromkeys((0, 1, 3), 2.0)) for name in "ab"]
    page = show(*folders, at="#episode=11&sort=seed")  # b's `after`
    for key, seed in (("s", 0), ("n", 1), ("n", 3)):
        page.go(key)
        assert (page.text("#heading"), page.texts(".reply pre")) == (f"demo seed {seed}", ["b before", "b after"])
    last = page.place
    page.press("n")
    assert page.place == last
    page.go("p")
    assert (page.text("#heading"), page.count(".side")) == ("demo seed 1", 2)


def test_a_training_folders_list_narrows_to_the_deals_whose_result_changed(show, tmp_path):
    before, after = {0: 0.0, 1: 3.0, 2: 0.5, 3: [0.0, 2.0], 4: 0.0}, {0: 2.0, 1: 2.5, 2: 0.5, 3: [2.0, 0.0]}
    page = show(evaluated(tmp_path / "a", before, after), evaluated(tmp_path / "b", {2: 9.0}, {}), size=PHONE)
    assert list(map(str.strip, page.texts("#changes button"))) == ["All", "Changed 2", "Better 1", "Worse 1"]
    assert page.in_view("#changes button")
    page.filter("run=a/after")
    page.click("#changes button", "Changed")
    rows = zip(*map(page.column, ("seed", "change", "gain")), strict=True)
    assert list(rows) == [("0", "better", "+2"), ("1", "worse", "-0.5")] and "changed" in page.place
    page.filter("worse")
    assert (page.column("run"), page.text("#changes [aria-pressed=true]")) == (["a/after"], "Worse 1")
    page.click("#changes button", "All")
    assert page.count("#rows tr") == 12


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
    assert (page.text("#replay [aria-pressed=true]"), page.place) == ("Seat 0", link)
    page.go("Escape")
    assert (page.column("step"), page.texts("th[aria-sort=descending]")) == (["4", "3", "2"], ["score"])
    assert show(tmp_path / "training", at=to_the_list).column("step") == ["4", "3", "2"]
    assert not page.in_view("#missing")

    page = show(run([0], [1, 2]), at=link)
    assert page.in_view("#missing", "not on this page") and page.column("step") == ["2"]


def test_an_address_of_an_earlier_release_still_opens(show):
    page = show([made_up(seed, 1.0, turns=20) for seed in range(5)], at="#episode=3&turn=12&view=seat")
    shown = [page.text(each) for each in ("#heading", "#position", "#replay [aria-pressed=true]")]
    assert shown == ["demo seed 3 · run", "Turn 12 of 20", "Seat 0"]


@pytest.mark.parametrize("size", [PHONE, LAPTOP], ids=str)
def test_long_reasoning_gets_room_and_scrolls(show, size):
    episode = played("hanabi", 3)
    turns = [replace(turn, reply=Reply(turn.reply.text, "A thought.\n" * 500)) for turn in episode.turns]
    page, pane = show([replace(episode, turns=turns)], at="#episode=0&turn=5", size=size), ".reasoning .content"

    def unread():
        return page.scrolled(pane)[0][1]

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
    page.go("s")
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
