"""Where the adapter departs from TextArena's code. Its pokers have a file of their own."""

import asyncio
import copy
import random
import re
import sys
from itertools import combinations, cycle

import pytest

from mindgames.core import ContextFull, IllegalMove, make, make_policy, play
from mindgames.evaluation.check.players import Player
from mindgames.games.libraries.textarena import catalogue
from mindgames.games.libraries.textarena.fixes.rules import _CORRECTED
from mindgames.games.libraries.textarena.profiles import PROFILES, Profile

PLAYABLE = [name.removesuffix("-v0") for name, remark in catalogue() if not remark.startswith("Refused")]
on_312 = pytest.mark.skipif(sys.version_info < (3, 12), reason="TextArena's code for the game needs Python 3.12")


def deal(name, seed=0, *moves, **options):
    game = make(f"textarena:{name}", seed=seed, **options)
    for move in moves:
        game.step(move)
    return game


def env(game):
    return game._position.env


def table(game):
    return env(game).state.game_state


def seen(game):
    return game.prompt()[1]["content"]


def random_move(game, rng):
    return game.bots["random"](game.view(), rng)


def play_out(game, seed=0, until=lambda: False):
    rng = random.Random(f"play {seed}")
    while not (game.done or until()):
        game.step(random_move(game, rng))
    return game


def seat_counts(name):
    profile = PROFILES[name]
    most = 9 if name in ("Snake", "Surround") else profile.most  # their small board has room for no more
    return range(profile.fewest or profile.players, (most or profile.players) + 1, 2 if name == "Taboo" else 1)


def allies(name, game, seat):
    if name == "Taboo":
        return {each for each in range(game.seats) if (each < game.seats / 2) == (seat < game.seats / 2)}
    if name == "SecretMafia":
        roles = table(game)["player_roles"]
        return {each for each in roles if (roles[each] == "Mafia") == (roles[seat] == "Mafia")}
    return {seat}


@pytest.mark.parametrize("name", PLAYABLE)
def test_rules_are_filled_in_and_a_forfeit_is_an_ordinary_loss_for_the_side(name):
    for players in seat_counts(name):
        game, rng = deal(name, players, players=players), random.Random(0)
        for _ in range(4):
            rules = game.prompt()[0]["content"]
            assert set(re.findall(r"\{[a-z_.]+[ *\d]*\}", rules)) <= {"{message}"}  # how two games ask for talk
            assert all(true in rules for true in _CORRECTED.get(name, {}).values())
            quitter, side = copy.deepcopy(game), allies(name, game, game.seat)
            rewards = quitter.forfeit()
            assert rewards == quitter.score
            assert not any(quitter.success[seat] for seat in side)
            if players > 1:
                assert {rewards[seat] for seat in side} == {-1}
                assert 0 < max(rewards) <= 1
            elif not game.profile.keeps_progress:
                assert rewards == [game.profile.lost]
            if game.profile.refusals_tell:
                break
            game.step(random_move(game, rng))
            if game.done:
                break


@pytest.mark.parametrize("name", ["Taboo", "SecretMafia"])
def test_a_full_context_loses_for_the_side(name):
    def full(request):
        raise ContextFull("the prompt is too long")

    game = deal(name, 1)
    side, players = allies(name, game, 3), [make_policy("bot:random")] * game.seats
    players[3] = Player("full", full)
    episode = asyncio.run(play(game, players))
    assert episode.scores == [-1 if seat in side else 1 for seat in range(game.seats)]
    assert episode.successes == [seat not in side for seat in range(game.seats)]


@pytest.mark.parametrize("name", ["LiarsDice", "Poker", "Snake"])
def test_a_seat_that_is_out_gains_nothing_by_a_forfeit(name):
    def out():
        return [*env(game).state.elimination_order, *table(game).get("death_turn", ())]

    for seed in range(20):
        game = deal(name, seed, players=4)
        if not play_out(game, until=out).done:
            break
    assert {game.forfeit()[seat] for seat in out()} == {-1}
    assert any(game.success)


def test_the_step_limit_keeps_what_a_forfeit_would():
    game = play_out(deal("2048", max_steps=30))
    assert game.truncated
    twin = deal("2048")
    assert game.score == play_out(twin, until=lambda: twin.state()["steps"] == 30).forfeit() > [0]


@pytest.mark.parametrize("staller", [0, 1])
def test_the_seat_that_holds_the_turn_to_the_limit_loses(staller):
    players = [make_policy("bot:random")] * 2
    players[staller] = Player("staller", lambda request: "[draw]")
    episode = asyncio.run(play(deal("SpiteAndMalice", max_steps=60), players))
    assert (episode.rewards[staller], episode.rewards[1 - staller], episode.ending) == (-1, 1, "step_limit")
    assert episode.why_ended == f"60 moves were made; seat {staller} stalled"


def test_a_staller_cannot_hand_the_blame_on_with_the_turn():
    game = deal("SpiteAndMalice", 0, *["[draw]"] * 28, max_steps=30)
    game.step(game.legal_moves()[-1])
    assert (game.seat, game.step("[draw]")) == (1, [-1, 1])


def test_a_seat_that_moves_to_and_fro_loses():
    game, rng = deal("Stratego", max_steps=40), random.Random(0)
    there, back = game.legal_moves()[0].strip("[]").split()
    shuffle = cycle([f"[{there} {back}]", f"[{back} {there}]"])
    while not game.done:
        game.step(random_move(game, rng) if game.seat else next(shuffle))
    assert game.score == [-1, 1]
    assert play_out(deal("Stratego", max_steps=40)).score == [-1, -1]


@pytest.mark.parametrize("moves", ["05 67 75 02 32 73 68 51 45 15 84 68", "32 02 82 05 25 87 36 13 14 86 74 17"])
def test_quantum_tic_tac_toe_is_drawn_when_no_two_squares_are_free(moves):
    game = deal("QuantumTicTacToe", 1, *(f"[{first},{second}]" for first, second in moves.split()))
    assert (game.done, game.score) == (True, [0, 0])


def test_quantum_marks_are_drawn_as_the_rules_name_them_and_two_lines_draw():
    assert "O0 / X1" in seen(deal("QuantumTicTacToe", 0, "[0,1]", "[1,2]"))
    game = deal("QuantumTicTacToe")
    table(game)["board"][:2] = [["O", "O", ""], ["X", "X", ""]]
    game.step("[2,5]")
    assert (game.step("[5,2]"), game.done) == ([0, 0], True)


def test_random_quantum_games_always_have_a_move():
    assert not any(play_out(deal("QuantumTicTacToe", seed), seed).truncated for seed in range(30))


def test_othello_passes_for_a_seat_that_cannot_place():
    game = deal("Othello-v0-tiny")
    env(game).board[:] = [["B", "W", "", ""], [""] * 4, [""] * 4, ["B", "W", "", ""]]
    game.step("[0, 2]")
    assert (game.seat, game.legal_moves()) == (0, ["[3, 2]"])


def set_board(game, pieces, empty=""):
    for number, row in enumerate(table(game)["board"]):
        row[:] = [pieces.get((number, column), empty) for column in range(len(row))]
    return game


@pytest.mark.parametrize(
    ("name", "pieces", "move", "score"),
    [
        ("Breakthrough", {(2, 0): "W", (4, 0): "B"}, "[a3a4]", [1, -1]),
        ("Alquerque", {(1, 0): "R", (2, 4): "B"}, "[a4 a5]", [0, 0]),  # it is not yet the turn of the blocked seat
        ("Alquerque", {(1, 0): "R", (4, 4): "B"}, "[a4 a5]", [1, -1]),
        pytest.param("Checkers", {(3, 2): "r", (7, 0): "b"}, "[3 2 2 1]", [1, -1], marks=on_312),
        ("LinesOfAction", {(7, 0): "O", (0, 7): "O", (7, 2): "X", (3, 3): "X"}, "[a1c1]", [-1, 1]),
        (
            "LinesOfAction",
            dict.fromkeys([(0, 1), (1, 0), (1, 1), (7, 6), (6, 7), (6, 6), (3, 5)], "O") | {(0, 0): "X", (7, 7): "X"},
            "[f5g5]",
            [1, -1],
        ),
    ],
)
def test_a_board_game_is_lost_by_the_seat_to_move_if_it_cannot(name, pieces, move, score):
    game = set_board(deal(name), pieces, "." if name == "Checkers" else "")
    assert (game.step(move), game.done) == (score, any(score))


@pytest.mark.parametrize(
    ("black", "score"),
    [
        ({(1, 0): "Spy"}, [1, -1]),
        ({(1, 0): "Miner"}, [0, 0]),
        ({(1, 0): "Bomb", (9, 0): "Spy", (9, 1): "Bomb", (8, 0): "Bomb"}, [1, -1]),
    ],
)
def test_stratego_ends_when_a_side_cannot_move(black, score):
    game, armies = deal("Stratego"), [{(0, 0): "Miner", (0, 9): "Flag"}, {(9, 9): "Flag", **black}]
    pieces = {at: {"rank": rank, "player": seat} for seat, army in enumerate(armies) for at, rank in army.items()}
    set_board(game, pieces | dict.fromkeys(env(game).lakes, "~"), None)
    env(game).player_pieces.update(enumerate(map(list, armies)))
    assert (game.step("[A0 B0]"), game.done) == (score, True)


def tak(stacks):
    game = deal("Tak")
    for (row, column), stack in stacks.items():
        env(game).board[row][column] = stack.split()
    return game


def test_tak_sees_a_road_that_branches_and_one_that_a_move_uncovers():
    assert tak(dict.fromkeys([(0, 1), (1, 0), (1, 1), (1, 2)], "F0")).step("[place () {(1,3): [F0]}]") == [1, -1]
    covered = dict.fromkeys([(1, 0), (1, 1), (1, 2)], "F1") | {(1, 3): "F1 F0"}
    assert tak(covered).step("[move (1,3) {(2,3): [F0]}]") == [-1, 1]


def test_tak_has_no_leaps_and_no_dead_end():
    game = tak({(1, 1): "F0 F0"})
    with pytest.raises(IllegalMove):
        game.step(game.parse("[move (1,1) {(1,2): [F0], (3,1): [F0]}]"))
    game = tak({(row, column): f"W{row % 2}" for row in range(4) for column in range(4) if row or column})
    assert (game.step("[place () {(0,0): [W0]}]"), game.done) == ([0, 0], True)


def test_spite_and_malice_passes_for_a_seat_with_no_cards_and_draws_a_level_deadlock():
    game = deal("SpiteAndMalice")
    env(game).deck.clear()
    for player, hand in zip(env(game).players.values(), (["A♠"], ["9♠"]), strict=True):
        player.update(hand=hand, payoff=["7♥"])
    game.step("[play A♠ 0]")
    assert (game.seat, game.legal_moves()[1]) == (1, "[discard 9♠ 0]")
    assert (game.step("[discard 9♠ 0]"), game.done) == ([0, 0], True)


def test_santorini_shows_the_moves_of_this_turn():
    game = deal("SantoriniBaseFixed")
    game.step(game.legal_moves()[0])
    assert "Valid moves" not in game.prompt()[0]["content"]
    assert ", ".join(game.legal_moves()) in seen(game)


def test_battleship_reports_the_whole_square():
    assert " at A12!" in seen(deal("Battleship-v0-large", 0, "[A12]"))


def test_2048_is_won_only_by_its_tile():
    game = deal("2048-v0-3x3")
    table(game).update(score=12_000, board=[[1024, 512, 256], [32, 64, 128], [0, 16, 8]])
    assert (game.step("[left]"), game.done, game.success) == ([0.75], True, [False])


def test_every_fifteen_puzzle_can_be_solved():
    for seed in range(20):
        tiles = [tile or 16 for row in env(deal("FifteenPuzzle", seed)).board for tile in row]
        swaps = sum(first > second for first, second in combinations(tiles, 2))
        assert swaps % 2 == sum(divmod(tiles.index(16), 4)) % 2  # each move changes both


def test_a_long_crossword_can_be_finished():
    games = (deal("Crosswords-v0-hardcore", seed) for seed in range(40))
    game = next(game for game in games if sum(row.count("_") for row in table(game)["board"]) > 32)
    for number, row in enumerate(table(game)["solution"]):
        for column, letter in enumerate(row):
            if letter != ".":
                game.step(f"[{number} {column} {letter.lower()}]")
    assert game.success == [True]


def test_lights_out_never_starts_dark():
    assert any(map(any, table(deal("LightsOut", 10067))["grid"]))


def test_pegs_jump_along_lines():
    game = deal("PegJump")
    table(game)["board"][:] = [hole in (7, 11, 12) for hole in range(16)]
    assert game.legal_moves() == ["[11 4]", "[11 13]"]


def test_a_board_of_set_always_holds_one():
    for seed in range(3, 9):
        game = deal("Set", seed)
        while not game.done:
            threes = combinations(enumerate(table(game)["board"], start=1), 3)
            found = next(each for each in threes if all(len({card[n] for _, card in each}) != 2 for n in range(4)))
            game.step(str([place for place, _ in found]))
        assert game.score == [20]


def test_slitherlink_is_not_solved_without_a_loop():
    game = deal("Slitherlink")
    env(game).clues[:] = [[None] * 4] * 3 + [[None, None, None, 0]]
    env(game).state.turn = 199
    assert (game.step("[h 0 0]"), game.success) == ([0.9], [False])


def test_a_stated_limit_of_turns_is_kept():
    game = deal("GuessTheNumber")
    wrong = [number for number in range(1, 21) if number != table(game)["game_number"]]
    assert deal("GuessTheNumber", 0, *(f"[{number}]" for number in wrong[:10])).done
    assert deal("SimpleNegotiation", 0, *["Hello."] * 10).done


def test_level_points_draw_in_briscola_and_golf():
    game = deal("Briscola")
    table(game).update(deck=[], points_won={0: 60, 1: 60})
    for player, card in zip(table(game)["players"].values(), env(game).deck[3:5], strict=True):
        player["hand"] = [card]
    assert play_out(game).score == [0, 0]
    game = deal("Golf")
    table(game).update(deck=[], players={seat: table(game)["players"][0] for seat in range(2)})
    assert (game.step("[draw]"), game.done) == ([0, 0], True)


def test_golf_gives_the_last_turn_that_it_announces():
    game = deal("Golf")
    for card in table(game)["players"][0]["cards"][1:]:
        card["revealed"] = True
    steps = [(game.step(move), game.done)[1] for move in ("[draw]", "[swap 1 1]", "[draw]", "[discard]")]
    assert steps == [False, False, False, True]


def test_high_society_counts_the_cash():
    game = deal("HighSociety")
    for bid in range(11, 1, -1):  # seat 0 pays 65 for prestige worth 55
        for _ in range(2):
            game.step("[1]" if game.seat else f"[{bid}]")
    assert game.score == [-1, 1]


def test_a_bid_of_no_dice_is_refused():
    with pytest.raises(IllegalMove, match="at least one"):
        deal("LiarsDice", 0, "[Bid: 0, 3]")


def test_a_bid_that_loses_costs_nothing():
    game = deal("SimpleBlindAuction", 0, *["Hello."] * 6, "[Bid on Item 0: 900]", "[Bid on Item 0: 901]")
    assert (table(game)["remaining_capital"], game.score) == ({0: 1000, 1: 99}, [1, -1])


def test_an_offer_that_was_denied_cannot_be_accepted():
    game = deal("SimpleNegotiation", 0, "[Offer: 1 Ore -> 1 Wheat]", "[Deny]", "Pity.", "[Accept]")
    assert table(game)["player_resources"] == table(deal("SimpleNegotiation"))["player_resources"]


def test_a_concession_of_one_cent_is_allowed():
    games = (deal("TwoDollar", seed) for seed in range(99))
    game = next(game for game in games if env(game).player_roles[0]["name"] == "high_tension")
    for move in ("[Propose] $1.5", "[Reject]", "[Propose] $1.49", "[Reject]"):
        game.step(move)
    with pytest.raises(IllegalMove, match="concession"):
        game.step("[Propose] $1.47")


@pytest.mark.parametrize(("name", "move"), [("MarketEntryGame", "[S]"), ("PublicGoodsGame", "[7]")])
def test_level_totals_are_a_draw(name, move):
    game = deal(name)
    while not game.done:
        game.step(game.parse(move))
    assert not any(game.score + game.success)


def test_new_recruit_names_the_other_role():
    game = deal("NewRecruit", 1)
    assert "persuade the Candidate" in game.prompt()[0]["content"]
    game.step("[Propose] AAAAAAAA")
    assert "persuade the Recruiter" in game.prompt()[0]["content"]


@pytest.mark.parametrize("reply", ["[4]", "[Player 4]", "I vote for [player4]"])
def test_a_vote_reaches_the_next_seat(reply):
    game = deal("SecretMafia", 1)
    game.step(game.parse(reply))
    assert "[Player 3] [4]\n" in seen(game)


def test_the_doctor_protects_only_others():
    with pytest.raises(IllegalMove, match="yourself"):
        deal("SecretMafia", 1, "[4]", "[4]", "[0]")


def test_the_mafia_kills_when_doctor_and_detective_are_dead():
    game = deal("SecretMafia", 1, players=10)
    roles = table(game)["player_roles"]
    table(game)["alive_players"] = [seat for seat in roles if roles[seat] in ("Mafia", "Villager")]
    victim = next(seat for seat in roles if roles[seat] == "Villager")
    for _ in range(2):
        game.step(f"[{victim}]")
    assert f"Player {victim} was killed" in seen(game)


def test_a_long_trade_in_catan_does_not_change_whose_turn_is_next():
    game = deal("SettlersOfCatan")
    game.step(f"[{len(env(game).game_moves) - 1}]")
    game.step(game.parse("[Orange]"))
    assert "[Red] [3]" in seen(game)
    while table(game)["turn_phase"] == "negotiation":
        game.step("Hello.")
    assert game.seat == 1


def test_catan_ranks_the_seats_at_its_last_turn():
    game = deal("SettlersOfCatan")
    env(game).turns = 99
    game.step(f"[{len(env(game).game_moves)}]")
    assert (game.done, game.truncated, game.score) == (True, False, [0] * 4)


def test_taboo_takes_a_guess_in_quotes_and_never_runs_out_of_words():
    game, words = deal("Taboo-v0-long"), set()
    while not game.done:
        words.add(word := table(game)["word_to_guess"])
        game.step(game.parse(f"['{word}']" if game.seat % 2 else "Zzz."))
    assert (table(game)["score"], len(words)) == ({0: 36, 1: 36}, 72)


def test_no_clue_of_taboo_holds_its_word():
    for seed in range(8):
        game = deal("Taboo-v0-city/country", seed)
        with pytest.raises(IllegalMove):
            game.step(f"It is {table(game)['word_to_guess'].partition(' (')[0]} of course")


@on_312
def test_ultimate_holdem_ends_with_the_last_chip():
    game = deal("UltimateTexasHoldem")
    table(game)["chips"] = 0
    assert [game.step(move) for move in ("[check]", "[check]", "[fold]")][-1] == [-1]


@pytest.mark.parametrize(
    "name", [name for name in PLAYABLE if PROFILES[name].final_board is not Profile("").final_board]
)
def test_a_final_board_is_drawn_as_the_game_draws_it_for_that_seat(name):
    game = deal(name)
    board = PROFILES[name].final_board(env(game), game.seat)
    assert board.count("\n") >= 2 and board.strip() in seen(game)


def test_a_game_ends_on_the_board_after_its_last_move_unless_it_is_played_blind():
    moves = ["[col 0]", "[col 1]"] * 3 + ["[col 0]"]
    game = deal("ConnectFour", 0, *moves)
    assert game.state()["board"].count("X") == 4
    assert all(game.final_view(seat).endswith(game.state()["board"]) for seat in range(2))
    assert "X ." not in deal("ConnectFour-v0-blind", 0, *moves).final_view(0)


@pytest.mark.parametrize("name", ["2048", "Golf", "Set"])
def test_a_game_that_sends_no_last_board_still_ends_on_one(name):
    game, rng = deal(name), random.Random(0)
    while not game.done:
        game.step(random_move(game, rng))
    assert len(game.final_view(0).partition("Final board:")[2].splitlines()) > 2


@pytest.mark.parametrize("name", ["KuhnPoker", "LiarsDice", "ColonelBlotto", "IndianPoker", "IteratedMatchingPennies"])
def test_no_round_is_opened_after_the_last(name):
    game, rng = deal(name), random.Random(0)
    while not game.done:
        before, mover = game.state()["game_state"], game.seat
        game.step(random_move(game, rng))
    dealt = before.keys() & {"round", "current_round", "player_cards", "dice_rolls"}
    assert dealt and all(game.state()["game_state"][each] == before[each] for each in dealt)
    assert not re.search(r"round 4 out of|New round|COLONEL BLOTTO - Round", game.final_view(mover))
