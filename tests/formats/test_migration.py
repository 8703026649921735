"""A training folder of either release reads as one of today's, and is rewritten once, whenever that is killed."""

import itertools
import json
import os
import shlex
import shutil
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from mindgames.cli import build_app
from mindgames.runs import migration
from mindgames.runs.folder import TrainingFolder
from mindgames.runs.names import dotted
from mindgames.training.ms_swift import model_check
from mindgames.training.recipe import load_recipe

EITHER_RELEASE = pytest.mark.parametrize("home", ["1877027", "d1c9b59"], indirect=True)
SIZES = """small_model.width=32 small_model.layers=1 small_model.words=64 warm_start.episodes=40 warm_start.steps=20
    groups_per_step=2 evaluation.episodes=4"""


@pytest.fixture(autouse=True)
def quickly(machine, monkeypatch):
    monkeypatch.setattr(model_check, "_ask", lambda *args, **kwargs: None)


def train(line):
    return CliRunner().invoke(build_app(), ["train", "--dry-run", *shlex.split(line)], catch_exceptions=False).stdout


def files(folder):
    found = (path for path in sorted(Path(folder).rglob("*")) if path.is_file() and "last-checkpoint" not in path.parts)
    return {str(path.relative_to(folder)): path.read_bytes() for path in found}


@EITHER_RELEASE
def test_the_command_that_began_a_run_resumes_its_stored_recipe(home):
    stored, before = yaml.safe_load(Path("packaged/recipe.yaml").read_text()), files("packaged")
    command = train(f"tetris --steps 3 --out packaged --with {' --with '.join(SIZES.split())}")
    assert f"--learning_rate {stored['learning_rate']} " in command and "checkpoints/checkpoint-2" in command
    assert f"--num_generations {stored['group_size']} " in command
    assert ("--scale_rewards none" in command) == ("scale_rewards" in stored["swift"])
    assert files("packaged") == before


@EITHER_RELEASE
def test_mindgames_train_takes_a_launchers_folder(home):
    command = train("launched --steps 3")
    assert f"--resume_from_checkpoint {home}/launched/checkpoint-2" in command and "--learning_rate 0.01 " in command
    recipe = TrainingFolder(Path("launched")).stored_recipe()
    assert (recipe.merge, recipe.evaluation.episodes, recipe.groups_per_step) == (False, 0, 4)


@EITHER_RELEASE
def test_a_migration_that_is_killed_at_any_step_loses_nothing_and_is_finished_later(home, monkeypatch):
    class Killed(BaseException):
        pass

    def migrate(folder, changes):
        """Whether it got to its end with so many renames. Every file that it writes lands by one."""
        left = iter(range(changes))

        def counted(rename):
            def call(*args, **kwargs):
                if next(left, None) is None:
                    raise Killed
                return rename(*args, **kwargs)

            return call

        with monkeypatch.context() as patch:
            for name in ("rename", "replace"):
                patch.setattr(os, name, counted(getattr(os, name)))
            try:
                migration.migrate(folder)
            except Killed:
                return False
        return True

    old = TrainingFolder(home / "launched")
    recipe, model_step, written = old.stored_recipe(), old.model_step(), files(old.path)
    whole = Path(shutil.copytree(old.path, home / "whole", symlinks=True))
    assert migrate(whole, 99) and json.loads((whole / "origin.json").read_text())["version"] == 2
    kept = set(files(whole).values())
    assert {name for name, content in written.items() if content not in kept} <= {"recipe.yaml", "origin.json"}
    for changes in itertools.count():
        folder = TrainingFolder(Path(shutil.copytree(old.path, home / f"killed-{changes}", symlinks=True)))
        if migrate(folder.path, changes):
            break
        assert (folder.stored_recipe(), folder.step(), folder.model_step()) == (recipe, 2, model_step)
        assert migrate(folder.path, 99) and files(folder.path) == files(whole)
    assert changes > 2 and migrate(whole, 0)


@EITHER_RELEASE
def test_a_copy_of_a_stored_recipe_loads_with_all_its_values(home):
    stored = yaml.safe_load(Path(shutil.copy("packaged/recipe.yaml", "copy.yaml")).read_text())
    loaded = dict(dotted(load_recipe("copy.yaml").model_dump(mode="json")))
    moved = {"swift.scale_rewards": "trainer.scale_rewards", "swift.warmup_steps": "warmup_steps"}
    moved["trainer.overlap"] = "trainer.max_staleness"
    given = {moved.get(key, key): value for key, value in dotted(stored) if value not in (None, "auto")}
    assert loaded.items() >= given.items()


def test_a_run_of_addition_on_mint_keeps_the_chat_template_that_it_began_with():
    state = json.loads((Path(__file__).with_name("mint.v1") / "mint.json").read_text())
    state["recipe"] |= {"game": "addition", "options": {}, "seats": []}
    Path("old").mkdir()
    Path("old/mint.json").write_text(json.dumps(state))
    assert "style=raw" not in train("addition --backend mint --out old --steps 99") + train("old --steps 99")
    assert "style=raw" in train("addition --backend mint --out new")


def test_a_run_on_mint_keeps_the_steps_that_only_its_recipe_file_holds(home):
    assert "steps    2, each" in train("hosted")


@pytest.mark.parametrize(("flags", "warmup"), [((0.1, 0), 0.1), ((0, 5), 5)])
def test_a_run_that_was_given_both_warmup_flags_opens(home, flags, warmup):
    text = Path("launched/recipe.yaml").read_text()
    Path("launched/recipe.yaml").write_text(f"{text}  warmup_ratio: {flags[0]}\n  warmup_steps: {flags[1]}\n")
    assert TrainingFolder(Path("launched")).stored_recipe().warmup_steps == warmup


def test_a_run_of_games_whose_teacher_did_nothing_goes_on_without_one(home):
    text = Path("launched/recipe.yaml").read_text()
    Path("launched/recipe.yaml").write_text(f"{text}  teacher_model: gone/teacher\n  teacher_kl_coef: 2\n")
    command = train("launched --steps 3")
    assert "checkpoint-2" in command and "--teacher" not in command
