"""The `mindgames eval` command that plays a training run's last evaluation again."""

import json
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from mindgames.core import Episode, read_episodes
from mindgames.core.files import read_json
from mindgames.datasets.mixes import varied_options
from mindgames.evaluation.folder import RUN_FILE
from mindgames.evaluation.summary import SUMMARY_FILE, read_summary
from mindgames.rl.api_seat import Api
from mindgames.runs.recipe import Recipe

# vLLM takes these from a model's generation_config.json where a request leaves them out. Training never does.
_AS_IN_TRAINING = json.dumps({"repetition_penalty": 1, "min_p": 0})
_HOW_IT_IS_SERVED = {"torch_dtype": "--dtype", "vllm_quantization": "--quantization"}


def eval_command(recipe: Recipe, after: Path, model: str, recipe_name: str) -> str:
    """`model` and `recipe_name` say where the reader finds those. With no evaluation it plays as one would have."""
    first = next(read_episodes(after), None) if (after / SUMMARY_FILE).is_file() else None
    words = ["mindgames", "eval", *(_own_game(recipe, first) or ["--recipe", recipe_name])]
    if first and first.policies[first.own_seats[0]].startswith("openai:"):
        words += ["--policy", f"openai:{model}", "--serve", "--seed-turns", "--optional", "thinking"]
        words += ["--extra-body", _AS_IN_TRAINING, *_vllm_flags(recipe)]
    else:
        words += ["--policy", f"hf:{model}"]
    if first:
        # A mix shares out what was asked for, though a game with few deals then plays fewer.
        asked = recipe.evaluation.episodes if "--recipe" in words else None
        episodes = asked if isinstance(asked, int) else read_summary(after).episodes
        words += ["--episodes", str(episodes), "--workers", str(recipe.evaluation.workers), *_api_flags(recipe.api)]
    played = read_json(after / RUN_FILE)["settings"].get("sampling") if (after / RUN_FILE).is_file() else None
    words += _sampling_flags(played or recipe.evaluation_sampling.model_dump())
    return shlex.join([*words, "--out", "runs/check"])


def _own_game(recipe: Recipe, first: Episode | None) -> list[str]:
    """The words that name the game and its options. A mix, rows or other seats get none, and need the recipe."""
    evaluation, game = recipe.evaluation, recipe.game
    has_table = recipe.seats or recipe.pool.members or evaluation.seats or (first and len(set(first.policies)) > 1)
    if not game or has_table or recipe.dataset or evaluation.dataset:
        return []
    # `eval` would vary these from deal to deal, where training has their defaults.
    options = {name: first.options[name] for name in varied_options(game) if name in first.options} if first else {}
    options |= recipe.options | evaluation.options
    options |= {"system_prompt": recipe.system_prompt} if recipe.system_prompt else {}
    return [game, *(word for name, value in options.items() for word in ("--set", f"{name}={_typed(value)}"))]


def _typed(value: Any) -> str:
    """The value as `--set` reads it back: bare, unless that would be JSON, lose its spaces or break the line."""
    if isinstance(value, str) and value.isprintable() and value == value.strip():
        try:
            json.loads(value)
        except (ValueError, RecursionError):
            return value
    return json.dumps(value)


def _sampling_flags(sampling: Mapping[str, Any]) -> Iterator[str]:
    for name in ("temperature", "top_p", "top_k", "max_tokens"):
        if sampling.get(name) is not None:
            yield f"--{name.replace('_', '-')}={sampling[name]}"
    yield from (f"--stop={text}" for text in sampling.get("stop") or ())
    if sampling.get("thinking") is not None:
        yield "--thinking" if sampling["thinking"] else "--no-thinking"


def _api_flags(api: Api) -> Iterator[str]:
    """The API's flags, spelt out so that a reader sees where a key will go. `--recipe` ignores these keys."""
    for name in (name for name in ("base_url", "api_key_env") if getattr(api, name)):
        yield f"--{name.replace('_', '-')}={getattr(api, name)}"
    if api.has_given_cap:  # any cap stops an evaluation of a served model, which reports no cost
        yield f"--max-cost={api.max_cost:g}"
    yield from ("--price", *map(str, api.price)) if api.price else ()


def _vllm_flags(recipe: Recipe) -> list[str]:
    flags = [f"{flag}={recipe.flags[name]}" for name, flag in _HOW_IT_IS_SERVED.items() if recipe.flags.get(name)]
    return [f"--vllm-flags={shlex.join(flags)}"] if flags else []
