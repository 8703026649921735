"""Proves a machine on a small real model: two steps of GRPO, a resume for two more, and both evaluations.

With GPUS=cpu:1+2 it rehearses the same on the CPU, with a tiny Qwen3 that it builds.
"""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from mindgames.core import InputError
from mindgames.core.errors import require
from mindgames.core.files import read_jsonl
from mindgames.launchers import shared
from mindgames.runtime.layout import choose_layout
from mindgames.runtime.supervisor import RunFailed
from mindgames.training import pipeline
from mindgames.training.choice import flag_changes
from mindgames.training.folder import Folder
from mindgames.training.recipe import RECIPES, Recipe, load_recipe, merge
from mindgames.training.variables import RECIPE_VARIABLES, read_variables

_MAX_LINE_CHARS = 1_000_000


def launch(profile: str, words: Sequence[str]) -> None:
    variables = read_variables()
    changes = merge(variables.changes(RECIPE_VARIABLES | {"GPUS": "gpus"}), flag_changes(words))
    recipe = load_recipe(variables.text("RECIPE") or RECIPES / "gpu-check.yaml", **changes)
    layout = choose_layout(recipe.gpus)
    recipe = recipe.replace(groups_per_step=recipe.groups_per_step * len(layout.train))
    parent = Path(variables.text("OUTPUT_DIR") or "output").expanduser()
    if shared.is_dry_run(variables):
        print(*pipeline.dry_run(recipe, parent / "gpu-check"), sep="\n\n")
        return
    if layout.cpu and recipe.gpus == "auto":
        raise InputError("nvidia-smi finds no GPU, or CUDA_VISIBLE_DEVICES hides them all")
    parent.mkdir(parents=True, exist_ok=True)
    folder = Folder(Path(tempfile.mkdtemp(prefix="gpu-check-", dir=parent)))  # an old run would prove nothing
    if layout.cpu and "model" not in changes and not variables.text("RECIPE"):
        require("swift", "train")
        from mindgames.training.small.tiny_qwen import build_tiny_qwen

        print("Building a tiny Qwen3, since a CPU is too slow for a real one in bfloat16", flush=True)
        recipe = recipe.replace(model=str(build_tiny_qwen(recipe.deals(), folder.path)))

    first: list[dict] = []
    try:
        pipeline.train(recipe.replace(steps=max(recipe.steps // 2, 1), evaluation={"episodes": 0}), folder.path)
        first = _steps(folder)
        pipeline.train(recipe, folder.path)
    finally:  # a run that stops itself has still shown which claim is false
        verdicts = _verdicts(recipe, first, steps) if (steps := _steps(folder)) else {}
        for claim, holds in verdicts.items():
            print(f"{'ok    ' if holds else 'FAILED'} {claim}")
    if not all(verdicts.values()):
        raise RunFailed(f"this machine did not pass; the logs are in {folder.logs}")
    print(f"This machine trains on {layout}.")


def _verdicts(recipe: Recipe, first: list[dict], steps: list[dict]) -> dict[str, bool]:
    gaps = [step["logprob_gap"] for step in steps if "logprob_gap" in step]
    followed = f"the sampler followed the trainer (log-prob gaps {', '.join(f'{gap:.4f}' for gap in gaps)})"
    verdicts = {
        "the steps had gradients": any(step.get("grad_norm") for step in steps[: recipe.steps - 1]),
        followed: max(gaps) < recipe.trainer.max_logprob_gap,
    }
    if versions := {step["weight_versions"] for step in steps if "weight_versions" in step}:
        verdicts["the trainer's ranks held equal weights after every step"] = versions == {1}
    else:
        print("       the trainer's ranks each hold a shard of one copy of the weights, so there are none to compare")
    return verdicts | {"the second run resumed the first": steps[: len(first)] == first and len(steps) == recipe.steps}


def _steps(folder: Folder) -> list[dict]:
    return [row for _, row in read_jsonl(folder.metrics, _MAX_LINE_CHARS)] if folder.metrics.exists() else []
