import asyncio
import copy
import random
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mindgames.core import Ending, IllegalMove, InputError, Policy, Reply, make, play
from mindgames.datasets.mixes import standard_deals
from mindgames.games.tetris.rules import Board, Piece, Supply
from mindgames.policies.bot import BotPolicy
from tests.games import tetris_playthroughs

games = st.builds(
    lambda seed, size, box, style: make("tetris", seed, dim_board=size, box_type=box, style=style),
    st.integers(0, 2**60),
    st.tuples(st.integers(2, 8), st.integers(2, 8)),
    st.integers(0, 3),
    st.sampled_from(["full", "terse"]),
)
actions = st.lists(st.sampled_from(["left", "right", "down", "down"]), min_size=1, max_size=40)


class Says(Policy):
    def __init__(self, text):
        self.name = self.text = text

    async def reply(self, request):
        return Reply(self.text)


def episodes(deals, policy):
    async def all_of_them():
        return [await play(deal.make(), policy) for deal in deals]

    return asyncio.run(all_of_them())


def finish(game, bot):
    policy, turn = BotPolicy(bot), 0
    while not game.done:
        game.step(policy.move(game, turn := turn + 1))
    return game


def position(rows, piece):
    game = make("tetris", dim_board=[len(rows[0]), len(rows)])
    game.board = Board(len(rows[0]), tuple(int(row[::-1].replace("#", "1").replace("_", "0"), 2) for row in rows))
    game.piece = piece
    return game


def test_every_reference_game_replays_exactly(reference):
    rows = reference("tetris_episodes.jsonl.gz")
    assert len(rows) == 636
    for row in rows:
        supply = Supply(random.Random(row["seed"]), row["box_type"], row["dim_board"][0])
        assert [list(supply.draw()[:2]) for _ in row["pieces"]] == row["pieces"]
        game = make("tetris", row["seed"], dim_board=row["dim_board"], box_type=row["box_type"])
        assert game.state()["board"] == row["initial_board"]
        for step in row["steps"]:
            reward = game.step(game.parse(step["action"]))
            assert step == {
                "action": step["action"],
                "board": game.state()["board"],
                "reward": reward,
                "done": game.done,
                "success": game.state()["success"],
                "dropped": game.history[-1].dropped,
                "effective": game.history[-1].effective,
            }
        assert game.score == pytest.approx(row["total_reward"])


def test_the_games_recorded_from_this_engine_replay_exactly():
    for recorded in tetris_playthroughs.FILE.read_text().split("\n\n"):
        heading, _, *steps = lines = recorded.splitlines()
        assert tetris_playthroughs.playthrough(heading, [step.split()[0] for step in steps]) == lines


def test_seed_zero_deals_the_published_pieces():
    supply = Supply(random.Random(0), 3, 4)
    assert ["{}@{}".format(*supply.draw()) for _ in range(6)] == ["O@2", "O@1", "-@3", "O@2", "-@2", "-@3"]


def test_a_blocked_action_is_legal_and_costs():
    game = position(["___", "___", "___"], Piece("dot", 0))
    assert game.step("left") == -0.1
    assert game.state()["board"] == "X__\n___\n___"
    assert game.metrics()["blocked_rate"] == 1


def test_a_sideways_action_can_lock_and_lose():
    game = position(["___", "_#_", "_#_"], Piece("I", 0))
    assert game.step("right down down") == -0.1
    assert (game.done, game.success, game.truncated) == (True, False, False)
    assert game.state()["board"] == "_X_\n_#_\n_#_"


def test_two_lines_at_once_pay_twice():
    game = position(["___", "___", "##_", "##_"], Piece("I", 2, 2))
    assert game.step("down") == 19.9
    assert game.done and game.success and "#" not in game.state()["board"]


def test_the_step_limit_cuts_a_move_short():
    game = make("tetris", max_steps=3)
    assert game.step("left " * 10) == -0.3
    assert game.done and game.truncated and game.legal_moves() == []
    with pytest.raises(IllegalMove, match="over"):
        game.step("left")


def test_a_win_on_the_last_step_is_not_truncated():
    game = make("tetris", dim_board="2x2", box_type=2, max_steps=1)
    game.piece = Piece("-", 1)
    assert game.step("down") == 9.9
    assert not game.truncated


@pytest.mark.parametrize("move", ["", "down down rotate", "left,down", None])
def test_an_illegal_move_changes_nothing(move):
    game = make("tetris")
    before = game.state()
    with pytest.raises(IllegalMove):
        game.step(move)
    assert game.state() == before


@pytest.mark.parametrize("size", [[5, 4], (5, 4), "5x4", "5X4", "5,4", "5 x 4", "(5, 4)"])
def test_a_size_is_width_then_height_however_it_is_typed(size):
    assert [len(row) for row in make("tetris", dim_board=size).state()["board"].split("\n")] == [5] * 4


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"dim_board": "41x4"}, "40"),
        ({"dim_board": [4, 1]}, "2"),
        ({"dim_board": 4}, "as in 4x4"),
        ({"dim_board": "4x4x4"}, "as in 4x4"),
        ({"box_type": 4}, "box_type"),
        ({"max_steps": 0}, "max_steps"),
        ({"dim_bord": "4x4"}, "did you mean 'dim_board'"),
    ],
)
def test_wrong_options_are_named(options, cause):
    with pytest.raises(InputError, match=cause):
        make("tetris", **options)


@pytest.mark.parametrize(
    ("reply", "move"),
    [
        ("<action>Left</action> then <ACTION> down </ACTION>", "left down"),
        ("<action>0</action><action>1</action><action>2</action>", "left right down"),
        ("<answer>Left || Down</answer>", "left down"),
        ('<answer>["Left", "Down"]</answer>', "left down"),
        ("<answer>left</answer> No, wait. <answer>right</answer>", "right"),
        ("<answer><action>left</action><action>down</action></answer>", "left down"),
        ("Going right is bad. <answer>left down", "left down"),
        ("<think><answer>right</answer></think><answer>left</answer>", "left"),
        ("<action>right</action></think>down", "down"),
        ("left left down", "left left down"),
        ("Left -> Down.", "left down"),
        ("The gap is on the right.\r\n\r\nRight\r\nDown\r\n", "right down"),
        ("left\n**Answer:** right, down", "right down"),
        ("```\nleft down\n```", "left down"),
        ("", None),
        ("2", None),
        ("1. left 2. down", None),
        ("I would not go left", None),
        ("leftover", None),
        ("Step 1: left\ndown\ndown", None),
        ("The three actions are:\nleft, right, down", None),
        ("<answer>left</answer>\nThat leaves a hole.\nFinal answer: right", None),
        ("I like <action>left</action> less than <action>right</action>", None),
        ("Based on the board:\nleft down", "left down"),
        ("<think><answer>left</answer>", None),
        ("<answer></answer>\nleft", None),
        ("<answer>left or right</answer>", None),
        ("<answer>down 2</answer>", None),
        ("<answer>left</answer> <answer>rotate</answer>", None),
        ("<action>left</action><action>rotate</action>", None),
        ("<action>left</action><action>do", None),
        ("<action>3</action>", None),
        ("<action>-1</action>", None),
    ],
)
def test_replies(reply, move):
    assert make("tetris").parse(reply) == move


@pytest.mark.parametrize("unit", ["<action>", "<answer>", "<think>", " ", "*", "my ", "<action>x", "</action>"])
def test_a_megabyte_of_openings_is_no_move(unit):
    assert make("tetris").parse(unit * (2**20 // len(unit))) is None


def test_the_prompts():
    game = position(["____", "____", "#___", "##__"], Piece("O", 3))
    assert game.prompt()[1]["content"].endswith('__XX\n____\n#___\n##__\nYour piece: "O"\nActions left: 128')
    assert game.prompt()[0] == make("tetris", 5, dim_board="6x5", box_type=1).prompt()[0]
    game.options = game.options.model_copy(update={"style": "terse"})
    assert game.prompt()[1]["content"] == "4x4 box3 O@3,0 1##__ 2#___"


def test_wide_terse_rows_are_split_into_short_words():
    game = position(["________", "#______#"], Piece("-", 3))
    game.options = game.options.model_copy(update={"style": "terse"})
    assert game.prompt()[1]["content"] == "8x2 box3 -@3,0 1#_____ 1+6_#"


@given(games, actions)
def test_several_actions_in_a_turn_equal_one_at_a_time(game, moves):
    twin = copy.deepcopy(game)
    assert game.parse(game.spell(" ".join(moves))) == " ".join(moves)
    reward = game.step(" ".join(moves))
    assert reward == game.score == pytest.approx(sum(twin.step(move) for move in moves if not twin.done))
    assert game.state() == twin.state()


@given(games, actions)
def test_the_pieces_to_come_show_in_no_prompt(game, moves):
    game.step(" ".join(moves))
    twin = copy.deepcopy(game)
    twin.redeal(random.Random(1))
    assert twin.rng.getstate() != game.rng.getstate()
    assert (twin.prompt(), twin.view()) == (game.prompt(), game.view())


def test_interleaved_games_equal_serial_ones():
    deals = standard_deals("tetris", 12)
    tables = [deal.make() for deal in deals]
    while live := [game for game in tables if not game.done]:
        for game in live:
            random.seed(0)
            game.step(BotPolicy("expert").move(game))
    assert [game.history for game in tables] == [finish(deal.make(), "expert").history for deal in deals]


@given(games)
def test_the_expert_plays_one_whole_piece_a_turn(game):
    for pieces in range(1, 6):
        if not game.done:
            move, before = BotPolicy("expert").move(game), game.steps
            game.step(move)
            assert game.history[-1].dropped and game.steps - before == len(move.split())
            assert game.metrics()["pieces"] == pieces


def test_no_lazy_policy_profits():
    deals = standard_deals("tetris", 36, options={"max_steps": 100})
    honest = {bot: episodes(deals, BotPolicy(bot)) for bot in ("expert", "blind_script", "always_down", "random")}
    means = {bot: fmean(episode.reward for episode in played) for bot, played in honest.items()}
    assert means.pop("expert") > max(means.values()) + 4
    for text in ("", "I refuse"):
        for index, lazy in enumerate(episodes(deals, Says(text))):
            assert not lazy.success and lazy.ending is Ending.STEP_LIMIT
            assert all(lazy.reward < played[index].reward for played in honest.values())
            assert all(lazy.score <= played[index].score for played in honest.values())
    for index, stalled in enumerate(episodes(deals, Says("left right " * 9))):
        assert stalled.reward == -10 < honest["expert"][index].reward


def test_the_score_leaves_out_the_penalties():
    [episode] = episodes(standard_deals("tetris", 1, options={"dim_board": "4x4", "max_steps": 12}), Says("?"))
    assert (episode.score, episode.reward, episode.invalid) == (-1.2, -1.6, 4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("bot", "success", "score"), [("random", 0.101, -4.61), ("always_down", 0.415, 2.12), ("blind_script", 0.581, 1.69)]
)
def test_the_baselines_match_those_measured_on_the_original_engine(bot, success, score):
    played = [finish(deal.make(), bot) for deal in standard_deals("tetris", 1800)]
    assert fmean(game.success for game in played) == pytest.approx(success, abs=0.03)
    assert fmean(game.score for game in played) == pytest.approx(score, abs=0.35)


@pytest.mark.slow
def test_the_expert_wins_the_standard_mix():
    assert fmean(finish(deal.make(), "expert").success for deal in standard_deals("tetris", 3600)) > 0.95
