import asyncio
import io
from types import SimpleNamespace

import pytest

from mindgames import Policy, Reply, Request, make, make_policy, play, tool_call
from tests.reports.talking import SUMS


def ask(monkeypatch, typed, content="Your move", game="hanabi"):
    monkeypatch.setattr("sys.stdin", io.StringIO(typed))
    request = Request([{"role": "user", "content": content}], make(game))
    return asyncio.run(make_policy("human").reply(request)).text


def test_a_fenced_block_is_one_reply(monkeypatch):
    assert ask(monkeypatch, "\n```python\ndef f():\n\n    pass\n```\nnext\n") == "```python\ndef f():\n\n    pass\n```"


@pytest.mark.parametrize(
    ("typed", "reply"),
    [
        ('lookup {"key": "x"}', tool_call("lookup", key="x")),
        ('lookup a "b"', tool_call("lookup", key='a "b"')),
        ("lookup ```python\nif x:\n  y\n```", tool_call("lookup", key="if x:\n  y")),
        ("add [2, 3]", tool_call("add", numbers=[2, 3])),
        ("add", tool_call("add")),
        (tool_call("add", numbers=[1]), None),
        (" add is my answer", None),
        ("set {1, 2}", None),
    ],
)
def test_a_line_that_begins_with_a_tools_name_is_a_call(monkeypatch, typed, reply):
    assert ask(monkeypatch, typed + "\n", game=SUMS) == (reply or typed)


def test_a_seat_gets_its_own_conversation_back_once_the_screen_is_wiped(monkeypatch, capsys):
    keyboard = io.StringIO("".join(f"Thought {turn}. I will **play 0**.\n\n" for turn in range(30)))
    keyboard.isatty = lambda: True
    monkeypatch.setattr("sys.stdin", keyboard)
    episode = asyncio.run(play(make("hanabi", 3, conversation=True), make_policy("human")))
    screen = capsys.readouterr().out.split("\033[3J")[2]
    assert all(message["content"] in screen for message in episode.turns[2].messages)
    assert "Thought 0" in screen and "Thought 1" not in screen


def test_the_next_person_cannot_call_up_what_the_last_one_typed(monkeypatch):
    readline, recallable = pytest.importorskip("readline"), []

    def type_a_line(cue):
        recallable.append(readline.get_current_history_length())
        readline.add_history("bet")
        return "bet" if len(recallable) == 1 else "fold"

    monkeypatch.setattr("sys.stdin", SimpleNamespace(isatty=lambda: True))
    monkeypatch.setattr("builtins.input", type_a_line)
    asyncio.run(play(make("examples/kuhn_poker.py:KuhnPoker", 12345), make_policy("human")))
    assert recallable[1] == 0


def test_a_prompt_cannot_command_the_terminal(monkeypatch, capsys):
    ask(monkeypatch, "ok\n", "[red]hi\033[2J\033]0;title\a 10\xa0km")
    assert "[red]hi\\u001b]0;title\\u0007 10\xa0km" in capsys.readouterr().out


class Talkative(Policy):
    name = "talkative"

    async def reply(self, request):
        return Reply("Your hand is SECRET.\nplay 0", reasoning="SECRET")


def test_a_partners_words_are_never_shown(monkeypatch, capsys):
    monkeypatch.setattr("sys.stdin", io.StringIO("play 0\n" * 30))
    episode = asyncio.run(play(make("hanabi"), [make_policy("human"), Talkative()]))
    shown = capsys.readouterr().out
    assert all(turn.messages[-1]["content"] in shown for turn in episode.turns if turn.seat == 0)
    assert "SECRET" not in shown and "Player 0's hand" not in shown
