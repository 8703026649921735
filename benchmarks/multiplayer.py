"""Rate a run's checkpoints, compare a pool with self-play, and measure exploitability: tables of docs/results.md.

    python benchmarks/multiplayer.py [checkpoints] [partners] [poker] [--seeds 0 1 2] [--out output/multiplayer]

Run it from the repository's root. Finished work is kept, so the command resumes.
"""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from mindgames.core import Sampling
from mindgames.evaluation.compare import compare
from mindgames.evaluation.job import Job, run_job
from mindgames.evaluation.progress import Progress
from mindgames.evaluation.stats import mean_interval
from mindgames.evaluation.tournament.play import Tournament
from mindgames.runs.folder import TrainingFolder
from mindgames.runs.recipe import Recipe
from mindgames.training.recipe import load_recipe

DICE, POOL, SELF_PLAY = "examples/liars_dice.yaml", "examples/hanabi_pool.yaml", "small-hanabi-small"
KUHN = "openspiel:kuhn_poker"
STRANGER = "bot:by_rank"
DEALS = 500
SECONDS_FILE = "seconds.txt"

Row = Sequence[object]


def trained(recipe: str, seed: int, path: Path, *flags: str) -> TrainingFolder:
    if not (path / SECONDS_FILE).exists():
        command = [sys.executable, "-m", "mindgames", "train", recipe, f"--seed={seed}", "--gpus=cpu", f"--out={path}"]
        began = time.monotonic()
        subprocess.run([*command, *flags], check=True, stdout=sys.stderr)
        (path / SECONDS_FILE).write_text(f"{time.monotonic() - began:.0f}")
    return TrainingFolder(path)


def seconds(run: TrainingFolder) -> str:
    return (run.path / SECONDS_FILE).read_text()


def job(recipe: Recipe, policies: list[str], out: Path) -> Job:
    sampling = Sampling(temperature=1, max_tokens=recipe.max_tokens)
    played = {"game": recipe.game, "options": recipe.options, "episodes": DEALS, "sampling": sampling}
    return Job(policy=policies, out=out, workers=256, baselines=False, **played)


def checkpoints(seeds: list[int], out: Path) -> Iterator[Row]:
    """A tournament for each run, among its checkpoints and the expert."""
    recipe = load_recipe(DICE)
    steps = [f"Step {step}" for step in range(recipe.save_every, recipe.steps + 1, recipe.save_every)]
    yield ["Seed", *steps, "Expert", "Last less first", "Forfeits: first, last", "Seconds"]
    for seed in seeds:
        run = trained(DICE, seed, out / f"dice-{seed}")
        players = job(recipe, [str(run.path), "bot:expert"], out / f"dice-{seed}-tournament")
        standings = Tournament(players).play(Progress())
        first, *_, last, _ = standings.players
        (lead,) = (pair.lead for pair in standings.pairs if (pair.player, pair.other) == (len(steps) - 1, 0))
        ratings = [f"{player.rating:+.0f}" for player in standings.players]
        yield [seed, *ratings, f"{lead:+.0f}", f"{first.forfeits}, {last.forfeits}", seconds(run)]


def beside(partner: str, model: Path, out: Path) -> Path:
    """Evaluate a model on each deal from both seats, or once with itself."""
    bots = [] if partner == "itself" else [partner]
    folder = out / partner.removeprefix("bot:")
    played = job(load_recipe(POOL), [f"hf:{model}", *bots], folder)
    run_job(played.model_copy(update={"rotate_seats": bool(bots)}), Progress(), print)
    return folder


def partners(seeds: list[int], out: Path) -> Iterator[Row]:
    """Two runs for each seed, alike but for who sits in the other seat."""
    recipe = load_recipe(POOL)
    alike = [f"--steps={recipe.steps}", f"--with=learning_rate={recipe.learning_rate}"]
    runs = {
        seed: (trained(SELF_PLAY, seed, out / f"self-{seed}", *alike), trained(POOL, seed, out / f"pool-{seed}"))
        for seed in seeds
    }
    yield ["Partner", "Seed", "Warm start", "Self-play", "Pool", "Pool less self-play"]
    for partner in (STRANGER, *recipe.pool.named, "itself"):
        gains = []
        for seed, (alone, pooled) in runs.items():
            models = {"start": alone.warm_start, "self": alone.model, "pool": pooled.model}
            start, *ends = (beside(partner, path, out / f"{name}-{seed}-with") for name, path in models.items())
            before, paired = compare(start, ends[0]).a, compare(*ends)
            scores = [f"{summary.score:.2f}" for summary in (before, paired.a, paired.b)]
            yield [f"`{partner}`", seed, *scores, f"{paired.score:+.2f}"]
            gains.append(paired.score.mean)
        yield [f"`{partner}`", "Mean", "", "", "", f"{mean_interval(gains):+.2f}"]
    yield from (["Seconds", seed, "", *map(seconds, pair), ""] for seed, pair in runs.items())


def poker(seeds: list[int], out: Path) -> Iterator[Row]:
    """Self-play on Kuhn poker, with the model measured after its warm start and after GRPO."""

    def measured(model: Path) -> dict[str, float]:
        options = [f"--policy=hf:{model}", "--samples=1024", "--max-tokens=3", "--workers=256", "--json"]
        command = [sys.executable, "-m", "mindgames", "exploitability", KUHN, *options]
        return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)

    yield ["Seed", "Before GRPO", "After GRPO", "Invalid after", "An equilibrium, sampled alike", "Seconds"]
    for seed in seeds:
        run = trained(KUHN, seed, out / f"kuhn-{seed}")
        before, after = measured(run.warm_start), measured(run.model)
        figures = [f"{each['exploitability']:.3f} ± {each['deviation']:.3f}" for each in (before, after)]
        yield [seed, *figures, f"{after['invalid_rate']:.1%}", f"{after['floor']:.3f}", seconds(run)]


def main() -> None:
    studies = {"checkpoints": checkpoints, "partners": partners, "poker": poker}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("studies", nargs="*", default=list(studies), help=f"among {', '.join(studies)}")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--out", type=Path, default=Path("output/multiplayer"))
    args = parser.parse_args()
    if strangers := set(args.studies) - set(studies):
        parser.error(f"no study named {', '.join(strangers)}; choose from {', '.join(studies)}")
    if not Path(DICE).is_file():
        parser.error(f"{DICE} is not here; run this from the repository's root")
    for name in args.studies:
        heading, *rows = studies[name](args.seeds, args.out)
        for row in (heading, ["---"] * len(heading), *rows):
            print("|", " | ".join(map(str, row)), "|")
        print(flush=True)


if __name__ == "__main__":
    main()
