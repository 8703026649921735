"""Proves a machine on a small real model: two steps of GRPO, a resume for two more, and both evaluations."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from mindgames.core import InputError
from mindgames.core.files import read_jsonl
from mindgames.training import pipeline
from mindgames.training.choice import flag_changes
from mindgames.training.folder import Folder
from mindgames.training.launchers import shared
from mindgames.training.layout import choose_layout
from mindgames.training.recipe import RECIPES, load_recipe, merge
from mindgames.training.supervisor import RunFailed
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
    pipeline.train(recipe.replace(steps=max(recipe.steps // 2, 1), evaluation={"episodes": 0}), folder.path)
    first = _steps(folder)
    pipeline.train(recipe, folder.path)
    steps = _steps(folder)

    gaps, limit = [step["logprob_gap"] for step in steps], recipe.trainer.max_logprob_gap
    verdicts = {
        "the steps had gradients": any(step.get("grad_norm") for step in steps[:-1]),
        f"the sampler followed the trainer (log-prob gaps {', '.join(f'{g:.4f}' for g in gaps)})": max(gaps) < limit,
        "the second run resumed the first": steps[: len(first)] == first and len(steps) == recipe.steps,
    }
    for claim, holds in verdicts.items():
        print(f"{'ok    ' if holds else 'FAILED'} {claim}")
    if not all(verdicts.values()):
        raise RunFailed(f"this machine did not pass; the logs are in {folder.logs}")
    print(f"This machine trains on {layout}.")


def _steps(folder: Folder) -> list[dict]:
    return [row for _, row in read_jsonl(folder.metrics, _MAX_LINE_CHARS)]
