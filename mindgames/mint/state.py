"""What a training folder remembers of its run. The weights themselves stay on the server."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError

from mindgames.core import InputError
from mindgames.core.episode import METRICS_FILE
from mindgames.core.files import locked, write_whole
from mindgames.evaluation.folder import differences
from mindgames.rl.curriculum import Progress
from mindgames.training.folder import DEFAULTS, Origin, data_files
from mindgames.training.recipe import Recipe

STATE_FILE = "mint.json"
_FREE_TO_CHANGE: dict[str, Any] = {
    "steps": True,
    "save_every": True,
    "stall_minutes": True,
    "wandb": True,
    "evaluation": {"workers"},
    "trainer": {"max_logprob_gap", "eval_every", "sample_episodes"},
}


class State(BaseModel):
    version: Literal[1] = 1
    recipe: dict[str, Any]  # the settings that a resumed run must share
    step: int = 0
    checkpoint: str | None = None  # the weights and optimiser after `step`
    weights: str | None = None  # the same weights, for sampling; set once the last step is done
    progress: Progress = Field(default_factory=Progress)

    def write(self, out: Path) -> None:
        write_whole(out / STATE_FILE, self.model_dump_json(indent=2) + "\n")


def read_state(out: Path, recipe: Recipe) -> State:
    """Where the run in `out` stands, provided that `recipe` continues it."""
    file = out / STATE_FILE
    fresh = State(recipe=recipe.model_dump(mode="json", exclude=_FREE_TO_CHANGE))
    if not file.exists():
        if any((out / name).exists() for name in (METRICS_FILE, "eval")):
            raise InputError(f"{out} holds a run with no {STATE_FILE} to resume it by; give another --out")
        return fresh
    try:
        state = State.model_validate_json(file.read_text(encoding="utf-8-sig", errors="replace"))
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{file}: {': '.join([*map(str, first['loc']), first['msg']])}") from None
    if not state.checkpoint:
        return fresh
    if difference := next(differences(state.recipe, fresh.recipe), None):
        raise InputError(f"{out} holds another run: {difference}. Restore that, or give another --out")
    if state.step > recipe.steps:
        raise InputError(f"{out} has trained {state.step} steps; ask for --steps {state.step} or more")
    if origin := Origin.read(out):
        origin.check(out, data_files(recipe), origin.datasets)
    return state


def write_origin(out: Path, recipe: Recipe, state: State) -> None:
    Origin.write(out, 1 if state.checkpoint else DEFAULTS, data_files(recipe))


def claimed(out: Path) -> AbstractContextManager[None]:
    return locked(out, f"another process is training into {out}; wait, or give another --out")
