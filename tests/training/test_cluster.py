"""Two real vLLM servers and a trainer, each started by the same command as a node of its own."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack, contextmanager

import psutil
import pytest

from mindgames import read_episodes
from mindgames.runtime import secret
from mindgames.runtime.ports import free_port, get
from tests.swift.harness import TETRIS
from tests.training.running import MINDGAMES, PATIENCE, PLUGINS, Running, metrics

pytestmark = [pytest.mark.slow, pytest.mark.timeout(PATIENCE)]

GAP = 0.05
ROUTES = ("/health", "/openapi.json", "/get_world_size/", "/mindgames/about", "/mindgames/games", "/infer/")


def train_command(qwen, folder, **changes):
    recipe = {"game": "tetris", "options": TETRIS.options, "model": str(qwen), "max_length": 256, "merge": False}
    recipe |= {"group_size": 4, "groups_per_step": 3, "learning_rate": 1e-2, "sampling": {"max_tokens": 8}}
    recipe |= {"save_every": 2, "evaluation": {"episodes": 0}, "trainer": {"max_staleness": 2}}
    (folder / "tiny.yaml").write_text(json.dumps(recipe | changes))
    return [*MINDGAMES, "train", "tiny.yaml", "--out", "out"]


@contextmanager
def cluster(argv, folder, count=3, **more):
    variables = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), **more}
    with ExitStack() as stack:
        yield [stack.enter_context(Running(argv, folder, NODE_RANK=rank, **variables)) for rank in range(count)]


def engine_of(node):
    return next(each for each in node.child("rollout").children(recursive=True) if "EngineCor" in each.name())


def assert_nothing_left(nodes):
    assert not [process for node in nodes for process in node.survivors(within=30)]


def test_two_servers_and_a_trainer_go_on_after_one_of_them_is_killed(qwen, tmp_path):
    train, out = [*train_command(qwen, tmp_path), "--gpus", "cpu", "--nodes", "2+1", "--steps"], tmp_path / "out"
    with cluster([*train, 100_000], tmp_path, FORK_SERVER=1) as nodes:
        nodes[0].until(lambda: len(metrics(out)) >= 3)
        for server in (node.child("rollout") for node in nodes[1:]):
            port, key = int(server.cmdline()[server.cmdline().index("--port") + 1]), server.environ()[secret.VARIABLE]
            for headers in ({}, secret.header("another")):
                assert {get("127.0.0.1", port, route, 60, headers)[0] for route in ROUTES} == {401}
            assert get("127.0.0.1", port, "/mindgames/about", 60, secret.header(key))[0] == 200
        server.kill()
        for node in nodes:
            output = node.finish(1, within=120)
            assert f"error: on node 2 ({os.uname().nodename}), the rollout server was killed by signal 9" in output
            assert str(out / "logs/server-node2.log") in output and key not in output
        assert_nothing_left(nodes)
    assert not [file for file in out.rglob("*") if file.is_file() and key.encode() in file.read_bytes()]

    stopped = metrics(out)
    with cluster([*train, steps := len(stopped) + 6], tmp_path, FORK_SERVER=1) as nodes:
        nodes[0].until(lambda: len(metrics(out)) > len(stopped))
        for node in nodes[1:]:
            node.until(lambda: True)
        assert ["Model: " in node.finish() for node in nodes] == [True, False, False]
        assert_nothing_left(nodes)
    lines = metrics(out)
    assert lines[:2] == stopped[:2] and [line["step"] for line in lines] == list(range(1, steps + 1))
    assert max(line["logprob_gap"] for line in lines) < GAP
    games = [sum(line[f"server_games/{number}"] for line in lines) for number in (0, 1)]
    assert sum(games) == 12 * steps and min(games) >= 0.4 * sum(games)
    assert {line["server_games/0"] % 4 for line in lines} == {0}  # whole groups
    ages = Counter(e.step - 1 - turn.reply.policy_version for e in read_episodes(out / "rollouts") for turn in e.turns)
    assert ages[2] and set(ages) <= {0, 1, 2}


@pytest.mark.matrix
def test_a_server_that_stalls_is_named(qwen, tmp_path):
    train = [*train_command(qwen, tmp_path), "--gpus", "cpu", "--nodes", "2+1", "--steps", 100_000]
    with cluster([*train, "--with", "stall_minutes=4"], tmp_path) as nodes:
        nodes[0].until(lambda: metrics(tmp_path / "out"))
        engine_of(nodes[1]).send_signal(signal.SIGSTOP)
        for node in nodes:
            (named,) = [line for line in node.finish(1).splitlines() if line.startswith("The rollout server on")]
            assert "on node 1" in named and named.endswith("server-node1.log")
        assert_nothing_left(nodes)


@pytest.mark.matrix
def test_a_server_whose_engine_dies_is_named(qwen, tmp_path):
    train = [*train_command(qwen, tmp_path), "--gpus", "cpu", "--nodes", "1+1", "--steps", 100_000]
    with cluster([*train, "--out", "dead"], tmp_path, 2) as nodes:
        nodes[0].until(lambda: metrics(tmp_path / "dead"))
        engine_of(nodes[1]).kill()
        for output in (node.finish(1, within=120).partition("error: ")[2] for node in nodes):
            assert "on node 1 (" in output and "server-node1.log" in output


@pytest.mark.matrix
def test_one_server_of_two_that_misses_its_syncs_is_named(qwen, tmp_path):
    train = [*train_command(qwen, tmp_path), "--gpus", "cpu", "--nodes", "2+1", "--steps", 100_000]
    broken = ["--out", "broken", "--", "--external_plugins", PLUGINS / "stale_sampler.py"]
    with cluster([*train, *broken], tmp_path) as nodes:
        words = nodes[2].child("rollout").cmdline()
        assert f"The sampler is at http://127.0.0.1:{words[words.index('--port') + 1]}" in nodes[1].finish(1)


@pytest.fixture
def two_hosts():
    """Network namespaces with a cable between them, and no other way out. Each has the words that enter it."""
    if os.geteuid() or not shutil.which("ip"):
        pytest.skip("needs root and iproute2")
    names = [f"mindgames-{os.getpid()}-{number}" for number in (0, 1)]
    with ExitStack() as stack:
        for name in names:
            subprocess.check_call(["ip", "netns", "add", name])
            stack.callback(subprocess.check_call, ["ip", "netns", "delete", name])
        subprocess.check_call(f"ip -n {names[0]} link add cable type veth peer name cable netns {names[1]}".split())
        for number, name in enumerate(names):
            for words in (f"address add 10.0.0.{number + 1}/24 dev cable", "link set cable up", "link set lo up"):
                subprocess.check_call(["ip", "-n", name, *words.split()])
        yield [["ip", "netns", "exec", name] for name in names]


@pytest.mark.matrix
def test_hosts_that_do_both_share_the_games_and_the_evaluations_over_a_network(qwen, two_hosts, tmp_path):
    train, out = (
        train_command(qwen, tmp_path, evaluation={"episodes": 32}, tuner="full", deepspeed="zero2"),
        tmp_path / "out",
    )
    train += ["--gpus=cpu:1+1", "--nodes=2", "--steps=4", "--with=learning_rate=1e-3"]
    place = {"MASTER_ADDR": "10.0.0.1", "GLOO_SOCKET_IFNAME": "cable", "http_proxy": "http://127.0.0.1:9"}
    with ExitStack() as stack:
        starts = (Running([*host, *train], tmp_path, NODE_RANK=rank, **place) for rank, host in enumerate(two_hosts))
        both, log = list(map(stack.enter_context, starts)), out / "logs/evaluation_server-node1.log"
        port = both[0].until(lambda: log.exists() and re.search(r"http://10.0.0.2:(\d+)", log.read_text()))[1]
        asks = f"from mindgames.runtime.ports import get; print(get('10.0.0.2', {port}, '/version', 60, {{}})[0])"
        while (status := subprocess.check_output([*two_hosts[0], sys.executable, "-c", asks]).strip()) == b"0":
            assert both[0].process.poll() is None and not (out / "eval/before").exists()
        assert status == b"401"
        assert ["paired change" in node.finish() for node in both] == [True, False]
    assert len(list(out.glob("checkpoints/checkpoint-4/global_step4/*optim_states.pt"))) == 2
    assert [(line["weight_versions"], line["logprob_gap"] < GAP) for line in metrics(out)] == [(1, True)] * 4
    assert min(line[f"server_games/{number}"] for line in metrics(out)[:1] for number in (0, 1)) == 4
    turns = [
        (out / f"logs/evaluation_server{node}.log").read_text().count("/v1/completions") for node in ("", "-node1")
    ]
    assert min(turns) > 0.3 * sum(turns)
    assert not [each for each in psutil.process_iter(["cmdline"]) if str(out) in " ".join(each.info["cmdline"] or ())]
