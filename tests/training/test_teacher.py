"""A teacher is found, checked and counted before any work. tests/swift/test_teacher.py trains with one."""

import json
import os
import shlex
from pathlib import Path

import pytest
from tokenizers import Tokenizer, models

from mindgames.core import InputError
from mindgames.mint.recipe import refuse_unsupported
from mindgames.training import pipeline
from mindgames.training.display import Display
from mindgames.training.ms_swift import model_check
from mindgames.training.recipe import Sources, resolve
from mindgames.training.variables import from_flags
from tests.training.test_memory import H100, QWEN_8B, QWEN_32B


def write_model(folder, config=QWEN_8B, words=("?", "a", "b")):
    (folder := Path(folder)).mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(config))
    vocabulary = {word: number for number, word in enumerate(words)}
    Tokenizer(models.WordLevel(vocabulary, "?")).save(str(folder / "tokenizer.json"))
    return str(folder.absolute())


def write_adapter(folder, base):
    (folder := Path(folder)).mkdir(parents=True)
    (folder / "adapter_config.json").write_text(json.dumps({"base_model_name_or_path": base}))
    return str(folder.absolute())


def recipe_with(words, game="tetris", **changes):
    changes = {"gpus": "4+4", "model": "student", "warm_start": {"steps": 0}, **changes}
    return resolve(Sources.of(game, changes, from_flags(shlex.split(words))), offline=True)


@pytest.fixture
def planned(machine, monkeypatch):
    """The trainer's flags, and as `said` what the dry run says."""
    monkeypatch.setattr(model_check, "_ask", lambda *args, **kwargs: None)
    gpus = "".join(f"{number}, {H100}\n" for number in range(8))
    monkeypatch.setattr("mindgames.training.ms_swift.memory.nvidia_smi", lambda *flags: gpus)
    write_model("student")
    write_model("teacher", QWEN_8B | {"vocab_size": 152064}, ("?", "a", "b", "<think>"))

    def plan(*args, **changes):
        said = []
        monkeypatch.setattr(Display, "say", lambda self, line: said.append(line))
        return pipeline.dry_run(recipe_with(*args, **changes), "out")[-1].flags | {"said": "\n".join(said)}

    return plan


def test_a_recipe_finds_its_teacher_from_any_folder(planned, monkeypatch):
    model = write_model("run/model")
    recipe = recipe_with("--teacher_model run --teacher_kl_coef 0.5", model=os.path.abspath("student"))
    monkeypatch.chdir("student")
    flags = pipeline.dry_run(resolve(Sources("stored", recipe.model_dump()), offline=True), "out")[-1].flags
    assert (flags["teacher_model"], flags["teacher_kl_coef"]) == (model, "0.5")


def test_an_adapter_teaches_on_its_base(planned):
    adapter = write_adapter("run/checkpoints/checkpoint-7", base := os.path.abspath("student"))
    Path(adapter, "trainer_state.json").write_text("{}")
    for name in ("run", "run/checkpoints/checkpoint-7"):
        flags = planned(f"--teacher_model {name}")
        assert (flags["teacher_model"], flags["teacher_adapters"]) == (base, [adapter])
        assert "teacher 16.4" in flags["said"]


def test_an_adapter_from_the_hubs_cache_teaches_on_its_base(planned, monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    adapter = write_adapter("models--some--adapter/snapshots/abc", "some/base")
    Path("models--some--adapter/refs").mkdir()
    Path("models--some--adapter/refs/main").write_text("abc")
    flags = planned("--teacher_model some/adapter")
    assert (flags["teacher_model"], flags["teacher_adapters"]) == ("some/base", [adapter])
    assert "not estimated until the teacher's config.json" in flags["said"]


def test_the_students_own_base_takes_no_memory_however_it_is_spelt(planned):
    flags = planned("--teacher_model ./student/")
    assert flags["teacher_model"] == flags["model"]
    assert "Memory, estimated" in flags["said"] and "teacher" not in flags["said"].partition("Memory")[2].split()
    assert "teacher 16.4" in planned("--teacher_model student", tuner="full", deepspeed="zero2")["said"]


def test_a_teacher_that_does_not_fit_is_refused_until_it_is_divided(planned):
    write_model("large", QWEN_32B | {"num_hidden_layers": 80})
    with pytest.raises(InputError, match=r"at least 9\d\.\d GB on each trainer GPU.*set deepspeed=zero3"):
        planned("--teacher_model large")
    assert "teacher 20.3" in planned("--teacher_model large", deepspeed="zero3")["said"]


def test_the_packages_recipe_keeps_its_tied_groups_for_a_teacher(planned):
    assert planned("", "arithmetic")["dynamic_sample"]
    assert "dynamic_sample" not in planned("--teacher_model teacher", "arithmetic")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--teacher_model swapped", "another tokenizer: 'a' is id 1 to the student, and id 2 to the teacher"),
        ("--teacher_model short", "the teacher's context holds 512 tokens"),
        ("--teacher_model bin", "the teacher cannot be loaded: .*bin holds no config.json"),
        ("--teacher_model teacher student", "takes one value"),
        ("--teacher_model teacher --teacher_adapters student", "student is no adapter"),
        ("--teacher_model teacher --loss_type fipo", "--loss_type fipo: it needs one advantage"),
        ("--teacher_model teacher --off_policy_sequence_mask_delta 1", "it needs one advantage"),
        ("--teacher_model teacher --dynamic_sample true", "set trainer.dynamic_sample=false"),
        ("--teacher_model teacher --teacher_kl_coef nan", "expected a number from 0 up"),
        ("--teacher_model teacher --teacher_deepspeed zero3", "--deepspeed zero3 divides the teacher too"),
        ("--teacher_model teacher --teacher_tag_key game", "the trainer loads the teacher"),
        ("--teacher_model_server teachers.json", "the trainer loads the teacher"),
        ("--teacher_model student --offload_teacher_model true", "the student's own base"),
        ("--teacher_model student --teacher_model_revision old", "the student's own base"),
        ("--teacher_kl_coef 1", "there is no teacher"),
        ("--teacher_adapters teacher", "there is no teacher"),
        ("--offload_teacher_model true", "there is no teacher"),
    ],
)
def test_what_would_be_wrong_or_idle_is_refused(planned, words, message):
    write_model("swapped", words=("?", "b", "a"))
    write_model("short", QWEN_8B | {"max_position_embeddings": 512})
    with pytest.raises(InputError, match=message):
        planned(words)


def test_mint_refuses_a_teacher(planned):
    recipe = recipe_with("--teacher_model teacher", gpus="cpu").replace(gpus="auto")
    with pytest.raises(InputError, match=r"no use for .*flags after --"):
        refuse_unsupported(recipe)
