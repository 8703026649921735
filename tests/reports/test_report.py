import json
import math
import os
import re
import subprocess
import sys
import tracemalloc

import pytest
from markdown_it import MarkdownIt
from matplotlib.figure import Figure
from scipy.stats import pearsonr
from typer.testing import CliRunner

from mindgames.cli import report as report_command
from mindgames.core import InputError, Reply, Usage
from mindgames.evaluation.stats import Interval
from mindgames.evaluation.summary import summarize
from mindgames.reports.analysis import Analysis, Option
from mindgames.reports.document import write_report
from mindgames.reports.markdown import code, fenced
from mindgames.reports.plots import plot_grouped_bars, plot_learning_curve
from mindgames.reports.sources import Source, find_sources
from tests.cli.commands import alone
from tests.evaluation.played import MARKUP, Erring, made_up, played, save
from tests.training.finished_run import append, finished_run, metrics_line
from tests.training.wandb_offline import environment, read_runs


@pytest.fixture
def drawn(monkeypatch):
    """The figures that would have been saved, by file name."""
    figures = {}

    def save(figure, draft, **_):
        draft.touch()
        figures[draft.stem.removeprefix(".")] = figure

    monkeypatch.setattr(Figure, "savefig", save)
    return figures


def test_ties_are_counted_among_deals_played_more_than_once():
    rewards = {0: [1, 1, 1], 1: [1, 1, 2], 2: [0, 0], 3: [5], 4: [3, 4]}
    analysis = Analysis(made_up(seed, reward) for seed, group in rewards.items() for reward in group)
    sizes, tied = analysis.groups()
    assert (sizes, tied.mean) == ([3, 3, 2, 2], 0.5)
    assert analysis.commonest_rewards(2) == [(1, 5), (0, 2)]


def test_correlations_agree_with_scipy():
    turns, rewards = [1, 2, 3, 4, 5, 6, 7], [0.0, 3.0, 1.0, 4.0, 2.0, 9.0, 5.0]
    reply = Reply("go", usage=Usage(completion_tokens=10))
    analysis = Analysis(made_up(n, reward, turns=n, reply=reply) for n, reward in zip(turns, rewards, strict=True))
    expected = pearsonr(turns, rewards)
    for found in (analysis.correlation("turns"), analysis.correlation("tokens")):
        assert (found.mean, found.low, found.high) == pytest.approx((expected[0], *expected.confidence_interval()))
    unknown = Analysis(made_up(seed, seed) for seed in range(5))
    assert unknown.correlation("turns") is unknown.correlation("tokens") is None


def test_only_options_that_vary_within_a_game_are_broken_down():
    episodes = [made_up(n, n % 2 * 4.0, options={"level": n % 2, "same": 1, "deck": n}) for n in range(300)]
    episodes += [made_up(0, 7.0, game="other"), made_up(1, 9.0, game="other", options={"cap": 5})]
    found = Analysis(episodes).breakdowns()
    assert {option: {v: (s.episodes, s.score.mean) for v, s in each.items()} for option, each in found.items()} == {
        Option("", "game"): {"demo": (300, 2), "other": (2, 8)},
        Option("demo", "level"): {"0": (150, 0), "1": (150, 4)},
        Option("other", "cap"): {"unset": (1, 7), "5": (1, 9)},
    }


def test_no_text_is_kept():
    tracemalloc.start()
    Analysis(made_up(seed, 1.0, reply=Reply(f"{seed:100000}")) for seed in range(200))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5_000_000  # the replies come to 20 MB


def test_a_hanabi_report_has_its_extras_and_its_cost(tmp_path, drawn):
    episodes = [played("hanabi", n // 2, Erring(0.5), n % 2, variant="small") for n in range(8)]
    result = CliRunner().invoke(alone(report_command), [str(save(tmp_path / "run", episodes))])
    text = (tmp_path / "run/report/report.md").read_text()
    assert result.stdout == f"Wrote {tmp_path / 'run/report/report.md'}\n"
    for metric in ("misplays", "wasted_hints", "lost_last_copies"):
        assert f"| `{metric}` | {sum(episode.metrics[metric] for episode in episodes) / 8:.2f} [" in text
    assert f"| Cost in all | {0.0002 * sum(len(episode.turns) for episode in episodes):.4f} |" in text
    assert "| `run` | 4 | 2 |" in text
    assert sum(bar.get_height() for bar in drawn["rewards-1.png"].axes[0].patches) == 8


def test_a_training_folder_gives_stages_baselines_and_curves(tmp_path, drawn):
    folder = finished_run(tmp_path / "run")
    append(folder / "metrics.jsonl", metrics_line(4, warnings=["All groups tie."]) + '{"step": 5, "sc')
    text = write_report([folder], tmp_path).read_text()
    assert "| `before` | 4 | 1.25 [0.45, 2.05] |" in text
    assert "| `after` | 4 | +8.25 [+7.45, +9.05] |" in text
    assert text.count("`bot:random` | 1 | 0.50") == 1
    assert "- Step 4: `All groups tie.`" in text
    pictures = {name for name in drawn if name.endswith(".png")}
    assert set(re.findall(r"\]\((.+png)\)", text)) == pictures > {"learning-1.png", "health-1.png"}


def test_what_is_missing_is_said(tmp_path, drawn):
    first, second = save(tmp_path / "a", [made_up(0, 1.0)]), save(tmp_path / "b", [made_up(1, 1.0)])
    summarize([made_up(0, 1.0)]).model_copy(update={"failed": 2}).write(first)
    text = write_report([first, second, save(tmp_path / "c", [])], tmp_path).read_text()
    for remark in ("2 failed", "No baselines", "`b` cannot be paired", "`c` has no finished episode", "--repeats 16"):
        assert remark in text


def test_grouped_bars_stand_in_numeric_order(tmp_path, drawn):
    lone = Interval(0.9, -math.inf, math.inf)
    series = {"_before": {"10": Interval(0.2, 0.1, 0.3), "2": Interval(0.5, 0.4, 0.6)}, "after": {"10": lone}}
    plot_grouped_bars(series, tmp_path / "bars.png", xlabel="Difficulty", ylabel="Accuracy", percent=True)
    (axes,) = drawn["bars.png"].axes
    assert [label.get_text() for label in axes.get_xticklabels()] == ["2", "10"]
    assert [(round(bar.get_center()[0], 1), bar.get_height()) for bar in axes.patches] == [
        (0.8, 0.2),
        (-0.2, 0.5),
        (1.2, 0.9),
    ]
    assert [text.get_text() for text in axes.get_legend().get_texts()] == ["_before", "after"]


def test_the_learning_curve_has_training_held_out_and_baselines(tmp_path, drawn):
    append(tmp_path / "metrics.jsonl", metrics_line(1) + metrics_line(2, eval_score=7))
    plot_learning_curve(tmp_path / "metrics.jsonl", tmp_path / "curve.png", {"random": summarize([made_up(0, 0.5)])})
    lines = {line.get_label(): list(line.get_ydata()) for line in drawn["curve.png"].axes[0].lines}
    assert (lines["training"], lines["held-out"], lines["bot:random"]) == ([1, 2], [7], [0.5, 0.5])


@pytest.mark.parametrize("text", [MARKUP, "`", "a\n\n# b", "```\n<b>", "[x](http://example.invalid)"])
def test_text_stays_text_in_markdown(text):
    tags = re.findall(r"<(\w+)", MarkdownIt().render(f"{code(text)}\n\n{fenced(text, 'yaml')}"))
    assert tags == ["p", "code", "pre", "code"]


@pytest.mark.slow
def test_markup_in_names_reaches_the_page_and_the_plots_as_text(tmp_path):
    options = [{MARKUP: MARKUP}, {MARKUP: "$\\nosuch$ 花火"}]
    episodes = [made_up(n, 1.0, policies=[MARKUP], metrics={MARKUP: 1}, options=options[n]) for n in range(2)]
    report = write_report([save(tmp_path / "$\\nosuch$ <b>|", episodes)], tmp_path / "out")
    html = MarkdownIt().enable("table").render(report.read_text())
    assert set(re.findall(r"<(\w+)", html)) == {
        "h1",
        "h2",
        "p",
        "table",
        "thead",
        "tbody",
        "tr",
        "th",
        "td",
        "code",
        "img",
    }
    pictures = re.findall(r'<img src="(.+?)"', html)
    assert pictures == ["runs.png", "option-1.png", "rewards-1.png"]
    assert all((tmp_path / "out" / name).read_bytes().startswith(b"\x89PNG") for name in pictures)


@pytest.mark.slow
def test_wandb_gets_the_figures_and_the_plots(tmp_path):
    run = save(tmp_path / "run", [made_up(0, 1.0), made_up(1, 4.0)])
    command = [sys.executable, "-m", "mindgames", "report", run, "--wandb"]
    subprocess.run(command, env=os.environ | environment(tmp_path), check=True, capture_output=True)
    (logged,) = read_runs(run / "report")
    assert logged.summary["run/score"] == 2.5
    assert [(row["run"], row["score"]) for row in logged.table(logged.history[0], "results")] == [("run", 2.5)]
    assert (logged.files / logged.history[0]["plots/runs.path"]).read_bytes() == (run / "report/runs.png").read_bytes()


def test_runs_are_named_by_what_tells_them_apart(tmp_path):
    a, b = (finished_run(tmp_path / name / "run") for name in "ab")
    assert [source.name for source in find_sources([a], rollouts=True)] == ["before", "after", "rollouts"]
    assert [source.name for source in find_sources([a, b / "eval/after/episodes.jsonl"], rollouts=False)] == [
        *("a/run/before", "a/run/after", "b/run/eval/after")
    ]


@pytest.mark.parametrize(("end", "count"), [("", 2), ("\r\n\r\n", 2), ('\r\n{"version": 1, "ga', 2)])
def test_a_file_is_read_as_far_as_it_is_whole_and_left_alone(tmp_path, end, count):
    data = ("\ufeff" + made_up(0, 1.0).to_json() + "\r\n\r\n" + made_up(1, 1.0).to_json() + end).encode()
    (tmp_path / "e.jsonl").write_bytes(data)
    assert len(list(Source("e", tmp_path / "e.jsonl").episodes())) == count
    assert (tmp_path / "e.jsonl").read_bytes() == data


def test_bad_input_is_named(tmp_path):
    append(tmp_path / "bad.jsonl", made_up(0, 1.0).to_json() + "\n" + json.dumps({"version": 2}) + "\n")
    causes = {"none": "no such file", ".": "holds no episodes.jsonl", "bad.jsonl": "line 2: format version 2"}
    for name, cause in (causes | {save(tmp_path / "empty", []): "no finished episode"}).items():
        with pytest.raises(InputError, match=cause):
            write_report([tmp_path / name], tmp_path / "out")
    assert not (tmp_path / "out").exists()
