"""A report on several settings and seeds, and the files beside any report."""

import csv
import math
import re

import numpy as np
import pytest
from markdown_it import MarkdownIt
from scipy import stats

from mindgames.core.yaml_text import dump_yaml
from mindgames.evaluation.summary import summarize
from mindgames.reports.document import write_report
from mindgames.reports.experiment.runs import Scores
from tests.evaluation.played import MARKUP, made_up, save
from tests.reports.test_report import drawn  # noqa: F401
from tests.training.finished_run import append, metrics_line

LUCK = [0.0, 1.0, 2.0, 5.0]  # of each deal


def trained(folder, seed, gain, steps=4, tokens=100, **recipe):
    append(folder / "recipe.yaml", dump_yaml({"game": "demo", "seed": seed, "wandb": {"name": folder.name}, **recipe}))
    for step in range(1, steps + 1):
        figures = {"max_steps": 4, "score": gain * step, "step_seconds": 30, "sampled_tokens": tokens}
        append(folder / "metrics.jsonl", metrics_line(step, **figures))
    for stage, lift in {"before": 0, "after": gain}.items() if steps == 4 else ():
        episodes = [made_up(deal, luck + lift) for deal, luck in enumerate(LUCK)]
        bots = {name: summarize([made_up(0, score)]) for name, score in {"expert": 40.0, "random": -99.0}.items()}
        summarize(episodes).model_copy(update={"baselines": bots}).write(save(folder / "eval" / stage, episodes))
    return folder


def sweep(folder, gains):
    for rate, by_seed in gains.items():
        for seed, gain in enumerate(by_seed):
            trained(folder / f"rate-{rate}-seed{seed}", seed, gain, tokens=100 * rate, learning_rate=rate)
    return folder


def read(file):
    return list(csv.DictReader(file.read_text().splitlines(), quoting=csv.QUOTE_NONNUMERIC))


def ends(row, name):
    return pytest.approx([row[f"{name} low"], row[name], row[f"{name} high"]])


def margin(values):
    return stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)


def test_one_table_counts_seeds_and_deals(tmp_path, drawn):  # noqa: F811
    text = write_report([sweep(tmp_path / "out", {2: [1, 2, 6], 10: [2, 4, 9]})], tmp_path).read_text()
    first, second, *_ = rows = read(tmp_path / "settings.csv")
    assert [(row["Setting"], row["Figure"], row["Seeds"]) for row in rows] == [
        (f"learning_rate={rate}", figure, 3) for figure in ("score", "success") for rate in (2, 10)
    ]
    both = math.hypot(margin([1, 2, 6]), margin(LUCK))
    assert [5 - both, 5, 5 + both] == ends(first, "After GRPO")
    assert [3 - margin([1, 2, 6]), 3, 3 + margin([1, 2, 6])] == ends(first, "Gain")
    assert [2 - margin([1, 2, 3]), 2, 2 + margin([1, 2, 3])] == ends(second, "After, less the first setting's")
    assert re.findall("^## .*", text, re.MULTILINE) == ["## Settings"]


def test_an_interval_holds_the_truth_when_seeds_and_deals_both_vary():
    rng = np.random.default_rng(0)
    for of_seeds, of_deals in ((1, 0.1), (0.02, 3), (0.3, 3)):
        draws = (
            rng.normal(0, of_seeds, (3, 1)) + rng.normal(0, of_deals, 30) + rng.normal(0, 1, (3, 30))
            for _ in range(300)
        )
        found = [Scores(values, [], [], is_rate=False).interval() for values in draws]
        assert np.mean([each.low < 0 < each.high for each in found]) > 0.92


def test_each_setting_has_one_band_against_steps_tokens_and_time(tmp_path, drawn):  # noqa: F811
    text = write_report([sweep(tmp_path / "out", {2: [1, 2, 6], 10: [2, 4, 9]})], tmp_path).read_text()
    places = {"steps": ([1, 2, 3, 4],) * 2, "tokens": ([200, 400, 600, 800], [1000, 2000, 3000, 4000])}
    for axis, expected in (places | {"time": ([0.5, 1, 1.5, 2],) * 2}).items():
        score = drawn[f"settings-{axis}.pdf"].axes[0]
        assert tuple(list(line.get_xdata()) for line in score.lines[:2]) == expected
        assert [list(line.get_ydata()) for line in score.lines] == [[3, 6, 9, 12], [5, 10, 15, 20], [40, 40]]
        heights = [band.get_paths()[0].vertices[:, 1] for band in score.collections]
        assert [(min(each), max(each)) for each in heights] == [(1, 24), (2, 36)]
    labels = [label.get_text() for label in score.figure.legends[0].texts]
    assert labels[:3] == ["learning_rate=2", "learning_rate=10", "bot:expert"]
    assert score.get_ylim()[0] > -5 and score.get_ylim()[1] > 40 and "`bot:random` -99.00" in text


def test_what_is_unfinished_unpaired_or_unrecorded_is_said(tmp_path, drawn):  # noqa: F811
    out = sweep(tmp_path / "out", {2: [1, 2, 6], 10: [2, 4]})
    trained(out / "stopped", 2, 50, steps=2, learning_rate=10)
    trained(out / "x-old", 0, 3, tokens=None, learning_rate=30)
    save(out / "api-model", [made_up(0, 1.0)])
    append(out / "rate-2-seed1/origin.json", '{"version": 2, "kind": "swift", "datasets": {"dataset": "other"}}')
    text = write_report([out], tmp_path).read_text()
    assert "| `api-model` | 1 |" in text and "of `learning_rate=2` had other data files" in text
    assert "`stopped` is unfinished**, at step 2" in text and "their tokens at every step: `x-old`." in text
    assert "`learning_rate=10`, `learning_rate=30`: not on the first setting's seeds" in text
    assert "| `learning_rate=30` | score | 1 | 2.00 [too few seeds or deals] |" in text
    second = read(tmp_path / "settings.csv")[1]
    both = math.hypot(margin([1, 2, 6]), margin([2, 4]), margin(LUCK), margin(LUCK))
    assert (second["Seeds"], [-both, 0, both]) == (2, ends(second, "After, less the first setting's"))
    assert list(drawn["settings-steps.png"].axes[0].lines[1].get_ydata()) == [3, 6, 9, 12]


def test_runs_of_one_seed_each_keep_their_own_sections_and_unlike_ones_their_names(tmp_path, drawn):  # noqa: F811
    runs = [trained(tmp_path / "plain", 0, 1), trained(tmp_path / "tuned-seed0", 0, 2, beta=1, steps_=2, a=1, b=2)]
    text = write_report(runs, tmp_path / "report").read_text()
    assert "| `tuned` | score | 1 |" in text and "## Training of `plain`" in text


@pytest.mark.slow
def test_plots_come_as_pdf_and_tables_as_csv_in_which_text_stays_text(tmp_path):
    names = ["=cmd|' /C calc'!A0", " @SUM(1)", "-1+2", "3-4", f'"a",\n\x1b[31m{MARKUP}']
    for number, name in enumerate(names[:2]):
        trained(tmp_path / f"run{number}", 0, -1 - number, **{"=key": name + MARKUP})
    episodes = [made_up(n, -1.5, options={"kind": name}, metrics={name: 1}) for n, name in enumerate(names)]
    report = write_report([tmp_path / "run0", tmp_path / "run1", save(tmp_path / "+eval", episodes)], tmp_path / "out")
    html = MarkdownIt().enable("table").render(report.read_text())
    tables, pictures = list(report.parent.glob("*.csv")), re.findall(r'<img src="(.+?)\.png"', html)
    assert len(tables) == html.count("<table>") and len(pictures) == html.count("<img") > 5
    for picture in pictures:
        content = (report.parent / f"{picture}.pdf").read_bytes()
        assert content.startswith(b"%PDF") and b"/Type3" not in content
    texts = [cell for file in tables for row in read(file) for cell in (*row, *row.values()) if isinstance(cell, str)]
    assert not [text for text in texts if text.startswith(tuple("=+-@ \t")) or "\x1b" in text]
    assert {row["Value"] for row in read(report.parent / "option-1.csv")} > {"'=cmd|' /C calc'!A0", "'3-4", "'-1+2"}
    assert {row["Run"]: row["Score"] for row in read(report.parent / "runs.csv")}["'+eval"] == -1.5
