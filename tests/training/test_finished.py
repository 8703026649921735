"""What is finished stays, and a resume is the same run. The packaged Kuhn recipe, cut short, with real ms-swift."""

import json
import os
import shutil
import signal
import stat

import pytest

from mindgames import InputError, read_episodes
from mindgames.policies.folders import last_checkpoint, step_of
from mindgames.runs.folder import TrainingFolder
from mindgames.training import pipeline
from mindgames.training.ms_swift.backend import SwiftBackend
from mindgames.training.recipe import load_recipe
from tests.training.running import MINDGAMES, PATIENCE, PLUGINS, Running, card_command, metrics, run

pytestmark = [pytest.mark.slow, pytest.mark.timeout(PATIENCE)]

SHORTER = {"steps": 6, "save_every": 2, "groups_per_step": 8, "swift.ref_model_sync_steps": 3}
SHORTER |= {"warm_start.episodes": 200, "warm_start.steps": 40, "warm_start.batch_size": 32, "trainer.eval_every": 3}
SHORTER |= {"evaluation.episodes": 40, "trainer.exploitability": 2, "system_prompt": "Play well."}
SHORTER |= {"swift.external_plugins": PLUGINS / "die_while_saving.py"}
KUHN = [*MINDGAMES, "train", "openspiel:kuhn_poker", "--gpus=cpu", *(f"--with={k}={v}" for k, v in SHORTER.items())]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    home, before = tmp_path_factory.mktemp("unbroken"), os.umask(0o027)
    try:
        run([*KUHN, "--out=run"], home)
    finally:
        os.umask(before)
    return home / "run"


@pytest.fixture
def out(unbroken, tmp_path):
    return shutil.copytree(unbroken, tmp_path / "run", symlinks=True)


def results(folder):
    files = [*folder.glob("model/*"), *folder.glob("eval/**/after/*"), folder / "metrics.jsonl"]
    return {file.relative_to(folder): file.read_bytes() for file in files}


def weights(folder):
    return (folder / "model" / "model.safetensors").read_bytes()


def go_on(folder, **changes):
    return pipeline.train(load_recipe(folder / "recipe.yaml", **changes), folder)


def test_a_killed_run_ends_with_the_weights_of_an_unbroken_one_though_its_reference_has_moved(unbroken, tmp_path):
    run([*KUHN, "--out=run"], tmp_path, 1, DIE_AT_STEP=6)
    assert "resuming from step 4" in run([*KUHN, "--out=run"], tmp_path)
    assert weights(tmp_path / "run") == weights(unbroken)


def test_the_cards_command_repeats_the_scores(unbroken, tmp_path):
    run(card_command((unbroken / "model" / "README.md").read_text()), tmp_path)
    again, first = (
        {each.seed: (each.score, [(turn.messages, turn.reply.text) for turn in each.turns]) for each in episodes}
        for episodes in (read_episodes(tmp_path / "runs/check"), read_episodes(unbroken / "eval/after"))
    )
    assert again == first and len(first) == 40


def test_weights_have_the_umasks_permissions(unbroken):
    modes = {file.parent.name: stat.S_IMODE(file.stat().st_mode) for file in unbroken.rglob("*.safetensors")}
    assert {"base", "warm_start", "checkpoint-6", "model"} <= modes.keys() and set(modes.values()) == {0o640}


def test_a_finished_run_needs_nothing_but_its_results(out):
    kept = results(out)
    for name in ("checkpoints", "base", "warm_start"):
        shutil.rmtree(out / name)
    assert "paired change" in run([*MINDGAMES, "train", out], out.parent)
    with pytest.raises(InputError, match="has trained, but no whole checkpoint"):
        go_on(out, steps=8)
    assert results(out) == kept and not (out / "warm_start").exists()


@pytest.mark.matrix
def test_a_torn_checkpoint_falls_back_and_the_results_stay_until_they_are_replaced(out):
    kept = results(out)
    del kept[(out / "metrics.jsonl").relative_to(out)]
    os.truncate(out / "checkpoints/checkpoint-6/model.safetensors", 1000)
    further = [*MINDGAMES, "train", out, "--steps=8"]
    output = run(further, out.parent, 1, DIE_AT_STEP=8)
    assert "checkpoint-6 is damaged" in output and "resuming from step 4" in output
    assert results(out).items() >= kept.items()

    assert "resuming from step 6" in run(further, out.parent)
    assert weights(out) == (out / "checkpoints/checkpoint-8/model.safetensors").read_bytes()
    assert all(results(out)[name] != kept[name] for name in kept if name.name in ("run.json", "README.md"))
    assert [line["step"] for line in metrics(out)] == list(range(1, 9))
    assert not list(out.rglob(".*.replaced"))


def test_a_damaged_model_is_made_again_from_a_checkpoint_that_has_no_optimiser(unbroken, out):
    for optimiser in out.glob("checkpoints/*/optimizer.pt"):
        optimiser.unlink()
    os.truncate(out / "model/model.safetensors", 1000)
    go_on(out)
    assert weights(out) == weights(unbroken) and metrics(out) == metrics(unbroken)
    shutil.rmtree(out / "model")
    with pytest.raises(InputError, match="restore one with its optimiser"):
        go_on(out, steps=8)


@pytest.mark.matrix
def test_a_warm_start_by_swift_sft_goes_on_where_it_was_stopped(player, tmp_path):
    played = {
        "game": "tetris",
        "options": {"dim_board": [4, 4], "style": "terse", "max_steps": 4},
        "model": str(player),
    }
    warm_start = {"episodes": 40, "steps": 150, "batch_size": 4, "learning_rate": 1e-3}
    sizes = {"steps": 1, "group_size": 2, "groups_per_step": 1, "max_length": 256, "sampling": {"max_tokens": 8}}
    recipe = played | sizes | {"warm_start": warm_start, "evaluation": {"episodes": 0}, "gpus": "cpu"}
    (tmp_path / "warm.yaml").write_text(json.dumps(recipe))
    train, out = [*MINDGAMES, "train", "warm.yaml", "--out=run"], tmp_path / "run"
    with Running(train, tmp_path) as running:
        running.until(lambda: last_checkpoint(out / "sft"))
        running.process.send_signal(signal.SIGINT)
        running.finish(130)
    step, rows = step_of(last_checkpoint(out / "sft")), (out / "sft/rows.jsonl").read_bytes()
    with pytest.raises(InputError, match="swift.lora_alpha was null"):
        pipeline.dry_run(load_recipe(tmp_path / "warm.yaml", swift={"lora_alpha": 4}), out)
    assert step < 150 and f"Warm start: {step}/150  resuming from step {step}" in run(train, tmp_path)
    assert not (out / "sft").exists()

    alone = SwiftBackend(load_recipe(tmp_path / "warm.yaml"), TrainingFolder(tmp_path / "unbroken"))
    alone.folder.sft.mkdir(parents=True)
    alone.sft_rows.write_bytes(rows)
    run((command := alone.sft_command()).argv, tmp_path, **command.variables)
    adapters = (
        folder / "adapter_model.safetensors" for folder in (out / "warm_start", alone.folder.sft / "checkpoint-150")
    )
    assert len({file.read_bytes() for file in adapters}) == 1
