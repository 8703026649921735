"""The cases below are model-labelled."""

import pytest

from mindgames.games.hanabi.reading import read_move

FROM_SEAT_0_OF_2 = {
    "play 2": [
        "PLAY 2",
        "`play 2`",
        "__Play slot 2__.",
        "[Play] card 2",
        "[Play]2",
        "[Play] [2]",
        "(Play 2)",
        "play(2)",
        "Play: 2",
        "Play card #2",
        "play the card in slot 2",
        "### play 2",
        "- play 2",
        "* play 2",
        "1. play 2",
        '"play 2"',
        "\ufeffplay 2\r\n",
        "[Play] 2 (red 1)",
        "discard 0\r\nplay 2\r\n",
        "play 2\nI could also discard 1 or hint 1 red.",
        "I'll play 2.",
        "I’m not sure, but I will play card 2.",
        "With no tokens left I play 2",
        "I can't hint so I play 2.",
        "I have no choice but to play 2.",
        "Play 2 is not risky.",
        "I will play 2, but I'm not certain.",
        "I play 2, 3 lives remain.",
        "It is best to play 2. Yes: play slot 2!",
        "<think>discard 0</think>discard 1</think>play 2",
        "play 2\n<think>or else\ndiscard 0",
        "<ANSWER>\nplay 2\n</ANSWER>\ndiscard 0",
        "<answer>discard 0</answer> On reflection: <answer>play 2</answer>",
        "<answer>play 2",
        "Action: discard 0\nFinal answer: play 2",
        "\\boxed{discard 0}\nAction: play 2",
        "Final Answer: $\\boxed{\\text{[Play]}\\ 2}$",
        "\\boxed{\\textbf{play 2}} and not discard 1",
        "**Action**: play 2\ndiscard 0",
        "Action:\n\n```text\nplay 2\n```\ndiscard 0",
        "Action: play 2 because discard 0 loses a 5",
        "Action: play 2 (better than discard 0)",
        "Action: play 2. Discard 0 would lose a 5.",
        "Action: I will play 2",
        "Action: play 2\nPartner's action: discard 0",
        "Last action: discard 0\nplay 2",
        "Not discard 0.\nMove: play 2",
        "Here is my move: a safe one.\nplay 2",
        "Let me pick an action:\nSlot 0 is unknown.\nplay 2",
        '{"action": "play", "slot": 2}',
        '{"slot": "2", "Action": "PLAY", "player": 0, "color": null}',
        '{"action": "play 2", "why": "Action: discard 0 is {bad}"}',
        '{"action": {"type": "play", "card_index": 2}}',
        '{"action": "play 2", "odds": {"play": {"2": 0.9}}}',
        '{"action": "play 2", "why": "not discard 0",}',
        "{'why': 'discard 0 is bad', 'action': 'play 2'}",
        '{"action": "discard 0"}\n{"action": "play 2"}',
        '<answer>{"action": "play", "slot": 2}</answer>',
    ],
    "discard 0": ['{"action": "discard", "slot": 0}', "The discard pile has 3 cards. I discard slot 0."],
    "play 12": ["play 12"],
    "hint 1 red": [
        "hint red",
        "Reveal color R",
        "reveal player 1 colour RED.",
        "hint +1 red",
        "[Hint] 1 red",
        "hint 1 color red",
        "hint(1, red)",
        "Hint Player 1: Red",
        "hint P1 red",
        "Hint red to player 1",
        "[Reveal] card 3 color red",
        "[Reveal] player 1 color red card 3",
        "hint 1 card 3 red",
        "I will hint my partner about red.",
        "hint 1 red (slots 0, 2)",
        "I hint 1 red, 2 tokens will remain.",
        "I will hint red. That is, hint 1 red.",
        "I will hint red. That is, hint +1 red.",
        '{"action": "reveal", "player": "+1", "color": "R", "rank": null}',
        '{"action": "hint", "player": 1, "slot": 3, "color": "red"}',
        '{"action": "hint", "color": "red"}',
        '{"action": "hint 1", "color": "red"}',
    ],
    "hint 1 3": [
        "hint 3",
        "hint rank 3",
        "hint player 1 3",
        "hint 1 rank 3",
        "[Reveal] card 0 rank 3",
        "I hint player 1 about their 3s.",
        "I would hint 3 to them",
        "I will hint rank 3 this turn",
        "I give hint rank 3 gladly",
        '{"action": "hint", "player": 1, "rank": 3}',
    ],
    None: [
        " \n",
        "play",
        "play -1",
        "play −1",
        "play 1.5",
        "play 0-4",
        "play the 2",
        "play 2 cards",
        "play red 1",
        "play 1 red",
        "replay 2",
        "display 2",
        "play SLOT",
        "play " + "9" * 5000,
        "hint " + "9" * 5000 + " red",
        "play 0 or 1",
        "play 0 or 1 now",
        "discard 0, 1",
        "play 0, discard 1",
        "Legal moves: play 0, play 1, discard 0",
        "* play 0\n* discard 1",
        "hint player 1",
        "hint 1 purple",
        "hint 1 magenta",
        "hint player 1 color mauve",
        "hint 0 red",
        "hint 2 red",
        "hint +2 red",
        "hint +0 red",
        "hint -1 red",
        "hint 1 red 3",
        "hint 1 red or blue",
        "[Reveal] player 1 rank 3 color red",
        "hint player 1 color red, rank 3",
        "play 1\nhint 0 red",
        "play 1\nhint 1 magenta",
        "play 1\n<answer></answer>",
        "play 1\nAction: hint 0 red",
        "play 1\nFinal answer: none of these",
        "Action: play 0 or discard 1",
        "<answer>do not play 2</answer>",
        "Don't play 2.",
        "I won’t discard 3.",
        "Never discard 0",
        "I'd avoid [Play] 2 for now",
        "Rather than play 2 I will think.",
        "It is too risky to play 2.",
        "[Play] 2 is too risky.",
        "[Play] 2 would be a mistake.",
        "Discard 1 is not an option",
        "I could play 2, but I won't.",
        "I considered [Play] 2 but decided against it.",
        "I considered [Play] 2 but rejected it.",
        "Should I play 2?",
        "Play 2? No.",
        "If I play 2 we may lose",
        "My partner will play 2",
        '{"action": "play"}',
        '{"action": null, "why": "play 2"}',
        '{"reason": "play 2 might work"}',
        '{"action": "hint", "player": 1, "color": "red", "rank": 3}',
    ],
}


@pytest.mark.parametrize("move", FROM_SEAT_0_OF_2)
def test_spellings(move):
    read = {reply[:80]: read_move(reply, 0, 2) for reply in FROM_SEAT_0_OF_2[move]}
    assert {reply: got for reply, got in read.items() if got != move} == {}


@pytest.mark.parametrize(
    ("reply", "seat", "move"),
    [
        ("hint +1 red", 3, "hint 0 red"),
        ("Reveal player +3 rank 2", 2, "hint 1 2"),
        ("hint 0 4", 2, "hint 0 4"),
        ("hint +4 red", 1, None),
        ("hint 4 red", 1, None),
        ("hint 3", 1, None),
        ("hint my partner red", 1, None),
        ("I could hint 0 red, and also hint 2 red.", 1, None),
        ("I could hint red, hint 0 red, and also hint 2 red.", 1, None),
    ],
)
def test_targets_among_four(reply, seat, move):
    assert read_move(reply, seat, 4) == move


def test_reference_replies(reference):
    for case in reference("hanabi_replies.jsonl"):
        assert read_move(case["reply"], case["seat"], case["players"]) == case["move"], case


@pytest.mark.slow
@pytest.mark.parametrize(
    "unit", ["play 1 ", "hint 1 ", "\n", " ", "9", "1-", "{", '{"', '{"" ', '{"a":[', "\\boxed{", "<answer>", "move:"]
)
def test_a_megabyte_of_anything_is_read(unit):
    """At this size a quadratic reader would run for hours."""
    junk = unit * (1_000_000 // len(unit))
    read_move(junk, 0, 2)
    assert read_move(f"{junk}\n<answer>discard 3</answer>", 0, 2) == "discard 3"
