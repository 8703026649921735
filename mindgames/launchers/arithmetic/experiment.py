"""The arithmetic experiment: data, baseline, GRPO, evaluation, report, upload. `pipeline.train` does the middle."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from mindgames.cli import PLAIN
from mindgames.core import InputError
from mindgames.core.errors import validate
from mindgames.games.arithmetic import ArithmeticOptions
from mindgames.launchers.arithmetic.report import REPORT_FILE, write_report
from mindgames.launchers.arithmetic.sets import Design, Sets
from mindgames.publishing import hub
from mindgames.runs.folder import TrainingFolder
from mindgames.runs.names import merge
from mindgames.runs.recipe import SMALL_MODEL, Recipe, read_yaml
from mindgames.runtime.layout import choose_layout
from mindgames.training import pipeline
from mindgames.training.packaged import RECIPES
from mindgames.training.recipe import load_recipe

_PUBLISHED = RECIPES / "arithmetic-experiment.yaml"
_NO_GAME: dict[str, Any] = {"game": None, "options": {}}
_GREEDY = {"evaluation": {"sampling": {"temperature": 0}}}

app = typer.Typer(add_completion=False, **PLAIN)


def choose_recipe(changes: dict[str, Any]) -> Recipe:
    """The published recipe, unless there is no GPU to run it on."""
    on_cpu = choose_layout(Recipe.spell_gpus(changes.get("gpus", "auto"))).cpu
    if changes.get("model", SMALL_MODEL if on_cpu else None) == SMALL_MODEL:
        return load_recipe("arithmetic", small=True, **merge(_GREEDY, changes))
    return load_recipe(_PUBLISHED, **changes)


def run_experiment(recipe: Recipe, design: Design, out: Path, dataset_repo: str | None, *, dry_run: bool) -> None:
    folder = TrainingFolder(out)
    sets = Sets(design, folder)
    written = sets.are_written()
    evaluation = {"dataset": sets.every_level, "episodes": design.eval_per_level * len(design.eval_levels)}
    on_sets = Recipe(**merge(recipe.model_dump(), {"evaluation": evaluation}) | _NO_GAME | {"dataset": sets.train})
    levels = ", ".join(map(str, design.eval_levels))
    print(
        f"Data{' (already written)' * written}: {design.train_per_level:,} questions a level to train on, and"
        f" {design.eval_per_level:,} for each of the levels {levels} to evaluate, in {sets.path}"
    )
    if dry_run:
        # Until the sets are written, the longest of the levels stands in for them in the checks.
        for command in pipeline.dry_run(on_sets if written else recipe.replace(options={"difficulty": 10}), out):
            print(f"\n{command.updated({'dataset': sets.train}) if command.program == 'rlhf' else command}")
        uploads = ", ".join(filter(None, [recipe.hub.repo, dataset_repo])) or "none"
        print(f"\nReport: {folder.path / REPORT_FILE}\nUploads: {uploads}")
        return
    if dataset_repo:
        hub.check_write_access(dataset_repo, recipe.hub.private, "dataset")
    if not written:
        sets.write()
    pipeline.train(on_sets, out)
    print(f"\n{write_report(folder, on_sets)}\nReport: {folder.path / REPORT_FILE}")
    if dataset_repo:
        print(f"Pushed the sets to {hub.push_dataset([sets.path], dataset_repo, recipe.hub.private)}")


def _read_levels(text: str) -> list[int]:
    words = text.replace(",", " ").split()
    levels = {validate(ArithmeticOptions, {"difficulty": word}, "--eval-levels").difficulty for word in words}
    if not levels:
        raise InputError("--eval-levels names no level; write them as 2,4,6")
    return sorted(levels)


@app.command()
def experiment(
    out: Annotated[Path, typer.Option(envvar="OUTPUT_DIR")] = Path("output/arithmetic-experiment"),
    model: Annotated[str | None, typer.Option(envvar="MODEL", help="`small` if there is no GPU")] = None,
    gpus: Annotated[str | None, typer.Option(envvar="GPUS", help="As for `mindgames train`")] = None,
    steps: Annotated[int | None, typer.Option(envvar="MAX_STEPS")] = None,
    changes: Annotated[Path | None, typer.Option(help="A YAML file of recipe keys to change")] = None,
    train_per_level: Annotated[int, typer.Option(min=1, max=100_000)] = 2400,
    eval_per_level: Annotated[int, typer.Option(min=1, max=20_000)] = 300,
    eval_levels: str = "2,4,6,8,10",
    model_repo: Annotated[str | None, typer.Option(envvar="HF_REPO_ID", help="Upload the model here")] = None,
    dataset_repo: Annotated[str | None, typer.Option(envvar="HF_DATASET_REPO_ID", help="Upload the sets here")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", envvar="DRY_RUN", help="Print the plan; write nothing")] = False,
) -> None:
    """Train on modular arithmetic with GRPO and report accuracy by difficulty. Running it again skips what is done."""
    typed = {"model": model, "gpus": gpus, "steps": steps, "hub": {"repo": model_repo} if model_repo else None}
    from_file = read_yaml(changes) if changes else {}
    recipe = choose_recipe(merge(from_file, {key: value for key, value in typed.items() if value is not None}))
    if recipe.game != "arithmetic":
        raise InputError(f"{changes}: the experiment makes its own data; leave out `game`, `mix` and `dataset`")
    design = Design(train_per_level, eval_per_level, _read_levels(eval_levels), recipe.options)
    run_experiment(recipe, design, out, dataset_repo, dry_run=dry_run)


def launch(profile: str, words: Sequence[str]) -> None:
    app(words, prog_name="run_arithmetic_pipeline.sh")
