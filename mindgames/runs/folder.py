"""A training folder: where each stage's result lies, which are finished, and what may change between runs."""

import shutil
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

from mindgames.core import InputError, make
from mindgames.core.episode import DATASET_FILE, EPISODES_FILE, METRICS_FILE, ROLLOUTS_FOLDER
from mindgames.core.errors import validate
from mindgames.core.files import aside_of, drafting, locked, read_json, set_aside, write_whole
from mindgames.core.identity import chosen_options, differences, recorded_options
from mindgames.core.reach import Reach
from mindgames.core.splits import Part
from mindgames.policies.adapters import is_adapter
from mindgames.policies.folders import (
    CHECKPOINT_MARKER,
    MODEL_FOLDER,
    MODEL_MARKER,
    last_checkpoint,
    last_weights,
    marked_checkpoints,
    step_of,
)
from mindgames.policies.manifest import damage, write_manifest
from mindgames.rl.best import Validated
from mindgames.runs import migration
from mindgames.runs.origin import ASKED, FURTHER, MEASURED, Origin, Source, data_sources
from mindgames.runs.recipe import HEADING, RECIPE_FILE, Recipe
from mindgames.runs.sections import EXPERT
from mindgames.swift.flags import ADAPTER_FLAGS
from mindgames.swift.settings import STOP_FILE, read_best

STAGES = {"before": "eval/before", "after": "eval/after"}
WANDB_FILE = "wandb.json"  # the folder's run on W&B, and how much of it has been sent
_NAME_A_RUN = ("game", "mix", "dataset", "model", "parent")


def is_training_folder(path: Path) -> bool:
    """Whether there is a run to read, if only the part of one that was copied, or that ms-swift's own command wrote."""
    has_begun = any((path / name).exists() for name in (RECIPE_FILE, METRICS_FILE, *STAGES.values()))
    return has_begun and not (path / EPISODES_FILE).exists()


class TrainingFolder:
    """A run's files. An earlier release's folder reads as a current one, and is rewritten when a run claims it."""

    kind: Literal["swift", "mint"] = "swift"

    def __init__(self, path: Path) -> None:
        self.path = path = path.expanduser().absolute()
        self.recipe = path / RECIPE_FILE
        self.dataset = path / DATASET_FILE
        self.base = path / "base"
        self.sft = path / "sft"
        self.warm_start = path / "warm_start"
        self.start = path / "start"  # a branch's copy of its parent's weights
        self.model = path / MODEL_FOLDER
        self.before = path / STAGES["before"]
        self.after = path / STAGES["after"]
        self.further = path / "eval" / "further"  # a folder for each other measure, with a before and an after
        self.metrics = path / METRICS_FILE
        self.curve = path / "learning_curve.png"
        self.logs = self.lock = path / "logs"
        self.held_out = self.logs / "held_out.jsonl"
        self.validation = self.logs / "validation.jsonl"
        self.progress = self.logs / "progress.jsonl"
        self.secret = self.logs / "secret"  # while the nodes of a run find each other
        self.stop = path / STOP_FILE

    @property
    def checkpoints(self) -> Path:
        return migration.checkpoints_home(self.path)

    @property
    def origin(self) -> Origin | None:
        return migration.read_origin(self.path)

    def stored_recipe(self) -> Recipe:
        return validate(Recipe, migration.read_recipe(self.path), str(self.recipe))

    def is_ours(self) -> bool:
        return (origin := self.origin) is not None and origin.kind == self.kind

    def last_checkpoint(self) -> Path | None:
        return last_checkpoint(self.checkpoints)

    def last_weights(self) -> Path | None:
        return last_weights(self.checkpoints)

    def damages(self) -> Iterator[str]:
        """A sentence on each result that a run would have gone on from, had it been whole."""
        for home in (self.sft, self.checkpoints):
            for checkpoint in reversed(marked_checkpoints(home)):
                if not (problem := damage(checkpoint / CHECKPOINT_MARKER)):
                    break
                yield f"{checkpoint} is damaged, for {problem}"
        if (self.model / MODEL_MARKER).exists() and (problem := damage(self.model / MODEL_MARKER)):
            yield f"{self.model} is damaged, for {problem}"

    def best(self) -> dict[str, Validated]:
        """Where each checkpoint that was kept for its score lies, best first."""
        checkpoint = self.last_weights()
        kept = read_best(checkpoint) if checkpoint else []
        return {str(self.checkpoints / f"checkpoint-{each.step}"): each for each in kept}

    def step(self) -> int:
        checkpoint = self.last_checkpoint()
        return step_of(checkpoint) if checkpoint else 0

    def model_step(self) -> int:
        """The step that `model` is from. 0 if there is none, or if it is damaged."""
        if (marker := self.model / MODEL_MARKER).exists():
            return 0 if damage(marker) else read_json(marker)["step"]
        return migration.unmarked_model_step(self.path)

    def finished_steps(self) -> int:
        """The step of the latest whole weights, whether or not training could go on from them."""
        saved = self.last_weights()
        return max(self.step(), self.model_step(), step_of(saved) if saved else 0)

    def has_results(self) -> bool:
        results = (self.base, self.warm_start, self.start, self.before, self.model)
        return bool(self.finished_steps() or last_checkpoint(self.sft) or any(map(Path.exists, results)))

    def fixes(self) -> Callable[[str], bool]:
        """A test of whether the results that are here depend on a key of the recipe."""
        trained, measured, warming = self.finished_steps() > 0, self.before.exists(), bool(last_checkpoint(self.sft))
        reaches = {Reach.RUN: True, Reach.GRPO: trained, Reach.EVALUATION: measured}
        keys = {f"swift.{name}": True for name in ADAPTER_FLAGS if warming or is_adapter(self.warm_start)}
        keys["deepspeed"] = warming or bool(self.last_checkpoint())  # only its own optimiser's state binds a run to it
        return lambda key: keys.get(key, reaches.get(Recipe.reach(key), False))

    def resumed(self, recipe: Recipe, typed: Collection[str]) -> Recipe:
        """A command's recipe, with the folder's own values where no command has given any.

        So a run goes on as it began, whatever the package's defaults have become.
        """
        if not (self.is_ours() and (origin := self.origin) and self.has_results()):
            return recipe
        stored, fixes, given = self.stored_recipe(), self.fixes(), [f"{key}." for key in (*origin.typed, *typed)]
        if any(key.split(".")[0] in _NAME_A_RUN for key, _ in differences(_compared(stored), _compared(recipe))):
            return recipe  # which `check` refuses

        def stays(key: str) -> bool:
            is_given = any(f"{key}.".startswith(each) or each.startswith(f"{key}.") for each in given)
            return not is_given and (key == "steps" or (fixes(key) and key not in (*_NAME_A_RUN, "parent.checkpoint")))

        return validate(Recipe, _blend(stored.model_dump(), recipe.model_dump(), stays), str(self.recipe))

    def check(self, recipe: Recipe) -> None:
        """Refuse a recipe, or rows, that the results already here do not belong to."""
        if self.path.is_file():
            raise InputError(f"{self.path} is a file; name a folder to train in")
        if not self.is_ours():
            first = (self.recipe, self.dataset, self.base, self.sft, self.warm_start, self.start)
            results = (*first, self.before, self.model, self.after, self.metrics)
            if found := next(filter(Path.exists, results), self.last_checkpoint()):
                raise InputError(f"{found} is not from a run of mindgames, and would be replaced; use another folder")
        if self.has_results():
            self._check_recipe(recipe)

    def _changes(self, recipe: Recipe) -> dict[str, str]:
        """A sentence on each key that differs from the stored recipe's."""
        return dict(differences(_compared(self.stored_recipe()), _compared(recipe)))

    def _check_recipe(self, recipe: Recipe) -> None:
        changes = self._changes(recipe)
        for key in filter(self.fixes(), changes):
            raise InputError(f"{self.path} holds another run: {changes[key]}. Restore that, or use another folder")
        if (step := self.finished_steps()) > recipe.steps and "num_train_epochs" not in recipe.swift:
            raise InputError(f"{self.path} has trained {step} steps; ask for at least that many, or use another folder")
        self._check_rows(recipe, data_sources(recipe))
        if step and _kept_back(self.stored_recipe()) != _kept_back(recipe) and recipe.rows_of(Part.TRAINING):
            raise InputError(
                f"the run in {self.path} divided its rows for the measures that it began with, and may have trained"
                " on those that another needs; keep evaluation, trainer.eval_every and keep_best as they were"
            )

    def _check_rows(self, recipe: Recipe, files: Mapping[str, Source]) -> None:
        if not (origin := self.origin):
            return
        trained = self.step() > 0 or self.model.exists()
        warmed = self.warm_start.exists() or bool(last_checkpoint(self.sft))
        imitated = warmed and recipe.warm_start.source == EXPERT
        held_out = self.before.exists() and not recipe.evaluation.dataset
        was, now = ([key for key in keys if key.startswith(FURTHER)] for keys in (origin.datasets, files))
        if trained and len(was) != len(now):
            raise InputError(
                f"{self.path} holds a run with {len(was)} further dataset files, not {len(now)};"
                " name the same files to resume, or train in another folder"
            )
        learnt = trained or self.base.exists() or imitated
        used = {
            "dataset": learnt or held_out,
            "evaluation.dataset": self.before.exists(),
            "warm_start.source": warmed,
            **{key: learnt for key in files if key.startswith(ASKED)},
            **{key: self.before.exists() for key in files if key.startswith(MEASURED)},
        }
        for key, source in files.items():  # whatever reads a missing file will report it
            if used.get(key, trained) and key in origin.datasets and source.digest() != origin.datasets[key]:
                raise InputError(
                    f"{source.file} has changed since the run in {self.path} used it;"
                    " restore its rows to resume, or train in another folder"
                )

    def check_held_out_rows(self, recipe: Recipe) -> None:
        """Refuse a file that has changed, since rows that the run trained on might now be held out."""
        known = (self.origin.datasets if self.origin and recipe.rows_of(Part.TRAINING) else {}).items()
        sources = data_sources(recipe) if known else {}
        for key in (key for key, digest in known if key in sources and sources[key].digest() != digest):
            cure = "restore its rows, or name the game, and other rows with --dataset"
            raise InputError(f"{sources[key].file} has changed since the run in {self.path} divided it; {cure}")

    def check_ranks(self, ranks: int, home: Path) -> None:
        """ZeRO writes a shard of the optimiser for each trainer process, and each reads its own back."""
        checkpoint = last_checkpoint(home)
        shards = len(list(checkpoint.glob("global_step*/*optim_states.pt"))) if checkpoint else 0
        if shards not in (0, ranks):
            raise InputError(f"{checkpoint} is from {shards} trainer processes; resume with {shards}, not {ranks}")

    @contextmanager
    def claimed(self, recipe: Recipe, typed: Collection[str] = ()) -> Iterator[None]:
        """Hold the folder against a second run, and record its recipe and the keys that a command has `typed`."""
        with locked(self.lock, f"another run is training in {self.path}; wait for it, or use another folder"):
            self.check(recipe)
            migration.migrate(self.path)
            if self._begins_anew(recipe):
                for file in (self.path / WANDB_FILE, self.metrics, self.path / ROLLOUTS_FOLDER / EPISODES_FILE):
                    file.unlink(missing_ok=True)
            origin = self.origin if self.is_ours() else None
            (origin or Origin(kind=self.kind)).with_run(typed, data_sources(recipe)).write(self.path)
            write_whole(self.recipe, HEADING + recipe.to_yaml())
            yield

    def _begins_anew(self, recipe: Recipe) -> bool:
        """Steps that were never saved, under other settings, belong neither in this run's record nor in its W&B run."""
        if not self.metrics.exists() or self.finished_steps() or self.model.exists():
            return False
        return any(Recipe.reach(key) not in (Reach.PACE, Reach.NOTHING) for key in self._changes(recipe))

    @contextmanager
    def new_model(self, step: int) -> Iterator[Path]:
        """A place for the model of that step. Once it is whole it replaces `model`, whose evaluations are set aside."""
        with drafting(self.model) as draft:
            yield draft
            write_manifest(draft / MODEL_MARKER, {"version": 1, "step": step})
            self.set_afters_aside()

    def set_afters_aside(self) -> None:
        """An `after` is always that of the run's result. These are kept until `drop_replaced`."""
        for path in (self.after, unfinished(self.after), *self.further.glob("*/after*")):
            set_aside(path)

    def drop_replaced(self) -> None:
        """Delete the evaluations that were set aside, once the run is finished."""
        for home in (self.after.parent, *self.further.glob("*")):
            for path in (path for stage in STAGES for path in home.glob(aside_of(home / f"{stage}*").name)):
                shutil.rmtree(path)


def unfinished(evaluation: Path) -> Path:
    """Where an evaluation that pays for turns lies until it is whole."""
    return evaluation.with_name(f"{evaluation.name}-unfinished")


def _blend(stored: Mapping[str, Any], new: Mapping[str, Any], stays: Callable[[str], bool], prefix: str = "") -> Any:
    """Each dotted key that `stays` has its stored value, or is left out if it has none."""
    values = {}
    for name in {**new, **stored}:
        if isinstance(stored.get(name), dict) and isinstance(new.get(name), dict):
            values[name] = _blend(stored[name], new[name], stays, f"{prefix}{name}.")
        elif name in (source := stored if stays(prefix + name) else new):
            values[name] = source[name]
    return values


def _kept_back(recipe: Recipe) -> tuple[object, bool]:
    """What decides which of an environment's rows training gets."""
    return recipe.evaluation.dataset or bool(recipe.measured_episodes), bool(recipe.keep_best)


def _compared(recipe: Recipe) -> dict[str, Any]:
    """A game's option is the same whether it is left to its default or spelt out."""
    values, parent = recipe.model_dump(mode="json"), recipe.parent
    values["parent"] = parent and f"checkpoint-{parent.step} with the digest {parent.digest}"  # wherever it lies
    for played in (each for each in (values, *values["mix"]) if each["game"]):
        with suppress(InputError):  # its file was named from another folder
            options = make(played["game"], **played["options"]).options
            played["options"] = chosen_options(type(options), recorded_options(options))
    return values
