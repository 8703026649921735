"""Model-labelled replies for each reading rule."""

import pytest

import mindgames
from mindgames.games.arithmetic.rules import residue

MARKED = [
    ("<think>19 = 2*7 + 5</think>\n<answer>\n5\n</answer>", "5"),
    ("<Answer>\r\n3\r\n</Answer>", "3"),
    ("<answer>2</answer> That took 14 steps.", "2"),
    ("<answer>2</answer> It lies in [0, 6]. That is between 0 and 6.", "2"),
    ("<answer>2</answer> No: <answer>3</answer>", "3"),
    ("<answer>2</answer><answer>", None),
    ("<answer>2</answer><answer>unsure</answer> The answer is 2.", None),
    ("<answer></answer> \\boxed{2}", None),
    ("<answer>2</answer><think>or <answer>3</answer>?</think>", "2"),
    ("<answer>2</answer><think>or <answer>3</answer>", "2"),
    ("<THINK>so <answer>3</answer>", None),
    ("that leaves 3</think><answer>4</answer>", "4"),
    ("<think>\\boxed{3}</think>", None),
    ("<answer>4", "4"),
    ("<answer>4</ans", "4"),
    ("<answer>4</answer", "4"),
    ("<answer>4<|im_end|>", "4"),
    ("<answer>4\n\nI checked it in 3 ways.", None),
    ("\\boxed{3} <answer>4</answer>", "4"),
    ("<answer>4</answer> \\boxed{3}", None),
    ("\\boxed{3}. Oops, it should be \\boxed{4}.", "4"),
    ("$\\boxed{3}$ or $\\boxed{4}$", None),
    ("\\boxed{3}, \\boxed{4}", None),
    ("\\boxed{3} \\text{ or } \\boxed{4}", None),
    ("\\boxed{\\textbf{3}} after 2 steps", "3"),
    ("\\boxed{} so the answer is 3", None),
    ("\\boxed{1", None),
    ("\\boxed{3} or 4", None),
    ("$\\boxed{3} + 4$", None),
    ('<answer type="int">2</answer>', "2"),
    ("\\boxed{\\frac{6}{2}}", None),
    ("\\boxed{x \\equiv -2 \\pmod 7}", "-2"),
    ("\\boxed{1{,}234}", "1234"),
    ("\\boxed{12\\,345}", "12345"),
]
IN_A_TAG = [
    *[(text, "5") for text in ["+5", "005", "5.", "5.000", "**5**", "*5*", "__5__", "`5`", "```\n5\n```", "$5$"]],
    *[(text, "5") for text in ["$$5$$", "\\(5\\)", "\\[ 5 \\]", "(5)", "[5]", '"5"', "\\text{5}", "<b>5</b>", "５"]],
    *[(text, "5") for text in ["x = 5", "x=5", "5 (mod 7)", "5 mod 7", "5 modulo 7", "5(mod7)", "**5** (mod 7)"]],
    *[(text, "5") for text in ["19 ≡ 5 (mod 7)", "19 ≡ 5 mod 7", "19 % 7 = 5", "12 + 7 = 19 = 5", "19 mod M = 5"]],
    *[(text, "5") for text in ["19 \\equiv 5 \\pmod{7}", "19 \\bmod 7 = 5", "5 \\ (\\text{mod } 7)", "19 → 5"]],
    *[(text, "5") for text in ["The answer is 5.", "Answer: 5", "remainder 5", "5 is the remainder", "5, not 4"]],
    *[(text, "5") for text in ["5 (since 19 - 14 = 5)", "12 + 7 = 19\n19 mod 7 = 5"]],
    *[(text, "5") for text in ["(12 + 7) mod 7 = 5", "2*6 - 7 = **5**", "19 (mod 7) = 5", "5 \\mod 7", "Result 5"]],
    *[(text, "-5") for text in ["-5", "−5", "–5", "-05", "-5.0", "$-5$", "**-5**", "2 - 7 = -5", "2 ≡ -5 mod 7"]],
    *[(text, "1234567") for text in ["1,234,567", "1\u202f234\u202f567", "1_234_567", "1,234,567.0"]],
    *[(text, "0") for text in ["0", "-0", "000", "0.0", "14 ≡ 0 (mod 7)"]],
    *[(text, "5") for text in ["5, mod 7", "~~4~~ 5", "***5***", "\\left(5\\right)"]],
    *[(text, None) for text in ["x = 3, x = 4", "x = 3 and x = 4", "-(3)", "|-3|", "7k + 5", "k + 5", "3 times 4"]],
    ("19 (mod 7)", "19"),
    ("−1,234", "-1234"),
    *[(text, None) for text in ["3 or 4", "3, 4", "3,4", "3 4", "3\n4", "3; 4", "3 and 4", "x = 3 or x = 4", "3-4"]],
    *[(text, None) for text in ["3 (or maybe 4)", "either 3 or 4", "1,23", "12,3456", "[0, 6]", "x = 3, 4", "3\n4\n4"]],
    *[(text, None) for text in ["2.5", ".5", "0.50", "7/2", "1e3", "2^3", "2**3", "2*3*4", "5²", "50%", "1.2.3"]],
    *[(text, None) for text in ["2 + 3", "2 × 3", "2 \\cdot 3", "19 = 2*7 + 5", "19 mod 7", "19 % 7", "5 +", "3(4)"]],
    *[(text, None) for text in ["(mod 7)", "mod 7", "M = 7", "M - 1", "M-1", "not 5", "< 7", "x ≠ 5", "±5", "5x"]],
    *[(text, None) for text in ["", " ", "...", "N/A", "five", "-", "0x1F", "\\sqrt{4}", "5 = ?", "19 =", "--5"]],
]
CONCLUSIONS = [
    ("5", "5"),
    (" -3.\n", "-3"),
    ("**5**", "5"),
    ("#### 5", "5"),
    ("5</answer>", "5"),
    ("5 (mod 7)", "5"),
    ("<think>it is 3</think>\n4", "4"),
    ("The answer is 5", "5"),
    ("The answer is 5!", "5"),
    ("The answer is: 5", "5"),
    ("The answer is 1,234.", "1234"),
    ("The answer is −2.", "-2"),
    ("**Final answer:** 5", "5"),
    ("**Answer**: $5$", "5"),
    ("Final Answer:\n\n5", "5"),
    ("### Final Answer\n5", "5"),
    ("Result: 5", "5"),
    ("The remainder is\n\\[\n5\n\\]", "5"),
    ("The remainder when 19 is divided by 7 is 5.", "5"),
    ("Dividing 19 by 7 leaves a remainder of 5.", "5"),
    ("19 leaves remainder 5 when divided by 7.", "5"),
    ("The result modulo 7 is 5.", "5"),
    ("The result is 5 modulo 7.", "5"),
    ("So the expression is congruent to 5 modulo 7.", "5"),
    ("Therefore, $19 \\equiv 5 \\pmod{7}$.", "5"),
    ("Therefore, 5.", "5"),
    ("It's 5.", "5"),
    ("So 5 is the answer.", "5"),
    ("5 is the final answer.", "5"),
    ("12 + 7 = 19. Reducing modulo 7 gives 5.", "5"),
    ("12 + 7 = 19, and 19 mod 7 = 5", "5"),
    ("First, 12 + 7 = 19, and 19 mod 7 = 5.", "5"),
    ("The result is 19. 19 mod 7 = 5.", "5"),
    ("The answer is 19 mod 7 = 5.", "5"),
    ("The answer is 26 - 21, which is 5.", "5"),
    ("The answer is 5 because 2*7 + 5 = 19.", "5"),
    ("Since 19 = 2*7 + 5, the answer is 5.", "5"),
    ("The answer is 5 (2*7 + 5 = 19).", "5"),
    ("The answer is 5, not 4.", "5"),
    ("The answer is 5, which is in the range [0, 6].", "5"),
    ("The answer is 5, where M = 7.", "5"),
    ("The answer is 5. I checked it in 3 steps.", None),
    ("The result is 5. I checked it in 3 steps.", None),
    ("The answer is 5. Check: 2*7 + 5 = 19.", "5"),
    ("19 mod 7 = 5. Let me know if you need more help!", "5"),
    ("19 mod 7 = 5. Hope this helps!", "5"),
    ("The answer is 4. Wait, I dropped a sign, so it is 5.", None),
    ("The answer is 4. Actually, the answer is 5.", "5"),
    ("1. Add: 12 + 7 = 19\n2. Reduce: 19 mod 7 = 5", "5"),
    ("12 + 7\n= 19\n≡ 5 (mod 7)", "5"),
    ("The answer is 5 ✅", "5"),
    ("Answer - 5", "5"),
    ("Ans: 5", "5"),
    ('{"answer": 5}', "5"),
    ("In conclusion, 5.", None),
    ("The answer is 5 I believe", None),
    ("The answer is negative 2.", "-2"),
    ("I first got 4, but the correct answer is 5.", None),
    ("The value is 19. Modulo 7, this is 5.", "5"),
    ("The first term is 12.", None),
    ("Sorry, the limit is 3.", None),
    ("The answer is 3 or 4.", None),
    ("The answer is either 3 or 4.", None),
    ("The answer is 3. Or maybe 4.", None),
    ("It could be 3, or it could be 4.", None),
    ("The answer is 3.5.", None),
    ("The answer is 17 * 3 - 8.", None),
    ("The answer is 19 mod 7.", None),
    ("The answer is not 5.", None),
    ("The answer is 4. No, that is wrong.", None),
    ("The answer is between 0 and 6.", None),
    ("The answer must be in [0, 6].", None),
    ("Is the answer 5?", None),
    ("If the answer is 5, then we are done.", None),
    ("First 37 * 12 = 444.", None),
    ("37 * 12 = 444. Then 444 - 58 = 386. Dividing 386 by 17", None),
    ("37 * 12 = 444. Next I subtract", None),
    ("37 * 12 = 444, and then we subtract 58 from", None),
    ("37 * 12 = 444 and 444 - 58 =", None),
    ("1. Add: 12 + 7 = 19\n2.", None),
    ("12 + 7 = 19\n19 mod 7 =", None),
    ("I can't work this out modulo 7.", None),
    ("Sorry, I cannot help with 2 of these.", None),
    ("I do not know. The modulus is 7.", None),
    ("There is 1 way to do it.", None),
    ("Expression: -12 + 30\nM: 7", None),
    ("Compute 12 + 7 modulo M = 7.", None),
    ("What is 12 + 7 (mod 7)?", None),
    ("12 + 7 mod 7", None),
    ("3\n4", None),
    ("12 + 28 = 40.\nThe least non-negative representative is 5.", "5"),
    ("33 - 9 = 24.\nThe number left after taking away sevens is 3.", None),
    ("33 - 9 = 24.\nTake away sevens, and 3 remains.", None),
    ("33 - 9 = 24.\nThat leaves three.", None),
    ("The answer is 24. Reduced, that is 3.", None),
    ("$\\boxed{24}$\nThe number left after taking away sevens is 3.", None),
    ("19 mod 7 = 5. Indeed, 2*7 + 5 = 19.", "5"),
    ("19 mod 7 = 5.\n2*7 + 5 = 19", None),
    ("12 + 7 = 19\n5", "5"),
    ("The answer is 1, as 3 × 7 + 1 = 22.", "1"),
    ("The answer is 1, and the quotient is 3.", None),
    ("14 + 28 = 42.\nIt divides evenly.", None),
    ("49 + 97 = 146\n146 - 97 = 49", None),
    ("Answer: 22\nNow we reduce this modulo", None),
    ("12 + 28 = \\boxed{40}\nTaking out the sevens leaves 5.", None),
    ("\\boxed{40}\n40 - 35 = 5", None),
    ("The sum is \\boxed{40}. So the remainder is \\boxed{5}.", "5"),
    ("<answer>4</answer>\nSorry, I meant 3.", None),
]


@pytest.fixture(scope="module")
def game():
    return mindgames.make("arithmetic", modulus=7)


@pytest.mark.parametrize(("reply", "integer"), MARKED + CONCLUSIONS)
def test_a_reply_is_read_by_the_rules(game, reply, integer):
    assert game.parse(reply) == integer


@pytest.mark.parametrize(("text", "integer"), IN_A_TAG)
def test_a_tag_holds_one_integer_however_it_is_written(game, text, integer):
    assert game.parse(f"The answer is 1.\n<answer>{text}</answer>") == integer


def test_every_reference_reply_is_read_as_labelled(reference):
    for row in reference("integer_replies.jsonl"):
        move = mindgames.make("arithmetic", modulus=row["modulus"]).parse(row["reply"])
        assert (move and residue(move, row["modulus"])) == row["value"], row["why"]
        assert (move is not None and move != str(row["value"])) == ("out of range" in row["why"]), row["why"]


@pytest.mark.parametrize("style", ["full", "terse"])
def test_an_echo_of_the_prompt_is_no_answer(style):
    for seed in range(50):
        game = mindgames.make("arithmetic", seed=seed, style=style, difficulty=seed % 10 + 1)
        assert [game.parse(message["content"]) for message in game.prompt()] == [None] * len(game.prompt())


def test_the_fallback_reads_the_last_integer_only_where_no_tag_is_closed():
    game = mindgames.make("arithmetic", last_integer_fallback=True)
    assert game.parse("so it is 5 (mod 7)") == "7"
    assert game.parse("12 then -03") == "-3"
    assert game.parse("<think>12 then -03") is None
    assert game.parse("<answer>5</answer> in 3 steps") == "5"
    assert game.parse("no idea") is None


def test_a_million_digits_are_read_and_judged():
    game = mindgames.make("arithmetic", modulus=1000)
    digits = "9" * 1_000_000 + f"{game.state()['answer']:03}"
    assert game.parse(f"<answer>{digits}</answer>") == digits
    assert game.step(digits) == 1


PATHOLOGICAL = [
    *["<answer>", "<think>", "\\boxed{", "{", "(", " ", "\n", "*", "-", "=", "1", "1,", "1,000", "1 ", "1.", "1. "],
    *[
        "is ",
        "is 1 ",
        "1 or ",
        "mod ",
        "(mod 7",
        "\\",
        "if it is ",
        "1 (",
        "1 since ",
        "?",
        "? a",
        ": ",
        ",",
        "<a",
        "~~",
    ],
]


@pytest.mark.slow
@pytest.mark.timeout(120)  # quadratic reading of any one of these would take many minutes
def test_a_long_run_of_anything_does_not_hide_the_conclusion(game):
    for piece in PATHOLOGICAL:
        noise = "1 " + piece * (200_000 // len(piece))
        if not piece.startswith(("<answer", "<think", "\\boxed")):
            assert game.parse(f"{noise} x.\nThe answer is 5.") == "5", piece
        assert game.parse(f"{noise}</think><answer>5</answer>") == "5", piece
