"""A run on an environment's own rows. Nothing here contacts the server, and none is there."""

import json

import pytest

from mindgames import InputError
from mindgames.cli._trained import as_trained
from mindgames.evaluation.job import Job
from mindgames.runs.folder import TrainingFolder
from mindgames.training.lookup import default_folder
from mindgames.training.pipeline import dry_run
from mindgames.training.recipe import load_recipe

GAME = "openenv:http://127.0.0.1:9"
QUESTIONS = [{"task": number} for number in range(60)]


def written(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def recipe_of(tmp_path, rows, game=GAME, **changes):
    return load_recipe(game, dataset=written(tmp_path / "rows.jsonl", rows), gpus="1+1", **changes)


def tasks(deals):
    return [deal.options["config"]["task"] for deal in deals]


@pytest.mark.parametrize(
    "rows",
    [QUESTIONS, QUESTIONS * 4, [row | {"seed": row["task"]} for row in QUESTIONS], QUESTIONS[:3], QUESTIONS[:5] * 4],
    ids=["once", "repeated", "with seeds", "few", "few repeated"],
)
def test_no_question_is_in_two_parts(tmp_path, rows):
    recipe = recipe_of(tmp_path, rows)
    trained, reported, chosen_by = map(tasks, (recipe.deals(), recipe.held_out_deals(), recipe.validation_deals()))
    assert trained and reported and chosen_by
    assert sorted([*set(trained), *reported, *chosen_by]) == sorted({row["task"] for row in rows})


def test_the_same_rows_are_held_out_wherever_the_server_is(tmp_path):
    here, there = (recipe_of(tmp_path, QUESTIONS, game) for game in (GAME, "openenv:localhost:7"))
    assert tasks(here.held_out_deals()) == tasks(there.held_out_deals())


def test_rows_that_are_settings_are_all_trained_on_and_measured_on_other_seeds(tmp_path):
    recipe = recipe_of(tmp_path, [{"task": seed % 2, "seed": seed} for seed in range(40)])
    assert [deal.seed for deal in recipe.deals()] == list(range(40))
    assert [deal.seed for deal in recipe.held_out_deals(50)] == list(range(40, 90))
    assert set(tasks(recipe.held_out_deals())) == {0, 1}


def test_a_test_file_takes_only_its_own_rows_from_training(tmp_path):
    test = written(tmp_path / "test.jsonl", [{"task": 5}, {"task": 100}])
    recipe = recipe_of(tmp_path, QUESTIONS, evaluation={"dataset": test}, keep_best=0)
    assert tasks(recipe.deals()) == [number for number in range(60) if number != 5]
    assert tasks(recipe.held_out_deals()) == [5, 100]


def test_a_run_that_trained_on_every_row_cannot_be_measured_on_them_later(tmp_path, monkeypatch):
    recipe, folder = recipe_of(tmp_path, QUESTIONS, evaluation={"episodes": 0}), TrainingFolder(tmp_path / "run")
    assert len(recipe.deals()) == 60
    with folder.claimed(recipe):
        monkeypatch.setattr(folder, "finished_steps", lambda: 1)
    folder.check(recipe.replace(options={"timeout": 5, "replays": 9, "errors": "invalid"}))
    with pytest.raises(InputError, match="may have trained on those"):
        folder.check(recipe.replace(evaluation={"episodes": 10}))


def test_the_trainer_reads_the_runs_own_rows_and_a_dry_run_needs_no_server(tmp_path):
    recipe = recipe_of(tmp_path, QUESTIONS)
    assert dry_run(recipe, tmp_path / "run")[-1].flags["dataset"] == tmp_path / "run" / "dataset.jsonl"
    assert default_folder(GAME, recipe, None).name == "openenv-127.0.0.1-9-qwen3-8b"


def test_an_evaluation_asks_no_question_twice_but_deals_a_setting_again(tmp_path):
    def count(rows):
        dataset = written(tmp_path / "rows.jsonl", rows)
        return len(list(Job(game=GAME, dataset=dataset, episodes=50, policy=["bot:random"], out=tmp_path).deals()))

    assert (count(QUESTIONS[:5]), count(QUESTIONS[:1])) == (5, 50)


def test_a_row_cannot_choose_the_key_that_is_sent(tmp_path):
    dataset = written(tmp_path / "rows.jsonl", [{"env_config": {"name": GAME, "api_key_env": "HF_TOKEN"}}])
    with pytest.raises(InputError, match="line 1: a row may not set api_key_env"):
        load_recipe(dataset=dataset, gpus="1+1")


def evaluated(tmp_path, recipe, **given):
    with TrainingFolder(tmp_path / "run").claimed(recipe):
        (tmp_path / "run" / "model").mkdir(exist_ok=True)
    return lambda: as_trained({"policy": [f"hf:{tmp_path}/run/model"], "options": {}, **given}, seats_others=True)[0]


@pytest.mark.parametrize("given", [{}, {"game": GAME}], ids=["by its folder", "by its game"])
def test_a_trained_model_is_asked_the_rows_that_its_run_held_out_and_no_others(tmp_path, given):
    asked = evaluated(tmp_path, recipe := recipe_of(tmp_path, QUESTIONS), **given)
    assert tasks(asked()["held_out"]) == tasks(recipe.held_out_deals())
    written(tmp_path / "rows.jsonl", [*QUESTIONS, {"task": 60}])
    with pytest.raises(InputError, match="has changed since the run"):
        asked()


def test_a_run_that_held_nothing_out_has_no_rows_to_report(tmp_path):
    with pytest.raises(InputError, match="held out no row"):
        evaluated(tmp_path, recipe_of(tmp_path, QUESTIONS, evaluation={"episodes": 0}))()
