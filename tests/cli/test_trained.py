"""Every command plays a training folder's model with that run's options and sampling."""

import shlex
from pathlib import Path

import pytest
from typer.testing import CliRunner

from mindgames import Policy, Reply
from mindgames.cli import build_app
from mindgames.core.registry import _POLICIES
from mindgames.training.recipe import load_recipe
from tests.training.test_naming import begun

TRAINED = {"variant": "mini", "style": "terse"}
SAMPLING = {"temperature": 0.5, "max_tokens": 7}


class Recorder(Policy):
    """Takes the place of a model's weights, and keeps what it is asked."""

    asked = []

    def __init__(self, name, sampling):
        self.name, self.sampling = f"hf:{name}", sampling

    async def reply(self, request):
        self.asked.append((request.game.options, self.sampling))
        return Reply(request.game.legal_moves()[0])


@pytest.fixture
def asked(machine, monkeypatch):
    monkeypatch.setattr(Recorder, "asked", [])
    monkeypatch.setattr("mindgames.core.registry._POLICIES", _POLICIES | {"hf": f"{__name__}:Recorder"})
    monkeypatch.setattr("mindgames.core.registry._EXTRAS", {})
    return Recorder.asked


def mindgames(line):
    return CliRunner().invoke(build_app(), shlex.split(line), catch_exceptions=False)


def trained(game="hanabi", **changes):
    begun("run", load_recipe(game, evaluation={"sampling": SAMPLING}, **changes), 1)
    Path("run/model").mkdir()
    Path("run/model/config.json").write_text("{}")


@pytest.mark.parametrize("model", ["run", "run/model", "run/checkpoints/checkpoint-1"])
@pytest.mark.parametrize("game", ["hanabi", ""])
@pytest.mark.parametrize("command", ["play --seat 1 --partner", "eval --episodes 1 --no-baselines --out out --policy"])
def test_the_runs_options_and_sampling_reach_the_model_under_what_is_typed(asked, command, game, model):
    trained(options=TRAINED | {"players": 2})
    mindgames(f"{command} hf:{model} {game} --set max_life_tokens=2")
    options, sampling = asked[0]
    assert (options.variant, options.style, options.max_life_tokens) == ("mini", "terse", 2)
    assert (sampling.temperature, sampling.max_tokens, sampling.thinking) == (0.5, 7, False)


def test_what_is_typed_wins_and_the_run_can_be_ignored(asked):
    trained(options=TRAINED)
    line = "eval hanabi --episodes 1 --no-baselines --policy hf:run"
    mindgames(f"{line} --out a --set variant=simple --max-tokens 9")
    options, sampling = asked[-1]
    assert (options.variant, options.style, sampling.max_tokens, sampling.temperature) == ("simple", "terse", 9, 0.5)
    mindgames(f"{line} --out b --recipe none")
    options, sampling = asked[-1]
    assert options == type(options)() and (sampling.temperature, sampling.max_tokens) == (1, None)


def test_a_game_of_a_mix_has_the_options_that_its_shares_agree_on(asked):
    shares = [{"game": "hanabi", "options": TRAINED | {"max_life_tokens": lives}} for lives in (1, 2)]
    trained(mix=[{"game": "tetris"}, *shares])
    mindgames("play hanabi --seat 1 --partner hf:run")
    options, sampling = asked[0]
    assert options == type(options)(**TRAINED, retries=10) and sampling.max_tokens == 7


def test_a_tournament_and_exploitability_follow_the_run_too(asked, monkeypatch):
    pytest.importorskip("pyspiel")
    monkeypatch.setattr("mindgames.policies.local.LocalModel.prepare", lambda self: None)
    trained("openspiel:kuhn_poker", system_prompt="Win.")
    for command in ("tournament --policy bot:random --episodes 1 --out out", "exploitability --samples 1"):
        asked.clear()
        mindgames(f"{command} openspiel:kuhn_poker --policy hf:run")
        assert {(options.system_prompt, sampling.max_tokens) for options, sampling in asked} == {("Win.", 7)}


def test_a_named_recipe_may_spell_its_sampling_as_ms_swifts_flags(asked):
    trained()
    Path("mine.yaml").write_text("game: hanabi\noptions: {variant: mini}\nswift: {max_completion_length: 9}")
    mindgames("eval --recipe mine.yaml --policy hf:run --episodes 1 --out out")
    assert {sampling.max_tokens for _, sampling in asked} == {9}
