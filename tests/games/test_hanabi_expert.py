import random
from statistics import fmean

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from mindgames import InputError, make
from mindgames.games.hanabi.bots import expert


def score(seed, **options):
    game = make("hanabi", seed=seed, **options)
    while not game.done:
        game.step(expert(game.view(), None))
    return game.score


def dealt(top, *moves, **options):
    """A game whose deck begins with the cards `top`."""
    rules = make("hanabi", **options).options.rules
    rest = [f"{'RYGWB'[card // 5]}{card % 5 + 1}" for card in rules.cards]
    for name in top.split():
        rest.remove(name)
    game = make("hanabi", deck=top.split() + rest, **options)
    for move in moves:
        game.step(move)
    return game


def test_a_hint_means_play_the_newest_card_touched():
    game = dealt("B3 B4 W3 W4 G3  R3 Y4 R1 G4 Y3", "hint 1 red")
    assert expert(game.view(), None) == "play 2"


def test_a_hint_that_would_cause_a_misplay_is_not_given():
    game = dealt("B3 B4 W3 W4 G3  R1 Y4 R3 G4 Y3")
    assert expert(game.view(), None) == "hint 1 1"


def test_the_last_copy_is_saved_from_the_next_discard():
    game = dealt("B1 B4 W3 W4 G3  R5 Y4 R3 G4 Y3", "hint 1 4", "hint 0 1")
    assert expert(game.view(), None) == "hint 1 5"
    game.step("hint 1 5")
    assert expert(game.view(), None) not in ("play 0", "discard 0")


def test_with_short_hands_a_colour_means_play():
    game = dealt("Y3 Y4 R3 R1", "hint 1 red", variant="small")
    assert expert(game.view(), None) == "play 1"


def test_with_short_hands_only_the_last_move_matters():
    game = make("hanabi", seed=4, variant="small")
    while not game.done:
        view = game.view()
        move = expert(view, None)
        assert expert(view._replace(history=view.history[-1:]), None) == move
        game.step(move)


@given(st.integers(0, 99), st.integers(2, 5), *[st.integers(1, 5)] * 3, st.integers(1, 8), st.integers(1, 9))
def test_the_expert_moves_legally_beside_a_random_partner(seed, players, colors, ranks, hand, tokens, lives):
    sizes = {"colors": colors, "ranks": ranks, "hand_size": hand, "max_info_tokens": tokens, "max_life_tokens": lives}
    try:
        game = make("hanabi", seed=seed, players=players, **sizes)
    except InputError:
        assume(False)
    rng = random.Random(seed)
    while not game.done:
        move = expert(game.view(), rng)
        assert move in game.legal_moves()
        game.step(rng.choice(game.legal_moves()) if game.seat == 0 else move)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "floor"),
    [
        ({"players": 2}, 22.5),
        ({"players": 3}, 22),
        ({"players": 4}, 22),
        ({"players": 5}, 20.5),
        ({"variant": "small"}, 6.8),
        ({"variant": "mini"}, 3.05),
    ],
    ids=str,
)
def test_strength(options, floor):
    assert fmean(score(seed, **options) for seed in range(100)) >= floor
