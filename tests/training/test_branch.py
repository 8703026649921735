"""A checkpoint starts a branch: what it inherits and refuses, and with real ms-swift, what it starts from and plays."""

import json
import os
import shlex
import shutil
from pathlib import Path

import pytest

from mindgames import read_episodes
from mindgames.cli.train import backend_of
from mindgames.core import InputError, training_seed
from mindgames.core.splits import Part
from mindgames.policies.folders import CHECKPOINT_MARKER, MODEL_MARKER
from mindgames.policies.manifest import write_manifest
from mindgames.publishing.card import model_card
from mindgames.reports.experiment.runs import find_settings
from mindgames.runs.folder import TrainingFolder
from mindgames.training import pipeline
from mindgames.training.display import Display
from mindgames.training.ms_swift import model_check
from mindgames.training.ms_swift.branches import take_start
from mindgames.training.recipe import load_recipe
from tests.training.running import MINDGAMES, PATIENCE, PLUGINS, metrics, run

CHECKPOINT = "parent/checkpoints/checkpoint-2"
FIRST_WEIGHTS = {"external_plugins": str(PLUGINS / "first_weights.py")}
LEVELS = {"game": "tetris", "levels": [{"max_steps": 6}, {"max_steps": 8}], "promote_at": 1000}
TINY = {
    "game": "tetris",
    "options": {"dim_board": [4, 4], "box_type": 2, "max_steps": 10, "style": "terse"},
    "model": "small",
    "tuner": "full",
    "warm_start": {"episodes": 60, "steps": 60, "batch_size": 32, "learning_rate": 3e-3},
    "steps": 4,
    "save_every": 2,
    "keep_best": 0,
    "group_size": 4,
    "groups_per_step": 2,
    "learning_rate": 1e-3,
    "max_length": 256,
    "sampling": {"max_tokens": 8},
    "evaluation": {"episodes": 8},
    "trainer": {"sample_episodes": 8},
}


@pytest.fixture
def quickly(machine, monkeypatch):
    monkeypatch.setattr(model_check, "_ask", lambda *args, **kwargs: None)


def saved(folder, step=2, weights=None, **state):
    """A checkpoint as a trainer leaves it, less its optimiser."""
    checkpoint = Path(folder, "checkpoints", f"checkpoint-{step}")
    if weights:
        shutil.copytree(weights, checkpoint)
    else:
        checkpoint.mkdir(parents=True)
        is_lora = TrainingFolder(Path(folder)).stored_recipe().tuner == "lora"
        config = {"base_model_name_or_path": "/cache/snapshots/abc", "r": 32} if is_lora else {}
        (checkpoint / f"{'adapter_' * is_lora}config.json").write_text(json.dumps(config))
        (checkpoint / f"{'adapter_' * is_lora}model.safetensors").write_text(f"{folder} {step}")
    write_manifest(checkpoint / CHECKPOINT_MARKER, {"version": 1, "step": step, **state})
    return checkpoint


def parent(source="tetris", folder="parent", **changes):
    with TrainingFolder(Path(folder)).claimed(recipe := load_recipe(source, small=source == "tetris", **changes)):
        saved(folder)
    return recipe


def planned(source=CHECKPOINT, out="new", kind=None, **changes):
    backend = backend_of(source, changes, out and Path(out), kind, Display(aside=True), offline=True)
    backend.check(dry_run=True)
    return backend


def begun(*args, **changes):
    backend = planned(*args, **changes)
    with backend.folder.claimed(backend.recipe, backend.typed):
        take_start(backend, backend.recipe.parent)
    return backend


def test_a_lora_branch_goes_on_with_the_adapter_and_publishes_nothing_in_its_parents_place(quickly):
    places = {"wandb": {"project": "games", "name": "first", "artifact_name": "best"}, "hub": {"repo": "me/first"}}
    first = parent("hanabi", gpus="2+2", swift={"logging_dir": "parent/board"}, **places)
    branch = planned(learning_rate=3e-6, beta=0.1, options={"players": 3})
    server, trainer = branch.plan()  # and no warm start
    start = str(Path("new/start").absolute())
    assert [trainer.flags[name] for name in ("model", "adapters", "ref_adapters")] == [first.model, start, start]
    assert (trainer.flags["learning_rate"], trainer.flags["max_steps"]) == (3e-6, first.steps)
    assert "logging_dir" not in trainer.flags and not trainer.flags["resume_from_checkpoint"]
    assert server.flags["model"] == first.model and not Path("new").exists()
    wandb = branch.recipe.wandb
    assert (wandb.project, wandb.name, wandb.artifact_name, branch.recipe.hub.repo) == ("games", None, None, None)
    Path("parent/wandb.json").write_text('{"id": "abc"}')
    for name, value in {"HF_REPO_ID": "me/First", "WANDB_RUN_ID": "abc"}.items():
        os.environ[name] = value
        with pytest.raises(InputError, match=name):
            planned()
        del os.environ[name]


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"lora_rank": 8}, "lora_rank was 32"),
        ({"tuner": "full"}, "tuner was lora"),
        ({"model": "Qwen/Qwen3-4B"}, "model was Qwen/Qwen3-8B"),
        ({"swift": {"lora_alpha": 4}}, "swift.lora_alpha was"),
        ({"warm_start": {"steps": 5}}, "leave the warm start"),
        ({"out": None}, f"mindgames train {CHECKPOINT} --out NEW"),
        ({"out": "parent"}, "holds another run"),
        ({"source": "parent/checkpoints/checkpoint-3"}, "no such folder; a branch can start from checkpoint-2"),
        ({"source": "elsewhere/checkpoint-2"}, "no such folder"),
        ({"kind": "mint"}, "cannot load a local checkpoint"),
    ],
)
def test_what_no_branch_can_do_is_refused(quickly, changes, said):
    parent("hanabi", gpus="2+2")
    with pytest.raises(InputError, match=said):
        planned(**changes)


def test_only_the_weights_of_the_checkpoint_must_be_whole(quickly):
    parent()
    later = saved("parent", 4)
    (later / "optimizer.pt").write_text("state")
    write_manifest(later / CHECKPOINT_MARKER, {})
    (later / "optimizer.pt").unlink()
    checked = planned(str(later))
    (later / "model.safetensors").write_text("torn")
    with pytest.raises(InputError, match="model.safetensors is not what was saved; .* from checkpoint-2$"):
        planned(str(later))
    shutil.rmtree(later)  # as a parent that is still training may, after the checks
    with pytest.raises(InputError, match="is gone or has changed"):
        take_start(checked, checked.recipe.parent)
    assert not Path("new/start").exists()
    Path(CHECKPOINT, CHECKPOINT_MARKER).unlink()
    with pytest.raises(InputError, match=f"it lacks {CHECKPOINT_MARKER}"):
        planned()


def test_a_branch_resumes_by_either_command_wherever_its_parent_has_gone(quickly):
    parent()
    recipe = begun(steps=7, learning_rate=0.01).recipe
    saved("parent", 4)
    with pytest.raises(InputError, match="holds another run: parent was .checkpoint-2"):
        planned("parent/checkpoints/checkpoint-4", steps=7, learning_rate=0.01)
    Path("parent").rename("moved")
    assert planned(steps=7, learning_rate=0.01).recipe == planned("new", None).recipe == recipe
    assert planned("moved/checkpoints/checkpoint-2", steps=7, learning_rate=0.01).recipe.parent.step == 2
    with pytest.raises(InputError, match="checkpoint-2 is gone"):
        planned("new", "again")


def test_the_card_names_every_ancestor_and_reports_group_branches_by_their_parents_settings(quickly):
    for seed, name in enumerate(("parent", "other")):
        parent(folder=name, seed=seed)
        begun(f"{name}/checkpoints/checkpoint-2", f"{name}-on")
    assert len(find_settings({name: Path(name) for name in ("parent", "other", "parent-on", "other-on")})) == 2
    grandchild = begun(str(saved("parent-on", 3)))
    assert "a branch of `parent-on` at step 3, itself a branch of `parent` at step 2" in model_card(Path("new"))
    assert json.loads(grandchild.plan()[-1].variables["MINDGAMES_ANCESTORS"]) == [[0, 64, 11520], [0, 96, 11520]]


def test_a_branch_is_measured_on_its_parents_deals_and_never_on_what_an_ancestor_trained_on(quickly):
    rows = ({"env_config": {"name": "tetris", "seed": seed}} for seed in range(5))
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    first = parent(dataset="rows.jsonl")
    assert planned(seed=3).measured_deals == first.held_out_deals()
    assert min(deal.seed for deal in planned(game="tetris").measured_deals) == 5
    Path("rows.jsonl").write_text('{"env_config": {"name": "tetris", "seed": 9}}')
    with pytest.raises(InputError, match="cannot tell what that run trained on"):
        planned()


def test_an_environments_rows_that_the_parent_trained_on_are_not_held_out(quickly):
    Path("rows.jsonl").write_text("\n".join(json.dumps({"task": n}) for n in range(200)))
    first = parent("openenv:http://never-asked.invalid", gpus="1+1", dataset="rows.jsonl", evaluation={"episodes": 0})
    assert len(first.rows_of(Part.TRAINING)) == 200
    with pytest.raises(InputError, match="held out no row"):
        load_recipe(CHECKPOINT, evaluation={"episodes": 10}).held_out_deals()


@pytest.mark.parametrize("name", [CHECKPOINT, "parent/model"])
def test_no_other_way_in_repeats_a_runs_deals_without_a_word(quickly, capsys, name):
    parent()
    shutil.copytree(CHECKPOINT, "parent/model")
    Path("parent/model", CHECKPOINT_MARKER).rename(Path("parent/model", MODEL_MARKER))
    pointer = r"`mindgames train \S*checkpoint-[2N] --out NEW`"
    for changes in ({"model": name}, {"swift": {"adapters": name}}, {"swift": {"resume_from_checkpoint": name}}):
        with pytest.raises(InputError, match=pointer):
            planned("tetris", **changes)
    with pytest.raises(InputError, match=pointer):
        planned("parent/model")
    planned("tetris", model=name, seed=1)
    assert "is from another run" in capsys.readouterr().err


def test_a_float32_checkpoint_that_is_loaded_in_16_bits_keeps_its_small_update(quickly):
    import torch
    from safetensors.torch import load_file, save_file

    for folder, dtype in (("short", "bfloat16"), ("weights", "float32")):
        Path(folder).mkdir()
        Path(folder, "config.json").write_text(json.dumps({"dtype": dtype}))
    save_file({"w": torch.full((100_000,), 1.001)}, "weights/model.safetensors")
    parent(model="short", gpus="cpu")
    checkpoint = str(saved("parent", 4, "weights"))
    exact, short = (
        load_file(begun(checkpoint, gpus, gpus=gpus).start / "model.safetensors")["w"] for gpus in ("cpu", "1")
    )
    assert (exact == 1.001).all() and short.dtype == torch.bfloat16
    assert short.float().mean().item() == pytest.approx(1.001, abs=1e-4)


def seeds_played(folder):
    return {episode.seed for episode in read_episodes(folder / "rollouts")}


def assert_began_with(folder, weights):
    from safetensors.torch import load_file

    first, stored = load_file(folder / "first.safetensors"), load_file(weights)
    assert all(first[name].equal(stored[name]) for name in stored)


@pytest.mark.slow
@pytest.mark.timeout(PATIENCE)
def test_a_branch_trains_from_the_checkpoints_weights_and_level_on_new_deals(player, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("tiny.yaml").write_text(json.dumps(TINY))
    with TrainingFolder(Path("parent")).claimed(load_recipe("tiny.yaml", trainer={"curriculum": LEVELS})):
        checkpoint = saved("parent", 2, player, curriculum={"level": 1})
    monkeypatch.setattr(model_check, "_ask", lambda *args, **kwargs: None)
    recipe = load_recipe(checkpoint, steps=2, evaluation={"episodes": 0}, swift=FIRST_WEIGHTS)
    pipeline.train(recipe, new := Path("new"), show=False)
    assert_began_with(new, checkpoint / "model.safetensors")
    parents = {training_seed(0, step, group) for step in range(100) for group in range(2)}
    assert len(seeds_played(new) - parents) == 4
    assert [(line["step"], line["level"]) for line in metrics(new)] == [(1, 1), (2, 1)]


@pytest.mark.slow
@pytest.mark.matrix
@pytest.mark.timeout(PATIENCE)
@pytest.mark.parametrize("tuner", ["full", "lora"])
def test_a_branch_of_a_real_run_outlives_it_and_has_a_branch_of_its_own(tmp_path, tuner):
    (tmp_path / "tiny.yaml").write_text(json.dumps(TINY | {"tuner": tuner, "swift": FIRST_WEIGHTS}))
    first, new, third = (tmp_path / name for name in ("parent", "new", "third"))
    weights = "adapter_model.safetensors" if tuner == "lora" else "model.safetensors"

    def train(line):
        return run([*MINDGAMES, "train", *shlex.split(line)], tmp_path)

    def played(evaluation):
        return {each.seed: [turn.reply.text for turn in each.turns] for each in read_episodes(evaluation)}

    train("tiny.yaml --out parent --steps 2")
    branch = f"{CHECKPOINT} --out new --with beta=0.01 --with learning_rate=0.002"
    assert "Warm start" not in train(branch)
    assert_began_with(new, tmp_path / CHECKPOINT / weights)
    assert played(new / "eval/before") == played(first / "eval/after")
    assert [line["learning_rate"] for line in metrics(new)] == [0.002] * 2
    kl = [
        line["kl"]
        for line in json.loads((new / "checkpoints/checkpoint-2/trainer_state.json").read_text())["log_history"]
    ]
    assert kl[0] == pytest.approx(0, abs=1e-7) and kl[1] > 1e-6  # the reference is the checkpoint

    seeds = seeds_played(first)
    shutil.rmtree(first)
    assert "resuming from step 2" in train(f"{branch} --steps 3")
    assert "a branch of `parent` at step 2" in (new / "model/README.md").read_text()
    train("new/checkpoints/checkpoint-2 --out third --steps 1 --with evaluation.episodes=0")
    assert_began_with(third, new / "checkpoints/checkpoint-2" / weights)
    assert len(seeds | seeds_played(new) | seeds_played(third)) == 4 + 6 + 2


@pytest.mark.slow
@pytest.mark.matrix
@pytest.mark.timeout(PATIENCE)
def test_a_run_under_zero_beside_a_server_has_a_branch_there_and_a_sweep_of_branches_elsewhere(tmp_path):
    from safetensors.torch import load_file

    recipe = TINY | {"deepspeed": "zero2", "evaluation": {"episodes": 0}, "swift": FIRST_WEIGHTS}
    (tmp_path / "tiny.yaml").write_text(json.dumps(recipe))
    for line in (
        "train tiny.yaml --out parent --steps 2 --gpus cpu:1+2",
        f"train {CHECKPOINT} --out new",
        f"sweep {CHECKPOINT} --out rates --gpus cpu --with deepspeed=null --vary learning_rate=1e-4,2e-4 --seeds 0",
    ):
        run([*MINDGAMES, *line.split()], tmp_path)
    new, swept = tmp_path / "new", sorted(each.parent for each in tmp_path.glob("rates/*/metrics.jsonl"))
    stored = load_file(tmp_path / CHECKPOINT / "model.safetensors")
    for branch in (new, *swept):
        first = load_file(branch / "first.safetensors")
        assert all(first[name].float().equal(stored[name].float()) for name in stored)
        assert len(seeds_played(branch) - seeds_played(tmp_path / "parent")) == 4
        assert max(line["logprob_gap"] for line in metrics(branch)) < 0.05
    assert list(new.glob("checkpoints/checkpoint-2/global_step*"))
    assert [metrics(each)[0]["learning_rate"] for each in swept] == [1e-4, 2e-4]
    assert seeds_played(swept[0]) == seeds_played(swept[1])


def test_a_sweep_of_branches_is_planned_once_its_checkpoint_has_gone(quickly):
    parent()
    known = begun(out="sweep/seed0").recipe.parent
    shutil.rmtree(CHECKPOINT)
    for out in ("sweep", "sweep/seed1"):
        assert backend_of(CHECKPOINT, {}, Path(out), None, Display(aside=True), offline=True).recipe.parent == known


def test_a_file_of_rows_is_the_parents_however_its_path_is_spelt(quickly, capsys):
    for name, seeds in {"rows.jsonl": range(8), "more.jsonl": range(8, 12)}.items():
        rows = [{"env_config": {"name": "tetris", "seed": 10_000_000 + seed}} for seed in seeds]
        Path(name).write_text("\n".join(map(json.dumps, rows)))
    first = parent(dataset="rows.jsonl")
    (ancestor,) = planned(dataset=str(Path("rows.jsonl").absolute())).recipe.earlier_groups()
    assert ancestor.trained == 2 * first.groups_per_step and "new pass" not in capsys.readouterr().err
    planned(further_datasets=["more.jsonl"])
    assert "new pass" in " ".join(capsys.readouterr().err.split())


def test_a_report_knows_that_a_run_from_before_thinning_read_every_turn(quickly):
    for name, added in {"old": 0.05, "thinned": 0.05, "whole": 0}.items():
        parent(folder=name, trainer={"added_variance": added})
    Path("old/recipe.yaml").write_text(Path("old/recipe.yaml").read_text().replace("  added_variance: 0.05\n", ""))
    found = find_settings({name: Path(name) for name in ("old", "thinned", "whole")})
    assert [[run.name for run in each.runs] for each in found] == [["old", "whole"], ["thinned"]]
