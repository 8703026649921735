"""This back end's defaults for a recipe, and the keys that it cannot honour."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from mindgames.core import InputError
from mindgames.core.registry import canonical_name
from mindgames.datasets.files import is_jsonl
from mindgames.mint.settings import read_variables
from mindgames.runs.names import Layer, dotted, merge
from mindgames.runs.recipe import REPLY_TOKENS, SMALL_MODEL, Recipe
from mindgames.training.packaged import packaged
from mindgames.training.recipe import Sources
from mindgames.training.variables import from_services, from_variables

_DEFAULT_GAME = "addition"
# A hosted step is paid for, so every game starts as small as MinT's own demos do.
_DEFAULTS = {
    "model": "Qwen/Qwen3-0.6B",
    "lora_rank": 16,
    "group_size": 4,
    "groups_per_step": 8,
    "steps": 10,
    "learning_rate": 1e-4,
    "warm_start": None,
    "warmup_steps": 0,  # a game's own recipe warms up for as long as these runs last
    "trainer": {"dynamic_sample": False},
    "save_every": 5,
    "sampling": {"thinking": False},  # a thinking model would spend all of a short reply on thought
    "evaluation": {"episodes": 50},
}
_DEMOS: dict[str, dict[str, Any]] = {
    "addition": {"steps": 5, "groups_per_step": 10, "sampling": {"max_tokens": 8}, "options": {"style": "raw"}},
    "chat": {"sampling": {"max_tokens": 128}},
    "code": {"sampling": {"max_tokens": 256}},
}


def mint_sources(source: str | Path | None, changes: Layer) -> Sources:
    """`changes` win over variables, those over a YAML file, and it over this back end's defaults."""
    services = from_services(pushes=None)  # HF_REPO_ID may be set for runs that have weights to push
    layers = from_variables("mint", read_variables()), services, changes, {"wandb": {"artifact": False}}
    sources = Sources.of(source or _DEFAULT_GAME, *layers, small=False)
    own = packaged(sources.name, {}, small=False) if sources.stored is None else sources.stored
    if sources.folder or own.get("model") == SMALL_MODEL:
        return sources
    # Tokens are paid for, so thinking does not raise their limit.
    limit = {"sampling": {"max_tokens": dict(dotted(own)).get("sampling.max_tokens", REPLY_TOKENS)}}
    demo = {} if changes.keys() & {"dataset", "mix"} else _DEMOS.get(canonical_name(str(own.get("game"))), {})
    return replace(sources, defaults=merge(limit, _DEFAULTS, demo))


def refuse_unsupported(recipe: Recipe) -> None:
    """Name a setting that only ms-swift honours, since ignoring it would train something else than was asked for."""
    if recipe.parent:
        raise InputError("a MinT server cannot load a local checkpoint; start the branch without --backend mint")
    if recipe.model == SMALL_MODEL:
        raise InputError(f"model: a MinT server trains only the models that it hosts, such as {_DEFAULTS['model']}")
    files = [str(recipe.dataset), *recipe.further_datasets]
    asked = {
        "tuner: full": recipe.tuner != "lora",
        "warm_start": recipe.warm_start.steps,
        "beta": recipe.beta,
        "gpus (--gpus)": recipe.gpus != "auto",
        "nodes (--nodes)": recipe.nodes,
        "deepspeed": recipe.deepspeed,
        "trainer.max_staleness (overlap)": recipe.trainer.max_staleness,
        "keep_checkpoints": recipe.keep_checkpoints != Recipe.model_fields["keep_checkpoints"].default,
        "hub.repo": recipe.hub.repo,
        "several datasets that are not all .jsonl files": files[1:] and not all(map(is_jsonl, files)),
        "swift (flags after --)": recipe.swift,
    }
    if names := [name for name, value in asked.items() if value]:
        raise InputError(f"the mint back end has no use for {', '.join(names)}; leave it out, or train with ms-swift")
