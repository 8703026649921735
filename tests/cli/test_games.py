from pathlib import Path

import pytest
from typer.testing import CliRunner

from mindgames.cli import games as games_command
from mindgames.core import game_class, game_names
from tests.cli.commands import alone

EXAMPLES = Path(__file__).parents[2] / "examples"


def games(*arguments):
    result = CliRunner().invoke(alone(games_command), list(arguments), env={"COLUMNS": "300"}, catch_exceptions=False)
    return {line.split()[0]: " ".join(line.split()) for line in result.output.splitlines() if line.strip()}


def test_every_game_is_listed_with_its_bots():
    lines = games()
    assert all("expert" in lines[name] and "random" in lines[name] for name in game_names())
    assert "always_play (blind)" in lines["hanabi"]


@pytest.mark.parametrize("name", game_names())
def test_every_option_is_listed(name):
    assert games(name).keys() >= game_class(name).options_class.model_fields.keys() - {"max_calls"}


def test_an_option_shows_its_default_values_and_meaning():
    lines = games("hanabi")
    assert lines["players"] == "players 2 integer from 2 to 5 Seats at the table"
    assert lines["deduction"].startswith("deduction hints none, hints, counting")


def test_tools_and_their_limit_are_shown_only_where_a_game_can_have_them():
    shopping, qa = games(f"{EXAMPLES}/shopping.py:Shopping"), games("qa")
    assert shopping["price"].startswith("price item: string Look up") and "max_calls" in shopping
    assert qa["python"].startswith("python code: string Run") and "max_calls" in qa
    assert qa["tools"].startswith("tools unset python")
    for name in ("code", f"{EXAMPLES}/reverse_word.py:ReverseWord"):
        assert games(name).keys().isdisjoint({"Tool", "max_calls"})
