"""What `mindgames train` does: warm start, evaluate, GRPO, evaluate again, publish. Finished stages are skipped."""

import shutil
import sys
from collections import deque
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from statistics import fmean

from mindgames.core import training_seed
from mindgames.core.files import read_jsonl
from mindgames.datasets.files import MAX_ROW_CHARS, write_rows
from mindgames.datasets.rows import row_from_deal
from mindgames.datasets.sft import expert_episodes, sft_rows
from mindgames.evaluation.compare import Comparison, compare
from mindgames.evaluation.summary import Summary, read_summary
from mindgames.publishing.publish import check_services, published
from mindgames.reports.plots import plot_learning_curve
from mindgames.runtime.supervisor import Job, RunFailed, supervise
from mindgames.training.display import Display, Follower, results_table
from mindgames.training.folder import Folder
from mindgames.training.ms_swift.plan import Command, device_variables
from mindgames.training.ms_swift.run import Run
from mindgames.training.recipe import EXPERT, Recipe

_EXPERT_STEP = -3  # GRPO's steps count up from 0, so it never meets the warm start's deals
_RECENT_STEPS = 10
_JOBS = {"rollout": ("rollout server", "server"), "rlhf": ("trainer", "trainer"), "sft": ("warm start", "sft")}


@dataclass(frozen=True)
class Result:
    """With `evaluation.episodes: 0` there is only the model."""

    model: Path
    before: Summary | None = None
    after: Summary | None = None
    comparison: Comparison | None = None
    baselines: dict[str, Summary] = field(default_factory=dict)


def train(recipe: Recipe, out: Path | str, *, show: bool = True) -> Result:
    """Run a recipe in the folder `out`, or take up where an earlier call stopped."""
    folder, display = Folder(Path(out)), Display(show)
    run = Run(recipe, folder)
    recipe = run.recipe
    run.check(display.say, dry_run=False)
    check_services(recipe.wandb, recipe.hub, display.say)
    games = ", ".join(dict.fromkeys(deal.game for deal in run.deals))
    model = "the small model" if run.small else recipe.model
    display.say(f"Training {model} on {games} for {recipe.steps} steps, on {run.layout}. Folder: {folder.path}")
    if run.small and not recipe.warm_start.steps:
        display.warn(
            "there is no warm start (it needs an `expert` bot or SFT rows), so the small model may learn little"
        )
    with folder.claimed(run.stored), published(recipe.wandb, recipe.hub, folder.path, display.say):
        with display:
            _Pipeline(run, display).run_stages()
        return _conclude(run, display)


def dry_run(recipe: Recipe, out: Path | str) -> list[Command]:
    """Check what needs no GPU or network, and return the ms-swift commands of a run. Nothing is written."""
    run = Run(recipe, Folder(Path(out)))
    run.check(partial(print, file=sys.stderr), dry_run=True)
    return [*([run.sft_command()] if recipe.warm_start.steps and not run.imitates else []), *run.grpo_commands()]


def job(command: Command, folder: Folder) -> Job:
    name, log = _JOBS[command.program]
    return Job(name, command.argv, folder.logs / f"{log}.log", command.variables)


class _Pipeline:
    def __init__(self, run: Run, display: Display) -> None:
        self.run, self.recipe, self.folder, self.display = run, run.recipe, run.folder, display
        self._waiting: list[str] = []  # stages that one process will run, since each start of torch costs seconds

    def run_stages(self) -> None:
        recipe, folder = self.recipe, self.folder
        if self.run.small:
            self._ask_for("build", folder.base)
        if recipe.warm_start.steps and not self.run.imitates and not folder.warm_start.exists():
            self._run_waiting()
            self._sft()
        if recipe.warm_start.steps:
            self._ask_for("imitate" if self.run.imitates else "keep_warm_start", folder.warm_start)
        if recipe.evaluation.episodes:
            self._ask_for("before", folder.before)
        if folder.step() < recipe.steps:
            self._run_waiting()
            self._grpo()
        self._ask_for("export", folder.model)
        if recipe.evaluation.episodes:
            self._ask_for("after", folder.after)
        self._run_waiting()

    def _ask_for(self, stage: str, result: Path) -> None:
        if not result.exists():
            self._waiting.append(stage)

    def _run_waiting(self) -> None:
        stages, self._waiting = self._waiting, []
        if not stages:
            return
        folder, layout = self.folder, self.run.layout
        folder.progress.unlink(missing_ok=True)
        progress, latest = Follower(folder.progress), {}

        def watch() -> object:
            for row in progress.rows():
                self.display.advance(**row)
                latest.update(row)
            return dict(latest)

        argv = [sys.executable, "-m", "mindgames.training.ms_swift.stages", str(folder.path), *stages]
        # The stage reads the layout from the recipe again, so on GPUs it must see the same ones in the same order.
        variables = device_variables(self.recipe, layout, layout.devices)
        supervise([Job("stage", argv, folder.logs / "stages.log", variables)], watch, self.recipe.stall_minutes)

    def _sft(self) -> None:
        run, warm = self.run, self.recipe.warm_start
        shutil.rmtree(self.folder.sft, ignore_errors=True)
        if warm.source == EXPERT:
            numbered = enumerate(islice(cycle(run.deals), warm.episodes))
            deals = (replace(deal, seed=training_seed(self.recipe.seed, _EXPERT_STEP, n)) for n, deal in numbered)
            write_rows(run.sft_rows, sft_rows(expert_episodes(deals)))
        else:
            write_rows(run.sft_rows, (row for _, row in read_jsonl(Path(warm.source), MAX_ROW_CHARS)))
        log, step = Follower(self.folder.sft / "logging.jsonl"), 0

        def watch() -> int:
            nonlocal step
            for row in log.rows():
                if "loss" in row:
                    step += 1
                    self.display.advance("Warm start", step, warm.steps, f"loss {row['loss']:.3f}")
            return step

        self.display.advance("Warm start", 0, warm.steps, "starting ms-swift")
        try:
            supervise([job(run.sft_command(), self.folder)], watch, self.recipe.stall_minutes)
        except RunFailed:
            shutil.rmtree(self.folder.sft, ignore_errors=True)  # it begins again, and may have filled the disk
            raise

    def _grpo(self) -> None:
        recipe, folder = self.recipe, self.folder
        folder.drop_results()
        if not recipe.dataset:
            write_rows(folder.dataset, map(row_from_deal, self.run.deals))
        first = step = folder.step()
        metrics, recent = Follower(folder.metrics, from_end=True), deque[dict](maxlen=_RECENT_STEPS)

        def watch() -> int:
            nonlocal step
            for row in metrics.rows():
                if row["step"] <= first:
                    continue
                step = row["step"]
                recent.append(row)
                for warning in row.get("warnings", ()):
                    self.display.warn(f"step {step}: {warning}")
                score, success = (fmean(each[key] for each in recent) for key in ("score", "success"))
                self.display.advance("GRPO", step, recipe.steps, f"score {score:.2f}, success {success:.0%}")
            return step

        self.display.advance("GRPO", first, recipe.steps, f"resuming from step {first}" if first else "starting")
        supervise([job(command, folder) for command in self.run.grpo_commands()], watch, recipe.stall_minutes)
        if folder.step() < recipe.steps:
            raise RunFailed(f"the trainer ended with no checkpoint of step {recipe.steps}; see {folder.logs}")


def _conclude(run: Run, display: Display) -> Result:
    folder = run.folder
    result = Result(folder.model)
    if run.recipe.evaluation.episodes:
        before, after = read_summary(folder.before), read_summary(folder.after)
        result = Result(folder.model, before, after, compare(folder.before, folder.after), after.baselines)
        runs = {"before GRPO": before, "after GRPO": after}
        display.console.print("", results_table(runs, result.comparison, result.baselines), "")
    plot_learning_curve(folder.metrics, folder.curve, result.baselines)
    display.say(f"Model: {folder.model}\nLearning curve: {folder.curve}")
    return result
