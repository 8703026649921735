"""Proves a machine on a small real model: a warm start, two steps of GRPO, a resume for two more, both evaluations.

With GPUS=cpu:1+2 it rehearses the same on the CPU, with a tiny Qwen3 that it builds.
"""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from pydantic import Field

from mindgames.core import InputError
from mindgames.core.errors import require
from mindgames.launchers.shared import LauncherVariables
from mindgames.rl.record import read_steps
from mindgames.runs.folder import TrainingFolder
from mindgames.runs.names import as_keys, merge
from mindgames.runs.recipe import Recipe, read_yaml
from mindgames.runtime.supervisor import RunFailed
from mindgames.training import pipeline
from mindgames.training.ms_swift.flags import layout_of
from mindgames.training.packaged import RECIPES
from mindgames.training.recipe import load_recipe
from mindgames.training.variables import from_flags, from_variables, read_services


class CheckVariables(LauncherVariables):
    GPUS: str = Field("", description="The key `gpus`")
    RECIPE: str = Field("", description="A recipe file in place of its own")
    OUTPUT_DIR: Path = Field(Path("output"), description="Where the check makes a new folder")


def launch(profile: str, words: Sequence[str]) -> None:
    read_services()
    variables = CheckVariables.read()
    source = variables.RECIPE or RECIPES / "gpu-check.yaml"
    changes = merge(from_variables("launcher"), {"gpus": variables.GPUS} if variables.GPUS else {})
    changes = merge(changes, as_keys(from_flags(words)))
    layout = layout_of(recipe := load_recipe(source, **changes))
    changes["groups_per_step"] = recipe.groups_per_step * len(layout.train)
    recipe = load_recipe(source, **changes)
    parent = variables.OUTPUT_DIR.expanduser()
    if variables.DRY_RUN:
        print(*pipeline.dry_run(recipe, parent / "gpu-check"), sep="\n\n")
        return
    if layout.cpu and (variables.GPUS or read_yaml(Path(source)).get("gpus", "auto")) == "auto":
        raise InputError("nvidia-smi finds no GPU, or CUDA_VISIBLE_DEVICES hides them all")
    parent.mkdir(parents=True, exist_ok=True)
    folder = TrainingFolder(Path(tempfile.mkdtemp(prefix="gpu-check-", dir=parent)))  # an old run would prove nothing
    if layout.cpu and "model" not in changes and not variables.RECIPE:
        require("swift", "train")
        from mindgames.training.small.tiny_qwen import build_tiny_qwen

        print("Building a tiny Qwen3, since a CPU is too slow for a real one in bfloat16", flush=True)
        recipe = load_recipe(source, **changes, model=str(build_tiny_qwen(recipe.deals(), folder.path)))

    first: list[dict] = []
    try:
        # The first half alternates and the second overlaps, so that both ways are tried.
        half = recipe.replace(steps=max(recipe.steps // 2, 1), evaluation={"episodes": 0}, trainer={"max_staleness": 0})
        half = half.replace(hub={"repo": None}, keep_best=0)
        pipeline.train(half, folder.path)
        first = read_steps(folder.metrics)
        pipeline.train(recipe, folder.path)
    finally:  # a run that stops itself has still shown which claim is false
        verdicts = _verdicts(recipe, first, steps) if (steps := read_steps(folder.metrics)) else {}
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
        followed: bool(gaps) and max(gaps) < recipe.trainer.max_logprob_gap,
    }
    if versions := {step["weight_versions"] for step in steps if "weight_versions" in step}:
        verdicts["the trainer's ranks held equal weights after every step"] = versions == {1}
    else:
        print("       the trainer's ranks each hold a shard of one copy of the weights, so there are none to compare")
    return verdicts | {"the second run resumed the first": steps[: len(first)] == first and len(steps) == recipe.steps}
