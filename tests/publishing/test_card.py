"""A card's command asks for what the run was measured on."""

import asyncio
import shlex
from pathlib import Path

import pytest
from typer.testing import CliRunner

from mindgames.cli import build_app
from mindgames.core import make_policy, read_episodes
from mindgames.evaluation.run import evaluate
from mindgames.publishing.card import model_card, public_recipe, recipe_text
from mindgames.runs.folder import TrainingFolder
from mindgames.runs.recipe import Recipe
from tests.evaluation.endpoint import Endpoint, completion
from tests.training.finished_run import append, finished_run
from tests.training.running import MINDGAMES, card_command

SHORT = {"max_steps": 2}
SAMPLING = {"temperature": 0.7, "top_k": 5, "max_tokens": 9, "stop": ["--end"]}


@pytest.mark.parametrize(
    "played",
    [
        {"game": "tetris", "options": SHORT},
        {"game": "tetris", "options": SHORT, "system_prompt": ' Say "$(yes)"\n```\n12 '},
        {"game": "arithmetic", "system_prompt": "12", "evaluation": {"options": {"difficulty": 3}}},
        {"game": "hanabi", "options": SHORT, "seats": ["bot:expert", "model"]},
        {
            "mix": [{"game": "tetris", "options": SHORT, "weight": 2}, {"game": "addition"}],
            "system_prompt": "Be brief.",
        },
    ],
    ids=range(5),
)
def test_the_command_sends_the_requests_of_the_last_evaluation(machine, played):
    played = played | {"evaluation": played.get("evaluation", {}) | {"episodes": 5, "sampling": {"temperature": 0.3}}}
    recipe, folder = Recipe(**played, sampling=SAMPLING), TrainingFolder(Path("run"))
    sampling = recipe.evaluation_sampling

    async def measure():
        policy = make_policy(f"openai:{folder.model}", sampling, base_url=endpoint.url, seed_turns=True)
        settings = {"sampling": sampling.model_dump(mode="json")}
        await evaluate(recipe.held_out_deals(), [policy], folder.after, workers=1, settings=settings)
        await policy.close()

    with Endpoint(lambda request: completion("pass")) as endpoint, folder.claimed(recipe):
        asyncio.run(measure())
        first, endpoint.bodies = endpoint.bodies, []
        words = card_command(model_card(folder.path))[len(MINDGAMES) :]
        words.remove("--serve")
        result = CliRunner().invoke(build_app(), [*words, "--base-url", endpoint.url, "--workers=1"])
    assert result.exit_code == 0, (shlex.join(words), result.exception)
    assert endpoint.bodies == [body | {"repetition_penalty": 1, "min_p": 0} for body in first]
    assert len({body["seed"] for body in first}) == len(first) >= len(list(read_episodes("runs/check"))) == 5


def test_a_card_says_where_its_scores_or_its_recipe_are_not_those_of_the_weights(tmp_path):
    folder = finished_run(tmp_path / "run")
    append(folder / "recipe.yaml", "steps: 9\napi: {base_url: 'http://127.0.0.1:1/v1', max_cost: 2}\n")
    assert "--base-url=http://127.0.0.1:1/v1 --max-cost=2" in (card := model_card(folder)) and "merged" not in card
    (folder / "model/adapter_config.json").unlink()
    (folder / "eval/after/run.json").write_text('{"settings": {"policies": ["openai:/run/checkpoints/checkpoint-3"]}}')
    (folder / "model/mindgames_model.json").write_text('{"step": 3}')
    assert "adapter that was merged" in (card := model_card(folder)) and "are from step 3" in card


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("lab.test/v1?code=hunter2", "lab.test/v1?code=REDACTED"),
        ("lab.test/v1?k=a,hunter2==&api-version=2025-01-01", "lab.test/v1?k=REDACTED&api-version=2025-01-01"),
        ("me:hunter2@lab.test/v1", "REDACTED@lab.test/v1"),
        ("lab.test:8000/v1", "lab.test:8000/v1"),
    ],
)
def test_an_address_is_published_without_its_password_and_query(tmp_path, given, shown):
    folder, words = TrainingFolder(finished_run(tmp_path / "run")), "See https://lab.test/rules?page=2 first."
    flags = {"dataset": [f"https://{given}", f"https://{given}"]}
    recipe = Recipe(game="hanabi", system_prompt=words, api={"base_url": f"https://{given}"}, swift=flags)
    folder.recipe.write_text(recipe.to_yaml())
    assert "hunter2" not in model_card(folder.path, "me/model") + recipe_text(folder)
    public = public_recipe(folder)
    assert (public.api.base_url, public.system_prompt) == (f"https://{shown}", words)
    assert public.swift["dataset"] == [f"https://{shown}"] * 2


def test_the_path_to_a_teacher_is_not_published(tmp_path):
    from mindgames.runs.recipe import Recipe

    home, folder = "/home/some login/" + "long folder/" * 12, TrainingFolder(tmp_path)
    flags = {"teacher_model": f"{home}big", "teacher_adapters": [f"{home}one", "org/two", f"{home}three"]}
    folder.recipe.write_text(Recipe(game="tetris", swift=flags).to_yaml())
    assert "login" not in recipe_text(folder) and "long folder" not in recipe_text(folder)
    expected = {"teacher_model": "REDACTED/big", "teacher_adapters": ["REDACTED/one", "org/two", "REDACTED/three"]}
    assert public_recipe(folder).swift == expected


def test_the_path_to_a_branchs_parent_is_not_published(tmp_path):
    from mindgames.runs.recipe import Parent, Recipe

    home, folder = "/home/some login/" + "long folder/" * 12, TrainingFolder(tmp_path)
    recipe = Recipe(game="tetris")
    for step in (2, 4):  # a branch of a branch
        path = f"{home}run{step}/checkpoints/checkpoint-{step}"
        parent = Parent(checkpoint=path, digest="ab", step=step, planned_steps=4, recipe=recipe)
        recipe = Recipe(game="tetris", parent=parent)
    folder.recipe.write_text(recipe.to_yaml())
    assert "login" not in recipe_text(folder) and "long folder" not in recipe_text(folder)
    public = public_recipe(folder).parent
    assert (str(public.checkpoint), public.digest, public.step) == ("REDACTED/checkpoint-4", "ab", 4)
    assert str(public.recipe.parent.checkpoint) == "REDACTED/checkpoint-2"
    card = model_card(tmp_path)
    assert "login" not in card and "a branch of `run4` at step 4, itself a branch of `run2` at step 2" in card
