"""An interval counts a repeated question once."""

import asyncio

import pytest

from mindgames import make, make_policy, play
from mindgames.evaluation.compare import compare
from mindgames.evaluation.stats import rate_difference, rate_interval
from mindgames.evaluation.summary import summarize
from mindgames.reports.analysis import Analysis
from tests.evaluation.played import stored_without


def played(game, count, bot="expert", **options):
    async def episodes():
        return [await play(make(game, seed, **options), make_policy(f"bot:{bot}")) for seed in range(count)]

    return asyncio.run(episodes())


def stored(folder, episodes):
    folder.mkdir()
    (folder / "episodes.jsonl").write_text("".join(episode.to_json() + "\n" for episode in episodes))
    return folder


def test_40_episodes_of_chat_are_8_requests_in_a_summary_a_report_and_a_comparison(tmp_path):
    good, bad = played("chat", 40), played("chat", 40, "word_salad")
    for episodes in (good, [stored_without(episode, "question") for episode in good]):
        summary = summarize(episodes)
        assert (summary.episodes, summary.deals, summary.success) == (40, 8, rate_interval([1] * 8))
    assert Analysis(good).overall().success == rate_interval([1] * 8)
    change = compare(stored(tmp_path / "a", bad), stored(tmp_path / "b", good))
    assert change.deals == 8 and change.success.low == pytest.approx(rate_difference([1] * 8).low, abs=0.02)
    assert change.score.mean == pytest.approx(change.b.score.mean - change.a.score.mean)


def test_a_problem_of_code_is_one_question_whatever_its_examples():
    episodes = played("code", 12, cases=5)
    assert summarize(episodes).deals == len({episode.state["problem"] for episode in episodes}) < 12


def test_deals_of_a_game_that_only_open_alike_count_apart():
    assert summarize(played("tetris", 20, box_type=0)).deals == 20


def test_repeating_every_pair_leaves_a_difference_of_rates_as_it_was():
    once = [1, 0, 0, -1, 1, 1]
    assert f"{rate_difference(once * 5, [*range(6)] * 5)}" == f"{rate_difference(once)}"
