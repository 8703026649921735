"""`mindgames sweep`: its grid, its share-out of GPUs, and a real one at a tiny size."""

import csv
import json
import os
import shlex
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from mindgames import InputError, read_episodes
from mindgames.cli import build_app
from mindgames.core import training_seed
from mindgames.training.display import Display
from mindgames.training.ms_swift.backend import SwiftBackend
from mindgames.training.pipeline import prepare
from mindgames.training.recipe import Sources, load_recipe
from mindgames.training.sweep.grid import cells, published_apart, split_values
from mindgames.training.sweep.running import Sweep, SweepRun, slots_for
from mindgames.training.sweep.warm_starts import warm_start_of
from tests.training.running import MINDGAMES, PATIENCE, Running, metrics, run

RECIPE = """
game: tetris
options: {dim_board: [4, 4], box_type: 2, max_steps: 10, style: terse}
model: small
tuner: full
warm_start: {episodes: 60, steps: 60, batch_size: 32, learning_rate: 3e-3}
steps: 3
group_size: 4
groups_per_step: 2
learning_rate: 1e-3
sampling: {max_tokens: 8}
evaluation: {episodes: 12}
"""


def planned(line):
    result = CliRunner().invoke(
        build_app(), ["sweep", "--dry-run", "--out=out", *shlex.split(line)], catch_exceptions=False
    )
    return [shlex.split(command) for command in result.stdout.splitlines()], result.stderr


def run_of(name, recipe="tetris", argv=(), **changes):
    backend = prepare(
        SwiftBackend, Sources.of(recipe, changes, small=False), Path("out", name), Display(), offline=True
    )
    return SweepRun(name, backend, argv)


def test_values_part_at_commas_outside_lists_and_quotes():
    assert split_values(' [4,4], 5x5,"a, \\"b\\"",{"k": [1, 2]},') == ["[4,4]", "5x5", '"a, \\"b\\""', '{"k": [1, 2]}']


def test_each_run_gets_its_setting_its_seed_and_the_other_options(machine):
    commands, _ = planned("small-tetris --vary Credit=episode,turn --vary box-type=1,2 --seeds '3, 4' --steps 7")
    assert len({command[3] for command in commands}) == 8 and not Path("out").exists()
    found = []
    for command in commands:
        lines = CliRunner().invoke(build_app(), [*command[1:], "--keys"]).stdout.splitlines()
        keys = dict(line.split("=", 1) for line in lines[::2])
        found.append((keys["seed"], keys["trainer.credit"], json.loads(keys["options"])["box_type"], keys["steps"]))
    assert found == [(seed, credit, box, "7") for seed in "34" for credit in ("episode", "turn") for box in (1, 2)]


def test_with_no_seeds_the_recipes_own_is_taken(machine):
    Path("mine.yaml").write_text("game: tetris\nmodel: small\nseed: 7")
    assert [planned(line)[0][0][3] for line in ("mine.yaml", "mine.yaml -- --seed 3")] == [
        "--out=out/seed7",
        "--out=out/seed3",
    ]


def test_a_name_depends_on_its_own_setting_alone_and_is_safe():
    few = cells({}, {"beta": [0.1], "model": ["a/b"]}, [1])
    more = cells({}, {"model": ["a:b", "a/b", "../..", "é" * 300, "é" * 301], "beta": [0, 0.1]}, [0, 1])
    names = {cell.name for cell in more}
    assert few[0].name in names and len(names) == 20
    assert all(name.isascii() and len(name) < 80 and not ({"/", ":"} & set(name) or ".." in name) for name in names)
    assert [cell.name for cell in cells({}, {}, [0, 5])] == ["seed0", "seed5"]


def test_runs_do_not_overwrite_each_other_on_the_hub():
    (cell,) = cells({}, {"beta": [0.1]}, [2])
    changes = published_apart(cell, load_recipe("tetris", hub={"repo": "me/tetris"}, wandb={"name": "try"}))
    assert (changes["hub"], changes["wandb"]) == ({"repo": "me/tetris-beta-0.1-seed2"}, {"name": "try-beta-0.1-seed2"})


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--vary lerning_rate=1,2", "did you mean 'learning_rate'"),
        ("--vary box_typ=1,2", "did you mean 'box_type'"),
        ("--vary learning_rate=1e-4,fast", "learning_rate=fast"),
        ("--vary learning_rate=1e-4,0.0001", "given twice"),
        ("--vary beta=0 --vary beta=1", "given twice"),
        ("--vary beta=", "list its values"),
        ("--vary episodes=1,2", "warm_start.episodes or evaluation.episodes"),
        ("--vary seed=1,2", "--seeds"),
        ("--vary steps=1,2 --steps 3", "both varied and set"),
        ("--vary beta=0,1 -- --beta 2", "both varied and set"),
        ("--vary swift.scale_rewards=none,group -- --scale_rewards batch", "both varied and set"),
        ("--vary groups_per_step=2,4 -- --generation_batch_size 64", "would train alike"),
        ("--seeds 0,1 --with swift.seed=3", "leave one of them out"),
        ("--seeds 0,1 --with seed=3", "leave one of them out"),
        ("--seeds 0-2", "list whole numbers"),
        (f"--vary steps={','.join(map(str, range(1, 502)))} --seeds 0,1", "the limit is 1,000"),
    ],
    ids=lambda text: text[:40],
)
def test_a_mistake_is_refused_before_any_run(machine, line, cause):
    with pytest.raises(InputError, match=cause):
        planned(f"small-tetris {line}")


def test_a_setting_that_will_fail_is_named_at_the_start(machine):
    commands, remarks = planned("small-hanabi --vary players=2,9")
    assert len(commands) == 2 and "options.players-9-seed0 will fail" in remarks and "players-2" not in remarks


def test_runs_at_once_get_gpus_of_their_own(machine, monkeypatch):
    machine(8)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,2,3,5,7")
    assert [slot["CUDA_VISIBLE_DEVICES"] for slot in slots_for([run_of("a", gpus="1+1")], 2)] == ["1,2", "3,5"]
    assert (slots_for([run_of("a", gpus="2+2")], 1), slots_for([run_of("a", "small-tetris")], 9)) == ([{}], [{}] * 9)
    for gpus, parallel, needed in (("2+2", 2, 8), ("auto", 6, 6)):
        with pytest.raises(InputError, match=f"needs {needed} GPUs, and 5 are visible"):
            slots_for([run_of("a", gpus=gpus)], parallel)
    with pytest.raises(InputError, match="a server each"):
        slots_for([run_of("a", gpus="1+1", server={"port": 8000})], 2)


@pytest.mark.parametrize(
    ("changes", "small", "large"),
    [
        ({"learning_rate": 0.1, "steps": 3, "trainer": {"credit": "episode"}, "swift": {"epsilon": 1}}, True, True),
        ({"sampling": {"temperature": 0.5}, "evaluation": {"episodes": 5}}, True, True),
        ({"lora_rank": 64}, True, False),
        ({"seed": 1}, False, False),
        ({"options": {"history": 3}}, False, False),
        ({"system_prompt": "Win."}, False, False),
        ({"warm_start": {"learning_rate": 0.5}}, False, False),
        ({"swift": {"torch_dtype": "float16"}}, False, False),
        (
            {"trainer": {"curriculum": {"game": "hanabi", "levels": [{}, {"players": 3}], "promote_at": 1}}},
            False,
            False,
        ),
    ],
)
def test_a_warm_start_is_shared_only_if_it_would_be_the_same(machine, changes, small, large):
    for recipe, gpus, shared in (("small-hanabi", "cpu", small), ("hanabi", "4+4", large)):
        usual, changed = (warm_start_of(run_of("a", recipe, gpus=gpus, **each).backend) for each in ({}, changes))
        assert usual and (usual == changed) == shared


def test_at_once_a_run_waits_for_its_warm_start_and_another_takes_the_free_gpus(machine):
    script = """
import os, pathlib, sys, time
folder = pathlib.Path("out", sys.argv[1], "warm_start")
print("took" if folder.exists() else "made", os.environ["CUDA_VISIBLE_DEVICES"], end="")
while sys.argv[1] == "a0" and not pathlib.Path("out/a1/warm_start").exists():
    time.sleep(0.05)
folder.mkdir(exist_ok=True)
sys.exit(sys.argv[1] == "a1")
"""
    runs = [
        run_of(name, "small-tetris", [sys.executable, "-c", script, name], seed=int(name[1]), beta=name[0] == "b")
        for name in ("a0", "b0", "a1", "b1")
    ]
    for each in runs:
        with each.backend.folder.claimed(each.backend.recipe):
            pass
    said, slots = [], [{"CUDA_VISIBLE_DEVICES": gpu} for gpu in "47"]
    assert [each.name for each in Sweep(runs, slots, Path("out"), said.append).run()] == ["a1"]
    assert {"[a0] made 4", "[a1] made 7", "[a1] FAILED"} < set(said)
    assert sorted(line[:9] for line in said if " took " in line) == ["[b0] took", "[b1] took"]


SWEEP = [*MINDGAMES, "sweep", "tiny.yaml", "--vary", "credit=episode,turn", "--seeds", "0,1", "--out", "out"]
NAMES = [f"trainer.credit-{credit}-seed{seed}" for seed in (0, 1) for credit in ("episode", "turn")]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """The working folder of a sweep that was stopped in its second run."""
    home = tmp_path_factory.mktemp("sweep")
    (home / "tiny.yaml").write_text(RECIPE)
    with Running(SWEEP, home) as running:
        running.until(
            lambda: "Took the warm start" in running.output and (home / "out" / NAMES[1] / "eval/before").exists()
        )
        running.process.terminate()
        assert "The same command resumes" in running.finish(130) and not running.survivors(10)
    return home


@pytest.mark.slow
@pytest.mark.timeout(PATIENCE)
@pytest.mark.matrix
def test_a_stopped_sweep_resumes_shares_a_warm_start_and_goes_past_a_failure(home):
    first, second, third, fourth = (home / "out" / name for name in NAMES)
    trained = (first / "logs/trainer.log").read_bytes()
    for each in (third, fourth):
        each.write_text("in the way")
    output = run(SWEEP, home, 1)
    for each in (third, fourth):
        assert f"{each.name}.log" in output
        each.unlink()
    assert "2 of 4 runs finished" in output and "is a file" in output
    assert "GRPO left" in output and (first / "logs/trainer.log").read_bytes() == trained
    assert (first / "warm_start/model.safetensors").samefile(second / "warm_start/model.safetensors")
    assert metrics(first)[0]["score"] == metrics(second)[0]["score"]
    assert metrics(first)[0]["grad_norm"] != metrics(second)[0]["grad_norm"]


@pytest.mark.slow
@pytest.mark.matrix
@pytest.mark.timeout(PATIENCE)
def test_from_a_sweep_of_two_seeds_to_a_table(home):
    first, second, third, fourth = (home / "out" / name for name in NAMES)
    third.write_text("in the way")
    assert "3 of 4 runs finished" in run(SWEEP, home, 1)
    third.unlink()
    assert "4 of 4 runs finished" in run(SWEEP, home)

    weights = [os.stat(each / "warm_start/model.safetensors").st_ino for each in (first, second, third, fourth)]
    assert weights[0] == weights[1] != weights[2] == weights[3]
    assert metrics(third)[0]["score"] == metrics(fourth)[0]["score"]
    assert next(read_episodes(fourth / "rollouts")).seed == training_seed(1, 0, 0)

    run([*MINDGAMES, "report", "out"], home)
    rows = list(csv.DictReader((home / "out/report/settings.csv").read_text().splitlines()))
    assert [(row["Setting"], row["Seeds"]) for row in rows[:2]] == [
        ("trainer.credit=episode", "2"),
        ("trainer.credit=turn", "2"),
    ]
    paired = json.loads(run([*MINDGAMES, "compare", first, second, "--json"], home))
    after = json.loads((second / "eval/after/summary.json").read_text())
    assert (paired["deals"], paired["b"]["score"]) == (12, after["score"])

    # The folder alone names the run, for more steps and for an evaluation.
    output = run([*MINDGAMES, "train", second, "--steps", "4"], home)
    assert "resuming from step 3" in output and "Best checkpoint" in output and len(metrics(second)) == 4
    output = run([*MINDGAMES, "eval", f"--policy=hf:{second}", "--episodes=12", "--out=again"], home)
    assert "--set style=terse" in output
    paired = json.loads(run([*MINDGAMES, "compare", second, "again", "--json"], home))
    assert (paired["deals"], paired["score"]["mean"]) == (12, 0)
