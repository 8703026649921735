import asyncio
import io

from mindgames import Policy, Reply, Request, make, make_policy, play


def ask(monkeypatch, typed, content="Your move"):
    monkeypatch.setattr("sys.stdin", io.StringIO(typed))
    request = Request([{"role": "user", "content": content}], make("hanabi"))
    return asyncio.run(make_policy("human").reply(request)).text


def test_a_fenced_block_is_one_reply(monkeypatch):
    assert ask(monkeypatch, "\n```python\ndef f():\n\n    pass\n```\nnext\n") == "```python\ndef f():\n\n    pass\n```"


def test_a_prompt_cannot_command_the_terminal(monkeypatch, capsys):
    ask(monkeypatch, "ok\n", "[red]hi\033[2J")
    assert "[red]hi\ufffd[2J" in capsys.readouterr().out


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
