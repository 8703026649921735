import asyncio
import random

import pytest

import mindgames
from mindgames import Policy, Reply


@pytest.mark.parametrize("style", ["full", "raw", "terse"])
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
        ("68\nQuestion 2: What is 1 + 2?\nA: 3", "68"),
        ("[THINK]67[/THINK]68", "68"),
        ("68 maybe", None),
        ("68 is wrong", None),
        ("68\nWait, that is off", None),
        ("41 is a sum of cubes.", None),
        ("67 or 68", None),
        ("66 67 68 69", None),
        ("23 + 45", None),
        ("", None),
    ],
)
def test_a_reply_commits_to_one_number(reply, move):
    assert mindgames.make("addition").parse(reply) == move


@pytest.mark.parametrize(
    ("reply", "move"),
    [
        (" 37\nQ: What", "37"),
        (" 37\n\nQ: What is 1 + 2?\nA: 3", "37"),
        ("12 + 25 = 37\nQ:", "37"),
        (" 37.\n\nSolve", "37"),
        ("<answer>37</answer> as", "37"),
        *((reply, None) for reply in ("3", " 37.", "12 + 25", "12 + 25 = 3", "12 plus", "The answer is 3", "Q: 1")),
        *((reply, None) for reply in ("37\n38", "37\nor", "37\nWait,", "12\n+ 25\n", "<think>\n37\nQ:")),
    ],
)
def test_a_reply_that_was_cut_counts_only_once_its_number_is_closed(reply, move):
    class Cut(Policy):
        name = "cut"

        async def reply(self, request):
            return Reply(reply, finish_reason="length")

    assert asyncio.run(mindgames.play(mindgames.make("addition", style="raw"), Cut())).turns[0].move == move


def test_an_echo_of_the_prompt_before_the_answer_is_passed_over():
    game = mindgames.make("addition")
    prompt = game.prompt()[-1]["content"]
    assert [game.parse(f"{prompt[start:]} 146") for start in (0, prompt.index("A: 8"), prompt.rindex("Q"))] == [
        "146"
    ] * 3
    assert game.parse(f"146\n\n{prompt} 7") == "146"
