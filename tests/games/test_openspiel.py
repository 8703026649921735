import asyncio
import copy
import random
import shutil
from collections import defaultdict
from importlib import import_module

import pyspiel
import pytest
from typer.testing import CliRunner

from mindgames import IllegalMove, InputError, Policy, Reply, make, make_policy, play
from mindgames.cli import games as games_command
from mindgames.core import Deal, training_seed
from mindgames.core.registry import adapter
from mindgames.datasets.rows import deal_from_row, row_from_deal
from mindgames.evaluation.check.game import Checker
from mindgames.games.libraries.openspiel.views import VIEWS
from mindgames.policies.bot import BotPolicy, baseline_bots, bot_names
from tests.cli.commands import alone

PLAYABLE = [name for name, about in adapter("openspiel").catalogue() if not about.startswith("Refused")]
SIMULTANEOUS = [kind.short_name for kind in pyspiel.registered_games() if "SIMULTANEOUS" in str(kind.dynamics)]
RANDOM = BotPolicy("random")


def spiel(name, seed=0, **options):
    return make(f"openspiel:{name}", seed=seed, **options)


def after(name, *moves, seed=0, **options):
    game = spiel(name, seed, **options)
    for move in moves:
        game.step(move)
    return game


def view(game):
    return game.prompt()[-1]["content"]


class Saying(Policy):
    name = "saying"

    def __init__(self, text):
        self.text = text

    async def reply(self, request):
        return Reply(self.text)


class Patient(BotPolicy):
    async def reply(self, request):
        await asyncio.sleep(0)
        return await super().reply(request)


@pytest.mark.parametrize("name", VIEWS)
def test_a_game_with_a_view_records_its_end_as_the_last_mover_sees_it(name):
    episode = asyncio.run(play(spiel(name), RANDOM))
    assert episode.final_view and episode.final_view not in episode.turns[-1].messages[-1]["content"]
    assert "A call costs" not in episode.final_view and "The prize now" not in episode.final_view


def test_108_games_are_offered():
    assert len(PLAYABLE) == 108


@pytest.mark.slow
@pytest.mark.parametrize("name", PLAYABLE)
def test_every_game_replays_from_its_seed_among_others(name):
    options = {"move_limit": 60} | ({"num_redeals": 1} if name == "bridge_uncontested_bidding" else {})
    seeds = [training_seed(0, 0, 0), 1, training_seed(0, 0, 0)]

    async def together():
        games = [spiel(name, seed, **options) for seed in seeds]
        return await asyncio.gather(*(play(game, Patient("random")) for game in games))

    first, _, again = asyncio.run(together())
    assert first.to_json() == again.to_json()
    assert first.turns and not first.invalid and first.rewards == pytest.approx(first.scores)
    replayed = make(first.game, seed=first.seed, **first.options)
    for turn in first.turns:
        assert replayed.prompt() == turn.messages
        replayed.step(turn.move)
    assert replayed.done and replayed.state() == first.state
    assert replayed.final_view(first.turns[-1].seat) == (first.final_view or "")
    searched = spiel(name, expert_simulations=2)
    if not searched.spiel.has_secrets and "expert" in bot_names(searched):
        assert BotPolicy("expert").move(searched) in searched.legal_moves()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("kuhn_poker", {}),
        pytest.param("kuhn_poker", {"players": 3}, marks=pytest.mark.matrix),
        ("goofspiel", {"num_cards": 4, "imp_info": True}),
        pytest.param("tic_tac_toe", {"expert_simulations": 100}, marks=pytest.mark.matrix),
        pytest.param("negotiation", {"enable_utterances": False}, marks=pytest.mark.matrix),
        ("tiny_hanabi", {}),
    ],
)
def test_a_sample_passes_check(name, options):
    findings = {each.check: each for each in Checker(f"openspiel:{name}", options, 30, 12_000).findings()}
    assert [each for each in findings.values() if each.status == "FAIL"] == []
    assert findings["leaks"].status == ("skip" if name in ("tic_tac_toe", "negotiation") else "pass")


def test_check_finds_a_view_that_shows_the_other_card(monkeypatch):
    monkeypatch.setattr(VIEWS["kuhn_poker"], "view", lambda self, state, seat: str(state))
    assert Checker("openspiel:kuhn_poker", {}, 10, 12_000).run("leaks").status == "FAIL"


@pytest.mark.parametrize(
    ("name", "options", "prompts"),
    [
        ("kuhn_poker", {}, 12),
        ("kuhn_poker", {"players": 3}, 48),
        ("leduc_poker", {"suit_isomorphism": True}, 288),
        ("liars_dice", {"dice_sides": 3}, 192),
        ("liars_dice", {"dice_sides": 2, "numdice": 2}, 768),
        ("goofspiel", {"num_cards": 3, "imp_info": True}, 90),
        ("goofspiel", {"num_cards": 3}, 114),
    ],
)
def test_a_written_view_tells_all_of_the_information_state_and_no_more(name, options, prompts):
    game, shown = spiel(name, **options), defaultdict(set)
    text, waiting = VIEWS[name](game.spiel.parameters), [game.spiel.start()]
    while waiting:
        state = waiting.pop()
        waiting += map(state.child, state.legal_actions())
        if state.is_player_node():
            seat = state.current_player()
            shown[state.information_state_string()].add((seat, text.view(state, seat)))
    assert {len(views) for views in shown.values()} == {1}
    assert len(set().union(*shown.values())) == len(shown) == prompts


@pytest.mark.parametrize("name", [name for name in SIMULTANEOUS if name in PLAYABLE and name != "pathfinding"])
def test_a_simultaneous_move_stays_hidden_until_all_have_moved(name):
    moves = spiel(name).legal_moves()
    games = [after(name, move) for move in (moves[0], moves[-1])]
    assert [game.seat for game in games] == [1, 1]
    assert games[0].prompt() == games[1].prompt() and games[0].view() == games[1].view()
    assert games[0].view().state is None and games[0].state() != games[1].state()


@pytest.mark.parametrize("name", ["negotiation", "tarok", "bridge_uncontested_bidding"])
def test_a_game_that_draws_by_itself_deals_by_the_seed(name):
    assert len({view(spiel(name, seed)) for seed in (0, 1, 2, 0)}) == 3


def test_playing_a_copy_leaves_the_chance_of_its_original():
    def finish(game):
        return asyncio.run(play(game, RANDOM)).state

    game = spiel("stones_and_gems", 3, move_limit=40)
    assert finish(copy.deepcopy(game)) == finish(game) == finish(spiel("stones_and_gems", 3, move_limit=40))


def test_a_copy_outlives_its_original():
    twin = copy.deepcopy(spiel("morpion_solitaire"))
    assert asyncio.run(play(twin, RANDOM)).state == asyncio.run(play(spiel("morpion_solitaire"), RANDOM)).state


def test_chance_keeps_to_its_odds():
    tiles = [spiel("2048", seed).state()["position"].split() for seed in range(500)]
    assert sum(each.count("4") for each in tiles) / 1000 == pytest.approx(0.1, abs=0.03)


@pytest.mark.parametrize(
    ("name", "moves", "rewards", "successes"),
    [
        ("matrix_pd", ["Defect", "Cooperate"], [10, 0], [True, False]),
        ("matrix_pd", ["Cooperate", "Cooperate"], [5, 5], [False, False]),
        ("matrix_rps", ["Rock", "Paper"], [-1, 1], [False, True]),
        ("matrix_coordination", ["Left", "Left"], [1, 1], [True, True]),
        ("kuhn_poker", ["Pass", "Bet", "Pass"], [-1, 1], [False, True]),
        ("cliff_walking", ["UP", "DOWN", "RIGHT"], [-102], [False]),
    ],
)
def test_each_seat_gets_its_own_return(name, moves, rewards, successes):
    class Scripted(Policy):
        name = "scripted"

        async def reply(self, request):
            return Reply(moves[request.turn])

    episode = asyncio.run(play(spiel(name), Scripted()))
    assert (episode.rewards, episode.scores, episode.successes) == (rewards, rewards, successes)


@pytest.mark.parametrize(
    ("name", "scores"), [("kuhn_poker", [-2, 2]), ("leduc_poker", [-13, 13]), ("hanabi", [0, 0]), ("catch", [-1])]
)
def test_a_forfeit_is_the_worst_result_of_the_game(name, scores):
    episode = asyncio.run(play(spiel(name), Saying("I would rather not.")))
    assert episode.scores == scores and episode.rewards[0] == pytest.approx(scores[0] - 0.2)
    assert not episode.successes[0]


def wandering(name, moves, seed=1, **options):
    """After so many random moves, or just before the end."""
    game, rng = spiel(name, seed, **options), random.Random(seed)
    for _ in range(moves):
        (further := copy.deepcopy(game)).step(rng.choice(game.legal_moves()))
        if further.done:
            break
        game = further
    return game


def played_on(game, rng):
    game = copy.deepcopy(game)
    while not game.done:
        game.step(rng.choice(game.legal_moves()))
    return game.score


@pytest.mark.parametrize(("name", "most"), [("dou_dizhu", 96), ("skat", 0.5), ("social_deduction", 1)])
@pytest.mark.parametrize("seed", [1, 2, 3])
def test_a_forfeit_is_an_ordinary_loss_for_the_side_that_the_deal_made(name, most, seed):
    game, rng = wandering(name, 12, seed), random.Random(0)
    seat, endings = game.seat, [played_on(game, rng) for _ in range(10)]
    side = [all(ending[each] == ending[seat] for ending in endings) for each in range(game.seats)]
    game.forfeit()
    assert [score < 0 for score in game.score] == side == [not won for won in game.success]
    assert len({score for score in game.score if score < 0}) == 1 and max(map(abs, game.score)) <= most
    assert game.score[seat] < sum(ending[seat] for ending in endings) / 10
    assert name == "social_deduction" or sum(game.score) == pytest.approx(0)


@pytest.mark.parametrize("name", ["lewis_signaling", "trade_comm", "coin_game"])
def test_seats_that_always_earn_alike_forfeit_together(name):
    for seed in range(10):
        (game := wandering(name, 1, seed)).forfeit()
        assert game.score[0] == game.score[1] <= 0 and not any(game.success)


@pytest.mark.parametrize(
    ("name", "low", "high"),
    [("cliff_walking", -199, -199), ("coop_box_pushing", -150, -60), ("colored_trails", -150, -50), ("2048", 0, 0)],
)
def test_a_forfeit_costs_the_worst_result_only_where_play_comes_near_it(name, low, high):
    (game := wandering(name, 1)).forfeit()
    assert low <= game.score[game.seat] <= high


def test_stalling_to_the_move_limit_does_not_pay():
    shortest_way = after("cliff_walking", "UP", *["RIGHT"] * 7, "DOWN")
    assert after("cliff_walking", *["LEFT"] * 5, move_limit=5).score < shortest_way.score == [-9]
    held = after("cursor_go", "Place Stone", *["Up", "Down"] * 30, move_limit=61)
    assert (held.truncated, held.score) == (True, [1, -1])
    assert asyncio.run(play(spiel("2048", move_limit=30), RANDOM)).score > 0  # it can lose nothing, so it keeps all


@pytest.mark.parametrize(
    ("name", "plain", "otherwise"),
    [
        ("dark_hex", ["a1", "b2"], ["a1", "a1", "b2"]),
        ("dark_hex", ["b2", "c3"], ["b2", "b2", "c3"]),
        ("dark_hex_ir", ["a1", "b2"], ["a1", "a1", "b2"]),
        ("phantom_ttt", ["x(0,0)", "o(1,1)"], ["x(0,0)", "o(0,0)", "o(1,1)"]),
        ("phantom_ttt_ir", ["x(0,0)", "o(1,1)"], ["x(0,0)", "o(0,0)", "o(1,1)"]),
        ("latent_ttt", ["x(0,0)", "o(1,1)"], ["x(0,0)", "o(2,2)"]),
        ("phantom_go", ["B a1", "W e5"], ["B a1", "W a1", "W e5"]),
        ("kriegspiel", ["e2e4"], ["a2b3", "e2e4"]),
        ("rbc", ["Sense c2", "e2e3"], ["Sense c2", "e2d3"]),
        ("dark_chess", ["a3"], ["Na3"]),
    ],
)
def test_a_seat_cannot_tell_what_another_tried_or_moved_unseen(name, plain, otherwise):
    one, other = after(name, *plain), after(name, *otherwise)
    assert (one.prompt(), one.view()) == (other.prompt(), other.view())


def test_dark_hex_counts_the_turns_where_its_options_say_so():
    games = [after("dark_hex", *moves, "b2", obstype="reveal-numturns") for moves in (["a1"], ["a1", "a1"])]
    assert games[0].prompt() != games[1].prompt()


@pytest.mark.parametrize("name", ["bridge", "euchre", "spades", "tiny_bridge_4p"])
def test_a_forfeit_costs_a_partner_as_much(name):
    game = spiel(name)
    seat, rewards = game.seat, game.forfeit()
    assert rewards[seat] == rewards[seat - 2] == game.spiel.game.min_utility() < rewards[seat - 1] == rewards[seat - 3]


def test_where_a_forfeit_leaves_the_others_nothing_they_play_on_at_random():
    first, *others = spiel("hearts").forfeit()
    assert first == 0 < sum(others)


def test_equal_returns_succeed_at_the_most_that_the_game_pays_and_a_game_cut_short_does_not():
    games = [after("lewis_signaling", "Message 0", f"Action {guess}") for guess in range(3)]
    assert sorted(game.success for game in games) == [[False, False], [False, False], [True, True]]
    assert after("cliff_walking", "UP", move_limit=1).success == [False]


def test_an_illegal_move_changes_nothing():
    game = after("connect_four", *["x0", "o0"] * 3)
    before = game.state(), game.prompt()
    for move in ("x0", "x7", "o1", ""):
        with pytest.raises(IllegalMove):
            game.step(move)
    assert (game.state(), game.prompt()) == before


def test_a_game_is_cut_short_at_its_limit():
    episode = asyncio.run(play(spiel("chess", move_limit=5), RANDOM))
    assert (episode.ending, len(episode.turns), episode.scores) == ("step_limit", 5, [0, 0])


def test_a_seat_remembers_what_openspiel_forgets_within_a_bound():
    game = spiel("dark_chess")
    first = view(game).partition("What you see now:\n")[2].partition("\n")[0]
    for move in ("e4", "e5"):
        game.step(move)
    assert first in view(game) and "Your move: e4" in view(game) and "Your move: e5" not in view(game)
    episode = asyncio.run(play(spiel("phantom_go", move_limit=120), RANDOM))
    assert 6000 < max(len(turn.messages[-1]["content"]) for turn in episode.turns) < 7000


def test_the_written_views():
    assert view(after("leduc_poker", "Call", "Call", "Raise", seed=2)) == (
        "You are player 1.\nYour card: King\nPublic card: Jack\nRound 1: player 0 called, you called\n"
        "Round 2: player 0 raised\nPot: 6. A call costs you 4.\nLegal moves: Fold Call Raise"
    )
    assert "  0 1 2\n0 . . x\n1 o . .\n2 . . .\n" in view(after("tic_tac_toe", "x(0,2)", "o(1,0)"))
    assert "\n. o .\n. x .\n0 1 2\n" in view(after("connect_four", "x1", "o1", columns=3, rows=4))
    assert "going up\n4 . b b\n3 b . .\n2 . . .\n1 w w w\n  a b c" in view(
        after("breakthrough", "a4a3", rows=4, columns=3)
    )
    assert "Pile 1 holds 2\nPile 2 holds 1\n" in view(after("nim", "pile:2, take:3;", pile_sizes="2;4"))
    bids = after("goofspiel", "[P0]Bid: 2", "[P1]Bid: 2", num_cards=4, imp_info=True, points_order="descending")
    assert "Prize 4 went to nobody; your bid was 2\nYou: 0 points; cards 1 3 4\nPlayer 1: 0 points\n" in view(bids)


def test_the_rules_follow_the_parameters_or_are_given():
    def rules(name, **options):
        return spiel(name, **options).prompt()[0]["content"]

    assert "of all loses" in rules("nim") and "of all wins" in rules("nim", is_misere=False)
    assert "10 < Jack < Queen < King" in rules("kuhn_poker", players=3)
    assert rules("hex").startswith("You play Hex.") and rules("hex", rules="Join {0}.").startswith("Join {0}.\n")


@pytest.mark.parametrize(
    ("name", "before", "reply", "move"),
    [
        ("kuhn_poker", [], "bet", "Bet"),
        ("kuhn_poker", [], "The jack is weak, so I will check.", "Pass"),
        ("kuhn_poker", [], "<think><answer>Bet</answer></think>\n**Pass**", "Pass"),
        ("kuhn_poker", [], "[bet]", "Bet"),
        ("kuhn_poker", [], "\\boxed{\\text{Bet}}", "Bet"),
        ("kuhn_poker", [], "Betting risks more.\n**Final answer:** Pass", "Pass"),
        ("kuhn_poker", [], "Answer: <answer>Bet", "Bet"),
        ("kuhn_poker", [], "<answer>Bet</answer> No. So: <answer>Pass</answer>", "Pass"),
        ("kuhn_poker", [], "<answer>call</answer>", "call"),
        ("kuhn_poker", ["Bet"], "I call", "Bet"),
        ("kuhn_poker", ["Bet"], "Fold.", "Pass"),
        ("kuhn_poker", ["Bet"], "check", None),
        ("kuhn_poker", [], "I will not bet", None),
        ("kuhn_poker", [], "Should I bet?", None),
        ("kuhn_poker", [], "I lose if I bet", None),
        ("kuhn_poker", [], "He will call if I bet.", None),
        ("kuhn_poker", [], "I have the king, so I bet", "Bet"),
        ("kuhn_poker", [], "Pass or Bet", None),
        ("kuhn_poker", [], "Pass\nBet", None),
        ("kuhn_poker", [], "<answer>Pass</answer> or <answer>Bet</answer>", None),
        ("kuhn_poker", [], "For example: <answer>Bet</answer>", None),
        ("kuhn_poker", [], "<answer>Bet</answer> Wait, no.", None),
        ("kuhn_poker", [], "<answer>Bet</answer>\nPass", None),
        ("leduc_poker", [], "check", "Call"),
        ("leduc_poker", ["Raise"], "check", None),
        ("liars_dice", [], "I bid 2-1", "2-1"),
        ("liars_dice", ["1-3"], "Liar!", "Liar"),
        ("tic_tac_toe", [], "<answer>(0, 2)</answer>", "x(0,2)"),
        ("tic_tac_toe", [], "Move: row 2, column 0", "x(2,0)"),
        ("connect_four", [], "I'll play column 3.", "x3"),
        ("connect_four", [], "-3", None),
        ("breakthrough", [], "A7-B6", "a7b6"),
        ("nim", [], "<answer>take 2 from pile 3</answer>", "pile:3, take:2;"),
        ("goofspiel", [], "<answer>12</answer>", "[P0]Bid: 12"),
        ("chess", [], "nf3", None),
        ("chess", [], "Nf3.", "Nf3"),
    ],
)
def test_a_reply_is_read(name, before, reply, move):
    assert after(name, *before).parse(reply) == move


CASTLING = ["e4", "e5", "Nf3", "Nf6", "Bc4", "Bc5"]
PROMOTING = ["a4", "b5", "axb5", "h6", "b6", "h5", "bxa7", "h4"]


@pytest.mark.parametrize(
    ("name", "before", "written", "move"),
    [
        ("go", [], "d4", "B d4"),
        ("go", ["B d4"], "Q16", "W q16"),
        ("go", [], "pass", "B PASS"),
        ("phantom_go", [], "e5", "B e5"),
        ("backgammon", [], "13/7 6/4", "142 - 13/7 6/4"),
        ("backgammon", [], "6/4, 13/7", "142 - 13/7 6/4"),
        ("backgammon", [], "24/16", "465 - 24/18/16"),
        ("backgammon", [], "13/7 7/5", "168 - 13/7/5"),
        ("backgammon", [], "13/8", None),
        ("checkers", [], "c3-d4", "c3d4"),
        ("checkers", ["c3d4", "f6e5"], "d4xf6", "d4f6"),
        ("checkers", [], "d4", None),
        ("clobber", [], "a1-b1", "a1b1"),
        ("lines_of_action", [], "b1h1", "b1-h1"),
        ("kriegspiel", [], "e2-e4", "e2e4"),
        ("chess", [], "g1f3", "Nf3"),
        ("chess", [], "Ng1-f3", "Nf3"),
        ("chess", [], "f3", "f3"),
        ("chess", [], "g1g3", None),
        ("chess", ["e4"], "e7e5", "e5"),
        ("chess", ["e4", "f6"], "Qh5", "Qh5+"),
        ("chess", ["f3", "e5", "g4"], "Qh4", "Qh4#"),
        ("chess", ["f3", "e5", "g4"], "Qh4+", "Qh4#"),
        ("chess", CASTLING, "0-0", "O-O"),
        ("chess", CASTLING, "e1g1", "O-O"),
        ("chess", CASTLING, "Ne5", "Nxe5"),
        ("chess", ["Nf3", "a6", "d3", "a5"], "Nd2", None),
        ("chess", PROMOTING, "a7b8q", "axb8=Q"),
        ("chess", PROMOTING, "axb8N", "axb8=N"),
        ("chess", PROMOTING, "a7b8", None),
        ("antichess", [], "g1f3", "Nf3"),
        ("crazyhouse", [], "e2e4", "e4"),
        ("dark_chess", [], "b1c3", "Nc3"),
        ("mnk", [], "(7, 7)", "x(7,7)"),
        ("oshi_zumo", [], "7", "[P0]Bid: 7"),
        ("universal_poker", [], "call", "player=0 move=Call"),
    ],
)
def test_a_move_is_read_in_its_usual_notation(name, before, written, move):
    game = after(name, *before, seed=1)
    read = game.parse(f"<answer>{written}</answer>")
    assert read == move if move else read not in game.legal_moves()


def test_a_card_is_read_either_way_round():
    game = wandering("euchre", 12)
    assert "DA" in game.legal_moves()
    assert {game.parse(f"<answer>{card}</answer>") for card in ("AD", "A♦", "ace of diamonds")} == {"DA"}


@pytest.mark.parametrize(
    "words",
    [
        "eval --policy bot:random --episodes 2 --out run",
        "tournament --policy bot:random --policy bot:expert --out run --dry-run",
        "train --out run --dry-run",
        "play",
    ],
)
def test_a_game_with_no_rules_says_so_once(words, tmp_path, monkeypatch):
    def warnings(game, *options):
        command, *rest = words.split()
        shutil.rmtree("run", ignore_errors=True)
        result = CliRunner().invoke(alone(import_module(f"mindgames.cli.{command}")), [game, *rest, *options])
        assert result.exit_code == 0, result.exception
        return result.output.count("has no written rules")

    monkeypatch.chdir(tmp_path)
    assert warnings("openspiel:matrix_mp") == 1
    assert warnings("openspiel:matrix_mp", "--set", "rules=Guess.") == warnings("openspiel:kuhn_poker") == 0


@pytest.mark.timeout(60)  # a reading that took quadratic time would need hours
@pytest.mark.parametrize("piece", ["<answer>", "\\boxed{", "Answer: ", "\n# ", "I ", "*", "<answer>Bet</answer>"])
def test_a_long_reply_is_read_to_its_end(piece):
    assert spiel("kuhn_poker").parse(piece * (400_000 // len(piece)) + "\nSo: <answer>Pass</answer>") == "Pass"


@pytest.mark.parametrize(("name", "least"), [("tic_tac_toe", 0.8), ("connect_four", 1), ("nim", 0.9)])
def test_the_search_beats_random_play(name, least):
    expert = make_policy("bot:expert")
    scores = [
        asyncio.run(play(spiel(name, seed), [expert, RANDOM][:: -1 if seed % 2 else 1])).scores[seed % 2]
        for seed in range(10)
    ]
    assert sum(scores) / 10 >= least


def test_the_expert_of_a_card_game_is_given_no_more_than_its_seat_knows():
    game = spiel("kuhn_poker", 2)
    twin, rng = copy.deepcopy(game), random.Random(0)
    twin.redeal(rng)
    assert twin.state() != game.state() and twin.view() == game.view() and game.view().state is None


def test_which_games_have_an_expert():
    def baselines(name, **options):
        return baseline_bots([Deal(f"openspiel:{name}", options=options)])

    assert baselines("goofspiel", num_cards=3) == baselines("othello") == ["random", "expert"]
    assert baselines("goofspiel") == baselines("dark_chess") == baselines("chess") == ["random"]
    assert bot_names(spiel("chess")) == ["expert", "random"]  # too slow to be a baseline, but there by name


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("kuhn", {}, "unknown OpenSpiel game 'kuhn'"),
        ("kuhn_poker(players=3)", {}, "--set players=3"),
        ("misere", {}, "built from another game"),
        ("mfg_garnet", {}, "mean-field"),
        ("crossword", {}, "no list of moves"),
        ("kuhn_poker", {"player": 3}, "did you mean 'players'"),
        ("kuhn_poker", {"players": 1}, "players=1: .*min_num_players"),
        ("connect_four", {"rows": 0}, "rows=0: OpenSpiel crashed"),
        ("breakthrough", {"rows": 10}, "at most 9 rows"),
        ("hanabi", {"players": 9}, "players=9: .*MaxPlayers"),
        ("nim", {"pile_sizes": "a"}, "Could not parse size 'a'"),
    ],
)
def test_a_wrong_game_or_parameter_is_refused_with_its_cause(name, options, cause):
    with pytest.raises(InputError, match=cause):
        spiel(name, **options)


def test_a_parameter_in_mixed_case_survives_a_dataset_row():
    deal = deal_from_row(row_from_deal(Deal("OpenSpiel:universal_poker", 3, {"numranks": 3})))
    assert (deal.game, deal.make().spiel.parameters["numRanks"]) == ("openspiel:universal_poker", 3)


def test_the_lists_say_which_games_have_rules(monkeypatch):
    monkeypatch.setenv("COLUMNS", "400")
    rows = CliRunner().invoke(alone(games_command), ["openspiel"]).stdout.splitlines()
    assert [row.split()[0] for row in rows if "Its rules are written" in row] == [f"openspiel:{name}" for name in VIEWS]
    assert ", ".join(VIEWS) in CliRunner().invoke(alone(games_command), []).stdout
