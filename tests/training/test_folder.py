import json
from pathlib import Path

import pytest

from mindgames.core import InputError
from mindgames.mint.state import read_state, write_origin
from mindgames.training.folder import DEFAULTS, Folder
from mindgames.training.recipe import Recipe

ROW = '{"env_config": {"name": "tetris"}}\n'
CHECKPOINT = "checkpoints/checkpoint-1"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("train", "held_out", "sft", "more"):
        Path(f"{name}.jsonl").write_text(ROW)


def begin(recipe, result, datasets=()):
    folder = Folder(Path("run"))
    with folder.claimed(recipe, datasets):
        (folder.path / result).mkdir(parents=True, exist_ok=True)
        (folder.path / result / "mindgames_state.json").touch()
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
    recipe = Recipe(dataset="train.jsonl", **settings)
    datasets = [Path("train.jsonl"), Path("owner/on-the-hub"), Path("more.jsonl")]
    folder, file = begin(recipe, result, datasets), Path(f"{changed}.jsonl")
    file.write_bytes(f"\ufeff\r\n {ROW.strip()}\r\n".encode())
    folder.check(recipe, datasets)
    file.write_text(ROW * 2)
    if refused:
        with pytest.raises(InputError, match=f"^{file} has changed"):
            folder.check(recipe, datasets)
    else:
        begin(recipe, CHECKPOINT, datasets).check(recipe, datasets)


def test_a_further_file_cannot_be_dropped_from_a_trained_run():
    recipe = Recipe(dataset="train.jsonl")
    with pytest.raises(InputError, match="1 further dataset files, not 0"):
        begin(recipe, CHECKPOINT, [Path("more.jsonl")]).check(recipe)


def test_a_file_that_goes_away_cannot_come_back_changed():
    recipe = Recipe(game="tetris", **SFT)
    begin(recipe, "warm_start")
    Path("sft.jsonl").unlink()
    folder = begin(recipe, "warm_start")
    Path("sft.jsonl").write_text(ROW * 2)
    with pytest.raises(InputError, match="sft.jsonl has changed"):
        folder.check(recipe)


def test_a_folder_with_no_origin_keeps_the_first_defaults_and_is_watched_from_then_on():
    recipe = Recipe(dataset="train.jsonl")
    assert Folder(Path("run")).defaults == DEFAULTS
    folder = begin(recipe, CHECKPOINT)
    assert folder.defaults == DEFAULTS
    (folder.path / "origin.json").unlink()
    Path("train.jsonl").write_text(ROW * 2)
    assert folder.defaults == 1
    assert begin(recipe, CHECKPOINT).defaults == 1
    stored = json.loads((folder.path / "origin.json").read_text())
    assert (stored["version"], stored["defaults"], list(stored["datasets"])) == (1, 1, ["dataset"])
    Path("train.jsonl").write_text(ROW)
    with pytest.raises(InputError, match="has changed"):
        folder.check(recipe)


@pytest.mark.parametrize("text", ["", '{"mine": true}', '{"version": 2, "defaults": 3}'])
def test_an_origin_that_is_not_ours_is_never_replaced(text):
    Path("origin.json").write_text(text)
    with pytest.raises(InputError, match="origin.json is not one"), Folder(Path()).claimed(Recipe(game="tetris")):
        pass
    assert Path("origin.json").read_text() == text


def test_a_mint_run_refuses_changed_rows_once_it_has_a_checkpoint():
    recipe, out = Recipe(dataset="train.jsonl"), Path("run")
    state = read_state(out, recipe)
    write_origin(out, recipe, state)
    state.write(out)
    Path("train.jsonl").write_text(ROW * 2)
    read_state(out, recipe)
    state.checkpoint = "saved"
    state.write(out)
    with pytest.raises(InputError, match="train.jsonl has changed"):
        read_state(out, recipe)
