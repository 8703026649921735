import pytest

from mindgames.games.qa.reading import read_answer, read_letter


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        (r"If we add them we get $\boxed{\frac{1}{\sqrt{2}}}$.", r"\frac{1}{\sqrt{2}}"),
        (r"First \boxed{3}. That forgets one. \boxed{4}", "4"),
        (r"<think>\boxed{3}</think>\boxed{4}", "4"),
        (r"\boxed{4} is correct, and so the answer is verified.", "4"),
        (r"\boxed{4}, in \boxed{} as asked", "4"),
        (r"\boxed{\left\{ 1 \right.}", r"\left\{ 1 \right."),
        (r"$\frac12$ or $\boxed{0.5}$", "0.5"),
        ("\\boxed{3}\nI misread it. Final answer: 4", "4"),
        (r"\boxed{\frac13}, so the answer is 0.33", r"\frac13"),
        (r"<answer>\boxed{4}</answer>", "4"),
        ("\\boxed{3} <ANSWER>\n4\n</ANSWER>", "4"),
        ("3 + 1 = 4\n#### 1,004", "1,004"),
        ("Adding gives 7.\n\n**Final Answer:** $3.5$. I hope that helps.", "3.5"),
        ("The answer is **18**.", "18"),
        (" -7. ", "-7"),
        (r"2\sqrt{3}", r"2\sqrt{3}"),
        (r"<think>\boxed{3}</think>", None),
        (r"\boxed{3}<think>", "3"),
        (r"\boxed{3} or \boxed{4}", None),
        (r"$\boxed{3}$, $\boxed{4}$", None),
        (r"For example: \boxed{3}", None),
        (r"\boxed{3}. Wait, no.", None),
        (r"\boxed{3}, which is wrong", None),
        (r"\boxed{3}. Again: \boxed{4", None),
        ("<answer>3</answer> or rather <answer>4", None),
        ("The answer is 3 or 4", None),
        ("She starts with 3 and then buys 4", None),
        ("#### Step 2\nAdd 3", None),
        (r"\boxed{" + "1" * 1001 + "}", None),
        ("", None),
    ],
)
def test_the_final_answer_is_read_or_none(reply, answer):
    assert read_answer(reply) == answer


@pytest.mark.parametrize(
    "piece", ["\\boxed{", "\\boxed{1} ", "}{", "<answer>", "answer: ", "#### \n", " \n", "*", "1."]
)
@pytest.mark.timeout(60)  # a reading that took quadratic time would need hours
def test_a_long_reply_is_read_to_its_end(piece):
    for opening in ("", "\\boxed{1} answer"):
        reply = opening + piece * (400_000 // len(piece)) + "x"
        assert read_answer(reply) != "7" == read_answer(reply + "\nSo it is \\boxed{7}")


@pytest.mark.parametrize(
    ("answer", "letter"),
    [
        *((each, "B") for each in ("B", "(b)", "B.", r"\text{(B)}", "Option B", "B) Blue", "blue", "B: as I said")),
        ("E. coli", "C"),
        *((each, None) for each in ("A or B", "(A) (B)", "A. or B.", "A. blue", "A cat", "AB", "pink")),
    ],
)
def test_a_choice_is_named_by_its_letter_or_its_text(answer, letter):
    assert read_letter(answer, ["red", "blue", "E. coli"]) == letter
