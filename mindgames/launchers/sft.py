"""Supervised training with `swift sft`, on rows such as `mindgames data` writes."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import PositiveFloat

from mindgames.core import InputError
from mindgames.core.errors import require
from mindgames.launchers import shared
from mindgames.runtime.layout import Layout
from mindgames.training.choice import read_flags
from mindgames.training.ms_swift import plan, preflight
from mindgames.training.ms_swift.fit import LAUNCHER_NAMES, Fit
from mindgames.training.recipe import Recipe
from mindgames.training.variables import RECIPE_VARIABLES, read_variables

_DEFAULTS = {"OUTPUT_DIR": "output/qwen3-8b-sft", "CUDA_VISIBLE_DEVICES": "0"}


def launch(profile: str, words: Sequence[str]) -> None:
    variables, extra = read_variables(_DEFAULTS), read_flags(words)
    plan.check_extra_flags(extra, {"model": "MODEL"})
    datasets = [shared.in_checkout(name) for name in variables.words("DATASET")]
    if not datasets:
        raise InputError(
            "set DATASET to a file of SFT rows (`mindgames data --help` shows how to write one) or a Hub id"
        )
    for name in datasets:
        if name.lower().endswith(".jsonl"):
            preflight.check_sft_rows(Path(name))
    devices, out = shared.gpus(variables), Path(variables.text("OUTPUT_DIR")).expanduser().absolute()
    recipe = Recipe(dataset=Path(datasets[0])).replace(**variables.changes(RECIPE_VARIABLES))
    facts = shared.model_facts(recipe, variables)
    layout = Layout("transformers", not devices, train=devices or ("cpu",))
    flags = {
        "dataset": datasets,
        "add_version": True,  # it does not resume, so each run gets a folder of its own
        "per_device_train_batch_size": None,
        "gradient_accumulation_steps": None,
        "max_length": variables.count("MAX_LENGTH"),
        "max_steps": variables.count("MAX_STEPS"),
        "num_train_epochs": variables.typed("NUM_TRAIN_EPOCHS", PositiveFloat),
        "learning_rate": variables.typed("LEARNING_RATE", PositiveFloat),
        "save_steps": variables.count("SAVE_STEPS"),
        "report_to": variables.words("REPORT_TO") or "none",
    }
    command = plan.sft_command(recipe, layout, recipe.model, dataset=Path(datasets[0]), checkpoints=out)
    command = command.updated(flags | extra, shared.passed_on(variables))
    fit = Fit(facts, [command], LAUNCHER_NAMES, shared.say, shared.is_dry_run(variables))
    fit.ask_swift(flags=bool(extra), deals=(), rows=None, evaluates=False)
    if shared.is_dry_run(variables):
        print(command)
        return
    require("swift", "train")
    shared.run_aloud("trainer", command, out / "logs" / "sft.log")
