"""The estimate of a run's disk, and what is refused for it."""

import json
import shutil
from pathlib import Path

import pytest

from mindgames import InputError
from mindgames.runs.folder import TrainingFolder
from mindgames.training.ms_swift import disk
from mindgames.training.ms_swift.backend import SwiftBackend
from mindgames.training.ms_swift.memory import Shape
from mindgames.training.recipe import load_recipe
from tests.training.test_fit import QWEN3_8B


@pytest.fixture
def check(machine, monkeypatch, capsys):
    """Returns what is said of the disk, where so many gigabytes are free."""
    machine(8)
    monkeypatch.setattr("mindgames.training.ms_swift.model_check._ask", lambda *args, **kwargs: None)
    Path("model").mkdir()
    Path("model/config.json").write_text(json.dumps(QWEN3_8B))
    usage = shutil.disk_usage(".")

    def run(free, dry_run=False, **changes):
        monkeypatch.setattr(shutil, "disk_usage", lambda path: usage._replace(free=free * 1e9))
        recipe = load_recipe("hanabi", model="./model", gpus="4+4", **changes)
        SwiftBackend(recipe, TrainingFolder(Path("out"))).check(dry_run=dry_run)
        return capsys.readouterr().err

    return run


def test_full_tuning_of_an_8b_is_refused_on_a_small_disk_with_settings_that_fit(check):
    assert "540.6 GB of 600 at the peak (checkpoints 524.2, model 16.4)" in check(600, tuner="full")
    with pytest.raises(InputError, match="needs 540.6 GB .* room for 300.0; set keep_checkpoints=1 and keep_best=0,"):
        check(300, tuner="full")
    assert "278.5 GB" in check(300, tuner="full", keep_checkpoints=1, keep_best=0)
    with pytest.raises(InputError, match="set tuner=lora,"):
        check(100, tuner="full")
    assert "(checkpoints 4.2, model 16.4)" in check(100)


def test_a_dry_run_only_warns_and_a_short_run_holds_fewer_checkpoints(check):
    assert "Warning: this run needs" in check(1, dry_run=True)
    assert "checkpoints 131.1," in check(200, tuner="full", steps=10)


def test_a_resume_needs_no_more_than_the_start_did_and_an_unsure_estimate_only_warns(check):
    assert "278.5 GB" in check(300, tuner="full", steps=50)
    folder = TrainingFolder(Path("out"))
    with folder.claimed(load_recipe("hanabi", model="./model", gpus="4+4", tuner="full", steps=50)):
        (folder.checkpoints / "checkpoint-25").mkdir(parents=True)
        (folder.checkpoints / "checkpoint-25/mindgames_state.json").write_text("{}")
    assert "278.5 GB" in check(300, tuner="full", steps=50)
    shutil.rmtree(folder.path)
    assert "Warning: this run needs" in check(100, tuner="full", swift={"save_only_model": True})


@pytest.mark.slow
@pytest.mark.parametrize("tuner", ["lora", "full"])
def test_a_real_checkpoint_is_as_large_as_estimated(qwen, tmp_path, tuner):
    from tests.swift.harness import AS_ON_A_GPU, TETRIS, build, flags_for

    build(flags_for(qwen, tmp_path, [TETRIS], **AS_ON_A_GPU, tuner_type=tuner, lora_rank=32)).train()
    files = [*tmp_path.glob("checkpoint-1/*.safetensors"), tmp_path / "checkpoint-1/optimizer.pt"]
    run = SwiftBackend(load_recipe("tetris", tuner=tuner, steps=1), TrainingFolder(tmp_path / "unused"))
    estimate = disk.needs(Shape.read(json.loads((qwen / "config.json").read_text())), run, run.recipe)["checkpoints"]
    assert sum(file.stat().st_size for file in files) == pytest.approx(estimate, rel=0.05)
