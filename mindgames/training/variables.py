"""The launchers' variables, read as changes to a recipe."""

import os
import re
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from pydantic import PositiveInt, TypeAdapter, ValidationError

from mindgames.core import InputError
from mindgames.publishing.settings import DEFAULT_PROJECT
from mindgames.rl.settings import settings_from_environment
from mindgames.runtime.environment import read_env_file
from mindgames.training.choice import nested
from mindgames.training.ms_swift.plan import listed
from mindgames.training.ms_swift.preflight import check_batch
from mindgames.training.recipe import DEFAULT_GAME, Recipe, merge

T = TypeVar("T")

# Of two variables for one key, the later wins.
RECIPE_VARIABLES = {
    "MODEL": "model",
    "TRAIN_TYPE": "tuner",
    "TUNER_TYPE": "tuner",
    "LORA_RANK": "lora_rank",
    "MAX_STEPS": "steps",
    "NUM_GENERATIONS": "group_size",
    "LEARNING_RATE": "learning_rate",
    "BETA": "beta",
    "SEED": "seed",
    "MAX_PROMPT_LENGTH": "max_length",
    "MAX_LENGTH": "max_length",
    "MAX_COMPLETION_LENGTH": "sampling.max_tokens",
    "TEMPERATURE": "sampling.temperature",
    "ENABLE_THINKING": "sampling.thinking",
    "DEEPSPEED": "deepspeed",
    "SAVE_STEPS": "save_every",
    "STALL_MINUTES": "stall_minutes",
    "VLLM_TENSOR_PARALLEL_SIZE": "server.tensor_parallel",
    "VLLM_MAX_NUM_SEQS": "server.max_num_seqs",
    "VLLM_GPU_MEMORY_UTILIZATION": "server.gpu_memory_utilization",
}
WANDB_VARIABLES = {
    "WANDB_PROJECT": "wandb.project",
    "WANDB_ENTITY": "wandb.entity",
    "RUN_NAME": "wandb.name",
    "WANDB_NAME": "wandb.name",
    "UPLOAD_CKPT_TO_WANDB": "wandb.artifact",
    "CKPT_ARTIFACT_NAME": "wandb.artifact_name",
}
_FROM_ENV_FILE = ("WANDB_", "HF_", "HUB_")  # a name such as MODEL or PORT in that file is likely another program's


class Variables:
    """The environment over a launcher's defaults. An empty variable counts as unset, as in `${NAME:-default}`."""

    def __init__(self, defaults: Mapping[str, str]) -> None:
        self.given = {name: value.strip() for name, value in os.environ.items() if value.strip()}
        self._values = {**defaults, **self.given}

    def take(self, flags: dict[str, Any], names: Iterable[str]) -> None:
        """Move the flags of these names to the variables that are called the same, where every check will see them."""
        for name in flags.keys() & set(names):
            self.given[name.upper()] = self._values[name.upper()] = ",".join(map(str, listed(flags.pop(name))))

    def text(self, name: str) -> str:
        return self._values.get(name, "")

    def words(self, name: str) -> list[str]:
        """A list, parted by commas or spaces. The name of a file that exists may hold either."""
        text = self.text(name)
        return [text] if os.path.isfile(text) else [word for word in re.split(r"[,\s]+", text) if word]

    def typed(self, name: str, kind: type[T] | Any) -> T | None:
        return self._read(name, self.text(name).lower(), kind) if self.text(name) else None

    def count(self, name: str) -> int | None:
        return self.typed(name, PositiveInt)

    def flag(self, name: str) -> bool | None:
        return self.typed(name, bool)

    def each(self, name: str, kind: type[T] | Any) -> list[T]:
        return self._read(name, self.words(name), list[kind])  # type: ignore[valid-type]

    def _read(self, name: str, value: Any, kind: Any) -> Any:
        try:
            return TypeAdapter(kind).validate_python(value)
        except ValidationError as error:
            raise InputError(f"{name}={self.text(name)[:80]}: {error.errors()[0]['msg']}") from None

    def changes(self, keys: Mapping[str, str]) -> dict[str, Any]:
        """Each value is tried alone, so that an error names the variable and not the recipe's key."""
        named = [name for name in keys if name in self._values]
        changes: dict[str, Any] = {}
        for name in sorted(named, key=lambda name: name in self.given):  # any given variable beats any default
            change = nested({keys[name]: self.text(name)})
            try:
                Recipe(game=DEFAULT_GAME, **change)
            except ValidationError as error:
                problem = error.errors()[0]["msg"].removeprefix("Value error, ")
                raise InputError(f"{name}={self.text(name)[:80]}: {problem}") from None
            changes = merge(changes, change)
        return changes


def read_variables(defaults: Mapping[str, str] | None = None) -> Variables:
    """Also puts the keys for W&B and the Hub where their clients look for them."""
    for name, value in read_env_file().items():
        if name.startswith(_FROM_ENV_FILE) and not os.environ.get(name):
            os.environ[name] = value
    if token := os.environ.get("HUB_TOKEN", "").strip():
        os.environ["HF_TOKEN"] = token
    return Variables(defaults or {})


def service_changes(variables: Variables) -> dict[str, Any]:
    """W&B, the Hub and the trainer's MINDGAMES_* settings, which every way of training reads alike."""
    changes: dict[str, Any] = {
        "trainer": settings_from_environment().model_dump(exclude_unset=True, exclude_defaults=True)
    }
    reporters = [name.lower() for name in variables.words("REPORT_TO")]
    if "wandb" in reporters or (not reporters and variables.text("WANDB_PROJECT")):
        changes["wandb"] = {"project": DEFAULT_PROJECT} | variables.changes(WANDB_VARIABLES).get("wandb", {})
        if aliases := variables.words("CKPT_ARTIFACT_ALIASES"):
            changes["wandb"]["artifact_aliases"] = aliases
    repo, push = variables.text("HF_REPO_ID") or variables.text("HUB_MODEL_ID"), variables.flag("PUSH_TO_HUB")
    if push and not repo and "PUSH_TO_HUB" in variables.given:
        raise InputError("PUSH_TO_HUB is on, but no repository is named; set HF_REPO_ID=USER/NAME")
    if repo and (push or (push is None and variables.text("HF_REPO_ID"))):
        if variables.text("HUB_STRATEGY").lower() not in ("", "end"):
            raise InputError("the model is pushed once, after the trainer has exited; set HUB_STRATEGY=end")
        changes = merge(changes, {"hub": {"repo": repo}})
    return merge(changes, variables.changes({"HUB_PRIVATE_REPO": "hub.private"}))


def launcher_changes(variables: Variables) -> dict[str, Any]:
    return merge(variables.changes(RECIPE_VARIABLES), service_changes(variables))


def with_batch(recipe: Recipe, batch: int, ranks: int) -> Recipe:
    """The recipe with steps of `batch` episodes, as GENERATION_BATCH_SIZE counts them."""
    check_batch(batch, recipe.group_size, ranks, "GENERATION_BATCH_SIZE", per_group=False)
    return recipe.replace(groups_per_step=batch // recipe.group_size)
