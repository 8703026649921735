import os
from pathlib import Path

import pytest

from mindgames.core import InputError
from mindgames.mint.recipe import refuse_unsupported
from mindgames.mint.settings import MINT_URL, TINKER_URL, read_account
from tests.mint.running import mint_recipe

CLEAN = "MINT_API_KEY=sk-abc123\nMINT_BASE_URL=http://127.0.0.1:9\nMINT_RL_LR=5e-6\n"


@pytest.mark.parametrize(
    ("game", "steps", "batch", "max_tokens"), [("addition", 5, 10, 8), ("Chat", 10, 8, 128), ("code", 10, 8, 256)]
)
def test_the_demos_keep_their_defaults(game, steps, batch, max_tokens):
    recipe = mint_recipe(game)
    assert (recipe.steps, recipe.groups_per_step, recipe.sampling.max_tokens) == (steps, batch, max_tokens)
    assert (recipe.model, recipe.lora_rank, recipe.group_size) == ("Qwen/Qwen3-0.6B", 16, 4)
    assert (recipe.learning_rate, recipe.sampling.temperature, recipe.sampling.thinking) == (1e-4, 1, False)
    assert recipe.evaluation.episodes == 50
    refuse_unsupported(recipe)


def test_another_game_keeps_its_own_options_and_trainer_settings():
    recipe = mint_recipe("hanabi")
    assert (recipe.options, recipe.trainer.eval_every, recipe.steps) == ({"players": 2}, 50, 10)


def test_every_variable_reaches_the_recipe():
    os.environ.update(
        MINT_BASE_MODEL="Qwen/Qwen3-4B",
        MINT_LORA_RANK="8",
        MINT_RL_STEPS="3",
        MINT_RL_BATCH="70",
        MINT_RL_GROUP="6",
        MINT_RL_LR="2e-5",
        MINT_RL_MAX_TOKENS="33",
        MINT_RL_TEMPERATURE="0.7",
    )
    recipe = mint_recipe("addition")
    assert (recipe.model, recipe.lora_rank, recipe.steps, recipe.groups_per_step) == ("Qwen/Qwen3-4B", 8, 3, 70)
    assert (recipe.group_size, recipe.learning_rate) == (6, 2e-5)
    assert (recipe.sampling.max_tokens, recipe.sampling.temperature, recipe.sampling.thinking) == (33, 0.7, False)


def test_flags_beat_the_environment_which_beats_the_env_file_which_beats_a_recipe():
    Path("mine.yaml").write_text("game: addition\nsteps: 20\nlora_rank: 20\ngroup_size: 20\ngroups_per_step: 20\n")
    Path(".env").write_text("MINT_RL_STEPS=30\nMINT_LORA_RANK=30\nMINT_RL_GROUP=30\n")
    os.environ.update(MINT_RL_STEPS="40", MINT_LORA_RANK="40", MINT_RL_GROUP="")
    recipe = mint_recipe("mine.yaml", steps=50)
    assert (recipe.steps, recipe.lora_rank, recipe.group_size, recipe.groups_per_step) == (50, 40, 30, 20)
    assert recipe.sampling.max_tokens == 8


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.lower().rstrip(),
        "# keys\n\nMINT_SFT_STEPS=3\n" + CLEAN.replace("\n", "  # a comment\n\n"),
        'export MINT_API_KEY="sk-abc123"\n  MINT_BASE_URL = \'http://127.0.0.1:9/\'\nMINT_RL_LR=" 0.000005 "\n',
    ],
)
def test_an_env_file_reads_the_same_however_it_was_saved(text):
    Path(".env").write_bytes(text.encode())
    account = read_account()
    assert (account.key, account.url, mint_recipe().learning_rate) == ("sk-abc123", "http://127.0.0.1:9", 5e-6)
    assert "MINT_API_KEY" not in os.environ
    assert "abc123" not in repr(account)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.encode("utf-16"), "save it as UTF-8"),
        (b"A=1\n\nset MINT_API_KEY=sk-abc123\n", "line 3: write it as NAME=VALUE"),
        (b"MINT_BASE_URL: http://127.0.0.1:9\n", "line 1: write it as NAME=VALUE"),
        (b'$env:MINT_API_KEY="sk-abc123"\n', "did you mean MINT_API_KEY"),
        (b'MINT_API_KEY="sk-abc123\n', "line 1: write it as NAME=VALUE"),
        (b"MINT_API_KEY=abc123\n", "starts with sk-"),
        ("MINT_API_KEY=“sk-abc123”\n".encode(), "starts with sk-"),
        (b"MINT_BASEURL=http://127.0.0.1:9\n", "did you mean MINT_BASE_URL"),
        (b"MINT_BASE_URL=127.0.0.1:9\n", "MINT_BASE_URL must be an address"),
        (b"MINT_BASE_URL=http://me:abc123@127.0.0.1:9\n", "MINT_BASE_URL must be an address"),
        (b"MINT_RL_LR=0,001\n", "MINT_RL_LR=0,001: .* a valid number"),
        (b"MINT_RL_GROUP=1\n", "MINT_RL_GROUP=1: .* greater than or equal to 2"),
        (b"MINT_RL_TEMPERATURE=0\n", "MINT_RL_TEMPERATURE=0: .*use temperature 1"),
    ],
)
def test_a_bad_env_file_names_the_cause_and_no_secret(content, message):
    Path(".env").write_bytes(content)
    with pytest.raises(InputError, match=message) as raised:
        read_account()
        mint_recipe()
    assert "abc123" not in str(raised.value)


def test_a_key_goes_by_default_to_the_service_that_issued_it():
    os.environ["TINKER_API_KEY"] = "tml-abc"
    assert (read_account().url, read_account().is_mint) == (TINKER_URL, False)
    os.environ["MINT_API_KEY"] = "sk-abc"
    assert (read_account().url, read_account().is_mint) == (MINT_URL, True)


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"gpus": "4+4"}, "--gpus"), ({"beta": 0.1}, "beta"), ({"tuner": "full"}, "tuner"), ({"model": "small"}, "hosts")],
)
def test_a_setting_that_would_be_ignored_is_refused(changes, message):
    with pytest.raises(InputError, match=message):
        refuse_unsupported(mint_recipe("tetris", **changes))


@pytest.mark.parametrize("variables", [{"PUSH_TO_HUB": "1"}, {"HF_REPO_ID": "a/b", "HUB_STRATEGY": "every_save"}])
def test_the_hubs_variables_are_left_to_runs_that_have_weights(variables):
    os.environ.update(variables)
    assert not mint_recipe("addition").hub.repo
