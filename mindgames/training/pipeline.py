"""The one way a recipe is run: warm start, evaluate, GRPO, evaluate again, publish. Finished stages are skipped."""

from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from mindgames.core import InputError, read_episodes
from mindgames.evaluation.compare import Comparison, compare
from mindgames.evaluation.summary import Summary, read_summary
from mindgames.games.libraries import without_rules
from mindgames.games.libraries.exploitability import of_replies
from mindgames.policies.folders import branch_command
from mindgames.publishing.publish import check_services, published
from mindgames.runs.folder import TrainingFolder
from mindgames.runs.names import dotted
from mindgames.runs.recipe import Recipe
from mindgames.training.backend import Backend
from mindgames.training.display import Display, exploitability_line, results_table
from mindgames.training.lookup import default_folder
from mindgames.training.measures import EXPLOITABILITY
from mindgames.training.ms_swift.backend import SwiftBackend
from mindgames.training.ms_swift.commands import Command
from mindgames.training.ms_swift.programs import follow_node_0
from mindgames.training.recipe import Sources, resolve

BackendT = TypeVar("BackendT", bound=Backend)


@dataclass(frozen=True)
class Result:
    """With `evaluation.episodes: 0` there is only the model."""

    model: Path
    before: Summary | None = None
    after: Summary | None = None
    comparison: Comparison | None = None
    baselines: dict[str, Summary] = field(default_factory=dict)
    further: dict[str, Comparison] = field(default_factory=dict)  # of `evaluation.games`, by name
    exploitability: tuple[float, ...] = ()  # before and after, with `trainer.exploitability`


def train(recipe: Recipe, out: Path | str, *, show: bool = True) -> Result:
    """Run a recipe with ms-swift in the folder `out`, or take up where an earlier call stopped."""
    return run(SwiftBackend(recipe, TrainingFolder(Path(out)), Display(show)))


def dry_run(recipe: Recipe, out: Path | str) -> list[Command]:
    """Check what needs no GPU or network, and return the ms-swift commands of a run. Nothing is written."""
    backend = SwiftBackend(recipe, TrainingFolder(Path(out)))
    backend.check(dry_run=True)
    return backend.plan()


def prepare(
    kind: type[BackendT], sources: Sources, out: Path | None, display: Display, *, offline: bool, **others: Any
) -> BackendT:
    """A command's run. In a folder that has results, a key that no command has given keeps its stored value."""
    if sources.is_branch and not out:
        raise InputError(
            f"a checkpoint starts a branch, which needs a folder of its own: {branch_command(Path(sources.name))}"
        )
    asked = resolve(sources, offline=offline, layout=kind.fixed_layout)
    own = sources.folder.path if sources.folder else None
    seed = (sources.stored or {}).get("seed")
    folder = kind.folder_class(out or own or default_folder(sources.name, asked, seed, kind.folder_suffix))
    recipe = folder.resumed(asked, sources.typed) if own in (None, folder.path) else asked
    values, defaults = (dict(dotted(each.model_dump(mode="json"))) for each in (recipe, asked))
    if kept := [f"{key}={values.get(key)}" for key in values | defaults if values.get(key) != defaults.get(key)]:
        display.say(f"The run in {folder.path} keeps the values that it began with: {', '.join(kept)}")
    return kind(recipe, folder, display, sources.typed, **others)


def run(backend: Backend, *, dry_run: bool = False) -> Result:
    recipe, folder, display = backend.recipe, backend.folder, backend.display
    backend.check(dry_run=dry_run)
    for warning in without_rules([*backend.deals, *backend.measured_deals]):
        display.warn(warning)
    if dry_run:
        print(*backend.shown(), sep="\n\n")
    elif isinstance(backend, SwiftBackend) and not backend.leads:
        follow_node_0(backend)
    else:
        check_services(recipe.wandb, recipe.hub, display.say)
        with folder.claimed(recipe, backend.typed), backend.joined(), ExitStack() as stack:
            publishing = published(recipe.wandb, recipe.hub, folder.path, display.say)
            if backend.deals:
                stack.enter_context(publishing)
            with display, backend.working():
                _stages(backend)
            folder.drop_replaced()
            backend.describe_model()
            if not backend.deals:  # ms-swift has logged such a run by itself, and this adds the artifact
                stack.enter_context(publishing)
            return _conclude(backend)
    return Result(folder.model)


def _stages(backend: Backend) -> None:
    evaluates = backend.recipe.evaluation.episodes
    backend.try_guests()
    backend.set_stale_evaluations_aside()
    backend.warm_start()
    if evaluates:
        backend.evaluate("before")
    if not backend.is_trained:
        backend.train()
    backend.export()
    if evaluates:
        backend.evaluate("after")


def _conclude(backend: Backend) -> Result:
    folder, display = backend.folder, backend.display
    result = Result(folder.model)
    for measure in backend.measures:
        if measure.name == EXPLOITABILITY:
            found = [of_replies(measure.deals[0], read_episodes(each)) for each in (measure.before, measure.after)]
            result = replace(result, exploitability=tuple(each.exploitability for each in found))
            display.say(exploitability_line(*found))
            continue
        before, after = read_summary(measure.before), read_summary(measure.after)
        change, runs = compare(measure.before, measure.after), {"before GRPO": before, "after GRPO": after}
        display.console.print("", results_table(runs, change, after.baselines, measure.name), "")
        if measure.name:
            result.further[measure.name] = change
        else:
            result = Result(folder.model, before, after, change, after.baselines)
    display.say(backend.whereabouts())
    for place, each in islice(folder.best().items(), 1):
        display.say(f"Best checkpoint, with {each.score:.2f} on the validation deals: {place}")
    if backend.deals:
        from mindgames.reports.plots import plot_learning_curve  # matplotlib is slow to load, and only the end needs it

        plot_learning_curve(folder.metrics, folder.curve, result.baselines)
        display.say(f"Learning curve: {folder.curve}")
    return result
