"""Reasoning, cut-off replies and mere mentions, in each game. The cases are model-labelled."""

import pytest

import mindgames
from mindgames import PolicyError, Reply
from mindgames.core.loop import Referee
from mindgames.core.text import opened_thought, split_thinking
from tests.core import toy

THOUGHTS = [
    ("<think>", "</think>"),
    ("<THINKING>", "</THINKING>"),
    ("<thought>", "</thought>"),
    ("<reasoning>", "</reasoning>"),
    ("<mm:think>", "</mm:think>"),
    ("<seed:think>", "</seed:think>"),
    ("<longcat_think>", "</longcat_think>"),
    ("<thought_process>", "</thought_process>"),
    ("[THINK]", "[/THINK]"),
    ("◁think▷", "◁/think▷"),
    ("<|START_THINKING|>", "<|END_THINKING|>"),
    ("<|begin_of_thought|>", "<|end_of_thought|>"),
    ("<|channel>thought\n", "<channel|>"),
    ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
    ("analysis", "assistantfinal"),
    ("Here is my thought process:", "Here is my response:"),
]
DRAFTS = {  # a draft that would win if it were read, the answer, and the move
    "hanabi": ("Draft.\nFinal answer: play 4\nToo blind.", "hint 1 3", "hint 1 3"),
    "tetris": ("Try <answer>left left</answer>. That leaves a hole.", "right down", "right down"),
    "arithmetic": ("First try \\boxed{1}; recount.", "3", "3"),
    "addition": ("Try <answer>1</answer>.", "3", "3"),
    "chat": ("Be brief.", "Hello.", "Hello."),
    f"{toy.__file__}:Count": ("1", "2", "2"),  # its `parse` knows nothing of reasoning
}


def judged(game, text, ending="stop", **options):
    return Referee(mindgames.make(game, **options)).judge([], Reply(text, finish_reason=ending))


@pytest.mark.parametrize(("opener", "closer"), THOUGHTS)
def test_reasoning_is_never_the_move(opener, closer):
    for game, (draft, answer, move) in DRAFTS.items():
        assert judged(game, f"{opener}{draft}{closer}{answer}").move == move
        assert judged(game, f"{draft}{closer}{answer}").move == move  # the template opened it
        assert judged(game, f"{opener}{draft}").move is None or opener.startswith("Here")  # plain words, if left open
        assert judged(game, f"{opener}{draft}", "length").move is None
        assert judged(game, f"{opener}{draft}{closer}").move is None
    assert split_thinking(f"{opener}Hm.{closer}Yes.") == ("Hm.", "Yes.")


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("a</think>b<think>c", "b"),
        ("a<think>b</think>c</think>d", "d"),
        ("<think>a <reasoning>b</reasoning> c", ""),
        ("<|channel|>final<|message|>a<|return|>", "a"),
        ("<|channel|>analysis<|message|>a<|end|><|start|>assistant<|channel|>commentary<|message|>b", ""),
        *[(text, text) for text in ["analysis", "Analysis: a", "analysis of a", "xs[think]", "a < b", "<rethink>"]],
    ],
)
def test_where_the_answer_begins_and_ends(reply, answer):
    assert mindgames.without_thinking(reply) == answer


@pytest.mark.parametrize(
    ("game", "reply", "move"),
    [
        ("hanabi", "analysisI could play 2, but a hint is safer.assistantfinalhint 1 blue", "hint 1 blue"),
        (
            "hanabi",
            "<thought>Draft:\nFinal answer: discard 4\nNo, tokens are full.</thought>\nhint 1 white",
            "hint 1 white",
        ),
        ("hanabi", "<|channel>thought\nI might play 3. Better not.<channel|>hint 1 5", "hint 1 5"),
        ("tetris", "<mm:think>Perhaps <answer>left left</answer>? A hole.</mm:think>\nright down", "right down"),
        ("tetris", "<thought>Try <answer>down</answer> first? No.</thought>\nleft down down", "left down down"),
        ("arithmetic", "analysisFirst try \\boxed{1}; recount.assistantfinal3", "3"),
    ],
)
def test_a_games_own_parse_drops_reasoning_too(game, reply, move):
    assert mindgames.make(game).parse(reply) == move


def test_a_game_that_asks_for_the_markers_can_pay_for_them():
    class Formatted(mindgames.Task):
        def question(self):
            return "Think in <reasoning></reasoning> first."

        def parse(self, reply):
            return reply

        def verify(self, answer):
            return answer.startswith("<reasoning>")

    turn = Referee(Formatted(0, mindgames.TaskOptions())).judge([], Reply("<reasoning>Hm.</reasoning>1"))
    assert turn.rewards == [1]


def test_a_thought_that_a_prompt_leaves_open():
    assert opened_thought("user: hi\nassistant\n<think>\n") == "<think>\n"
    assert opened_thought("assistant\n<think>\n\n</think>\n\n") == opened_thought("Use <think>.\nassistant\n") == ""


@pytest.mark.parametrize(
    ("game", "reply", "move"),
    [
        ("hanabi", "Let me weigh the choices. I could play 0, which", None),
        ("hanabi", "play 1", None),
        ("hanabi", "Action: play 1", None),
        ("hanabi", "Action: play 1\nIt was marked as", "play 1"),
        ("hanabi", "Action: play 1\nWait, that", None),
        ("hanabi", '{"action": "play 1"} It is', "play 1"),
        ("hanabi", "I will play 1.\n```\nR1\n```\nNext", None),
        ("arithmetic", "Adding the first two terms gives 12", None),
        ("arithmetic", "The answer is 12", None),
        ("arithmetic", "<answer>12", None),
        ("arithmetic", "<answer>12</answer> I checked it by", "12"),
        ("arithmetic", "$\\boxed{12}$. To see why", "12"),
        ("arithmetic", "<answer>12</answer> Let me redo it. <answer>1", None),
        ("tetris", "<answer>left left down", None),
        ("tetris", "left left down", None),
        ("tetris", "<answer>left</answer> That fills", "left"),
        ("tetris", "<action>left</action><action>do", None),
        ("chat", "A long reply. It has sentences. It was cut", None),
    ],
)
def test_a_cut_off_reply_counts_only_if_its_answer_was_closed(game, reply, move):
    turn = judged(game, reply, "length")
    assert turn.move == move
    assert move or turn.error == "it ran out of tokens before naming a move"


def test_a_cut_off_program_counts_only_in_a_closed_block():
    game = mindgames.make("code")
    block = game.spell(program := game.bots["expert"](game.view(), game.rng))
    assert game.parse(game.closed(f"{block}\nTo use it:\n```python\nprint(")) == program
    assert game.closed(block.rstrip("`\n")) == game.closed(f"{block}\nBetter:\n{block[:-9]}") == ""


def test_a_cut_off_reply_or_a_thought_alone_does_not_stop_a_game_of_tools():
    assert judged("tetris", "I will call the", "length", tool_calls=5).move is None
    assert judged("tetris", "<think>Left.</think>", tool_calls=5).move is None
    assert judged("tetris", "I stop here.", tool_calls=5).move == "stop"


@pytest.mark.parametrize("ending", ["abort", "error", "content_filter", "insufficient_system_resource"])
def test_a_reply_that_was_broken_off_is_a_failed_request(ending):
    with pytest.raises(PolicyError, match=ending):
        judged("tetris", "<answer>left</answer>", ending)


@pytest.mark.parametrize(
    ("game", "one", "other"), [("hanabi", "play 1", "play 2"), ("tetris", "left", "down"), ("arithmetic", "1", "2")]
)
def test_a_marked_answer_that_is_not_meant_is_no_move(game, one, other):
    read, (a, b) = mindgames.make(game).parse, (f"<answer>{move}</answer>" for move in (one, other))
    for reply in [
        f"{a} or {b}",
        f"{a}\nor\n{b}",
        f"{a}, {b}",
        f"{a} (or {other})",
        f"For example:\n{a}",
        f"A reply such as {a} is fine.",
        f"I could say {a} here.",
        f"{a} would be wrong.",
        f"Is it {a}?",
        f"{a}\nWait, no.",
        f"It is not {a}.",
        f"{a} is a bad idea.",
        f"Use the format {a} to reply.",
        f"Plan A: {a}\nPlan B: {b}",
        f"{a}\nThis avoids the mistake of {b}.",
    ]:
        assert read(reply) is None, reply
    for reply in [
        f"The best option is:\n{a}",
        f"As far as possible, in the valid range:\n{a}",
        f"{a}\n<reasoning>Or {b}.</reasoning>",
        f"I could not tell at first, so {a}",
        f"{b}\nWait, no.\n{a}",
        f"Safe or not.\n{a}\nThat would do.",
    ]:
        assert read(reply) == one, reply


@pytest.mark.parametrize(
    "unit",
    [
        "<",
        "<a_",
        "<think>",
        "</think>",
        "<|channel|>final",
        "<answer>",
        "```",
        "\\boxed{",
        '{"',
        "answer:\n",
        "\n",
        "? ",
    ],
)
@pytest.mark.timeout(60)  # at this size a quadratic reader would run for many minutes
def test_a_long_run_of_markers_is_read(unit):
    assert judged("tetris", unit * (200_000 // len(unit)) + "</think><answer>left</answer>", "length").move == "left"
    assert judged("tetris", "<answer>up</answer>" + unit * (200_000 // len(unit)), "length").move is None
