import random

import pytest

import mindgames


@pytest.mark.parametrize("style", ["full", "terse"])
def test_the_answer_belongs_to_the_question_that_is_shown(style):
    for seed in range(100):
        game = mindgames.make("addition", seed=seed, style=style)
        a, b = game.state()["operands"]
        assert 0 <= min(a, b) <= max(a, b) <= 99
        assert f"{a} + {b}" in game.prompt()[-1]["content"].split("\n\n")[-1]
        assert game.bots["expert"](game.view(), random.Random(0)) == str(a + b)
        assert game.step(str(a + b)) == 1
        assert mindgames.make("addition", seed=seed).step(str(a + b + 1)) == 0


@pytest.mark.parametrize(
    ("reply", "move"),
    [
        (" 68", "68"),
        ("A: 68", "68"),
        ("68\n\nQ: What is 1 + 2?\nA: 3", "68"),
        ("68\n\nQ", "68"),
        ("68 apples", "68"),
        ("23 + 45 = 68", "68"),
        ("The sum of 23 and 45 is **68**.", "68"),
        ("<think>67?</think>68", "68"),
        ("67 or 68", None),
        ("66 67 68 69", None),
        ("23 + 45", None),
        ("", None),
    ],
)
def test_a_reply_commits_to_one_number(reply, move):
    assert mindgames.make("addition").parse(reply) == move
