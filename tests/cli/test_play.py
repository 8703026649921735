import pytest
from typer.testing import CliRunner

from mindgames import InputError
from mindgames.cli import play as play_command
from tests.cli.commands import alone
from tests.reports.talking import GUESS, SUMS

MINI = ["hanabi", "--set", "variant=mini", "--set", "deck=R1,R2,Y2,Y1,R1,R1,Y1,Y1", "--seed", "0"]


def play(*arguments, typed=""):
    return CliRunner().invoke(alone(play_command), list(arguments), input=typed, catch_exceptions=False)


def test_a_whole_game_beside_a_bot_with_slips():
    result = play(*MINI, "--partner", "bot:always_play", typed="\npaly 0\nplay 7\nplay 0\nplay 0\n")
    assert result.exit_code == 0
    assert result.output.count("You are playing Hanabi") == 1
    assert "invalid: your slots are 0 to 2" in result.output
    assert "You are player 1" not in result.output
    assert "Game over. Score 3, your reward 1.8, kept score 3, misplays 1" in result.output


def test_a_task_shows_its_tools_and_each_result_once():
    shown = play(SUMS, typed='lookup {"key": "x"}\nadd [2, 3]\nlokup {"key": "x"}\nadd {oops\n5\n').output
    once = ["What is 2 and 3?", "lookup: Read the table.", "key (string) The row.", "→ Row x", "→ 5", "a success"]
    once += ["→ Error: unknown tool", "→ Error: the call is not valid JSON"]
    assert [shown.count(text) for text in once] == [1] * len(once)


def test_a_conversation_shows_each_message_once_to_the_last():
    shown = play(GUESS, typed="1\n2\n4\n").output
    assert [shown.count(text) for text in ("Guess my", "Not 1.", "Not 2.", "Once more.", "Right.")] == [1, 1, 1, 2, 1]


def test_the_second_seat():
    result = play(*MINI, "--seat", "1")
    assert "You are player 1" in result.output and "You are player 0" not in result.output


def test_the_end_of_input_leaves_cleanly():
    result = play("tetris", "--seed", "5")
    assert result.exit_code == 0
    assert "Left before the end. --seed 5" in result.output


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["hanabi", "--seat", "2"], "last seat of hanabi is 1"),
        (["hanabi", "--partner", "bot:expret"], "did you mean 'expert'"),
        (["hanabi", "--partner", "bot:expert", "--partner", "bot:random"], "not 2 times"),
        (["tetris", "--partner", "bot:expert"], "one seat"),
    ],
)
def test_a_bad_table_is_refused_before_the_deal_is_shown(arguments, cause):
    with pytest.raises(InputError, match=cause):
        play(*arguments)
