import asyncio
import random
import re

import pytest

import mindgames
from mindgames import IllegalMove, InputError
from mindgames.games.arithmetic.rules import residue

# Level: terms, largest literal, operators, depth, modulus.
PUBLISHED = {
    1: (2, 20, "+-", 0, 7),
    2: (3, 30, "+-", 0, 11),
    3: (3, 50, "+-*", 0, 13),
    4: (4, 75, "+-*", 1, 17),
    5: (5, 100, "+-*", 1, 19),
    6: (6, 150, "+-*", 1, 23),
    7: (6, 200, "+-*", 2, 29),
    8: (7, 300, "+-*", 2, 31),
    9: (8, 400, "+-*", 2, 37),
    10: (9, 500, "+-*", 3, 43),
}


def states(count=200, **options):
    return [mindgames.make("arithmetic", seed=seed, **options).state() for seed in range(count)]


def literals(state):
    return [int(literal) for literal in re.findall(r"-?\d+", state["expression"])]


def operators(drawn):
    return {operator for state in drawn for operator in re.findall(r" ([-+*]) ", state["expression"])}


def depth(state):
    text = state["expression"]
    return max(text[:end].count("(") - text[:end].count(")") for end in range(len(text)))


def play(bot, seed=0, **options):
    return asyncio.run(mindgames.play(mindgames.make("arithmetic", seed=seed, **options), mindgames.make_policy(bot)))


@pytest.mark.parametrize("level", PUBLISHED)
def test_each_level_is_drawn_as_published_and_agrees_with_python(level):
    terms, largest, signs, deepest, modulus = PUBLISHED[level]
    drawn = states(difficulty=level)
    for state in drawn:
        assert (state["modulus"], state["answer"]) == (modulus, eval(state["expression"]) % modulus)
        assert len(literals(state)) == terms
        assert state["expression"].startswith("(") == bool(deepest)
    values = [value for state in drawn for value in literals(state)]
    assert -largest <= min(values) < -0.9 * largest < 0.9 * largest < max(values) <= largest
    assert 0 not in values
    assert operators(drawn) == set(signs)
    assert max(map(depth, drawn)) == deepest


def test_each_override_replaces_one_setting():
    options = {"n_terms": 4, "abs_max": 3, "max_parentheses_depth": 2, "modulus": 101, "allow_negative_literals": False}
    drawn = states(operators="*, +", **options)
    assert drawn == states(operators=["*", "+"], **options)
    assert {value for state in drawn for value in literals(state)} == {1, 2, 3}
    assert operators(drawn) == {"*", "+"}
    assert {(len(literals(state)), state["modulus"]) for state in drawn} == {(4, 101)}
    assert max(map(depth, drawn)) == 2
    assert max(map(depth, states(difficulty=10, max_parentheses_depth=0))) == 0


def test_long_expressions_are_redrawn_where_they_can_fit():
    assert max(len(state["expression"]) for state in states(50, n_terms=28, abs_max=500)) <= 180
    (state,) = states(1, n_terms=1000, abs_max=2**63 - 1, modulus=2**61 - 1, max_parentheses_depth=100, difficulty=3)
    assert len(literals(state)) == 1000
    assert state["answer"] == eval(state["expression"]) % (2**61 - 1)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("difficulty", 0), ("difficulty", 11), ("n_terms", 1), ("n_terms", 1001), ("abs_max", 0), ("abs_max", 2**63)],
        *[("modulus", 1), ("modulus", 2**63), ("max_parentheses_depth", -1), ("max_parentheses_depth", 101)],
        *[("operators", "/"), ("operators", ""), ("operators", []), ("dificulty", 2)],
    ],
)
def test_an_option_past_its_limit_is_refused_by_name(name, value):
    with pytest.raises(InputError, match=name):
        mindgames.make("arithmetic", **{name: value})


@pytest.mark.parametrize(
    ("offset", "strict", "reward", "errors"),
    [
        (0, False, 1, set()),
        (0, True, 1, set()),
        (70, False, 1, {"out_of_range"}),
        (-7, False, 1, {"out_of_range"}),
        (7, True, 0, {"out_of_range", "modulo_sign_error"}),
        (-8, False, 0, {"out_of_range", "modulo_sign_error"}),
        (1, False, 0, {"arithmetic_error"}),
    ],
)
def test_the_verdict_and_the_kind_of_error(offset, strict, reward, errors):
    seed = next(seed for seed, state in enumerate(states(30)) if state["answer"] == 3)
    game = mindgames.make("arithmetic", seed=seed, strict=strict)
    assert game.step(str(3 + offset)) == game.score == game.success == reward
    assert {name for name, value in game.metrics().items() if value} == errors


def test_only_a_canonical_integer_is_a_move_and_only_once():
    game = mindgames.make("arithmetic")
    before = game.state()
    for move in ["", "five", "3.0", "03", "-0", " 3", "3\n", "３"]:
        with pytest.raises(IllegalMove):
            game.step(move)
    assert (game.state(), game.done) == (before, False)
    game.step("3")
    with pytest.raises(IllegalMove):
        game.step("4")


def test_an_unreadable_reply_ends_the_episode_with_the_published_zero():
    class Mute(mindgames.Policy):
        name = "mute"

        async def reply(self, request):
            return mindgames.Reply("<think>hm")

    episode = asyncio.run(mindgames.play(mindgames.make("arithmetic"), Mute()))
    assert (episode.reward, len(episode.turns), episode.metrics["parse_error"]) == (0, 1, 1)


@pytest.mark.parametrize("style", ["full", "terse"])
def test_the_bots_play_from_the_question(style):
    for level in PUBLISHED:
        options = {"seed": level, "difficulty": level, "style": style, "strict": True}
        assert play("bot:expert", **options).reward == 1
        assert play("bot:always_zero", **options).turns[0].move == "0"
        assert play("bot:random", **options).metrics["out_of_range"] == 0


def test_long_decimals_reduce_as_python_reduces_them():
    rng = random.Random(0)
    for digits in [1, 499, 500, 501, 1000, 4000]:
        value = rng.randrange(10**digits)
        assert (residue(str(value), 43), residue(str(-value), 43)) == (value % 43, -value % 43)
