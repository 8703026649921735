"""A training folder: where each stage's result lies, which are finished, and what may change between runs."""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from mindgames.core import Deal, InputError, each_kind, make
from mindgames.core.episode import METRICS_FILE
from mindgames.core.files import content_digest, drafting, locked, write_whole
from mindgames.core.identity import chosen_options, differences, recorded_options
from mindgames.datasets.files import read_deals
from mindgames.policies.folders import CHECKPOINT_MARKER, CHECKPOINTS_FOLDER, MODEL_FOLDER, step_of
from mindgames.reports.sources import ORIGIN_FILE, RECIPE_FILE, STAGES
from mindgames.rl.best import Validated
from mindgames.swift.settings import read_best
from mindgames.training.recipe import Recipe, load_recipe
from mindgames.training.sections import EXPERT

DEFAULTS = 5  # raised when a default changes what a recipe learns; a folder keeps the number that it began with
MINT_FILE = "mint.json"
_FURTHER, _ASKED, _MEASURED = "further.", "questions.", "evaluation.questions."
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
_NOT_THE_MODEL = (
    *("optimizer*", "scheduler*", "scaler*", "rng_state*", "trainer_state.json", "training_args.bin", "args.json"),
    *("global_step*", "latest", "zero_to_fp32.py", "README.md", "additional_config.json", CHECKPOINT_MARKER),
)


class Origin(BaseModel):
    """What a folder's results came from, beyond what its recipe says."""

    version: Literal[1] = 1
    defaults: int
    keeps_flags: bool = False
    datasets: dict[str, str] = {}  # a digest of content for each key of `data_files`

    @staticmethod
    def read(folder: Path) -> "Origin | None":
        file = folder / ORIGIN_FILE
        try:
            return Origin.model_validate_json(file.read_text("utf-8-sig", "replace")) if file.exists() else None
        except ValidationError:
            raise InputError(f"{file} is not one that this release wrote; restore it, or use another folder") from None

    @staticmethod
    def write(folder: Path, defaults: int, files: Mapping[str, Path], keeps_flags: bool = False) -> None:
        """A recipe's file that is absent now keeps its digest, since it may come back changed."""
        old = Origin.read(folder) or Origin(defaults=defaults, keeps_flags=keeps_flags)
        kept = {key: digest for key, digest in old.datasets.items() if not key.startswith(_FURTHER)}
        new = old.model_copy(update={"datasets": kept | {key: content_digest(file) for key, file in files.items()}})
        write_whole(folder / ORIGIN_FILE, new.model_dump_json(indent=2) + "\n")


def data_files(recipe: Recipe) -> dict[str, Path]:
    """The local files of a run's rows, by the recipe's key or by their order after the first. `#` begins a count."""
    warm = recipe.warm_start
    datasets = [Path(name.partition("#")[0]) for name in (str(recipe.dataset or ""), *recipe.further_datasets)]
    further = [path for path in datasets if path != recipe.dataset and os.path.isfile(path)]
    named = {
        "dataset": recipe.dataset,
        "evaluation.dataset": recipe.evaluation.dataset,
        "warm_start.source": Path(warm.source) if warm.steps and warm.source != EXPERT else None,
        **{f"{_FURTHER}{number}": path for number, path in enumerate(further, start=1)},
    }
    curriculum, evaluation = recipe.trainer.curriculum, recipe.evaluation
    trained = _asking(recipe.deals())
    rows = _asking(read_deals(evaluation.dataset)) if evaluation.dataset and evaluation.episodes else trained
    measured = [each | evaluation.options for each in rows]
    measured += _asking(Deal(each.game, options=each.options) for each in evaluation.games)
    levels = curriculum.levels if curriculum and curriculum.teaches("qa") else ()
    for use, options in ((_ASKED, [*trained, *levels]), (_MEASURED, measured)):
        files = dict.fromkeys(Path(str(each["file"])).expanduser() for each in options if "file" in each)
        named |= {f"{use}{number}": file for number, file in enumerate(files, start=1)}
    return {key: path for key, path in named.items() if path and os.path.isfile(path)}


def _asking(deals: Iterable[Deal]) -> list[dict[str, Any]]:
    """The options of each kind of deal of `qa`. Another game's option called `file` is its own affair."""
    return [deal.options for deal in each_kind(deal for deal in deals if deal.game == "qa")]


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
        """The newest whole one. A kill during a save leaves a newer one that lacks its marker."""
        whole = [marker.parent for marker in self.checkpoints.glob(f"checkpoint-*/{CHECKPOINT_MARKER}")]
        return max((path for path in whole if path.name.rpartition("-")[2].isdigit()), key=step_of, default=None)

    def best(self) -> dict[str, Validated]:
        """Where each checkpoint that was kept for its score lies, best first."""
        checkpoint = self.last_checkpoint()
        kept = read_best(checkpoint) if checkpoint else []
        return {str(self.checkpoints / f"checkpoint-{each.step}"): each for each in kept}

    def stored_recipe(self) -> Recipe:
        return self.settle(load_recipe(self.recipe))

    def step(self) -> int:
        checkpoint = self.last_checkpoint()
        return step_of(checkpoint) if checkpoint else 0

    def check(self, recipe: Recipe) -> None:
        """Refuse a recipe, or rows, that the results already here do not belong to."""
        results, step = (self.base, self.warm_start, self.before, self.model), self.step()
        if self.path.is_file():
            raise InputError(f"{self.path} is a file; name a folder to train in")
        if not self.is_ours():
            ours = (self.recipe, self.dataset, self.sft, self.after, self.metrics, *results)
            if found := next((path for path in ours if path.exists()), self.last_checkpoint()):
                raise InputError(f"{found} is not from a run of mindgames, and would be replaced; use another folder")
        if step or any(path.exists() for path in results):
            self._check_recipe(recipe, (() if step else _GRPO_ONLY) + (() if self.before.exists() else ("evaluation",)))

    def _check_recipe(self, recipe: Recipe, unused: Sequence[str]) -> None:
        for key, difference in differences(_compared(self.stored_recipe()), _compared(recipe)):
            if not any(fnmatchcase(f"{key}.", f"{free}.*") for free in (*_FREE, *unused)):
                raise InputError(f"{self.path} holds another run: {difference}. Restore that, or use another folder")
        if (step := self.step()) > recipe.steps and "num_train_epochs" not in recipe.swift:
            raise InputError(f"{self.path} has trained {step} steps; ask for at least that many, or use another folder")
        self._check_rows(recipe, data_files(recipe))

    def _check_rows(self, recipe: Recipe, files: Mapping[str, Path]) -> None:
        if not (origin := Origin.read(self.path)):
            return
        trained = self.step() > 0 or self.model.exists()
        imitated = self.warm_start.exists() and recipe.warm_start.source == EXPERT
        held_out = self.before.exists() and not recipe.evaluation.dataset
        was, now = ([key for key in keys if key.startswith(_FURTHER)] for keys in (origin.datasets, files))
        if trained and len(was) != len(now):
            raise InputError(
                f"{self.path} holds a run with {len(was)} further dataset files, not {len(now)};"
                " name the same files to resume, or train in another folder"
            )
        learnt = trained or self.base.exists() or imitated
        used = {
            "dataset": learnt or held_out,
            "evaluation.dataset": self.before.exists(),
            "warm_start.source": self.warm_start.exists(),
            **{key: learnt for key in files if key.startswith(_ASKED)},
            **{key: self.before.exists() for key in files if key.startswith(_MEASURED)},
        }
        for key, file in files.items():  # whatever reads a missing file will report it
            if used.get(key, trained) and key in origin.datasets and content_digest(file) != origin.datasets[key]:
                raise InputError(
                    f"{file} has changed since the run in {self.path} used it;"
                    " restore its rows to resume, or train in another folder"
                )

    def check_ranks(self, ranks: int, steps: int) -> None:
        """ZeRO writes a shard of the optimiser for each trainer process, and each reads its own back."""
        checkpoint = self.last_checkpoint()
        shards = len(list(checkpoint.glob("global_step*/*optim_states.pt"))) if checkpoint else 0
        if shards not in (0, ranks) and self.step() < steps:
            raise InputError(f"{checkpoint} is from {shards} trainer processes; resume with {shards}, not {ranks}")

    @contextmanager
    def claimed(self, recipe: Recipe) -> Iterator[None]:
        """Hold the folder against a second run, and record its origin and recipe."""
        with locked(self.lock, f"another run is training in {self.path}; wait for it, or use another folder"):
            self.check(recipe)
            # First, since a recipe with no origin beside it marks the first generation of defaults.
            Origin.write(self.path, self.defaults, data_files(recipe), self.keeps_flags)
            write_whole(self.recipe, self.heading + recipe.to_yaml())
            yield

    def drop_results(self) -> None:
        """Remove what was made from the last checkpoint, before training passes it."""
        for path in (*self.afters(), self.model):
            if path.exists():
                shutil.rmtree(path)

    def afters(self) -> list[Path]:
        return [self.after, unfinished(self.after), *self.further.glob("*/after*")]


def unfinished(evaluation: Path) -> Path:
    """Where an evaluation that pays for turns lies until it is whole."""
    return evaluation.with_name(f"{evaluation.name}-unfinished")


def copy_model(checkpoint: Path, folder: Path) -> None:
    """The weights, configuration and tokenizer of a checkpoint, without the state of its training."""
    with drafting(folder) as draft:
        shutil.copytree(checkpoint, draft, ignore=shutil.ignore_patterns(*_NOT_THE_MODEL))


def _compared(recipe: Recipe) -> dict[str, Any]:
    """A game's option is the same whether it is left to its default or spelt out. Of `api`, only sampling counts."""
    values = recipe.model_dump(mode="json")
    values["api"] = recipe.api.model_dump(mode="json", include={"sampling"})
    for played in (each for each in (values, *values["mix"]) if each["game"]):
        with suppress(InputError):  # its file was named from another folder
            options = make(played["game"], **played["options"]).options
            played["options"] = chosen_options(type(options), recorded_options(options))
    return values
