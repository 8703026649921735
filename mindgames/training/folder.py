"""A training folder: where each stage's result lies, which are finished, and what may change between runs."""

import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from mindgames.core import InputError, make
from mindgames.core.episode import EPISODES_FILE, METRICS_FILE, ROLLOUTS_FOLDER
from mindgames.core.files import aside_of, drafting, locked, read_json, set_aside, write_whole
from mindgames.core.identity import chosen_options, differences, recorded_options
from mindgames.policies.adapters import is_adapter
from mindgames.policies.folders import (
    CHECKPOINT_MARKER,
    CHECKPOINTS_FOLDER,
    MODEL_FOLDER,
    MODEL_MARKER,
    last_checkpoint,
    last_weights,
    marked_checkpoints,
    step_of,
)
from mindgames.policies.manifest import damage, write_manifest
from mindgames.publishing.settings import WANDB_FILE
from mindgames.reports.sources import RECIPE_FILE, STAGES, read_steps
from mindgames.rl.best import Validated
from mindgames.swift.flags import ADAPTER_FLAGS
from mindgames.swift.settings import read_best
from mindgames.training.origin import ASKED, FURTHER, MEASURED, Origin, Source, data_sources
from mindgames.training.recipe import Recipe, load_recipe
from mindgames.training.sections import EXPERT

DEFAULTS = 6  # raised when a default changes what a recipe learns; a folder keeps the number that it began with
MINT_FILE = "mint.json"
# These say where and how fast a run goes, and not what it learns.
_FREE = (
    *("steps", "gpus", "server", "save_every", "stall_minutes", "wandb", "hub", "evaluation.workers"),
    *("keep_checkpoints", "keep_best", "validation_episodes", "trainer.spare_memory"),
    *("trainer.token_budget", "trainer.overlap", "trainer.max_logprob_gap", "trainer.sample_episodes"),
    *("trainer.eval_every", "trainer.eval_episodes", "trainer.correct_sampler", "trainer.run_dir"),
    *("swift.num_train_epochs", "swift.report_to", "swift.use_vllm", "swift.vllm_*"),
    *("swift.generation_batch_size", "further_datasets"),  # `groups_per_step` and the origin hold a run to these
)
# Until the first checkpoint, nothing in the folder depends on these either.
_GRPO_ONLY = ("group_size", "groups_per_step", "learning_rate", "schedule", "beta", "trainer", "swift", "deepspeed")


class TrainingFolder:
    """`flat` is the form of a trainer launcher's: the checkpoints at its top, and a model that is never merged."""

    heading = "# The recipe of this training folder. To change it, edit a copy.\n"

    def __init__(self, path: Path, flat: bool = False) -> None:
        self.path = path = path.expanduser().absolute()
        self.flat = flat
        self.settle: Callable[[Recipe], Recipe] = lambda stored: stored  # a back end's, for a recipe stored as typed
        self.recipe = path / RECIPE_FILE
        self.dataset = path / "dataset.jsonl"
        self.base = path / "base"
        self.sft = path / "sft"
        self.warm_start = path / "warm_start"
        self.checkpoints = path if flat else path / CHECKPOINTS_FOLDER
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

    @property
    def defaults(self) -> int:
        """Which generation of defaults this folder trains with. The first generation wrote no origin.json."""
        if origin := Origin.read(self.path):
            return origin.defaults
        return 1 if self.is_ours() else DEFAULTS

    @property
    def keeps_flags(self) -> bool:
        """The first release passed ms-swift's flags on as they came. What has trained that way goes on that way."""
        origin = Origin.read(self.path)
        return origin.keeps_flags if origin else self.is_ours() and self.step() > 0

    def is_ours(self) -> bool:
        return self.recipe.is_file() and self.recipe.read_bytes().startswith(self.heading.strip().encode())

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

    def stored_recipe(self) -> Recipe:
        return self.settle(load_recipe(self.recipe))

    def step(self) -> int:
        checkpoint = self.last_checkpoint()
        return step_of(checkpoint) if checkpoint else 0

    def model_step(self) -> int:
        """The step that `model` is from. 0 if there is none, or if it is damaged."""
        marker = self.model / MODEL_MARKER
        if marker.exists():
            return 0 if damage(marker) else read_json(marker)["step"]
        if not self.model.is_dir() or damage(marker, required=False):
            return 0
        # A model with no marker is from the last step on record. `claimed` writes that down before the record moves.
        saved = [*map(step_of, marked_checkpoints(self.checkpoints))]
        return max([*saved, *(line["step"] for line in read_steps(self.metrics)[-1:])], default=0)

    def finished_steps(self) -> int:
        """Of the furthest weights that are whole, whether or not training could go on from them."""
        saved = self.last_weights()
        return max(self.step(), self.model_step(), step_of(saved) if saved else 0)

    def check(self, recipe: Recipe) -> None:
        """Refuse a recipe, or rows, that the results already here do not belong to."""
        results, step = (self.base, self.warm_start, self.before, self.model), self.finished_steps()
        if self.path.is_file():
            raise InputError(f"{self.path} is a file; name a folder to train in")
        if not self.is_ours():
            ours = (self.recipe, self.dataset, self.sft, self.after, self.metrics, *results)
            if found := next((path for path in ours if path.exists()), self.last_checkpoint()):
                raise InputError(f"{found} is not from a run of mindgames, and would be replaced; use another folder")
        warming = last_checkpoint(self.sft)
        if step or warming or any(path.exists() for path in results):
            unused = (() if step else _GRPO_ONLY) + (() if self.before.exists() else ("evaluation",))
            shaped = [f"swift.{name}" for name in ADAPTER_FLAGS if warming or is_adapter(self.warm_start)]
            self._check_recipe(recipe, unused, used=[*shaped, *["deepspeed"] * bool(warming)])

    def _changes(self, recipe: Recipe, unused: Sequence[str] = (), used: Sequence[str] = ()) -> Iterator[str]:
        """The keys under `unused` have shaped no result so far, apart from those in `used`."""
        for key, difference in differences(_compared(self.stored_recipe()), _compared(recipe)):
            if key in used or not any(fnmatchcase(f"{key}.", f"{free}.*") for free in (*_FREE, *unused)):
                yield difference

    def _check_recipe(self, recipe: Recipe, unused: Sequence[str], used: Sequence[str] = ()) -> None:
        for difference in self._changes(recipe, unused, used):
            raise InputError(f"{self.path} holds another run: {difference}. Restore that, or use another folder")
        if (step := self.finished_steps()) > recipe.steps and "num_train_epochs" not in recipe.swift:
            raise InputError(f"{self.path} has trained {step} steps; ask for at least that many, or use another folder")
        self._check_rows(recipe, data_sources(recipe))

    def _check_rows(self, recipe: Recipe, files: Mapping[str, Source]) -> None:
        if not (origin := Origin.read(self.path)):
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

    def check_ranks(self, ranks: int, home: Path) -> None:
        """ZeRO writes a shard of the optimiser for each trainer process, and each reads its own back."""
        checkpoint = last_checkpoint(home)
        shards = len(list(checkpoint.glob("global_step*/*optim_states.pt"))) if checkpoint else 0
        if shards not in (0, ranks):
            raise InputError(f"{checkpoint} is from {shards} trainer processes; resume with {shards}, not {ranks}")

    @contextmanager
    def claimed(self, recipe: Recipe) -> Iterator[None]:
        """Hold the folder against a second run, and record its origin and recipe."""
        with locked(self.lock, f"another run is training in {self.path}; wait for it, or use another folder"):
            self.check(recipe)
            if self._begins_anew(recipe):
                for file in (self.path / WANDB_FILE, self.metrics, self.path / ROLLOUTS_FOLDER / EPISODES_FILE):
                    file.unlink(missing_ok=True)
            if (step := self.model_step()) and not (self.model / MODEL_MARKER).exists():
                write_manifest(self.model / MODEL_MARKER, {"version": 1, "step": step})
            # First, since a recipe with no origin beside it marks the first generation of defaults.
            Origin.write(self.path, self.defaults, data_sources(recipe), self.keeps_flags)
            write_whole(self.recipe, self.heading + recipe.to_yaml())
            yield

    def _begins_anew(self, recipe: Recipe) -> bool:
        """Steps that were never saved, under other settings, belong neither in this run's record nor in its W&B run."""
        is_unsaved = self.metrics.exists() and not (self.finished_steps() or self.model.exists())
        return is_unsaved and self.is_ours() and any(self._changes(recipe))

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
        """Once the run is finished."""
        for home in (self.after.parent, *self.further.glob("*")):
            for path in home.glob(aside_of(home / "after*").name):
                shutil.rmtree(path)


def unfinished(evaluation: Path) -> Path:
    """Where an evaluation that pays for turns lies until it is whole."""
    return evaluation.with_name(f"{evaluation.name}-unfinished")


def _compared(recipe: Recipe) -> dict[str, Any]:
    """A game's option is the same whether it is left to its default or spelt out. Of `api`, only sampling counts."""
    values = recipe.model_dump(mode="json")
    values["api"] = recipe.api.model_dump(mode="json", include={"sampling"})
    for played in (each for each in (values, *values["mix"]) if each["game"]):
        with suppress(InputError):  # its file was named from another folder
            options = make(played["game"], **played["options"]).options
            played["options"] = chosen_options(type(options), recorded_options(options))
    return values
