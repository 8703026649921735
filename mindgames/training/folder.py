"""A training folder: where each stage's result lies, which are finished, and what may change between runs."""

import json
import os
import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from mindgames.core import InputError
from mindgames.core.episode import METRICS_FILE
from mindgames.core.files import content_digest, drafting, locked, write_whole
from mindgames.rl.settings import CHECKPOINT_MARKER
from mindgames.training.recipe import EXPERT, Recipe, load_recipe

DEFAULTS = 2  # raised when a default changes what a recipe learns; a folder keeps the number that it began with
ORIGIN_FILE = "origin.json"
_FURTHER = "further."
_HEADING = "# The recipe of this training folder. To change it, edit a copy."
# These say where and how fast a run goes, and not what it learns.
_FREE = (
    *("steps", "gpus", "server", "save_every", "stall_minutes", "wandb", "hub", "evaluation.workers"),
    *("trainer.token_budget", "trainer.overlap", "trainer.max_logprob_gap", "trainer.sample_episodes"),
    *("trainer.eval_every", "trainer.eval_episodes", "trainer.correct_sampler", "swift.num_train_epochs"),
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

    def check(self, folder: Path, files: Mapping[str, Path], keys: Collection[str]) -> None:
        """Refuse a change to the files under `keys`. Whatever reads a missing file will report it."""
        for key, file in files.items():
            if key in keys and key in self.datasets and content_digest(file) != self.datasets[key]:
                raise InputError(
                    f"{file} has changed since the run in {folder} used it;"
                    " restore its rows to resume, or train in another folder"
                )

    @staticmethod
    def write(folder: Path, defaults: int, files: Mapping[str, Path], keeps_flags: bool = False) -> None:
        """A recipe's file that is absent now keeps its digest, since it may come back changed."""
        old = Origin.read(folder) or Origin(defaults=defaults, keeps_flags=keeps_flags)
        kept = {key: digest for key, digest in old.datasets.items() if not key.startswith(_FURTHER)}
        new = old.model_copy(update={"datasets": kept | {key: content_digest(file) for key, file in files.items()}})
        write_whole(folder / ORIGIN_FILE, new.model_dump_json(indent=2) + "\n")


def data_files(recipe: Recipe, datasets: Sequence[Path] = ()) -> dict[str, Path]:
    """The local files that a run reads rows from, by the recipe's key, or by their order in `datasets`."""
    warm = recipe.warm_start
    further = [path for path in datasets if path != recipe.dataset and os.path.isfile(path)]
    named = {
        "dataset": recipe.dataset,
        "evaluation.dataset": recipe.evaluation.dataset,
        "warm_start.source": Path(warm.source) if warm.steps and warm.source != EXPERT else None,
        **{f"{_FURTHER}{number}": path for number, path in enumerate(further, start=1)},
    }
    return {key: path for key, path in named.items() if path and os.path.isfile(path)}


class Folder:
    def __init__(self, path: Path, checkpoints: str = "checkpoints") -> None:
        self.path = path = path.expanduser().absolute()
        self.recipe = path / "recipe.yaml"
        self.dataset = path / "dataset.jsonl"
        self.base = path / "base"
        self.sft = path / "sft"
        self.warm_start = path / "warm_start"
        self.checkpoints = path / checkpoints
        self.model = path / "model"
        self.before = path / "eval" / "before"
        self.after = path / "eval" / "after"
        self.metrics = path / METRICS_FILE
        self.curve = path / "learning_curve.png"
        self.logs = path / "logs"
        self.progress = self.logs / "progress.jsonl"

    @property
    def defaults(self) -> int:
        """Which generation of defaults this folder trains with. The first generation wrote no origin.json."""
        if origin := Origin.read(self.path):
            return origin.defaults
        return 1 if self._is_ours() else DEFAULTS

    @property
    def keeps_flags(self) -> bool:
        """The first release passed ms-swift's flags on as they came. What has trained that way goes on that way."""
        origin = Origin.read(self.path)
        return origin.keeps_flags if origin else self._is_ours() and self.step() > 0

    def _is_ours(self) -> bool:
        return self.recipe.is_file() and self.recipe.read_bytes().startswith(_HEADING.encode())

    def last_checkpoint(self) -> Path | None:
        """The newest whole one. A kill during a save leaves a newer one that lacks its marker."""
        whole = [marker.parent for marker in self.checkpoints.glob(f"checkpoint-*/{CHECKPOINT_MARKER}")]
        return max((path for path in whole if path.name.rpartition("-")[2].isdigit()), key=_step, default=None)

    def step(self) -> int:
        checkpoint = self.last_checkpoint()
        return _step(checkpoint) if checkpoint else 0

    def check(self, recipe: Recipe, datasets: Sequence[Path] = ()) -> None:
        """Refuse a recipe, or rows, that the results already here do not belong to. `datasets` are trained on too."""
        results, step = (self.base, self.warm_start, self.before, self.model), self.step()
        if self.path.is_file():
            raise InputError(f"{self.path} is a file; name a folder to train in")
        if not self._is_ours():
            ours = (self.recipe, self.dataset, self.sft, self.after, self.metrics, *results)
            if found := next((path for path in ours if path.exists()), self.last_checkpoint()):
                raise InputError(f"{found} is not from a run of mindgames, and would be replaced; use another folder")
        if not (step or any(path.exists() for path in results)):
            return
        old, new = (dict(_flat(each.model_dump(mode="json"))) for each in (load_recipe(self.recipe), recipe))
        unused = (() if step else _GRPO_ONLY) + (() if self.before.exists() else ("evaluation",))
        free = tuple(f"{key}." for key in _FREE + unused)
        for key in old | new:
            if old.get(key) != new.get(key) and not f"{key}.".startswith(free):
                was, now = json.dumps(old.get(key)), json.dumps(new.get(key))
                raise InputError(
                    f"{self.path} holds a run with {key}={was[:200]}, not {now[:200]};"
                    " set it back to resume, or train in another folder"
                )
        if step > recipe.steps and "num_train_epochs" not in recipe.swift:
            raise InputError(f"{self.path} has trained {step} steps; ask for at least that many, or use another folder")
        self._check_rows(recipe, data_files(recipe, datasets))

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
        used = {
            "dataset": trained or self.base.exists() or imitated or held_out,
            "evaluation.dataset": self.before.exists(),
            "warm_start.source": self.warm_start.exists(),
        }
        origin.check(self.path, files, [key for key in files if used.get(key, trained)])

    def check_ranks(self, ranks: int, steps: int) -> None:
        """ZeRO writes a shard of the optimiser for each trainer process, and each reads its own back."""
        checkpoint = self.last_checkpoint()
        shards = len(list(checkpoint.glob("global_step*/*optim_states.pt"))) if checkpoint else 0
        if shards not in (0, ranks) and self.step() < steps:
            raise InputError(
                f"{checkpoint} was written by {shards} trainer processes; resume with {shards}, not {ranks}"
            )

    @contextmanager
    def claimed(self, recipe: Recipe, datasets: Sequence[Path] = ()) -> Iterator[None]:
        """Hold the folder against a second run, and record its origin and recipe."""
        with locked(self.logs, f"another run is training in {self.path}; wait for it, or use another folder"):
            self.check(recipe, datasets)
            # First, since a recipe with no origin beside it marks the first generation of defaults.
            Origin.write(self.path, self.defaults, data_files(recipe, datasets), self.keeps_flags)
            write_whole(self.recipe, f"{_HEADING}\n{recipe.to_yaml()}")
            yield

    def drop_results(self) -> None:
        """Remove what was made from the last checkpoint, before training passes it."""
        for path in (self.after, self.model):
            if path.exists():
                shutil.rmtree(path)


def copy_model(checkpoint: Path, folder: Path) -> None:
    """The weights, configuration and tokenizer of a checkpoint, without the state of its training."""
    with drafting(folder) as draft:
        shutil.copytree(checkpoint, draft, ignore=shutil.ignore_patterns(*_NOT_THE_MODEL))


def _step(checkpoint: Path) -> int:
    return int(checkpoint.name.rpartition("-")[2])


def _flat(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
