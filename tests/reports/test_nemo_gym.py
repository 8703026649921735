"""A report on NeMo Gym's rollouts gives the figures that the file holds, and no others."""

import math

import pytest

from mindgames.core import Deal, InputError, read_episodes
from mindgames.evaluation.summary import summarize
from mindgames.policies.bot import BotPolicy
from mindgames.reports.analysis import Analysis
from mindgames.reports.document import write_report
from mindgames.reports.sources import Source
from tests.evaluation.played import made_up, save
from tests.reports.nemo_rows import by_tools, collected, gymnasium, row, said
from tests.reports.test_report import drawn  # noqa: F401
from tests.reports.test_rollouts import exported


@pytest.fixture
def report(tmp_path, drawn):  # noqa: F811
    return lambda rows, *others: write_report([collected(tmp_path / "r.jsonl", rows), *others], tmp_path).read_text()


def test_todays_rollouts_are_grouped_by_task(report):
    rewards = [(9, 9), (-1, 7), (-1, -1)]
    text = report([gymnasium(task, n, reward) for task, pair in enumerate(rewards) for n, reward in enumerate(pair)])
    assert "| `r.jsonl` | 6 | n/a | 50.0% [" in text and "| 3.67 [-8.84, 16.17] |" in text
    assert "| `r.jsonl` | 3 | 2 | 66.7% [" in text
    for figure in ("Game | `tetris_agent`", "Turns | 2.0", "Truncated episodes | 50.0%", "tokens an episode | 40 "):
        assert figure in text
    assert "Invalid" not in text and "too narrow" not in text


def test_a_task_is_the_same_however_its_row_was_saved(report):
    options = [
        {"dim_board": [4, 5], "box_type": 1, "style": "full"},
        {"style": "full", "box_type": 1, "dim_board": [4, 5]},
    ]
    rows = [gymnasium(task, 0, 1) | {"env_config": {"name": "tetris", **options[task == 7]}} for task in (7, "7")]
    assert "| `r.jsonl` | 1 | 2 | 100.0% [" in report(rows)


def test_older_rollouts_name_no_task_and_count_only_the_last_requests_tokens(report):
    text = report([by_tools(9, True), by_tools(-1, False), by_tools(-1, False)])
    assert "| 3 | n/a | 33.3% [" in text
    for remark in ("3 rollouts of `r.jsonl` have no task number", "cannot be told", "tokens an episode | n/a"):
        assert remark in text
    assert "Truncated episodes | n/a" in text and "Tied" not in text


def test_success_is_never_guessed_from_a_reward_or_from_some_of_the_rows(report, drawn):  # noqa: F811
    assert "| 2 | n/a | n/a | 0.50 [" in report([row(1, success=True), row(0, success="partly")])
    assert [text.get_text() for text in drawn["runs.png"].axes[1].texts] == ["n/a"]


def test_failed_and_masked_rollouts_are_in_no_figure(report):
    text = report([row(0, mask_sample=True), row(1), row(1, mask_sample=False), {"_ng_failure_class": "timeout"}])
    assert "| 2 | n/a | n/a | 1.00 [" in text and "2 failed or masked" in text


def test_rollouts_stand_beside_our_runs_unpaired(report, tmp_path):
    text = report([row(1)], save(tmp_path / "ours", [made_up(0, 3.0)]))
    assert "| `ours` | 1 | 3.00 [" in text and "| `r.jsonl` | 1 | n/a" in text and "## Difference" not in text


@pytest.mark.parametrize("options", [{}, {"tool_calls": 10}])
def test_an_export_reads_back_with_the_figures_of_its_run(tmp_path, options):
    deals = [Deal("tetris", seed, {"box_type": seed % 2 + 1, **options}) for seed in range(6)]
    exported(tmp_path, deals, BotPolicy("random"), repeats=2)
    summary = summarize(read_episodes(tmp_path))
    analysis = Analysis(Source("", tmp_path / "rollouts.jsonl").episodes())
    found = analysis.overall()
    assert (found.success, analysis.interval("turns")) == (summary.success, summary.turns)
    assert found.reward == (summary.score if options else summary.reward)
    assert math.isnan(found.score.mean) if options else found.score == summary.score
    assert analysis.groups()[0] == [2] * 6
    assert [(option.name, list(values)) for option, values in analysis.breakdowns().items()] == [
        ("box_type", ["1", "2"])
    ]


def test_every_form_of_a_conversation_is_read(tmp_path):
    picture = {"role": "user", "content": [{"type": "input_text", "text": "What?"}, {"type": "input_image"}]}
    each_step = row(1, [[picture], [picture, said("A cat.")]])
    each_step["responses_create_params"] = {"instructions": "Be brief.", "input": "Hello."}
    [rollout] = Source("", collected(tmp_path / "r.jsonl", [each_step])).episodes()
    assert [each["content"] for each in rollout.messages] == ["Be brief.", "Hello.", "What?\n[input_image]", "A cat."]
    assert [(turn.seen, turn.text) for turn in rollout.turns] == [(3, "A cat.")]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([{"responses_create_params": {"input": []}, "seed": 1}], "line 1: no `response`, so this is a task"),
        ([row(1), row(math.nan)], "line 2: reward"),
        ([row(1), row(1) | {"response": {"output": [3]}}], "line 2: response.output"),
        ([{"question": "?"}], "line 1: neither an episode"),
    ],
)
def test_a_wrong_file_is_refused_with_the_line(report, rows, cause):
    with pytest.raises(InputError, match=cause):
        report(rows)
