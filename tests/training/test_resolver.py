"""Flags beat variables, which beat a file, and the folder stores what the trainer is told."""

import os
from pathlib import Path

import pytest

from mindgames.core import InputError
from mindgames.swift.settings import ProcessVariables
from mindgames.training.folder import TrainingFolder
from mindgames.training.ms_swift import fit
from mindgames.training.ms_swift.backend import SwiftBackend
from mindgames.training.recipe import load_recipe
from mindgames.training.resolver import from_flags, from_services, resolve


@pytest.fixture(autouse=True)
def quickly(machine, monkeypatch):
    monkeypatch.setattr(fit, "_ask", lambda *args, **kwargs: None)


def checked(recipe):
    backend = SwiftBackend(recipe, TrainingFolder(Path("out")))
    backend.check(dry_run=True)
    return backend


def stored_and_used(recipe):
    backend = checked(recipe)
    with backend.folder.claimed(backend.recipe):
        os.environ.update(backend.plan()[-1].variables)
    return load_recipe(backend.folder.recipe).trainer.credit, ProcessVariables.read().credit


@pytest.mark.parametrize(
    ("file", "variable", "flag", "expected"),
    [
        ("episode", "turn", "episode", "episode"),
        ("episode", "turn", None, "turn"),
        ("turn", "episode", None, "episode"),
    ],
)
def test_the_recipe_and_the_trainer_agree_on_who_wins(file, variable, flag, expected):
    Path("mine.yaml").write_text(f"game: tetris\ngpus: 1\ntrainer: {{credit: {file}}}")
    os.environ["MINDGAMES_CREDIT"] = variable
    recipe = resolve("mine.yaml", from_services(), {"trainer": {"credit": flag}} if flag else {})
    assert stored_and_used(recipe) == (expected, expected)


def test_from_python_a_variable_fills_in_only_what_the_recipe_leaves_unset():
    os.environ["MINDGAMES_CREDIT"] = "turn"
    assert stored_and_used(load_recipe("tetris", gpus="1").replace(steps=3)) == ("turn", "turn")
    assert stored_and_used(load_recipe("tetris", gpus="1", trainer={"credit": "episode"})) == ("episode", "episode")


def test_flags_are_stored_as_the_keys_that_they_set_and_a_recipe_stored_as_typed_resumes():
    words = "--generation_batch_size 64 --max_new_tokens 9 --stop_words END --eval_steps 5 --vllm_max_model_len 9000"
    typed = resolve("hanabi", {"gpus": "2+2"}, from_flags(words.split()))
    backend = checked(typed)
    recipe, folder = backend.recipe, backend.folder
    assert (recipe.groups_per_step, recipe.max_tokens, recipe.sampling.stop, recipe.trainer.eval_every) == (
        4,
        9,
        ("END",),
        5,
    )
    assert checked(recipe).recipe == recipe
    with folder.claimed(typed):
        (folder.checkpoints / "checkpoint-1").mkdir(parents=True)
        (folder.checkpoints / "checkpoint-1" / "mindgames_state.json").write_text("{}")
    checked(typed), checked(typed.replace(gpus="4"))
    with pytest.raises(InputError, match="groups_per_step was 4 and is now 2"):
        checked(typed.replace(swift={"generation_batch_size": 32}))


def test_a_folder_that_is_begun_keeps_the_order_of_its_rows():
    recipe = load_recipe("small-tetris-large")
    backend = checked(recipe)
    assert backend.plan()[-1].flags["dataset_shuffle"] is False
    with backend.folder.claimed(recipe):
        (backend.folder.path / "origin.json").write_text('{"defaults": 2}')
    assert "dataset_shuffle" not in checked(recipe).plan()[-1].flags


def test_each_node_of_mindgames_train_plans_its_own_part():
    os.environ.update(NNODES="2", MASTER_ADDR="first", NODE_RANK="0")
    recipe = load_recipe("hanabi", gpus="2+2", warm_start={"steps": 5})
    warm_start, server, trainer = checked(recipe).plan()
    assert (warm_start.variables["NNODES"], trainer.variables["NNODES"], server.program) == ("1", "2", "rollout")
    os.environ["NODE_RANK"] = "1"
    (trainer,) = checked(recipe).plan()
    assert (trainer.variables["NODE_RANK"], trainer.variables["MASTER_PORT"]) == ("1", "29500")
    with pytest.raises(InputError, match="4 trainer processes"):
        checked(recipe.replace(group_size=2, groups_per_step=3))


def test_mindgames_train_uses_servers_that_run_elsewhere():
    _, trainer = checked(resolve("hanabi", {"gpus": "8"}, from_flags(["--vllm_server_host", "a", "b"]))).plan()
    assert trainer.flags.items() >= {"vllm_mode": "server", "vllm_server_host": ["a", "b"]}.items()


def test_an_option_beats_a_flag_in_the_file_but_not_one_that_is_typed():
    flags = "{eval_steps: 5, generation_batch_size: 64, max_new_tokens: 77}"
    Path("mine.yaml").write_text(f"game: hanabi\nmodel: a/b\ngpus: 1+1\nswift: {flags}")

    def ran(*layers):
        recipe = SwiftBackend(resolve("mine.yaml", *layers), TrainingFolder(Path("out"))).recipe
        return recipe.trainer.eval_every, recipe.groups_per_step, recipe.max_tokens

    options = {"trainer": {"eval_every": 2}, "groups_per_step": 2}
    assert ran() == (5, 4, 77)
    assert ran(options, from_flags(["--max_completion_length", "33"])) == (2, 2, 33)
    assert ran(options, from_flags(["--eval_steps", "9"])) == (9, 2, 77)
