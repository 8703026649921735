"""Supervised training with `swift sft`, on rows such as `mindgames data` writes."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import Field, PositiveFloat, PositiveInt

from mindgames.core import InputError
from mindgames.core.errors import require, validate
from mindgames.core.files import read_jsonl
from mindgames.datasets.files import MAX_ROW_CHARS, is_jsonl
from mindgames.launchers.shared import Datasets, LauncherVariables, UseHf, say
from mindgames.runs.names import as_variable
from mindgames.runs.recipe import Recipe
from mindgames.runtime.environment import Variables
from mindgames.runtime.layout import Layout
from mindgames.runtime.supervisor import Child, supervise
from mindgames.swift.about import Nccl
from mindgames.training.ms_swift import commands, flags, machine, preflight
from mindgames.training.ms_swift.model_check import ModelCheck
from mindgames.training.variables import from_variables, read_flags, read_services

_AS_FLAG = Field(None, description="The flags of those names, with ms-swift's defaults")


class _Flags(Variables):
    MAX_LENGTH: PositiveInt | None = _AS_FLAG
    MAX_STEPS: PositiveInt | None = _AS_FLAG
    NUM_TRAIN_EPOCHS: PositiveFloat | None = _AS_FLAG
    LEARNING_RATE: PositiveFloat | None = _AS_FLAG
    SAVE_STEPS: PositiveInt | None = _AS_FLAG


class SftVariables(_Flags, LauncherVariables):
    DATASET: Datasets = Field([], description="The files of SFT rows, or Hub ids, which must be given")
    OUTPUT_DIR: Path = Field(Path("output/qwen3-8b-sft"), description="Where each run makes a new folder")
    USE_HF: UseHf = True


def launch(profile: str, words: Sequence[str]) -> None:
    reporters, variables, extra = read_services().REPORT_TO, SftVariables.read(), read_flags(words)
    flags.refuse_reserved(extra, {"model": "MODEL"})
    if not (datasets := variables.DATASET):
        raise InputError("set DATASET to a file of SFT rows (`mindgames data --sft` writes one) or a Hub id")
    for name in filter(is_jsonl, datasets):
        preflight.check_sft_rows(Path(name))
        if next(read_jsonl(Path(name), MAX_ROW_CHARS))[1].get("tools"):
            say("warning: ms-swift writes tools in its own way; for a game, name these rows in warm_start.source")
    devices, out = variables.gpus("0"), variables.OUTPUT_DIR.expanduser().absolute()
    values = {**from_variables("launcher"), "dataset": datasets[0], "swift": variables.flags("USE_HF")}
    recipe = validate(Recipe, values, "the settings")
    layout = Layout("transformers", not devices, train=devices or ("cpu",))
    own = {
        "dataset": datasets,
        "deepspeed": recipe.deepspeed or machine.usual_deepspeed(recipe, layout),
        "add_version": True,  # it does not resume, so each run gets a folder of its own
        "per_device_train_batch_size": None,
        "gradient_accumulation_steps": None,
        "report_to": reporters or "none",
        **{name.lower(): getattr(variables, name) for name in _Flags.model_fields},
    }
    command = commands.Commands(recipe, layout, recipe.model).sft(Path(datasets[0]), out)
    command = command.updated(own | extra, Nccl.read().variables())
    facts = machine.facts_of(recipe, recipe.model, offline=variables.DRY_RUN)
    model = ModelCheck(facts, [command], as_variable, say, variables.DRY_RUN)
    model.ask_swift(flags=bool(extra), prompts=False, rows=None, evaluates=False)
    if variables.DRY_RUN:
        print(command)
        return
    require("swift", "train")
    say(str(command))
    supervise([Child("trainer", command.argv, out / "logs" / "sft.log", command.variables)], aloud=True)
