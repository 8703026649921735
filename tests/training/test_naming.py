"""A training folder on a command line, and the ways to the recipe's keys."""

import json
import os
import re
import shlex
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
from typer.testing import CliRunner

from mindgames import InputError, make, read_episodes
from mindgames.cli import build_app
from mindgames.cli._trained import as_trained
from mindgames.evaluation.fingerprints import fingerprints
from mindgames.policies.folders import model_in
from mindgames.runs.folder import TrainingFolder
from mindgames.training.lookup import measured_options, named_folder, recipe_behind
from mindgames.training.recipe import load_recipe
from tests.evaluation.played import played, save


def mindgames(line):
    return CliRunner().invoke(build_app(), shlex.split(line), catch_exceptions=False)


def begun(path, recipe, *steps):
    with (folder := TrainingFolder(Path(path))).claimed(recipe):
        for checkpoint in (folder.checkpoints / f"checkpoint-{step}" for step in steps):
            checkpoint.mkdir(parents=True)
            for name in ("config.json", "mindgames_state.json"):
                (checkpoint / name).write_text("{}")
    return folder


def test_a_second_seed_has_a_folder_of_its_own(machine):
    def folders(source):
        commands = (mindgames(f"train {source} --seed {seed} --dry-run").stdout for seed in range(3))
        return [re.search(r"--output_dir \S*/output/(.*?)/", command)[1] for command in commands]

    assert folders("small-tetris") == ["tetris-small", "tetris-small-seed1", "tetris-small-seed2"]
    Path("mine.yaml").write_text("game: tetris\nmodel: small\nseed: 2")
    assert folders("mine.yaml") == ["mine-seed0", "mine-seed1", "mine"]


def test_a_folder_goes_on_with_its_own_recipe_or_lends_it(machine):
    folder = begun("my run", load_recipe("small-hanabi", seed=5, learning_rate=0.002), 50)
    command = mindgames("train 'my run/' --steps 60 --dry-run").stdout
    for flag in ("--max_steps 60", "--seed 5", "--learning_rate 0.002", f"checkpoint '{folder.last_checkpoint()}'"):
        assert flag in command
    with pytest.raises(InputError, match="seed was 5 and is now 6"):
        mindgames("train 'my run' --seed 6 --dry-run")
    command = mindgames("train 'my run' --seed 6 --out other --dry-run").stdout
    assert "--learning_rate 0.002" in command and "resume_from" not in command


def test_only_a_training_folder_is_taken_for_one(machine):
    for name in ("tetris", "small-tetris", "small-tetris-large"):
        begun(name, load_recipe("small-hanabi"))
    assert not any(map(named_folder, ["tetris", "Small-Tetris", "small-tetris-large", "a/b.yaml", "a/b.py:C"]))
    assert named_folder("./tetris").path == Path("tetris").absolute()
    for name, cause in {"bin": "holds no recipe.yaml", "output/gone": "no such folder"}.items():
        with pytest.raises(InputError, match=cause):
            named_folder(name)


def test_a_folders_model_is_its_result_or_else_its_last_whole_checkpoint(machine):
    folder = begun("run", load_recipe("small-tetris"), 9, 10, 11)
    (folder.checkpoints / "checkpoint-11/mindgames_state.json").unlink()
    assert model_in("run") == "run/checkpoints/checkpoint-10"
    unfinished = fingerprints([], ["run"])
    folder.model.mkdir()
    (folder.model / "config.json").write_text('{"trained": true}')
    assert [model_in(name) for name in ("run", "run/model", "Qwen/Qwen3-8B")] == ["run/model"] * 2 + ["Qwen/Qwen3-8B"]
    assert fingerprints([], ["run"]).keys() == unfinished.keys() and fingerprints([], ["run"]) != unfinished


def test_an_evaluation_is_offered_the_runs_game_as_it_was_measured(machine):
    recipe = load_recipe("tetris", system_prompt="Win.", evaluation={"sampling": {"temperature": 0}})
    begun("run", recipe, 1)
    for model in ("run", "run/model", "run/checkpoints/checkpoint-1"):
        options = measured_options(recipe_behind(model), "tetris")
        assert make("tetris", **options).options == recipe.held_out_deals()[0].make().options and "dim_board" in options
    given, _ = as_trained({"policy": ["hf:run"], "options": {}, "max_tokens": 9})
    assert (given["temperature"], given["max_tokens"], given["thinking"]) == (0, 9, False)
    taken = mindgames("eval --policy hf:run --set box_type=1 --out out --dry-run")
    assert "episodes of tetris" in taken.stdout and "--set box_type=1" in taken.stderr
    assert not mindgames("eval hanabi --policy hf:run --out out --dry-run").stderr


@pytest.mark.parametrize(
    "changes", [{"seats": "bot:expert,model", "rotate_seats": True}, {"mix": [{"game": "tetris"}, {"game": "hanabi"}]}]
)
def test_an_evaluation_gets_the_runs_own_tables_and_mix(machine, monkeypatch, changes):
    jobs, recipe = [], load_recipe("hanabi", small=True, **changes)
    begun("run", recipe, 1)
    monkeypatch.setattr("mindgames.cli._jobs.play_and_print", lambda play, *_, **__: jobs.extend(play.args))
    mindgames("eval --policy hf:run --episodes 6 --out out")
    assert list(jobs[0].deals()) == recipe.held_out_deals(6) and len({deal.kind for deal in jobs[0].deals()}) == 2


def test_two_training_folders_pair_though_one_shows_the_game_otherwise(machine):
    for name, shown in {"a": {}, "b": {"style": "terse", "deduction": "counting", "system_prompt": "Win."}}.items():
        begun(name, load_recipe("small-hanabi"))
        save(Path(name, "eval/after"), [played("hanabi", seed, variant="mini", **shown) for seed in range(3)])
    found = json.loads(mindgames("compare a b --json").stdout)
    assert (found["deals"], found["a"]["score"]["mean"]) == (3, sum(e.score for e in read_episodes("a/eval/after")) / 3)
    begun("c", load_recipe("small-hanabi"))
    with pytest.raises(InputError, match="c holds no eval/after"):
        mindgames("compare a c")


def test_the_help_leads_to_every_key_with_its_value_and_meaning(machine):
    assert "mindgames train --keys" in " ".join(mindgames("train --help").stdout.split())
    lines = mindgames("train small-tetris --steps 9 --keys").stdout.splitlines()
    assert {"steps=9", "trainer.credit=turn", "sampling.max_tokens=12", "keep_best=1"} < set(lines[::2])
    assert [key for key, meaning in zip(lines[::2], lines[1::2], strict=True) if meaning.strip() == "None"] == []
    again = " ".join(shlex.quote(f"--with={line}") for line in lines[::2])
    assert mindgames(f"train small-tetris --keys {again}").stdout.splitlines() == lines


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("train --learning_rate 1e-4", "--with learning_rate=VALUE"),
        ("train tetris --Max-Tokens=9", "--with sampling.max_tokens=VALUE."),
        ("sweep --num_generations 4", "--with group_size=VALUE"),
        ("train --epsilon_high 0.3", "-- --epsilon_high VALUE"),
        ("train --stepz 3", "--steps"),
    ],
)
def test_a_key_that_is_typed_as_an_option_is_shown_its_place(line, advice):
    result = mindgames(line)
    assert result.exit_code == 2 and advice in result.stderr


def test_the_version_is_printed():
    assert mindgames("--version").stdout == f"mindgames {version('mindgames')}\n"


@pytest.mark.parametrize(("typed", "offered"), [("sw", "sweep"), ("train tet", "tetris"), ("sweep --va", "--vary")])
def test_bash_completes(typed, offered):
    words = ["mindgames", *typed.split()]
    script = f"""eval "$(mindgames --show-completion)"; COMP_WORDS=({" ".join(words)}); COMP_CWORD={len(words) - 1}
        _mindgames_completion mindgames; echo "${{COMPREPLY[@]}}" """
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(["bash", "-c", script], env=os.environ | {"PATH": path}, capture_output=True, text=True)
    assert done.stdout.split() == [offered], done.stderr


def test_a_misspelt_class_is_called_missing():
    example = Path(__file__).parents[2] / "examples/kuhn_poker.py"
    with pytest.raises(InputError, match="has no class 'KunPoker'; it defines KuhnPoker$"):
        make(f"{example}:KunPoker")
