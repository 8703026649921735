"""`qa` with `tools=python`, in the real sandbox."""

import asyncio
import sys
from pathlib import Path

import pytest

from mindgames import InputError, PolicyError, make, play, tool_call
from mindgames.core import training_seed
from mindgames.core.identity import episode_deal
from mindgames.evaluation.check.game import Checker
from mindgames.games.code import sandbox
from tests.core.toy import Script

monty = pytest.importorskip("pydantic_monty")

OPTIONS = {"file": str(Path(__file__).parents[2] / "examples" / "questions.jsonl"), "compare": "text"}


def played(*replies, seed=0, **options):
    return asyncio.run(play(make("qa", seed, **OPTIONS, **options), Script(*replies)))


def run(code):
    return tool_call("python", code=code)


@pytest.mark.parametrize(
    ("code", "result"),
    [
        ("import math\nprint('a')\nmath.comb(5, 2), 'b'", "a\n(10, 'b')"),
        ("if __name__ == '__main__':\n    print(6 * 7)", "42"),
        ("x = 1", "The program printed nothing."),
        ("print(1)\n1 / 0", "1\nError: it raised ZeroDivisionError: division by zero"),
        ("(", "Error: it raised SyntaxError: unexpected EOF while parsing"),
        ("print(1)\nwhile True: pass", "Error: it ran out of time"),
        ("'a' * 10**10", "Error: it ran out of memory, or printed too much"),
        ("print('a' * 2_000_000)", "Error: it ran out of memory, or printed too much"),
        ("print('a' * 10_005)", "a" * 10_000 + "\n[5 more characters were cut]"),
        ("1\n" * 20_000, "Error: the program is longer than 20,000 characters"),
        ("import time\ntime.time()", "1735689600.0"),
        (
            "import fractions\nfractions.Fraction(1)",
            "Error: the sandbox lacks a part of Python that the program uses"
            " (ModuleNotFoundError: No module named 'fractions')",
        ),
    ],
    ids=lambda text: text[:20],
)
def test_whatever_a_program_does_is_a_result_and_costs_nothing(code, result):
    answer = make("qa", **OPTIONS).state()["answer"]
    episode = played(run(code), f"<answer>{answer}</answer>", tools="python", time_limit=0.3, invalid_penalty=1)
    assert episode.turns[1].messages[-1]["content"] == result
    assert (episode.reward, episode.invalid, episode.metrics) == (1, 0, {"tool_calls": 1})


def test_the_calls_run_out():
    episode = played(*[run("1")] * 4, tools="python", max_calls=2)
    assert (len(episode.turns), episode.truncated, episode.why_ended) == (4, True, "the tool calls ran out")


def test_runs_with_and_without_the_tool_pair():
    for seed in (3, training_seed(0, 0, 0)):
        plain, helped = played("1", seed=seed), played("1", seed=seed, tools="Python", max_calls=3)
        assert (plain.tools, plain.metrics, len(helped.tools)) == (None, {}, 1)
        assert (episode_deal(plain), plain.question) == (episode_deal(helped), helped.question)


def test_without_the_option_a_call_is_not_run():
    assert [turn.answers for turn in played(run("1")).turns] == [None]


def test_a_sandbox_that_is_down_gives_no_reward(monkeypatch, tmp_path):
    monkeypatch.setattr(sandbox, "_pool", lambda process: monty.Monty(binary_path=tmp_path / "gone").__enter__())
    with pytest.raises(PolicyError, match="sandbox could not start"):
        played(run("1"), "1", tools="python")


def test_only_the_tool_needs_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pydantic_monty", None)
    make("qa", **OPTIONS)
    with pytest.raises(InputError, match="--extra code"):
        make("qa", **OPTIONS, tools="python")


@pytest.mark.slow
def test_it_passes_the_check():
    findings = {each.check: each.status for each in Checker("qa", OPTIONS | {"tools": "python"}, 3, 12_000).findings()}
    assert findings["tools"] == "pass" and "FAIL" not in findings.values()
