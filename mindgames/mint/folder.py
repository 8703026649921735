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
from mindgames.training.folder import MINT_FILE, TrainingFolder
from mindgames.training.recipe import Recipe


class State(BaseModel):
    version: Literal[1] = 1
    recipe: dict[str, Any]
    step: int = 0
    checkpoint: str | None = None  # the weights and optimiser after `step`
    weights: str | None = None  # the result, for sampling; set once the last step is done
    weights_step: int | None = Field(None, exclude_if=lambda step: step is None)  # theirs, while a run goes further
    progress: Standing = Field(default_factory=Standing)
    pool: PoolStanding = Field(default_factory=PoolStanding, exclude_if=lambda pool: pool == PoolStanding())
    best: dict[str, Validated] = Field({}, exclude_if=lambda best: not best)  # by the weights' path, best first


class MintFolder(TrainingFolder):
    heading = ""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.state_file, self.lock = self.path / MINT_FILE, self.path

    def state(self) -> State:
        with stored(self.state_file):
            return State.model_validate(read_json(self.state_file)) if self.is_ours() else State(recipe={})

    def keep(self, state: State, recipe: Recipe) -> None:
        state.recipe = recipe.model_dump(mode="json")
        write_whole(self.state_file, state.model_dump_json(indent=2) + "\n")

    def with_defaults(self, recipe: Recipe) -> Recipe:
        """Addition is raw text, as in MinT's demo, unless the folder's run began with a chat template."""
        if recipe.game != "addition" or "style" in recipe.options:
            return recipe
        is_raw = not self.is_ours() or self.state().recipe.get("options", {}).get("style") == "raw"
        return recipe.replace(options={"style": "raw"}) if is_raw else recipe

    def is_ours(self) -> bool:
        return self.state_file.exists()

    def model_step(self) -> int:
        return 0  # the weights stay on the server, so a `model` here is another's

    def step(self) -> int:
        return self.state().step

    def best(self) -> dict[str, Validated]:
        return self.state().best

    def stored_recipe(self) -> Recipe:
        return Recipe(**self.state().recipe)

    def check(self, recipe: Recipe) -> None:
        """Until the first checkpoint any recipe may take the folder over; `eval/before` has checks of its own."""
        if not self.is_ours() and (self.metrics.exists() or self.before.parent.exists()):
            raise InputError(f"{self.path} holds a run with no mint.json to resume it by; give another --out")
        if self.step():
            self._check_recipe(recipe, unused=())
