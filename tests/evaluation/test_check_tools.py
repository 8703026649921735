"""`check` on games with tools, on conversations, and on games that wait or that cannot be copied."""

import asyncio
import re
from pathlib import Path

import pytest

from mindgames.core import game_class
from mindgames.evaluation.check import game as check_game
from mindgames.evaluation.check import tools as check_tools
from mindgames.evaluation.check.game import Checker

GAMES = Path(__file__).with_name("tool_games.py")
slow = pytest.mark.slow


@pytest.fixture
def one_process(monkeypatch):
    for module in check_game, check_tools:
        monkeypatch.setattr(module, "in_another_process", lambda work, *given: asyncio.run(work(*given)))


def checker(game, **options):
    return Checker(f"{GAMES}:{game}", options, 4, 12_000)


def counts():
    return next(base for base in game_class(f"{GAMES}:Stock").__mro__ if base.__name__ == "Counted")


@pytest.mark.parametrize(
    ("game", "options", "tested"),
    [
        ("Stock", {}, "tools"),
        ("Stock", {"conversation": True, "notes": True}, "tools"),
        ("Echo", {}, "determinism"),
        ("Rambles", {}, "prompt length"),
        ("AsyncPoker", {"conversation": True}, "leaks"),
        ("ConnectedPoker", {}, "leaks"),
    ],
)
def test_sound_games_pass_and_each_is_closed(game, options, tested, one_process):
    before = counts().opened
    findings = {each.check: each for each in checker(game, **options).findings()}
    assert [each for each in findings.values() if each.status == "FAIL"] == []
    assert {findings[name].status for name in ("termination", "contract", "notes", "conversation", tested)} == {"pass"}
    assert (counts().opened > before, counts().now_open) == (game != "ConnectedPoker", 0)


@pytest.mark.parametrize(
    ("game", "name", "found"),
    [
        ("ConnectedAndLeaky", "leaks", "FAIL .*Left in the deck"),
        ("ConnectedAndRandom", "contract", "FAIL .*another position; draw from self.rng"),
        ("OpenAndLeaksToBots", "leaks", "FAIL .*bots can cheat"),
        ("OpenAndLeaksAFailedTry", "leaks", "FAIL .*can tell that 'peek' was tried"),
        ("OpenDeadEnd", "termination", "FAIL .*has no legal move"),
        ("AsyncRefusesTooLate", "contract", "FAIL .*changed the game before"),
        ("Divides", "tools", 'FAIL .*"b": 0.*ZeroDivisionError.*tool_games.py, line.*raise mindgames.IllegalMove'),
        ("LooksUp", "tools", "FAIL .*look_up.*KeyError.*raise mindgames.IllegalMove"),
        ("TakesTheLargest", "tools", r'FAIL .*"counts": \[\].*ValueError'),
        ("Rolls", "tools", "FAIL .*roll.*another result the second time"),
        pytest.param("ListsASet", "tools", "FAIL .*letters.*another process", marks=slow),
        ("BotCallsNoTool", "moves", "FAIL .*unknown tool 'quarry'"),
        pytest.param("RefusesAll", "tools", "warn every call of enter was refused", marks=slow),
        pytest.param("AlwaysTheSame", "determinism", "warn all 4 seeds start alike", marks=slow),
    ],
)
def test_each_fault_is_found_and_leaves_no_game_open(game, name, found):
    finding = checker(game).run(name)
    assert re.match(found, f"{finding.status} {finding.detail}"), finding
    assert counts().now_open == 0


def test_one_turn_of_a_conversation_can_be_too_long():
    assert Checker(f"{GAMES}:Rambles", {}, 2, 1000).run("prompt length").status == "FAIL"


def test_a_game_that_reads_its_own_calls_is_checked_too(one_process):
    findings = {each.check: each.status for each in Checker("tetris", {"tool_calls": 10}, 2, 12_000).findings()}
    assert findings["tools"] == "pass" and "FAIL" not in findings.values()


HOOKS = """
from tests.evaluation.broken_games import Walk

class Hooked(Walk):
    def start(self):
        self.file = __import__("io").StringIO()

    def close(self):
        self.file.close()
"""


@pytest.mark.parametrize(
    ("more", "found"),
    [
        ("", r"warn .*nothing runs start\(\) or close\(\);.*async def"),
        ("def prompt(self): return self.file", r"FAIL .*AttributeError.*nothing runs start\(\)"),
        ("def forfeit(self): self.start(); getattr(self, 'close')(); return self.step('wait')", "pass"),
    ],
)
def test_a_start_that_is_not_async_is_named_unless_the_game_itself_calls_it(more, found, tmp_path):
    (tmp_path / "hooked.py").write_text(f"{HOOKS}\n    {more}\n")
    finding = Checker(f"{tmp_path}/hooked.py:Hooked", {}, 2, 12_000).run("termination")
    assert re.match(found, f"{finding.status} {finding.detail}"), finding
