"""The viewer on other libraries' games and on tournaments: whose result it shows, how games end, and their boards."""

from dataclasses import replace
from pathlib import Path

import pytest

from mindgames import IllegalMove, Task, read_episodes
from mindgames.core import CannotJudge
from mindgames.evaluation.tournament.standings import read_standings
from tests.evaluation.played import made_up
from tests.evaluation.tournaments import tournament
from tests.reports.scripted import DECK, Script, in_a_thread, played

pytestmark = pytest.mark.slow

PHONE, LAPTOP = (375, 667), (1280, 720)
STORED_EARLIER = Path(__file__).parents[1] / "formats/endings.v1.jsonl"
FOUR_IN_COLUMN_0 = ["[col 0]", "[col 1]"] * 4
FINAL_ROWS = "X . . . . . .\nX O . . . . .\nX O . . . . .\nX O . . . . ."
TALK = "I have thought it over, and we can both do well if we trust each other. " * 4


class Mute(Task):
    def question(self):
        return "Say something."

    def verify(self, answer):
        return True

    def parse(self, reply):
        raise IllegalMove() if reply == "illegal" else CannotJudge()


@pytest.fixture(scope="module")
def games():
    for module in ("pyspiel", "textarena"):
        pytest.importorskip(module)
    drops = [f"<answer>{move}</answer>" for move in ["x0", "o1"] * 4]
    return {
        "four": played("textarena:ConnectFour-v0", 0, Script(*FOUR_IN_COLUMN_0)),
        "spiel four": played("openspiel:connect_four", 0, Script(*drops)),
        "kuhn": played("textarena:KuhnPoker-v0", 1, Script("[check]")),
        "spiel kuhn": played("openspiel:kuhn_poker", 1, Script("<answer>Bet</answer>")),
        "ships": played("textarena:Battleship-v0-standard", 1, Script("[A0]", "[B1]", "[C2]", "[D3]"), max_steps=4),
        "sudoku": played("textarena:Sudoku-v0", 1, Script("[1 5 9]", "Hmm.")),
    }


def test_a_tournaments_rows_say_whose_result_they_show_and_its_filters_agree_with_the_pairs(show, tmp_path):
    in_a_thread(tournament, "shaky two also_two", "--episodes 3 --workers 1", out=tmp_path / "cup")
    page, standings = show(tmp_path / "cup"), read_standings(tmp_path / "cup")
    for pair in standings.pairs:
        player, other = (standings.players[each].label for each in (pair.player, pair.other))
        counts = {"won": pair.wins, "draw": pair.draws, "lost": pair.losses, "forfeit": pair.forfeits}
        for word, count in counts.items():
            page.filter(f"{player} {other} {word}")
            expected = [(player, word.replace("forfeit", "lost"))] * count
            assert list(zip(page.column("player"), page.column("outcome"), strict=True)) == expected
    page.filter("lost")
    assert page.column("outcome") == ["lost"] * sum(pair.losses for pair in standings.pairs)
    page.filter("ended")
    assert page.column("outcome") == []
    page.filter("bot:two won seat0=bot:shaky")
    assert (page.column("winner"), page.column("forfeit")) == (["bot:two"], ["bot:shaky"])
    page.go("Enter")
    assert page.texts("#facts .facts > *") == ["bot:two", "won", "score 1", "reward 1"]
    assert (page.texts(".seats b"), page.texts(".seats .to-move b")) == (["bot:shaky", "bot:two"], ["bot:shaky"])
    page.press("End")
    assert page.texts(".caption .facts > *") == ["bot:two", "won", "score 1"]
    assert page.texts(".seats div > :last-child") == ["score 0", "score 1"]
    page.go("s")
    assert page.texts(".name .player") == ["bot:two", "bot:two"]


def test_the_end_of_a_librarys_game_shows_the_final_position_and_the_closing_words_in_either_view(show, games):
    page = show([games[name] for name in ("four", "spiel four", "kuhn", "spiel kuhn")], at="#episode=0&turn=99")

    def both_views():
        page.press("End")
        referees = page.text(".state")
        page.press("v")
        seats = page.text(".state")
        page.press("v")
        return referees, seats

    assert all(FINAL_ROWS in view for view in both_views())
    assert page.text(".reason") == "Player 0 wins by connecting four!"
    page.go("n")
    referees, seats = both_views()
    assert FINAL_ROWS.lower().replace(" ", "") in referees and FINAL_ROWS.lower() in seats
    page.go("n")
    seats = both_views()[1]
    assert seats == page.text(".closing pre") and seats.splitlines()[-1].startswith("[GAME] Showdown")
    assert "round 4" not in seats and page.entry("current_round") == "3"
    page.go("n")
    assert both_views() == ("position1 2 bbreturns-22", "Your card: King\nSo far: player 0 bet, you called")


def test_a_seat_that_runs_out_of_context_has_a_turn_of_its_own(show, games):
    duel, team = (
        played("textarena:TicTacToe-v0", 0, Script("[0]", None)),
        played("hanabi", 0, Script("play 1", None), deck=DECK),
    )
    page = show([duel, team], at="#episode=0")
    assert page.texts("#moves li > div") == ["0[0]", "1out of context-1.2", "The end"]
    assert page.count(".caption .pill") == 0
    page.press("ArrowRight")
    assert page.texts(".headline > *") == ["Seat 1", "out of context", "reward -1.2"]
    page.press("v")
    assert "not recorded" in page.text(".state") and not page.count(".state dl")
    page.go("n")
    assert (page.text(".headline .pill"), page.text(".event")) == (
        "reward +1",
        "Plays the card in slot 1, which scores.",
    )
    page.press("ArrowRight")
    assert page.text(".headline b") == "out of context" and page.count(".moving .card.back") == 5
    assert page.in_view(".lives", "Lives 3")


def test_endings_that_an_earlier_release_stored_are_shown_as_truly_as_they_allow(show):
    kuhn = list(read_episodes(STORED_EARLIER))[1]
    page = show(STORED_EARLIER, at="#episode=0&turn=99")
    assert (page.count(".state .sheet"), page.texts(".grid td").count("X")) == (0, 4)
    page.press("v")
    assert page.in_view(".state h3", "Seat 0's last prompt")
    page.press("v")
    page.go("n")
    page.press("End")
    cards = "".join(f"{seat}{card}" for seat, card in kuhn.turns[-1].state["game_state"]["player_cards"].items())
    assert [page.entry(name) for name in ("current_round", "player_cards")] == ["3", cards]
    page.go("n")
    assert page.texts("#moves li > div") == ["0[0]", "1out of context", "The end"]
    page.go("n")
    assert (page.texts("#moves li > div"), page.text(".event")) == (["0play 1", "?out of context", "The end"], "")
    page.go("n")
    assert page.text(".event").startswith("Invalid: the game gave no reason.")


def test_blackjack_won_3_to_2_has_ended_like_any_partial_score(show, games):
    blackjack = played("textarena:Blackjack-v0", 1, "random")
    page = show([blackjack, made_up(0, 0.5), made_up(0, 0.0), games["spiel four"]])
    assert page.column("reason")[0].endswith("Dealer: 2, You: 3, Draws: 0")
    assert page.column("outcome") == ["ended", "ended", "lost", "won"]
    page.filter("ended")  # OpenSpiel's reason has the word too
    assert page.column("score") == ["0.6", "0.5"]


@pytest.mark.parametrize("size", [PHONE, LAPTOP], ids=str)
def test_a_game_of_talk_shows_the_move_first_and_opens_its_log_at_the_newest_line(show, games, size):
    episode = played("textarena:IteratedUltimatumGame-v0", 1, Script(*[f"{TALK}[Offer: $20]", f"{TALK}[Accept]"] * 5))
    page = show([episode], at="#episode=0&turn=9&view=seat", size=size)
    assert page.in_view(".headline b", "[Offer: $20]") and page.text(".talk") == TALK.strip()
    assert page.texts("#moves .move")[:2] == ["[Offer: $20]", "[Accept]"]
    assert page.in_view(".state .log")
    for above, below in page.scrolled(".state .log, .prompt .content"):
        assert above > 100 and below <= 1


def test_an_illegal_move_with_no_message_is_an_invalid_turn(show):
    page = show([played(f"{__file__}:Mute", 0, Script(reply)) for reply in ("illegal", "unjudged")], at="#episode=0")
    assert page.text(".headline b") == "no move" and page.texts("#moves .move") == ["forfeit", "The end"]
    assert page.text(".event").startswith("Invalid: the game gave no reason.")
    page.go("n")
    assert page.text(".event") == "Could not be judged: the game gave no reason."


# Each word of the state that lies on two lines, and each board with more lines than rows or with a part out of sight.
_BROKEN = r"""(state) => {
  const broken = [], texts = document.createTreeWalker(state, NodeFilter.SHOW_TEXT), range = new Range();
  while (texts.nextNode()) for (const word of texts.currentNode.data.matchAll(/\w+/g)) {
    range.setStart(texts.currentNode, word.index);
    range.setEnd(texts.currentNode, word.index + word[0].length);
    if (range.getClientRects().length > 1) broken.push(word[0]);
  }
  for (const board of state.querySelectorAll('.sheet, .grid')) {
    const { fontSize, lineHeight } = getComputedStyle(board), rows = board.textContent.split('\n').length;
    const isWrapped = board.matches('.sheet') && board.clientHeight > (rows + 1) * parseFloat(lineHeight);
    const isCut = board.scrollWidth > board.clientWidth + 1;
    if (isWrapped || isCut || parseFloat(fontSize) < 10) broken.push(board.textContent);
  }
  return broken;
}"""


@pytest.mark.parametrize("size", [PHONE, LAPTOP], ids=str)
def test_boards_and_nested_state_keep_their_shape_with_the_last_move_marked(show, games, size):
    def nested(piece):
        board = [[piece if (y, x) == (7, 14) else "." for x in range(15)] for y in range(15)]
        return {"table": {"players": {"north": {"inventory": {"longsword": {"durability": "excellent"}}}}, "go": board}}

    own = made_up(0, 1.0, state=nested("B"))
    own = replace(own, turns=[replace(own.turns[0], state=nested("."))])
    # The turn, the marks in its texts and in its grids, and how many boards are drawn from text.
    expected = {"four": (3, "O", "O", 1), "spiel four": (3, "o", "", 1), "sudoku": (2, "9", "9", 2)}
    expected |= {"ships": (3, "OX", "OO", 2)}
    page = show([*(games[name] for name in expected), own], at="#episode=0", size=size)
    for turn, in_text, in_grids, boards in [*expected.values(), (2, "", "B", 0)]:
        assert page.count("mark") == 0
        page.press(*["ArrowRight"] * (turn - 1))
        assert page.each(".state", _BROKEN) == [[]] and page.count(".state .sheet") == boards
        assert set(page.texts(".state .sheet mark")) == set(in_text) and "".join(page.texts(".grid mark")) == in_grids
        assert all(box["width"] > 180 for box in page.boxes(".state .sheet"))
        assert page.evaluate("document.querySelector('.side').scrollWidth") <= size[0]
        if boards:
            page.go("n")


def test_a_seats_view_has_no_mark_and_no_move_from_another_seats_turn(show, games):
    page = show([games["ships"]], at="#episode=0&turn=2&view=seat")
    assert page.count(".state .sheet") == 2 and page.count("mark") == 0  # seat 0's board would mark its ships
    page.press("ArrowRight", "ArrowRight")
    assert page.count("mark") == 2
    assert page.in_view("#moves .move", "[B1]") and not page.in_view("#moves .move", "[A0]")
    page.press("End")
    assert "Player 1's View" in page.text(".state") and "Player 0's View" not in page.text("#sides")
