"""From YAML, variables and flags to a recipe. Each source gives a layer of changes, and a later layer wins."""

import os
from collections.abc import Mapping, Sequence
from functools import reduce
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import ValidationError

from mindgames.core import InputError
from mindgames.core.errors import AnyCase, validate
from mindgames.publishing.settings import DEFAULT_PROJECT
from mindgames.rl.settings import TableVariables, TrainerVariables
from mindgames.runtime.environment import Listed, Variables, given, load_env_file
from mindgames.runtime.layout import choose_layout
from mindgames.training import recipe as recipes
from mindgames.training.names import keys_by
from mindgames.training.recipe import SMALL_MODEL, Recipe, is_file_name, load_recipe, merge, sets

Layer = Mapping[str, Any]


class ServiceVariables(Variables):
    """Those that take more than a recipe's key to follow."""

    REPORT_TO: Listed[Annotated[str, AnyCase]] = []
    CKPT_ARTIFACT_ALIASES: Listed[str] = []
    HF_REPO_ID: str = ""
    HUB_MODEL_ID: str = ""
    HUB_TOKEN: str = ""
    PUSH_TO_HUB: bool | None = None
    HUB_STRATEGY: Annotated[str, AnyCase] = "end"


def from_variables(column: Literal["launcher", "rollout", "mint", "service"], variables: Layer | None = None) -> Layer:
    """Each value is tried alone, so that an error names the variable and not the recipe's key."""
    values, changes = given(os.environ if variables is None else variables), {}
    for name, key in keys_by(column).items():
        if name in values:
            try:
                Recipe(game=recipes.DEFAULT_GAME, **nested({key: values[name]}))
            except ValidationError as error:
                problem = error.errors()[0]["msg"].removeprefix("Value error, ")
                raise InputError(f"{name}={values[name][:80]}: {problem}") from None
            changes[key] = values[name]
    return nested(changes)


def from_trainer_variables() -> Layer:
    trainer = TrainerVariables.read().model_dump(exclude_unset=True, exclude={"run_dir"})
    return {"trainer": trainer, **TableVariables.read().model_dump(exclude_defaults=True)}


def read_services(**flags: Any) -> ServiceVariables:
    """Also puts the keys for W&B and the Hub where their clients look for them."""
    load_env_file("WANDB_", "HF_", "HUB_")  # a name such as MODEL or PORT in that file is likely another program's
    variables = ServiceVariables.read(**flags)
    if variables.HUB_TOKEN:
        os.environ["HF_TOKEN"] = variables.HUB_TOKEN
    return variables


def from_services(reporters: Sequence[str] = (), pushes: bool | None = False) -> Layer:
    """W&B, the Hub and `MINDGAMES_*`, which every way in reads alike. With `pushes` None there is nothing to push."""
    variables, named = read_services(), from_variables("service")
    wandb, hub = named.get("wandb", {}), named.get("hub", {})
    reporters = reporters or variables.REPORT_TO
    if "wandb" in reporters or (not reporters and "project" in wandb):
        aliases = {"artifact_aliases": variables.CKPT_ARTIFACT_ALIASES} if variables.CKPT_ARTIFACT_ALIASES else {}
        wandb = {"project": DEFAULT_PROJECT} | wandb | aliases
    else:
        wandb = {}
    repo, push = variables.HF_REPO_ID or variables.HUB_MODEL_ID, pushes is not None and variables.PUSH_TO_HUB
    if push and not repo:
        raise InputError("PUSH_TO_HUB is on, but no repository is named; set HF_REPO_ID=USER/NAME")
    if repo and (push or (push is None and (pushes or variables.HF_REPO_ID))):
        if variables.HUB_STRATEGY != "end":
            raise InputError("the model is pushed once, after the trainer has exited; set HUB_STRATEGY=end")
        hub["repo"] = repo
    return {**from_trainer_variables(), "wandb": wandb, "hub": hub}


def from_flags(words: Sequence[str]) -> Layer:
    """ms-swift's flags. One that the recipe has a key for thereby reaches the other stages too."""
    keys = keys_by("flag")
    return nested({keys.get(name, f"swift.{name}"): value for name, value in read_flags(words).items()})


def compose(*layers: Layer) -> Recipe:
    """A recipe of nothing but layers."""
    return validate(Recipe, merge(*layers), "recipe")


def resolve(source: str | Path | None, *layers: Layer) -> Recipe:
    """Layers over a file, or over that recipe of a game which fits the model and the hardware."""
    changes = merge(*layers)
    if is_file_name(source) or str(source).strip().lower().startswith("small-"):
        recipe = load_recipe(source, **changes)
        if "model" not in recipe.model_fields_set and choose_layout(recipe.gpus).cpu:
            raise InputError(f"{source} names no model, and the default needs a GPU; give --model, or `model: small`")
        # ms-swift's flags set their keys last, so those of the file must give way here to a layer that sets the key.
        keys = keys_by("late_flag") | {"generation_batch_size": "groups_per_step"}
        beaten = {flag for flag, key in keys.items() if sets(changes, key) and not sets(changes, f"swift.{flag}")}
        return recipe.model_copy(update={"swift": {n: v for n, v in recipe.swift.items() if n not in beaten}})
    model = changes.get("model")
    on_cpu = choose_layout(Recipe.spell_gpus(changes.get("gpus", "auto"))).cpu
    if model == SMALL_MODEL or not (on_cpu and model):
        return load_recipe(source, small=on_cpu or model == SMALL_MODEL, **changes)
    small = load_recipe(source, small=True)
    # A pretrained model needs the rules, which a terse prompt leaves out.
    played = {"game": small.game, "options": {key: value for key, value in small.options.items() if key != "style"}}
    for_cpu = recipes.read_yaml(recipes.RECIPES / "cpu.yaml")
    return compose({} if changes.keys() & {"dataset", "mix"} else played, for_cpu, changes)


def nested(values: Mapping[str, Any]) -> dict[str, Any]:
    """`{"a.b": 1}` as `{"a": {"b": 1}}`."""
    return merge(*(reduce(lambda v, part: {part: v}, key.split(".")[::-1], value) for key, value in values.items()))


def read_flags(words: Sequence[str]) -> dict[str, Any]:
    """ms-swift's flags by name. A value stays text, since ms-swift knows its type."""
    flags: dict[str, list[str]] = {}
    for word in words:
        if word.startswith("--"):
            name, equals, value = word[2:].partition("=")
            values = flags[name.replace("-", "_")] = [value] if equals else []
        elif flags:
            values.append(word)
        else:
            raise InputError(f"unexpected argument {word[:80]!r}; flags for ms-swift go after `--`: -- --epsilon 0.3")
    return {name: values if len(values) > 1 else values[0] if values else True for name, values in flags.items()}
