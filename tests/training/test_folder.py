import json
from pathlib import Path

import pytest

from mindgames.core import InputError
from mindgames.mint.folder import MintFolder
from mindgames.runs.folder import TrainingFolder
from mindgames.runs.recipe import Recipe
from mindgames.training import pipeline
from mindgames.training.ms_swift.backend import SwiftBackend
from mindgames.training.recipe import load_recipe
from tests.training.running import CHECKOUT

ROW = '{"env_config": {"name": "tetris"}}\n'
CHECKPOINT = "checkpoints/checkpoint-1"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("train", "held_out", "sft", "more"):
        Path(f"{name}.jsonl").write_text(ROW)


def begin(recipe, result):
    folder = TrainingFolder(Path("run"))
    with folder.claimed(recipe):
        (folder.path / result).mkdir(parents=True, exist_ok=True)
        (folder.path / result / "mindgames_state.json").write_text("{}")
    return folder


HELD_OUT = {"evaluation": {"dataset": "held_out.jsonl"}}
SFT = {"warm_start": {"source": "sft.jsonl"}}


@pytest.mark.parametrize(
    ("settings", "result", "changed", "refused"),
    [
        ({}, "logs", "train", False),
        ({}, CHECKPOINT, "train", True),
        ({}, "model", "train", True),
        ({}, "base", "train", True),
        ({}, "eval/before", "train", True),
        ({"warm_start": {}}, "warm_start", "train", True),
        (HELD_OUT, "eval/before", "train", False),
        (HELD_OUT, "eval/before", "held_out", True),
        (HELD_OUT, "base", "held_out", False),
        (SFT, "warm_start", "train", False),
        (SFT, "warm_start", "sft", True),
        (SFT, "base", "sft", False),
        ({}, CHECKPOINT, "more", True),
        ({}, "base", "more", False),
    ],
)
def test_changed_rows_are_refused_where_results_depend_on_them(settings, result, changed, refused):
    recipe = Recipe(dataset="train.jsonl", further_datasets=["owner/on-the-hub", "more.jsonl#5"], **settings)
    folder, file = begin(recipe, result), Path(f"{changed}.jsonl")
    file.write_bytes(f"\ufeff\r\n {ROW.strip()}\r\n".encode())
    folder.check(recipe)
    file.write_text(ROW * 2)
    if refused:
        with pytest.raises(InputError, match=f"^{file} has changed"):
            folder.check(recipe)
    else:
        begin(recipe, CHECKPOINT).check(recipe)


def test_a_further_file_cannot_be_dropped_from_a_trained_run():
    recipe = Recipe(dataset="train.jsonl")
    with pytest.raises(InputError, match="1 further dataset files, not 0"):
        begin(recipe.replace(further_datasets=["more.jsonl"]), CHECKPOINT).check(recipe)


def test_a_file_that_goes_away_cannot_come_back_changed():
    recipe = Recipe(game="tetris", **SFT)
    begin(recipe, "warm_start")
    Path("sft.jsonl").unlink()
    folder = begin(recipe, "warm_start")
    Path("sft.jsonl").write_text(ROW * 2)
    with pytest.raises(InputError, match="sft.jsonl has changed"):
        folder.check(recipe)


@pytest.mark.parametrize("text", ["", '{"mine": true}', '{"version": 3, "kind": "swift"}'])
def test_an_origin_that_is_not_ours_is_never_replaced(text):
    Path("origin.json").write_text(text)
    with (
        pytest.raises(InputError, match="origin.json.* not "),
        TrainingFolder(Path()).claimed(Recipe(game="tetris")),
    ):
        pass
    assert Path("origin.json").read_text() == text


def test_a_mint_run_refuses_changed_rows_once_it_has_a_checkpoint():
    recipe, folder = Recipe(dataset="train.jsonl"), MintFolder(Path("run"))
    with folder.claimed(recipe):
        folder.keep(folder.state(), recipe)
    Path("train.jsonl").write_text(ROW * 2)
    folder.check(recipe)
    folder.keep(folder.state().model_copy(update={"step": 1}), recipe)
    with pytest.raises(InputError, match="train.jsonl has changed"):
        folder.check(recipe)


def test_a_resume_ignores_defaults_that_are_spelt_out_and_how_a_path_is_spelt():
    Path("poker.py").write_text((CHECKOUT / "examples/kuhn_poker.py").read_text())
    mix = [{"game": "poker.py:KuhnPoker"}, {"game": "tetris"}]
    folder = begin(Recipe(mix=mix, **HELD_OUT), CHECKPOINT)
    respelt = [{"game": f"{Path.cwd()}/poker.py:KuhnPoker"}, {"game": "tetris", "options": {"dim_board": "4x4"}}]
    folder.check(Recipe(mix=respelt, **HELD_OUT))
    with pytest.raises(InputError, match='mix.1.options.style was null and is now "terse"'):
        folder.check(Recipe(mix=[mix[0], mix[1] | {"options": {"style": "terse"}}], **HELD_OUT))


def test_a_run_goes_on_from_a_warm_start_that_is_a_whole_model(machine):
    recipe = load_recipe("hanabi", gpus="4+4")
    folder = begin(recipe, CHECKPOINT)
    on_it = json.dumps({"base_model_name_or_path": "/elsewhere/run/warm_start"})
    (folder.path / CHECKPOINT / "adapter_config.json").write_text(on_it)
    with pytest.raises(InputError, match="is an adapter for the model that was in"):
        pipeline.dry_run(recipe, folder.path)
    folder.warm_start.mkdir()
    *_, server, trainer = pipeline.dry_run(recipe, folder.path)
    assert server.flags["model"] == trainer.flags["model"] == str(folder.warm_start)
    assert trainer.flags["adapters"] is None and SwiftBackend(recipe, folder).merges


@pytest.mark.parametrize(("change", "kept"), [({"steps": 9}, True), ({"learning_rate": 0.5}, False)])
def test_unsaved_steps_under_other_settings_are_no_part_of_the_run(change, kept):
    recipe = Recipe(game="tetris")
    folder = begin(recipe, "base")
    files = [folder.metrics, folder.path / "wandb.json"]
    for file in files:
        file.write_text('{"step": 1}\n')
    begin(recipe.replace(**change), "base")
    assert [file.exists() for file in files] == [kept, kept]
