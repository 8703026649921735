import asyncio
import json
import shutil
from collections import Counter
from pathlib import Path

import pytest
from typer.testing import CliRunner

from mindgames import InputError, make, read_episodes
from mindgames.cli import data as data_command
from mindgames.core import Reply, splits, training_seed
from mindgames.core.loop import Referee
from mindgames.evaluation.compare import compare
from mindgames.evaluation.job import Job, describe, run_job
from mindgames.evaluation.progress import Progress
from mindgames.evaluation.tournament.play import Tournament
from tests.cli.commands import alone

pytest.importorskip("math_verify")

EXAMPLES = Path(__file__).parents[2] / "examples"
FILE = EXAMPLES / "questions.jsonl"
ROWS = [json.loads(line) for line in FILE.read_text().splitlines()]


@pytest.fixture
def one(tmp_path):
    def game(row, **options):
        (tmp_path / "one.jsonl").write_text(json.dumps({"question": "Which?"} | row))
        return make("qa", file=tmp_path / "one.jsonl", **options)

    return game


def answered(game, text, finish_reason=None):
    referee = Referee(game)
    asyncio.run(referee.rule(referee.prompt(), Reply(text, finish_reason=finish_reason)))
    return referee.episode(["model"])


def evaluated(out, file=FILE, say=print, **settings):
    job = Job(game="qa", options={"file": str(file)}, policy=["bot:expert"], out=out, baselines=False, **settings)
    run_job(job, Progress(), say)
    return sorted((episode.seed, episode.state["question"]) for episode in read_episodes(out))


@pytest.mark.parametrize(
    ("row", "options", "reply", "outcome"),
    [
        ({"answer": "So:\n#### 1,234"}, {}, r"<think>\boxed{5}</think>It is \boxed{1234}.", "right"),
        ({"answer": "5"}, {}, r"<think>\boxed{5}</think>I cannot tell you that.", "invalid"),
        ({"answer": "5"}, {}, r"\boxed{6}", "wrong"),
        ({"answer": "007"}, {"compare": "text"}, "<answer> 007 </answer>", "right"),
        ({"answer": "007"}, {"compare": "text"}, "<answer>7</answer>", "wrong"),
        ({"answer": "50%"}, {"compare": "text"}, r"\boxed{50\%}", "right"),
        ({"answer": "U.S."}, {"compare": "text"}, "The answer is U.S.", "right"),
        ({"answer": "Co"}, {"compare": "Text"}, "CO", "wrong"),
        ({"answer": "To be or not to be"}, {"compare": "text"}, "To be or not to be", "right"),
        ({"choices": ["x", "y"], "answer": 1}, {}, r"The correct option is \boxed{B}", "right"),
        ({"choices": ["x", "y"], "answer": 1}, {}, "Answer: A", "wrong"),
        ({"choices": ["x", "y"], "answer": 1}, {}, r"\boxed{C}", "invalid"),
        ({"question": "Which? (A) x (B) y", "answer": "b"}, {"compare": "choice"}, "(B) y", "right"),
    ],
)
def test_a_reply_is_right_wrong_or_invalid(one, row, options, reply, outcome):
    episode = answered(one(row, **options), reply)
    assert (episode.reward, episode.turns[0].error is not None) == (outcome == "right", outcome == "invalid")


def test_a_reply_that_was_cut_off_counts_only_if_its_answer_was_closed(one):
    assert answered(one({"answer": 12}), r"\boxed{12} since", "length").reward == 1
    assert answered(one({"answer": 12}), "12", "length").turns[0].error


@pytest.mark.slow
def test_an_answer_that_takes_too_long_is_wrong_and_counted(one):
    episode = answered(one({"answer": 2}, time_limit=0.1), r"\boxed{9^{9^{9^{9}}}}")
    assert (episode.reward, episode.metrics) == (0, {"timed_out": 1})


@pytest.mark.parametrize("style", ["full", "terse"])
@pytest.mark.parametrize("compare", ["math", "text"])
@pytest.mark.parametrize("answer", ["Paris", "a}", "$5$", "x or y", "etc.", "?", r"\text{a}", "Answer: 3"])
def test_every_answer_can_be_given(one, answer, compare, style):
    game = one({"answer": answer}, compare=compare, style=style)
    assert answered(game, game.spell(game.bots["expert"](game.view(), game.rng))).reward == 1


@pytest.mark.parametrize("row", [{}, {"choices": ["731", "842"]}])
def test_neither_a_prompt_nor_the_random_bot_depends_on_the_answer(one, row):
    def seen(answer):
        referee = Referee(game := one(row | {"answer": answer}, retries=1))
        referee.judge(referee.prompt(), Reply(""))
        return referee.prompt(), game.legal_moves(), [game.bots["random"](game.view(), game.rng) for _ in range(9)]

    assert seen("731") == seen("842")


def test_held_out_seeds_go_round_in_order_and_training_seeds_draw_evenly_from_their_share():
    assert [make("qa", seed, file=FILE).state()["row"] for seed in (0, 7, 29, 30, 67)] == [0, 7, 29, 0, 7]
    drawn = Counter(make("qa", training_seed(0, step, 0), file=FILE).state()["row"] for step in range(2500))
    assert len(drawn) == 25 and min(drawn.values()) > 65 and max(drawn.values()) < 135


def test_a_question_is_the_same_in_any_case_spacing_and_order_of_choices(one):
    def asked(question, *choices):
        return splits.asked(one({"question": question, "answer": "A", "choices": choices}))

    assert asked("Which is red?", "Mars", "Venus") == asked(" which  is\nRED?", "venus", "Mars")
    assert asked("Which is red?", "Mars", "Venus") != asked("Which is red?", "Blood", "Grass")


def test_an_evaluation_asks_each_row_once(tmp_path):
    rows, said = [(seed, row["question"]) for seed, row in enumerate(ROWS)], []
    assert evaluated(tmp_path / "all", say=said.append) == rows and not said
    assert evaluated(tmp_path / "some", seed=3, episodes=2) == rows[3:5]
    assert evaluated(tmp_path / "rest", seed=25, episodes=9, say=said.append) == rows[25:]
    assert "only 5 deals from seed 25 on, not 9" in said[0]
    with pytest.raises(InputError, match="seeds 0 to 29"):
        evaluated(tmp_path / "none", seed=30)


def test_the_default_is_every_row_of_a_long_file_too(tmp_path):
    (file := tmp_path / "long.csv").write_text("question,answer\n" + "".join(f"{n}?,{n}\n" for n in range(1319)))
    assert "1,319 episodes" in describe(Job(game="qa", options={"file": file}, policy=["bot:random"], out=tmp_path))


def test_a_tournament_honours_the_number_of_deals_and_not_a_games_own_names(tmp_path):
    source = (EXAMPLES / "kuhn_poker.py").read_text()
    for name, count in (("held_out_deals", 12), ("deals", 200)):
        (file := tmp_path / f"{name}.py").write_text(
            source.replace("    seats = 2\n", f"    seats = 2\n    {name} = 6\n")
        )
        job = Job(game=f"{file}:KuhnPoker", policy=["bot:random", "bot:expert"], out=tmp_path / "out")
        assert f"Would play {count} episodes" in Tournament(job).describe()


def test_a_folder_resumes_on_the_same_rows_and_on_no_others(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    file = Path(shutil.copy(FILE, tmp_path / "q.jsonl"))
    evaluated(tmp_path / "run", "~/q.jsonl", episodes=2)
    file.write_text("\ufeff" + "\r\n".join(json.dumps(row | {"id": 1}, sort_keys=True) for row in ROWS))
    assert len(evaluated(tmp_path / "run", "q.jsonl", episodes=4)) == 4
    file.write_text(FILE.read_text().replace('"23"', '"24"'))
    with pytest.raises(InputError, match="contents was .30 rows with the digest"):
        evaluated(tmp_path / "run", "q.jsonl")
    with pytest.raises(InputError, match="q.jsonl has changed"):
        make("qa", **next(read_episodes(tmp_path / "run")).options)


def test_runs_pair_by_their_rows_and_are_read_without_the_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    file = Path(shutil.copy(FILE, "q.jsonl"))
    evaluated(tmp_path / "a", file, episodes=3)
    evaluated(tmp_path / "b", FILE, episodes=3)
    file.write_text("\n".join(map(json.dumps, reversed(ROWS))))
    evaluated(tmp_path / "changed", file, episodes=3)
    file.unlink()
    monkeypatch.chdir(tmp_path / "a")
    assert compare(tmp_path / "a", tmp_path / "b").deals == 3
    with pytest.raises(InputError, match="share no deal: option contents"):
        compare(tmp_path / "a", tmp_path / "changed")


def test_data_writes_each_held_out_row_once_and_the_key_as_replies(tmp_path, monkeypatch):
    def written(name, *arguments):
        CliRunner().invoke(alone(data_command), ["qa", "--set", f"file={FILE}", *arguments], catch_exceptions=False)
        return [json.loads(line) for line in Path(name).read_text().splitlines()]

    monkeypatch.chdir(tmp_path)
    assert len(written("qa.grpo.jsonl", "--held-out")) == 30
    assert len(written("qa.grpo.jsonl", "--held-out", "--seed", "28", "--count", "5")) == 2
    key, rows = (
        {row["question"]: rf"\boxed{{{row['answer']}}}" for row in ROWS},
        written("qa.sft.jsonl", "--sft", "--count", "9"),
    )
    assert [key[row["messages"][-2]["content"]] for row in rows] == [row["messages"][-1]["content"] for row in rows]
    assert len(rows) == 9
