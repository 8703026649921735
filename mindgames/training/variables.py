"""Variables and ms-swift's flags, as layers of changes to a recipe."""

import os
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import ValidationError

from mindgames.core import InputError
from mindgames.core.errors import AnyCase
from mindgames.rl.settings import TableSettings, TrainerSettings
from mindgames.runs.names import Layer, keys_by, nested
from mindgames.runs.recipe import DEFAULT_GAME, Recipe
from mindgames.runs.sections import DEFAULT_PROJECT
from mindgames.runtime.environment import Listed, Variables, given, load_env_file
from mindgames.swift.settings import PluginSettings


class ServiceVariables(Variables):
    """The variables for W&B and the Hub that do not map to a single key of a recipe."""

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
                Recipe(game=DEFAULT_GAME, **nested({key: values[name]}))
            except ValidationError as error:
                problem = error.errors()[0]["msg"].removeprefix("Value error, ")
                raise InputError(f"{name}={values[name][:80]}: {problem}") from None
            changes[key] = values[name]
    return nested(changes)


def from_learner_variables() -> Layer:
    """The layer that the `MINDGAMES_*` variables give. Every command and launcher reads it."""
    values = PluginSettings.read().model_dump(exclude_unset=True)
    trainer = {key: values[key] for key in TrainerSettings.model_fields if key in values}
    return {"trainer": trainer} | {key: values[key] for key in TableSettings.model_fields if key in values}


def read_services(**flags: Any) -> ServiceVariables:
    """Read the services' variables, and put the keys for W&B and the Hub where their clients look for them."""
    load_env_file("WANDB_", "HF_", "HUB_")  # a name such as MODEL or PORT in that file is likely another program's
    variables = ServiceVariables.read(**flags)
    if variables.HUB_TOKEN:
        os.environ["HF_TOKEN"] = variables.HUB_TOKEN
    return variables


def from_services(reporters: Sequence[str] = (), pushes: bool | None = False) -> Layer:
    """W&B, the Hub and `MINDGAMES_*`, which every command reads alike. With `pushes` None there is nothing to push."""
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
    elif variables.PUSH_TO_HUB is False:
        hub["repo"] = None
    return {**from_learner_variables(), "wandb": wandb, "hub": hub}


def from_flags(words: Sequence[str]) -> Layer:
    return {"swift": read_flags(words)}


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
