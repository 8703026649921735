"""All that is settled before the first request."""

import os
from pathlib import Path

import pytest

from mindgames.core import InputError
from mindgames.mint.folder import MintFolder, State
from tests.mint.running import mint_recipe, train

OUT = Path("run")
STORED = {
    "version": 1,
    "step": 5,
    "checkpoint": "tinker://run/weights/step-5",
    "weights": None,
    "progress": {"level": 1, "scores": [0.5]},
}


@pytest.fixture(autouse=True)
def loopback():
    os.environ["MINT_BASE_URL"] = "http://127.0.0.1:1"


def store(recipe):
    MintFolder(OUT).keep(State(**STORED, recipe={}), recipe)


def read_state(out, recipe):
    MintFolder(out).check(recipe)
    return MintFolder(out).state()


def test_a_dry_run_prints_the_settings_without_the_key_and_writes_nothing(capsys):
    os.environ.update(MINT_API_KEY="sk-abc123", MINT_RL_GROUP="6")
    assert train(mint_recipe("addition"), OUT, dry_run=True) is None
    printed = capsys.readouterr().out
    assert "http://127.0.0.1:1 (MINT_API_KEY is set)" in printed and "abc123" not in printed
    assert "5, each of 10 groups of 6 episodes" in printed
    assert not OUT.exists()


@pytest.mark.parametrize("game", ["arithmetic", "hanabi", "tetris"])
def test_the_recipes_of_the_package_suit_this_back_end(game, capsys):
    train(mint_recipe(game), OUT, dry_run=True)
    assert "Qwen/Qwen3-0.6B, LoRA rank 16" in capsys.readouterr().out


def test_the_hosted_tinker_service_is_refused_before_any_request():
    os.environ["TINKER_API_KEY"] = "tml-abc123"
    train(mint_recipe("addition"), OUT, dry_run=True)  # a server of one's own
    del os.environ["MINT_BASE_URL"]
    with pytest.raises(InputError, match="hosted Tinker service is not supported.*too old"):
        train(mint_recipe("addition"), OUT, dry_run=True)


def test_a_missing_key_says_where_to_put_one():
    with pytest.raises(InputError, match=r"MINT_API_KEY is not set.*\.env"):
        train(mint_recipe("addition"), OUT)
    assert not OUT.exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"options": {"player": 2}}, "did you mean 'players'"),
        ({"seats": ["model", "human"]}, "unknown seat 'human'"),
        ({"seats": ["model"]}, "hanabi has 2"),
        ({"seats": ["model", "bot:exprt"]}, "did you mean 'bot:expert'"),
        ({"trainer": {"curriculum": {"game": "hanabi", "levels": [{}, {"players": 9}], "promote_at": 1}}}, "players=9"),
    ],
)
def test_a_deal_that_cannot_be_played_fails_a_dry_run(changes, message):
    with pytest.raises(InputError, match=message):
        train(mint_recipe("hanabi", **changes), OUT, dry_run=True)


def test_a_stored_run_resumes_only_as_itself():
    recipe = mint_recipe("tetris")
    store(recipe)
    state = read_state(OUT, recipe.replace(steps=99, save_every=1))
    assert (state.step, state.checkpoint, state.progress.level) == (5, STORED["checkpoint"], 1)
    with pytest.raises(InputError, match="sampling.max_tokens was .* and is now 7"):
        read_state(OUT, recipe.replace(sampling={"max_tokens": 7}))
    with pytest.raises(InputError, match="has trained 5 steps"):
        read_state(OUT, recipe.replace(steps=4))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("metrics.jsonl", "", "no mint.json"),
        ("mint.json", "{", "not JSON"),
        ("mint.json", '{"version": 2, "recipe": {}}', "version"),
    ],
)
def test_a_folder_that_holds_something_else_is_refused(name, text, message):
    OUT.mkdir()
    (OUT / name).write_text(text)
    with pytest.raises(InputError, match=message):
        read_state(OUT, mint_recipe("tetris"))


def test_two_runs_cannot_share_a_folder():
    recipe = mint_recipe("tetris")
    with (
        MintFolder(OUT).claimed(recipe),
        pytest.raises(InputError, match="another run"),
        MintFolder(OUT).claimed(recipe),
    ):
        pass


def test_variables_and_datasets_reach_this_back_end_too(capsys):
    Path("rows.jsonl").write_text('{"env_config": {"name": "tetris"}}')
    os.environ.update(MINDGAMES_CREDIT="turn", WANDB_PROJECT="games", HF_REPO_ID="of/another-run")
    recipe = mint_recipe(dataset="rows.jsonl")
    assert (recipe.trainer.credit, recipe.wandb.project, recipe.max_tokens) == ("turn", "games", 512)
    train(recipe, OUT, dry_run=True)
    assert "game     rows.jsonl" in capsys.readouterr().out
    assert mint_recipe(trainer={"credit": "episode"}).trainer.credit == "episode"
