"""The tokens of a step, against those of whole games that are counted one turn at a time."""

import re
from dataclasses import replace

import pytest

from mindgames.core import Deal, play
from mindgames.core.lifetime import run_alone
from mindgames.policies.bot import BotPolicy
from mindgames.runs.recipe import Recipe
from mindgames.training.ms_swift.preflight import ModelFacts
from mindgames.training.ms_swift.tokens import step_tokens


def estimate(**keys):
    """Tokens read, written at least and at most, and trained on."""
    recipe = Recipe(**{"group_size": 2, "groups_per_step": 4, "sampling": {"max_tokens": 100}} | keys)
    line = step_tokens(recipe, recipe.deals(), ModelFacts())
    return [int(number.replace(",", "")) for number in re.findall(r"\d[\d,]*", line.partition("(")[0])]


def test_the_estimate_is_near_the_count_of_other_games():
    games = (replace(Deal("hanabi"), seed=seed).make() for seed in range(100, 108))
    turns = [turn for game in games for turn in run_alone(play(game, BotPolicy("expert"))).turns]
    read = sum(ModelFacts().tokens(turn.messages) for turn in turns)
    written = sum(ModelFacts().text_tokens(turn.reply.text) + 1 for turn in turns)
    most = 100 * len(turns)
    assert estimate(game="hanabi") == pytest.approx([read, written, most, read + most], rel=0.1)


def test_only_the_seats_that_learn_count():
    beside_a_bot = estimate(game="hanabi", seats=["model", "bot:expert"])
    assert beside_a_bot[0] == pytest.approx(estimate(game="hanabi")[0] / 2, rel=0.1)


def test_a_mix_counts_by_its_weights():
    mix = estimate(mix=[{"game": "hanabi", "weight": 1}, {"game": "arithmetic", "weight": 3}])
    assert mix[0] == pytest.approx((estimate(game="hanabi")[0] + 3 * estimate(game="arithmetic")[0]) / 4, rel=0.1)


def test_training_reads_a_conversation_once():
    read, _, most, trained = estimate(game="tetris", options={"conversation": True}, max_length=100_000)
    assert most < trained < read


@pytest.mark.parametrize("reason", ["paid", "blocking"])
def test_a_game_that_costs_or_waits_is_not_played(monkeypatch, reason):
    game = type(Deal("hanabi").make())
    monkeypatch.setattr(game, reason, True)
    monkeypatch.setattr(game, "step", lambda *args: pytest.fail("it was played"))
    assert estimate(game="hanabi") == []
