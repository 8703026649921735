"""What a training folder remembers of its run. The weights themselves stay on the server."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field

from mindgames.core import InputError
from mindgames.core.errors import stored
from mindgames.core.files import read_json, write_whole
from mindgames.rl.best import Validated
from mindgames.rl.curriculum import Standing
from mindgames.rl.pool import PoolStanding
from mindgames.runs.folder import TrainingFolder
from mindgames.runs.migration import MINT_FILE
from mindgames.runs.recipe import Recipe


class State(BaseModel):
    version: Literal[1] = 1
    recipe: dict[str, Any]
    step: int = 0
    checkpoint: str | None = None  # the weights and optimiser after `step`
    weights: str | None = None  # the result, for sampling; set once the last step is done
    weights_step: int | None = None  # theirs, while a run goes further
    progress: Standing = Field(default_factory=Standing)
    pool: PoolStanding = Field(default_factory=PoolStanding)
    best: dict[str, Validated] = {}  # by the weights' path, best first


class MintFolder(TrainingFolder):
    kind = "mint"

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.state_file, self.lock = self.path / MINT_FILE, self.path

    def state(self) -> State:
        with stored(self.state_file):
            return State.model_validate(read_json(self.state_file)) if self.state_file.exists() else State(recipe={})

    def keep(self, state: State, recipe: Recipe) -> None:
        state.recipe = recipe.model_dump(mode="json")
        write_whole(self.state_file, state.model_dump_json(indent=2) + "\n")

    def model_step(self) -> int:
        return 0  # the weights stay on the server, so a `model` here is another's

    def step(self) -> int:
        return self.state().step

    def best(self) -> dict[str, Validated]:
        return self.state().best

    def has_results(self) -> bool:
        """Until the first checkpoint any recipe may take the folder over; `eval/before` has checks of its own."""
        return self.step() > 0

    def check(self, recipe: Recipe) -> None:
        if not self.state_file.exists() and (self.metrics.exists() or self.before.parent.exists()):
            raise InputError(f"{self.path} holds a run with no mint.json to resume it by; give another --out")
        if self.has_results():
            self._check_recipe(recipe)
