"""docs/settings.md is what the code gives, and the code has no setting that the page lacks."""

import re
from pathlib import Path

import pytest
from pydantic import Field

from mindgames.launchers.trainer import TrainerVariables
from mindgames.runs.keys import key_lines
from mindgames.runs.names import NAMES
from mindgames.runs.recipe import Recipe
from mindgames.runs.sections import Hub
from mindgames.runtime.nodes import TorchrunVariables
from mindgames.runtime.vllm_server import vllm_lora_rank
from mindgames.swift import limits
from mindgames.swift.about import Nccl
from mindgames.training.ms_swift import flags
from mindgames.training.recipe import load_recipe
from mindgames.training.variables import ServiceVariables
from tools.reference.page import PAGE, render

TEXT = PAGE.read_text(encoding="utf-8")
# Other programs' own variables, which mindgames only passes on or follows.
NOT_SETTINGS = {"CC", "CUDA_DEVICE_ORDER", "NO_PROXY", "PYTHONHASHSEED", "RANK"}
NOT_SETTINGS |= {"NEMO_GYM_CONFIG_DICT", "NEMO_GYM_CONFIG_PATH"}


def missing(names):
    return sorted(name for name in names if not re.search(rf"`{re.escape(name)}[`= ]", TEXT))


def entry(key):
    return re.search(rf"^- `{key}`.*", TEXT, re.MULTILINE)[0]


def test_the_page_is_what_the_code_gives():
    assert render() == TEXT, "docs/settings.md is out of date; run `python -m tools.reference`"


@pytest.mark.parametrize("kind", [Recipe, Hub, TrainerVariables], ids=["top level", "section", "launcher"])
def test_a_field_with_no_description_is_refused(kind, monkeypatch):
    name = list(kind.model_fields)[-1]
    monkeypatch.setitem(kind.model_fields, name, Field(None))
    with pytest.raises(LookupError, match=f"{name} has no description"):
        render()


def test_the_page_has_every_key_under_all_its_names():
    keys = {line.partition("=")[0] for line in list(key_lines(Recipe(game="tetris")))[::2]}
    assert missing(key for key in keys if not key.startswith("api.sampling.")) == ["sampling.extra_body"]  # refused
    assert missing(f"--{flag}" for names in NAMES.values() for flag in names.flag.split()) == []
    assert missing(name for names in NAMES.values() for name in " ".join(names[1:]).split()) == []


def test_the_page_has_every_variable_that_the_package_reads():
    code = "\n".join(file.read_text() for file in (Path(__file__).parents[1] / "mindgames").rglob("*.py"))
    read = set(re.findall(r'os\.(?:environ\[|environ\.get\(|getenv\()"([A-Z_]+)"', code))
    assert "JUDGE_API_KEY" in read
    read |= {name for kind in (Nccl, ServiceVariables, TorchrunVariables) for name in kind.model_fields}
    assert missing(read - NOT_SETTINGS) == []


def test_the_page_has_every_flag_in_a_table_of_refusals():
    tables = [each for module in (flags, limits) for each in vars(module).values() if isinstance(each, dict)]
    refused = {f"--{name}" for table in tables for name, limit in table.items() if isinstance(limit, tuple)}
    assert {"--packing", "--gamma", "--min_p"} < refused
    assert missing(refused) == []


@pytest.mark.parametrize("gpus", ["1+1", "1"])
def test_the_defaults_that_descriptions_give_in_words_are_those_in_force(machine, gpus):
    recipe = load_recipe("tetris", gpus=gpus, tuner="full")
    assert f" {recipe.server.gpu_memory_utilization}" in entry("server.gpu_memory_utilization")
    assert f" {recipe.trainer.max_staleness} with" in entry("trainer.max_staleness")
    assert f"defaults to `{recipe.deepspeed}`" in entry("deepspeed")
    assert f"default is {recipe.keep_best} " in entry("keep_best")
    *ranks, last = sorted(set(map(vllm_lora_rank, range(1, 513))))
    assert f"{', '.join(map(str, ranks))} and {last}." in entry("lora_rank")
