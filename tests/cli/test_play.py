import pytest
from typer.testing import CliRunner

from mindgames import InputError
from mindgames.cli import play as play_command
from tests.cli.commands import alone
from tests.evaluation.endpoint import Endpoint, completion, error
from tests.evaluation.tournaments import CONTEST
from tests.reports.talking import GUESS, SUMS

MINI = ["hanabi", "--set", "variant=mini", "--set", "deck=R1,R2,Y2,Y1,R1,R1,Y1,Y1", "--seed", "0"]


def play(*arguments, typed=""):
    return CliRunner().invoke(alone(play_command), list(arguments), input=typed, catch_exceptions=False)


def beside_a_model(monkeypatch, replies, *arguments, typed):
    with Endpoint(lambda request: replies[-1], [lambda request, each=each: each for each in replies]) as endpoint:
        monkeypatch.setenv("OPENAI_BASE_URL", endpoint.url)
        return play(*arguments, "--partner", "openai:partner", typed=typed).output


def test_a_whole_game_beside_a_bot_with_slips():
    result = play(*MINI, "--partner", "bot:always_play", typed="\npaly 0\nplay 7\nplay 0\nplay 0\n")
    assert result.exit_code == 0
    assert result.output.count("You are playing Hanabi") == 1
    assert "invalid: your slots are 0 to 2" in result.output
    assert "You are player 1" not in result.output
    assert "You: score 3, reward 1.8.\nThe game's figures: kept score 3, misplays 1" in result.output
    assert "Game over: the deck ran out, with the fireworks at 3." in result.output


def test_sealed_bids_and_forfeits_are_told_only_once_the_game_is_over(monkeypatch):
    replies = [completion("<think>SECRET</think>77.5<note>SECRET</note>", reasoning="SECRET"), completion("SECRET")]
    table = [CONTEST, "--set=players=3", "--set=notes=true", "--seat=2", "--seed=1"]
    before, after = beside_a_model(monkeypatch, replies, *table, typed="3\n").split("\n> ")
    assert "77.5" not in before and "Seat" not in before and "SECRET" not in before + after
    assert after.splitlines() == [
        *["", "The moves:", "Seat 0: 77.5", "Seat 1 forfeits: it has no try left.", "Seat 2: 3"],
        *["", "Game over: seat 0 won.", "You lost: score 0, reward 0."],
    ]


def test_public_moves_are_told_once_each_to_the_last():
    shown = play(*MINI, "--partner", "bot:always_play", typed="play 0\nplay 7\nplay 0\n").output
    assert [part.count("Seat 1: play 0") for part in shown.split("\n> ")] == [0, 1, 0, 1]
    assert "Seat 0:" not in shown


def test_a_partners_forfeit_is_told_without_the_hint_that_was_refused(monkeypatch):
    table = [*MINI, "--set=deck=R1,R2,R1,Y1,Y2,Y1,R1,Y1", "--set=retries=1", "--set=history=0"]
    shown = beside_a_model(monkeypatch, [completion("hint 0 yellow")], *table, typed="hint 1 yellow\n")
    assert "Seat 1 forfeits: it has no try left.\n> " in shown
    assert "Seat 1: " not in shown and "hint 0" not in shown


def test_a_partner_that_runs_out_of_context_is_named(monkeypatch):
    full = error(400, "This model's maximum context length is 8 tokens")
    shown = beside_a_model(monkeypatch, [full], *MINI, typed="play 0\n")
    assert "Seat 1 forfeits: it has run out of context.\n" in shown and "\nCut short: out of context" in shown


def test_a_person_is_told_of_their_own_forfeit():
    shown = play(*MINI, "--set=retries=0", "--set=max_life_tokens=3", typed="oops\n").output
    assert "Seat 0 forfeits: it has no try left.\nSeat 1: " in shown


@pytest.mark.parametrize(("game", "is_told"), [("tic_tac_toe", True), ("matrix_rps", False), ("phantom_ttt", False)])
def test_openspiel_tells_a_move_only_where_nothing_is_hidden(game, is_told):
    assert ("Seat 0: " in play(f"openspiel:{game}", "--seat=1", "--partner=bot:random").output) == is_told


def test_the_final_view_is_the_persons_own_when_an_opponent_moves_last():
    shown = play("openspiel:kuhn_poker", "--seed=1", "--partner=bot:random", typed="bet\n").output
    first, last = (line for line in shown.splitlines() if line.startswith("Your card"))
    assert first == last and "So far: you bet, player 1 " in shown


def test_a_person_alone_is_told_of_a_forfeit_and_sees_the_final_board():
    shown = play("tetris", "--seed=1", "--set=retries=0", typed="oops\n" + "down down down\n" * 9).output
    assert "Seat 0 forfeits: it has no try left." in shown and "The moves:" not in shown
    assert "#" in shown.rpartition("> ")[2].partition("Game over")[0]


def test_the_card_that_ends_a_game_of_hanabi_is_named():
    last = play("hanabi", "--seed=1", "--partner=bot:always_play", typed="play 0\n" * 9).output.rpartition("> ")[2]
    assert "misplayed" in last and "Piles: " in last


def test_a_person_who_leaves_learns_no_sealed_bid():
    assert "2.5" not in play(CONTEST, "--seat=1", "--seed=1", "--partner=bot:gambler").output


def test_two_people_each_get_their_result():
    shown = play(CONTEST, "--partner=human", typed="1\n2\n").output
    assert shown.endswith("Seat 0 lost: score 0, reward 0.\nSeat 1 won: score 1, reward 1.\n")


def test_a_task_shows_its_tools_and_each_result_once():
    shown = play(SUMS, typed='lookup {"key": "x"}\nadd [2, 3]\nlokup {"key": "x"}\nadd {oops\n5\n').output
    once = ["What is 2 and 3?", "lookup: Read the table.", "key (string) The row.", "→ Row x", "→ 5", "You won"]
    once += ["→ Error: unknown tool", "→ Error: the call is not valid JSON", "Game over: the answer is right."]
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
