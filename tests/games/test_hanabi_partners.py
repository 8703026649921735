import random
from itertools import combinations
from statistics import fmean

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from mindgames import InputError, make
from mindgames.core import Deal
from mindgames.games.hanabi import Hanabi
from mindgames.policies.bot import baseline_bots
from tests.games.test_hanabi_expert import dealt

PARTNERS = ("literal", "by_rank", "indirect")


def move(bot, game):
    return Hanabi.bots[bot](game.view(), None)


def played(bots, deals=40, **options):
    """The bots take turns to start."""
    for seed in range(deals):
        game = make("hanabi", seed=seed, **options)
        while not game.done:
            game.step(move(bots[(game.seat + seed) % len(bots)], game))
        yield game


def score(*bots, **options):
    return fmean(game.score for game in played(bots, **options))


@pytest.mark.parametrize(
    ("hint", "plays"),
    [
        ("hint 1 red", {"expert": "play 2", "indirect": "play 4"}),
        ("hint 1 2", {"expert": "play 3", "by_rank": "play 1"}),
    ],
)
def test_each_bot_reads_a_hint_its_own_way(hint, plays):
    game = dealt("B1 B4 W3 W4 G3  G1 R3 Y2 R4 B2  W4 Y3", "play 0", "play 0", hint)
    moves = {bot: move(bot, game) for bot in ("expert", *PARTNERS)}
    assert {bot: move for bot, move in moves.items() if move.startswith("play")} == plays


@pytest.mark.parametrize("bot", PARTNERS)
@given(st.integers(0, 99), st.integers(2, 5), *[st.integers(1, 5)] * 3, st.integers(1, 8), st.integers(1, 9))
def test_a_partner_moves_legally_beside_random_play(bot, seed, players, colors, ranks, hand, tokens, lives):
    sizes = {"colors": colors, "ranks": ranks, "hand_size": hand, "max_info_tokens": tokens, "max_life_tokens": lives}
    try:
        game = make("hanabi", seed=seed, players=players, **sizes)
    except InputError:
        assume(False)
    rng = random.Random(seed)
    while not game.done:
        chosen = move(bot, game)
        assert chosen in game.legal_moves()
        game.step(rng.choice(game.legal_moves()) if game.seat == 0 else chosen)


def test_literal_never_misplays_whatever_its_partner_means():
    games = [game for other in ("expert", *PARTNERS) for game in played((other, "literal"), deals=10)]
    misplays = [(game.seed + e.seat) % 2 for game in games for e in game.view().history if e.kind == "misplay"]
    assert set(misplays) == {0}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("bot", "floor", "small"), [("literal", 15, 5), ("by_rank", 17, 6), ("indirect", 17, 6), ("forgetful", 18, 6)]
)
def test_strength(bot, floor, small):
    assert min(score(bot, players=players) for players in (2, 3, 4, 5)) >= floor
    assert score(bot, variant="small", deals=100) >= small


@pytest.mark.slow
@pytest.mark.parametrize("variant", ["full", "small"])
def test_every_two_bots_do_worse_together_than_either_with_itself(variant):
    alone = {bot: score(bot, variant=variant) for bot in ("expert", *PARTNERS)}
    for pair in combinations(alone, 2):
        assert score(*pair, variant=variant) < min(map(alone.get, pair)) - 0.5, pair


def test_partners_are_no_baselines():
    assert baseline_bots([Deal("hanabi", 0)]) == ["random", "always_play", "expert"]
