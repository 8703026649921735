"""Which episodes are of one deal: they pair in a comparison, and a folder that holds them resumes."""

import json
import subprocess
from pathlib import Path

import pytest

from mindgames import read_episodes
from mindgames.core import InputError
from mindgames.core.identity import deal_id, literal_deal
from mindgames.evaluation.compare import compare
from mindgames.evaluation.job import Job, run_job
from mindgames.evaluation.progress import Progress
from tests.training.running import CHECKOUT, MINDGAMES

POKER = (CHECKOUT / "examples/kuhn_poker.py").read_text()
WITH_OPTIONS = """
from pathlib import Path

class Settings(mindgames.Options):
    display_options = ("wording",)
    wording: str = "plain"
    ante: list[int] = (1, 1)
    limit: int | None = 9
    book: Path | None = None

KuhnPoker.options_class = Settings
"""


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def evaluate(game, out, episodes=4, **options):
    job = Job(game=game, options=options, policy=["bot:random"], out=out, episodes=episodes, baselines=False)
    return run_job(job, Progress(), print).episodes


def as_first_stored(folder):
    lines = [json.loads(line) for line in Path(folder, "episodes.jsonl").read_text().splitlines()]
    for line in lines:
        del line["setup"], line["scores"], line["successes"]
        line["options"] = {name: value for name, value in line["options"].items() if value is not None}
    Path(folder, "episodes.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    record = json.loads(Path(folder, "run.json").read_text())
    del record["files"]
    Path(folder, "run.json").write_text(json.dumps(record))


def test_a_deal_is_the_same_however_a_tool_spells_its_numbers():
    assert literal_deal("Hanabi ", 1, {"a": 1, "b": [2.0]}) == literal_deal("hanabi", 1, {"b": [2], "a": 1.0})
    assert deal_id("a", 2**60, {}) != deal_id("a", 2**60 + 1, {})


def test_two_ways_of_showing_a_game_pair_but_share_no_folder():
    (
        evaluate("hanabi", "a"),
        evaluate("hanabi", "b", style="terse", deduction="none"),
        evaluate("hanabi", "c", players=3),
    )
    assert compare("a", "b").deals == 4
    with pytest.raises(InputError, match="share no deal: option players"):
        compare("a", "c")
    with pytest.raises(InputError, match="options.style was"):
        evaluate("hanabi", "a", 6, style="terse")


def test_a_dataset_may_list_one_deal_in_two_styles():
    rows = [{"env_config": {"name": "tetris", "seed": 1, "style": style}} for style in ("full", "terse")]
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    for _ in range(2):
        run_job(Job(dataset="rows.jsonl", policy=["bot:random"], out="run"), Progress(), print)
    assert [episode.options["style"] for episode in read_episodes("run")] == ["full", "terse"]


@pytest.mark.parametrize("older", [False, True])
def test_a_path_may_be_spelt_in_any_way_but_another_file_is_another_game(older, monkeypatch):
    for folder in ("games", "other"):
        Path(folder).mkdir()
        Path(folder, "poker.py").write_text(POKER + WITH_OPTIONS)
    evaluate("games/poker.py:KuhnPoker", "a", limit=None)
    if older:
        as_first_stored("a")
    (
        evaluate(f"{Path.cwd()}/games/poker.py:KuhnPoker", "b", limit=None),
        evaluate("other/poker.py:KuhnPoker", "c", limit=None),
    )
    assert compare("a", "b").deals == 4
    with pytest.raises(InputError, match="share no deal"):
        compare("a", "c")
    with pytest.raises(InputError, match="game was"):
        evaluate("other/poker.py:KuhnPoker", "a", 6, limit=None)
    with pytest.raises(InputError, match="not among the episodes"):
        evaluate("games/poker.py:KuhnPoker", "b", 6)
    monkeypatch.chdir("games")
    assert evaluate("./poker.py:KuhnPoker", "../a", 6, limit=None) == 6


def test_an_option_that_names_a_file_may_be_spelt_in_any_way():
    Path("poker.py").write_text(POKER + WITH_OPTIONS), Path("book.txt").touch()
    evaluate("poker.py:KuhnPoker", "a", book="book.txt")
    evaluate("poker.py:KuhnPoker", "b", book=Path("book.txt").absolute(), wording="rich", ante=[1, 1])
    assert compare("a", "b").deals == 4
    assert evaluate("poker.py:KuhnPoker", "a", 6, book=Path("book.txt").absolute()) == 6


@pytest.mark.parametrize("older", [False, True])
def test_a_new_option_orphans_no_run(older):
    Path("poker.py").write_text(POKER)
    subprocess.run(
        [*MINDGAMES, *["eval", "poker.py:KuhnPoker", "--policy", "bot:random", "--episodes", "4", "--out", "a"]],
        check=True,
    )
    if older:
        as_first_stored("a")
    Path("poker.py").write_text(POKER + WITH_OPTIONS)
    evaluate("poker.py:KuhnPoker", "b")
    assert compare("a", "b").deals == 4
    evaluate("poker.py:KuhnPoker", "c", limit=2)
    with pytest.raises(InputError, match="share no deal"):
        compare("a", "c")
    if older:  # it has no digest of the file
        assert evaluate("poker.py:KuhnPoker", "a", 6) == evaluate("poker.py:KuhnPoker", "b", 6) == 6
        assert compare("a", "b").deals == 6
    else:
        with pytest.raises(InputError, match="poker.py has changed"):
            evaluate("poker.py:KuhnPoker", "a", 6)


def test_reading_a_record_runs_no_file_that_it_names():
    Path("poker.py").write_text(POKER)
    evaluate("poker.py:KuhnPoker", "a")
    Path("poker.py").write_text("raise SystemExit('it ran')")
    subprocess.run([*MINDGAMES, "compare", "a", "a"], check=True)
