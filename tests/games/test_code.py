import asyncio
import random
import subprocess
import sys

import pytest

import mindgames
from mindgames import CannotJudge, IllegalMove, InputError, Policy, PolicyError, Reply
from mindgames.core import training_seed
from mindgames.games.code import sandbox
from mindgames.games.code.game import HELD_OUT, PROBLEMS, VALIDATION

pydantic_monty = pytest.importorskip("pydantic_monty")

ADD = "def add(a, b):\n    return a + b"
SPIN = "def add(a, b):\n    while True:\n        pass"


def outcome(program, problem="add", **options):
    game = mindgames.make("code", problem=problem, **options)
    try:
        reward = game.step(program)
    except CannotJudge:
        assert not (game.done or game.state()["outcomes"])
        return "unsupported"
    assert reward == game.score == game.success == (game.state()["outcomes"] == ["passed"])
    return game.state()["outcomes"][0]


def test_every_reference_solution_passes_in_the_sandbox_and_no_constant_does():
    assert len(PROBLEMS) >= 50
    for name in PROBLEMS:
        for bot, expected in [("expert", "passed"), ("random", "wrong")]:
            game = mindgames.make("code", problem=name)
            program = game.bots[bot](game.view(), random.Random(0))
            assert game.parse(game.spell(program)) == program
            assert outcome(program, name) == expected, name
        assert game.problem.stub.endswith('"""')


def test_training_never_draws_a_held_out_problem():
    held_out = {mindgames.make("code", seed=seed, cases=5).state()["problem"] for seed in range(150)}
    trained = {mindgames.make("code", seed=training_seed(0, n, 0), cases=5).state()["problem"] for n in range(400)}
    assert held_out == set(HELD_OUT)
    assert trained == set(PROBLEMS) - held_out - set(VALIDATION)


@pytest.mark.parametrize(
    ("reply", "program"),
    [
        (f"Here:\n```python\n{ADD}\n```\nUse it so:\n```python\nprint(add(1, 2))\n```", ADD),
        (f"```\ndef add(a, b): return 0\n```\nFixed:\n```py\n{ADD}\n```", ADD),
        (f"```python\n{ADD}\n```\nQ: Now subtract.\n```python\ndef sub(a, b): return a - b\n```", ADD),
        (f"```Python\n{ADD}".replace("\n", "\r\n"), ADD),
        ("1. Code:\n   ```python\n   def add(a, b):\n       return a + b\n   ```", ADD),
        (f"Sure.\n{ADD}\n\nThat adds them.", ADD),
        (f"Answer: {ADD}", ADD),
        (f" {ADD}", ADD),
        (f"{ADD}\n```", ADD),
        (f"import math\n\n{ADD}\nDone.", f"import math\n\n{ADD}"),
        (f"<think>```python\n{ADD}\n```</think>No idea.", None),
        ("```python\ndef plus(a, b): return a + b\n```", None),
        ("", None),
    ],
)
def test_the_program_is_the_last_one_that_defines_the_function(reply, program):
    assert mindgames.make("code", problem="add").parse(reply) == program


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("return float(a + b)", "passed"),
        ("print(a)\n    return a + b", "passed"),
        ("import time\n    time.sleep(1000)\n    return a + b", "passed"),
        ("return a + b\nif __name__ == '__main__':\n    add(input(), input())", "passed"),
        ("return a - b", "wrong"),
        ("return str(a + b)", "wrong"),
        ("return 10**5000", "wrong"),
        ("x = [1]\n    for _ in range(60):\n        x = [x, x]\n    return x", "wrong"),
        ("return Same()\nclass Same:\n    def __eq__(self, other):\n        return True", "wrong"),
        ("_calls.clear()", "error"),
        ("return a +", "error"),
        ("return 1 / 0", "error"),
        ("return c", "error"),
        ("return 'a'.no_such_method()", "error"),
        ("import no_such_module", "error"),
        ("raise SystemExit", "error"),
        ("raise NotImplementedError", "error"),
        ("return add(a, b)", "error"),
        ("return '\ud800'", "error"),
        ("while True:\n        pass", "timeout"),
        ("return 'a' * 10**9", "memory"),
        ("yield a + b", "wrong"),
        ("from fractions import Fraction\n    return Fraction(a + b)", "unsupported"),
        ("return callable(a)", "unsupported"),
    ],
)
def test_each_way_to_fail_is_counted_apart(body, expected, capfd):
    assert outcome(f"def add(a, b):\n    {body}", time_limit=0.1) == expected
    assert capfd.readouterr() == ("", "")


def test_a_bool_is_not_a_number_but_a_tuple_is_a_list():
    assert outcome("def is_even(n): return 1 - n % 2", "is_even") == "wrong"
    assert outcome("def double_all(xs): return tuple(2 * x for x in xs)", "double_all") == "passed"


def test_a_program_reaches_no_file_variable_or_network_module(tmp_path, monkeypatch):
    monkeypatch.setenv("SOME_KEY", "kept-out")
    (tmp_path / "read").write_text("kept-out")
    for body in [
        f"return open({str(tmp_path / 'read')!r}).read()",
        f"open({str(tmp_path / 'written')!r}, 'w').write('x')",
        "import os\n    return os.getenv('SOME_KEY')",
        "import socket\n    return socket.__name__",
        "import subprocess\n    return subprocess.__name__",
    ]:
        game = mindgames.make("code", problem="add")
        try:
            game.step(f"def add(a, b):\n    {body}")
        except CannotJudge as gap:
            assert "kept-out" not in str(gap)
        else:
            assert game.state()["outcomes"] == ["error"] and "kept-out" not in str(game.state())
    assert not (tmp_path / "written").exists()


def test_one_program_leaves_nothing_for_the_next():
    assert outcome(f"helper = 0\n{ADD}") == "passed"
    assert outcome("def add(a, b): return a + b + helper") == "error"


def test_a_later_attempt_sees_the_failures_meets_new_cases_and_earns_less():
    game = mindgames.make("code", problem="add", max_steps=3)
    tests = game.state()["tests"]
    assert game.step("def add(a, b): return None") == 0
    call, expected = tests[0].split(" == ")
    assert f"{call} returned None, not {expected}" in game.prompt()[-1]["content"]
    assert "def add(a, b): return None" in game.prompt()[-1]["content"]
    assert game.state()["tests"] != tests
    assert game.forfeit() == 0
    assert (game.step(ADD), game.score, game.done) == (0.8, 1, True)
    assert game.metrics() == {"wrong": 1, "error": 0, "timeout": 0, "memory": 0, "unsupported": 0}


def test_limits_are_refused_at_once():
    with pytest.raises(IllegalMove, match="20,000"):
        mindgames.make("code", problem="add").step(ADD + "\n#" * 20_000)
    with pytest.raises(InputError, match="did you mean 'is_prime'"):
        mindgames.make("code", problem="isprime")


def test_a_sandbox_that_cannot_start_is_an_error_and_not_a_reward(monkeypatch, tmp_path):
    monkeypatch.setattr(sandbox, "_pool", lambda _: pydantic_monty.Monty(binary_path=tmp_path / "absent").__enter__())
    game = mindgames.make("code", problem="add")
    with pytest.raises(PolicyError, match="could not start"):
        game.step(ADD)
    assert not game.done


class Says(Policy):
    name = "says"

    def __init__(self, text):
        self.text = text

    async def reply(self, request):
        return Reply(self.text)


@pytest.mark.slow
def test_slow_programs_do_not_stall_other_episodes():
    async def finishing_order():
        games = [mindgames.play(mindgames.make("code", problem="add", time_limit=0.5), Says(SPIN)) for _ in range(8)]
        games.append(mindgames.play(mindgames.make("code", problem="add"), Says(ADD)))
        tasks = [asyncio.create_task(game) for game in games]
        return [(await episode).state["outcomes"] for episode in asyncio.as_completed(tasks)]

    assert asyncio.run(finishing_order()) == [["passed"]] + [["timeout"]] * 8


@pytest.mark.slow
def test_a_program_that_cannot_be_interrupted_is_killed():
    assert outcome("def add(a, b): return 7**10**8", time_limit=0.05, memory_limit=1024) == "timeout"
    assert outcome(ADD) == "passed"


@pytest.mark.slow
@pytest.mark.timeout(60)
def test_a_megabyte_reply_is_read():
    game = mindgames.make("code", problem="add")
    for piece in ["```", "\n", " ", " \n", "def add(", "import a, ", "def a\n", "from a", "`"]:
        assert game.parse(piece * (1_000_000 // (2 * len(piece)) * 2) + f"\n{game.spell(ADD)}") is not None, piece


@pytest.mark.slow
def test_without_the_extra_games_are_listed_and_playing_names_the_install_line():
    def run(*arguments):
        script = "import sys; sys.modules['pydantic_monty'] = None; from mindgames.cli import main; main()"
        return subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True)

    assert "code" in run("games").stdout
    assert "time_limit" in run("games", "code").stdout
    assert "--extra code" in run("check", "code").stderr
