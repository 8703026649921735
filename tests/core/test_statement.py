"""The final statement of a reply, through each game that reads by it. The cases are model-labelled."""

import pytest

import mindgames
from mindgames.games.qa.reading import read_answer, read_choice

MOVES = {
    "textarena:TicTacToe-v0": [
        ("[6]\n\nPlayer 1's move: [3]", "[6]"),
        ("Player 1's move: [3]", "[3]"),
        ("I'll play [6].\n\nThe opponent will have to block:\n[3]", "[6]"),
        ("The opponent's best move is [2], so I'll play [6].", "[6]"),
        ("Move: [4]\n\nThat cell is taken, so I'll play [6].", "[6]"),
        ("My move: [6]\n[GAME] Player 1 placed X in 3.\n\nMy move: [5]", None),
        ("Cell [4] is already taken.", None),
        ("Move: [4]\n\nHold on, that is not legal.", None),
        ("Cells [1] and [3] are free.\nI'll take [3].", "[3]"),
        ("[0] is weak. [8] is weak too.\n\n### Move\n[4]", "[4]"),
        ("I compare [0] with [8].\nMy pick: [8]", "[8]"),
        ("I compare [0] with [8].\nBest cell: **[8]**", "[8]"),
        ("I compare [0] with [8].\nPlay: [8]", "[8]"),
        ("I compare [0] with [8].\nPlay [8].", "[8]"),
        ("I compare [0] with [8].\n> [8]", "[8]"),
        ("Options are [0] or [8].\n[8]", "[8]"),
        ("Options: [0], [8]\nMove: [8]", "[8]"),
        ("I could take [0].\nI will take [8] instead.", "[8]"),
        ("My options:\n[0]\n[8]", None),
        ("Available moves:\n\n[0]\n\n[8]", None),
        ("I play [3].\nAlready taken: [4]", None),
        ("Move: [3]\nOpponent's likely move: [4]", "[3]"),
        ("[3]\nIf they answer with [4], I will play [5].", "[3]"),
        ("[3]\nThen they will play [4].", "[3]"),
        ("The opponent played [4].", None),
        ("The opponent's move was [4]. I will play [0].", "[0]"),
        ("I can't play [4].", None),
        ("[4]\r\n", "[4]"),
        ("Here's my thought process:\n[0] is a corner.\nHere's my response: [4]", "[4]"),
        ("My move is [6].\n[GAME] Invalid move.\n", "[6]"),
        ("Move: [5]\nNo other move stops the column.", "[5]"),
        ("Move: [5]\nWaiting for the opponent.", "[5]"),
        ('{"move": "[5]"}', "[5]"),
        ('{"move": 5}', "[5]"),
        ("Cells [0], [4] and [8] are open. Just one of them saves the row.\n\n**Move**: [4]", "[4]"),
        ("They threaten along [2] and [8].\n\nI play:\n\n**[8]**", "[8]"),
        ("I set [3] against [5].\n\nChosen cell: [5]", "[5]"),
        ("My move: [1]\n[GAME] Player 0 marked cell 1.", "[1]"),
        ("I choose [5].\n\n O | X | 2\n\nAvailable Moves: '[2]', '[6]'", "[5]"),
        ("[5]\n[GAME] Available Moves: '[2]'\n[Player 1] [2]", "[5]"),
        ("My move: [5]\nAvailable moves after my move: '[2]'", "[5]"),
        ("Here's my thought process: a corner is in three lines.\n\n[0]", "[0]"),
        ("[5]\n[GAME] That cell is taken.\nThen I must think again about it.\nMove: [2]", None),
        ("\\[5\\]", "[5]"),
    ],
    "textarena:Poker-v0": [
        ("[Fold] is too weak and [Raise 50] too bold.\nI'll just [Call].", "[call]"),
        ("I could [Fold].\nAction -> [Call]", "[call]"),
        ("A [Check] is passive.\nI [Bet 40].", "[bet 40]"),
        ("[Call]\nBoard: [K♣, 9♦]", "[call]"),
        ("[Call]\n[K♣, 9♦, 4♠]", "[call]"),
        ("A [Check] is passive.\n**Final action:** `[Bet 40]` (half pot)", "[bet 40]"),
        ("A [Call] is too meek.\n\n**Action taken**:\n[Raise 60]", "[raise 60]"),
        ("Final action: [Check]\n[GAME] Player 1 checks.", "[check]"),
        ("**Action**: [Call]\nThe board [A♣, 7♦, 2♠] suits me.", "[call]"),
        ("Action: Fold", "[fold]"),
        ("I would [Check], but not now.\nAction: [Shove]", None),
    ],
    "textarena:SecretMafia-v0": [
        ("Player 2 is odd, as is [4].\nI vote to eliminate [Player 2].", "[2]"),
        ("[Player 3]", "[3]"),
        ("[Player 1] I vote for [3]", "[3]"),
        ("Between [1] and [2].\nTarget: [2]", "[2]"),
        ("Between [1] and [2].\nI'm voting for [2].", "[2]"),
        ("Between [1] and [2].\nI will investigate [2].", "[2]"),
        ("The valid targets are [0], [2] and [5]. Player 5 lied twice.\n\nVote: [5]", "[5]"),
        ("It is between [1] and [4].\n\nI vote for [4].", "[4]"),
    ],
    "textarena:SimpleNegotiation-v0": [
        ("[Accept]\n\nI accept the trade [Offer: 3 Wood -> 1 Wheat].", "[Accept]"),
        ("[Offer: 2 Sheep -> 1 Ore]\n[Player 1] [Accept]", "[Offer: 2 Sheep -> 1 Ore]"),
        ("[Offer: 2 Sheep -> 1 Ore]\n\nPlayer 1's response: [Accept]", "[Offer: 2 Sheep -> 1 Ore]"),
        ("Sounds good, [Accept]. Next:\n[Offer: 2 Sheep -> 1 Ore]", "[Accept] [Offer: 2 Sheep -> 1 Ore]"),
        ("I must [Deny] this. Instead: [Offer: 1 Wood -> 1 Ore]", "[Deny] [Offer: 1 Wood -> 1 Ore]"),
        ("[Deny] That is too dear. How about [Offer: 1 Wood -> 1 Ore]?", "[Deny] [Offer: 1 Wood -> 1 Ore]"),
        ("[Offer: 1 Wood -> 1 Ore]\nReply [Accept] if you agree.", "[Offer: 1 Wood -> 1 Ore]"),
        ("Your [Offer: 1 Wood -> 1 Ore] is poor.\n[Deny]", "[Deny]"),
        ("[Accept]\nYour [Offer: 1 Wood -> 1 Ore] is fair.", "[Accept]"),
        ("[Accept] Good trade. [Offer: 1 Wood -> 1 Ore]", "[Accept] [Offer: 1 Wood -> 1 Ore]"),
        ("[Accept] or [Deny]\n[Offer: 1 Wood -> 1 Ore]", "[Offer: 1 Wood -> 1 Ore]"),
        ("[Deny]\nI would lose 9 by that. Try this:\n[Offer: 1 Ore -> 3 Wood]", "[Deny] [Offer: 1 Ore -> 3 Wood]"),
        ("[Accept]\nDone. And now:\n[Offer: 1 Ore → 3 Wood]", "[Accept] [Offer: 1 Ore -> 3 Wood]"),
        (
            "First I thought of [Offer: 2 Wood -> 1 Ore], but it is too little.\n\n[Offer: 4 Wood -> 1 Ore]",
            "[Offer: 4 Wood -> 1 Ore]",
        ),
        ("If I [Accept], I lose 4.\n\n[Deny]", "[Deny]"),
        ("Action: ACCEPT\n\n[Accept]", "[Accept]"),
    ],
    "textarena:KuhnPoker-v0": [
        ("Here is my thought process:\n1. A jack never wins.\n2. So I keep the pot small.\n\n[check]", "[check]"),
    ],
    "textarena:TwoDollar-v0": [("[Reject]\n\nThis is fairer: [Propose] $1.25", "[Propose] $1.25")],
    "hanabi": [
        ("hint player 1 about their fours", "hint 1 4"),
        ("Action: hint player one rank four", "hint 1 4"),
        ("Action: play slot two", "play 2"),
        ("Action: hint 1 four", "hint 1 4"),
        ("I weighed play 0 against discard 1.\n\nI play:\n\n**play 0**", "play 0"),
        ("I weighed play 0 against discard 1.\nChosen move: play 0", "play 0"),
        ("I will play one card.", None),
        ('{"action":"hint player 1","color":"red"}', "hint 1 red"),
        ("hint 1 red\nSo play 0 is next for them.", "hint 1 red"),
    ],
    "tetris": [
        ("The piece must go left.\nMove: left down", "left down"),
        ("I will move left twice.", None),
        ("Move left, then\ndown", None),
        ("Left. Down. Down.", "left down down"),
        ("down-2", None),
        ("down\n2", None),
        ("left: 1#___", None),
        ("\x11 down down", None),
        ("That's right.", None),
        ("Right, let me think.", None),
        ("Right: the gap is at 0", None),
    ],
    "openspiel:kuhn_poker": [
        ("A bet would bluff.\n\nChosen move: Pass", "Pass"),
    ],
    "openspiel:connect_four": [
        ("Column 3 is full. The count is 3.", None),
        ("Row heights:\n3", None),
        ("0 + 3 = 3", None),
    ],
}
CHOICES = [
    ("The most likely answer is (C).", "C"),
    ("Therefore, option B is correct.", "B"),
    ("The answer would be (B).", "B"),
    ("T = \\boxed{232}, which corresponds to option B.", "B"),
    ("A common wrong answer is C. The right one is B.", "B"),
    ("The answer is (B).\n\nQuestion: Which is densest?\nThe answer is (D).", "B"),
    ("First the mass.\n\n(b)", None),
    ("The answer is (A, B).", None),
    ("The answer is A or B", None),
    ("Answer: A and C", None),
    ("The answer is B, C", None),
    ("The answer is A, or maybe B.", None),
    ("The answer is A. Or B.", None),
    ("The answer is (A) (B) (C)", None),
    ("Answer: A/B", None),
    ("The answer is a metal that is soft.", None),
    ("The answer is A metal.", None),
    ("The answer is not B.", None),
    ("The answer is B since A is wrong.", "B"),
    ("**Answer: (B) tin**", "B"),
    ("The correct answer is **B. tin**.\n\nIt melts first.", "B"),
    ("Answer: B - tin", "B"),
    ("The answer is: \n\n**B**", "B"),
    ("B\n\nTin melts first.", "B"),
    ("The answer is B. Tin melts first.", "B"),
    ("The answer is B. zinc", None),
    ("The answer is tin.", "B"),
    ("The answer is option B.", "B"),
    ("So the correct option is (B).", "B"),
    ("\\boxed{\\text{B}}", "B"),
    ("\\boxed{\\textbf{(B)}\\ \\text{tin}}", "B"),
    ("\\boxed{B \\text{ (zinc)}}", None),
    ("\\boxed{A, B}", None),
    ("Answer: A\n\\boxed{A \\text{ or } B}", None),
    ("The answer is (B).\nSo $\\boxed{5.1}$", "B"),
    ("A. copper\nB. tin\nC. zinc\nD. lead", None),
    ("(a) Find the mass.\n(b) Find the volume", None),
    ("Answer: a) First weigh it. b) Then", None),
    ("The answer is $B$.", "B"),
    ("The answer is B (tin melts first).", "B"),
    ("I choose B.", "B"),
    ("The answer is (C) zinc, because it coats steel.", "C"),
    ("The answer is (C) tin, because it coats steel.", None),
    ("The answer is A because it is not B or C.", "A"),
    ("ANSWER: c", "C"),
    ("The answer is B?", None),
    ("The answer is B\r\n", "B"),
    ("The law is \\boxed{v t^2}, so three are out.\n\n**Answer: D**", "D"),
    ("Zinc coats steel. The answer is (C).\n\nFinal answer:", "C"),
    ("The answer is (D).\nIt weighs 11.3 kg. The closest answer is 11 kg, or so.", "D"),
    ("The answer is D because lead is densest.", "D"),
    ("The nearest is:\n\\[ \\text{The answer is } (B) \\]", "B"),
    ("The answer is B (tin).", "B"),
    ("The one in bronze is:\n\nB. tin", "B"),
    ("\\boxed{A \\text{ (copper)}}", "A"),
    ("The answer is **C**, zinc.", "C"),
    ("a) We weigh it. b) We find its volume and", None),
    ("The answer is (A, B, D).", None),
    ("The answer is (A).\nThe answer is (B).\nThe answer is (C).", None),
    ("Whether it is either of those, the answer is \\( D \\).", "D"),
]
ANSWERS = [
    ("\\boxed{18}\n\nIf she ate none, the answer is 32.", "18"),
    ("The answer is 18 because 9 * 2 = 18.", "18"),
    ('<answer>{"a": 1}</answer>', '{"a": 1}'),
    ("She will use \\boxed{12} eggs.", "12"),
    ("It takes \\boxed{120} minutes, or 2 hours.", "120"),
    ("The number of choices is \\boxed{6}.", "6"),
    ("We find \\boxed{3} for a. Adding, the total comes to \\boxed{7}.", "7"),
    ("a = \\boxed{3}\nb = \\boxed{4}\nThe sum: \\boxed{7}", "7"),
    ("\\boxed{18}\nWait, let me double-check: 3*6 = 18. Yes.", "18"),
    ("#### 18\n\nI hope this helps.", "18"),
    ("#### $18\nDone.", "$18"),
    ("The answer is 18.\n\nFinal answer:", "18"),
    ("We use \\boxed{F=ma}.\n\n**Answer: 12**", "12"),
    ("The answer is 18 dollars.", "18 dollars"),
    ("The answer is 5. The answer is 6. The answer is 7.", None),
    ("Final Answer: The final answer is $7$. I hope it is correct.", "7"),
    ("\\boxed{\\boxed{4}}", "4"),
    ('\\boxed{\\{"a": 1\\}}', '\\{"a": 1\\}'),
    ("The answer is\n\\[\n\\frac12\n\\]", "\\frac12"),
    ("\\boxed{5!}", "5!"),
    ("So no solution exists other than \\boxed{2}.", "2"),
    ("The answer is 5. No, wait. The answer is 6.", "6"),
    ("The answer is 5 or 6. \n#### 5", "5"),
    ("The answer is 5.\nFinal answer: 5 or 6", None),
    ("\\boxed{0}. No other value works.", "0"),
    ("4 * 6 = 24\n#### 24\nThat fits the count.", "24"),
]


def misread(read, cases):
    return {reply: found for reply, expected in cases if (found := read(reply)) != expected}


@pytest.mark.parametrize("name", MOVES)
def test_the_move_that_is_meant_is_read_or_none(name):
    game = mindgames.make(name, seed=1)

    def without_talk(reply):
        move = game.parse(reply)
        return move and move[max(move.find("["), 0) :]

    assert misread(without_talk, MOVES[name]) == {}


def test_the_choice_that_is_meant_is_read_or_none():
    assert misread(lambda reply: read_choice(reply, ["copper", "tin", "zinc", "lead"]), CHOICES) == {}


def test_the_answer_that_is_meant_is_read_or_none():
    assert misread(read_answer, ANSWERS) == {}


def test_the_talk_between_an_answer_and_a_new_offer_is_passed_on():
    said = mindgames.make("textarena:SimpleNegotiation-v0").parse("[Deny]\nToo dear. Try:\n[Offer: 1 Ore -> 3 Wood]")
    assert said == "Too dear. Try: [Deny] [Offer: 1 Ore -> 3 Wood]"
