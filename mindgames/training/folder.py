"""A training folder: where each stage's result lies, which are finished, and what may change between runs."""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mindgames.core import InputError
from mindgames.core.episode import METRICS_FILE
from mindgames.core.files import locked, write_whole
from mindgames.swift.settings import CHECKPOINT_MARKER
from mindgames.training.recipe import Recipe, load_recipe

DEFAULTS = 2  # raised when a default changes what a recipe learns; a folder keeps the number that it began with
_HEADING = "# The recipe of this training folder. To change it, edit a copy."
# These say where and how fast a run goes, and not what it learns.
_FREE = (
    *("steps", "gpus", "server", "save_every", "stall_minutes", "wandb", "hub", "evaluation.workers"),
    *("trainer.token_budget", "trainer.overlap", "trainer.max_logprob_gap", "trainer.sample_episodes"),
    *("trainer.eval_every", "trainer.eval_episodes", "swift.num_train_epochs"),
)
# Until the first checkpoint, nothing in the folder depends on these either.
_GRPO_ONLY = ("group_size", "groups_per_step", "learning_rate", "schedule", "beta", "trainer", "swift", "deepspeed")
_NOT_THE_MODEL = (
    *("optimizer*", "scheduler*", "scaler*", "rng_state*", "trainer_state.json", "training_args.bin", "args.json"),
    *("global_step*", "latest", "zero_to_fp32.py", "README.md", "additional_config.json", CHECKPOINT_MARKER),
)


class Folder:
    def __init__(self, path: Path, checkpoints: str = "checkpoints") -> None:
        self.path = path = path.expanduser().absolute()
        self.recipe = path / "recipe.yaml"
        self.origin = path / "origin.json"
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
        if self.origin.exists():
            return json.loads(self.origin.read_bytes())["defaults"]
        return 1 if self._is_ours() else DEFAULTS

    def _is_ours(self) -> bool:
        return self.recipe.is_file() and self.recipe.read_bytes().startswith(_HEADING.encode())

    def last_checkpoint(self) -> Path | None:
        """The newest whole one. A kill during a save leaves a newer one that lacks its marker."""
        whole = [marker.parent for marker in self.checkpoints.glob(f"checkpoint-*/{CHECKPOINT_MARKER}")]
        return max((path for path in whole if path.name.rpartition("-")[2].isdigit()), key=_step, default=None)

    def step(self) -> int:
        checkpoint = self.last_checkpoint()
        return _step(checkpoint) if checkpoint else 0

    def check(self, recipe: Recipe) -> None:
        """Refuse a recipe that the results already here do not belong to."""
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

    def check_ranks(self, ranks: int, steps: int) -> None:
        """ZeRO writes a shard of the optimiser for each trainer process, and each reads its own back."""
        checkpoint = self.last_checkpoint()
        shards = len(list(checkpoint.glob("global_step*/*optim_states.pt"))) if checkpoint else 0
        if shards not in (0, ranks) and self.step() < steps:
            raise InputError(
                f"{checkpoint} was written by {shards} trainer processes; resume with {shards}, not {ranks}"
            )

    @contextmanager
    def claimed(self, recipe: Recipe) -> Iterator[None]:
        """Hold the folder against a second run, and record the recipe."""
        with locked(self.logs, f"another run is training in {self.path}; wait for it, or use another folder"):
            self.check(recipe)
            write_whole(self.origin, json.dumps({"version": 1, "defaults": self.defaults, "datasets": {}}) + "\n")
            write_whole(self.recipe, f"{_HEADING}\n{recipe.to_yaml()}")
            yield

    def drop_results(self) -> None:
        """Remove what was made from the last checkpoint, before training passes it."""
        for path in (self.after, self.model):
            if path.exists():
                shutil.rmtree(path)


@contextmanager
def drafting(folder: Path) -> Iterator[Path]:
    """A place to write, which takes the name `folder` once it is whole."""
    draft = folder.with_name(f".{folder.name}.draft")
    shutil.rmtree(draft, ignore_errors=True)
    yield draft
    draft.rename(folder)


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
