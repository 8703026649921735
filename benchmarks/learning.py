"""Train each recipe of docs/results.md with `mindgames train`, print the table and draw the curves.

    python benchmarks/learning.py [RECIPE...] [--seeds 0 1 2] [--out output/learning]

Finished runs are kept, so the command resumes, and `--report-only` trains nothing.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from mindgames.core.files import read_jsonl
from mindgames.evaluation.compare import compare
from mindgames.evaluation.summary import read_summary
from mindgames.runs.folder import TrainingFolder

MEASURES = {
    "small-tetris": "success",
    "small-tetris-large": "success",
    "small-tetris-tools": "success",
    "examples/shopping.yaml": "success",
    "small-hanabi": "score",
    "small-hanabi-small": "score",
    "small-hanabi-full": "score",
    "smol-tetris": "success",
}
FORMATS = {"success": ".1%", "score": ".2f"}
SMOOTHING = 15
SECONDS_FILE = "seconds.txt"


def train(recipe, seed, folder):
    if folder.after.exists():
        return
    command = ["train", recipe, f"--seed={seed}", "--gpus=cpu", f"--out={folder.path}"]
    began = os.times()
    subprocess.run([sys.executable, "-m", "mindgames", *command], check=True)
    ended = os.times()
    seconds = ended.children_user + ended.children_system - began.children_user - began.children_system
    (folder.path / SECONDS_FILE).write_text(f"{seconds:.0f}")


def print_table(runs):
    print("| Recipe | Seed | Warm start | After GRPO | GRPO's gain [95%] | CPU seconds |")
    print("|---" * 6 + "|")
    for (recipe, seed), folder in runs.items():
        measure = MEASURES[recipe]
        spec, paired = FORMATS[measure], compare(folder.before, folder.after)
        before, after, gain = getattr(paired.a, measure), getattr(paired.b, measure), getattr(paired, measure)
        cells = [f"`{recipe}`", seed, f"{before.mean:{spec}}", f"{after.mean:{spec}}", f"{gain:+{spec}}"]
        print("|", " | ".join(map(str, [*cells, (folder.path / SECONDS_FILE).read_text()])), "|")


def draw(runs, png):
    recipes = list(dict.fromkeys(recipe for recipe, _ in runs))
    columns = max(len(recipes), 2)
    figure = Figure(figsize=(3.6 * columns, 3.6), layout="constrained")
    panels = dict(zip(recipes, figure.subplots(1, len(recipes), squeeze=False)[0], strict=True))
    legend = {}
    for (recipe, _), folder in runs.items():
        axes, measure = panels[recipe], MEASURES[recipe]
        values = [line[measure] for _, line in read_jsonl(folder.metrics, 1_000_000)]
        smooth = np.convolve(values, np.ones(SMOOTHING) / SMOOTHING, "valid")
        (legend["training"],) = axes.plot(
            np.arange(len(smooth)) + SMOOTHING / 2, smooth, color="#0072b2", linewidth=1, alpha=0.8
        )
        summaries = read_summary(folder.before), read_summary(folder.after)
        held_out = [getattr(summary, measure).mean for summary in summaries]
        (legend["held out"],) = axes.plot([0, len(values)], held_out, "o", color="black", markersize=3)
        bots = {name: getattr(bot, measure).mean for name, bot in summaries[1].baselines.items()}
        legend["expert"] = axes.axhline(bots.pop("expert"), color="grey", linestyle="--", linewidth=1)
        legend["best blind or random play"] = axes.axhline(max(bots.values()), color="grey", linestyle=":", linewidth=1)
        axes.set(title=recipe, xlabel="GRPO step", ylabel=measure)
        if measure == "success":
            axes.yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(legend.values(), legend.keys(), loc="outside lower center", ncols=columns + 1, frameon=False)
    figure.savefig(png, dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("recipes", nargs="*", default=list(MEASURES), help=f"among {', '.join(MEASURES)}")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--out", type=Path, default=Path("output/learning"))
    parser.add_argument("--report-only", action="store_true")
    args = parser.parse_args()
    if strangers := set(args.recipes) - set(MEASURES):
        parser.error(f"no measure for {', '.join(strangers)}; choose from {', '.join(MEASURES)}")
    runs = {}
    for recipe in args.recipes:
        for seed in args.seeds:
            folder = TrainingFolder(args.out / f"{Path(recipe).stem}-{seed}")
            if not args.report_only:
                train(recipe, seed, folder)
            if folder.after.exists():
                runs[recipe, seed] = folder
    if not runs:
        sys.exit(f"{args.out} holds no finished run")
    print_table(runs)
    draw(runs, args.out / "learning.png")
    print(f"\nCurves: {args.out / 'learning.png'}")


if __name__ == "__main__":
    main()
