"""`mindgames check` on environments."""

import asyncio
import re
import shlex
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from mindgames import InputError, Outage
from mindgames.cli import build_app
from mindgames.core import Deal, loop
from mindgames.datasets.nemo_gym import nemo_row
from mindgames.evaluation.check import environment as check_environment
from mindgames.evaluation.check.replies import served_tools
from tests.environments.nemo_servers import StandIn, ours, serving, written

GUESSING = Path(__file__).with_name("guessing.py")
EXAMPLES = Path(__file__).parents[2] / "examples"
CLOCK = """
import os, time
from mcp.server import MCPServer

server = MCPServer("clock")
server.tool(name="now", annotations={"readOnlyHint": True})(lambda: time.time_ns())
server.tool(name="wipe")(lambda: os.remove(__file__))
server.run()
"""
slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def no_waits(monkeypatch):
    monkeypatch.setattr(loop, "REPLAY_WAITS", (0,))


def check(line):
    """The lines that are neither a pass nor a skip, by their checks."""
    result = CliRunner().invoke(build_app(), ["check", *shlex.split(line)], catch_exceptions=False)
    lines = result.stdout.splitlines()
    assert len(lines) >= 8 and result.exit_code == any(each.startswith("FAIL") for each in lines)
    return {each[6:20].strip(): f"{each[:4]} {each[21:]}" for each in lines if each[:4] not in ("pass", "skip")}


def test_ids_in_info_and_taking_any_reply_are_no_faults():
    assert check(f"{GUESSING}:Guessing") == {}


@slow
def test_a_deal_must_be_the_same_in_another_process():
    assert re.match("FAIL .* other openings in another process", check(f"{GUESSING}:ShowsASet")["determinism"])


@pytest.mark.parametrize(
    ("name", "title", "said"),
    [
        ("OpensByChance", "determinism", r"FAIL .* ignores its seed.* in room \d+'.* its env_config"),
        ("SharesItsSecret", "determinism", "FAIL .* beside others; share no state"),
        ("OneDeal", "determinism", "warn .* held-out deals are not new"),
        ("PaysInWords", "termination", "FAIL .* 'none' as a reward"),
        ("RaisesOnNothing", "replies", "FAIL the reply '', .* IndexError"),
        ("PaysForNonsense", "lazy policies", "FAIL nonsense earns 2.000"),
        ("PaysToGiveUp", "forfeits", "FAIL giving up pays more than playing on"),
    ],
)
def test_each_fault_is_found(name, title, said, monkeypatch):
    monkeypatch.setattr(check_environment, "in_another_process", lambda work, *given: asyncio.run(work(*given)))
    found = check(f"{GUESSING}:{name}")
    assert re.match(said, found[title]) and "self.rng" not in str(found)


def test_an_absent_server_and_a_game_with_rows_are_errors():
    with pytest.raises(Outage, match="nobody answers"):
        check(f"{GUESSING}:Down")
    with pytest.raises(InputError, match="--dataset is for an environment's rows"):
        check("tetris --dataset rows.jsonl")


@slow
def test_one_session_and_a_thousand_steps_are_enough(openenv):
    found = check(game := openenv.game(capacity=1))
    assert list(found) == ["sessions"] and "has 1 free session for 128 episodes" in found["sessions"]
    counts = openenv.counts(game)
    assert counts["open"] == 0 and counts["steps"] + len(counts["resets"]) < 1000


@slow
def test_a_server_that_raises_on_an_action_gets_the_advice(openenv):
    assert re.match("FAIL .*errors=invalid", check(openenv.game(fault="raise", at=2, capacity=2))["termination"])


@slow
def test_nemo_gyms_rows_are_sampled_and_a_verifier_that_passes_anything_fails(tmp_path):
    rows = written(tmp_path / "rows.jsonl", *({"responses_create_params": {"input": f"Is {n}?"}} for n in range(500)))
    with serving((server := StandIn()).app) as game:
        server.play(seed_session={}, verify={"reward": 0})
        assert check(f"{game} --dataset {rows}") == {}
        assert server.asked.count("verify") < 80
        assert re.match("FAIL .* as the dataset", check(game)["start"])
        server.play(seed_session={}, verify={"reward": 1})
        assert re.match("FAIL nonsense .* in every deal", check(f"{game} --dataset {rows}")["lazy policies"])


@pytest.mark.matrix
def test_our_own_server_passes(tmp_path):
    rows = written(tmp_path / "rows.jsonl", *(nemo_row(Deal("tetris", seed), seed, tools=True) for seed in range(20)))
    with ours("tetris") as game:
        assert check(f"{game} --dataset {rows}") == check(game) == {}


@pytest.mark.matrix
def test_qa_tries_the_tools_of_its_server():
    pytest.importorskip("mcp")
    command = shlex.join([sys.executable, str(EXAMPLES / "library_server.py")])
    found = check(f"qa --deals 20 --set file={EXAMPLES / 'library.jsonl'} --set {shlex.quote(f'mcp={command}')}")
    assert list(found) == ["tools"] and found["tools"].startswith("warn every call of look_up was refused")


@slow
def test_a_served_clock_is_only_a_warning_and_a_tool_that_may_write_is_not_called(tmp_path):
    pytest.importorskip("mcp")
    (server := tmp_path / "clock.py").write_text(CLOCK)
    options = {"file": str(EXAMPLES / "library.jsonl"), "compare": "text"}
    status, detail = served_tools(Deal("qa", options=options | {"mcp": shlex.join([sys.executable, str(server)])}))
    assert status == "warn" and "the call now({}) gave another result" in detail and server.exists()
