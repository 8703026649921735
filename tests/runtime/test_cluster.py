"""Nodes on loopback, whose programs are a line of Python each."""

import socket
import sys
import time
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import psutil
import pytest

from mindgames.core import InputError
from mindgames.runtime.cluster import leading
from mindgames.runtime.link import Member
from mindgames.runtime.nodes import Nodes
from mindgames.runtime.ports import answers, free_port
from mindgames.runtime.supervisor import Child, RunFailed, Suspended, supervise
from mindgames.runtime.waiting import in_thread
from tests.training.running import Running

FOLLOWER = """
import sys
from pathlib import Path
from mindgames.core.errors import MindgamesError
from mindgames.runtime.follower import follow
from mindgames.runtime.link import Member
from mindgames.runtime.nodes import Nodes

rank, port, layout = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
own = Member(rank, f"host{rank}", "", (), (), (), layout, (sys.executable,))
try:
    follow(Nodes(3, 0, rank, "127.0.0.1", port), own, Path("secret"), 60, print)
except MindgamesError as error:
    sys.exit(f"{type(error).__name__}: {error}")
"""
PYTHON = "/where/node/0/has/python"
FIRST = Member(0, "host0", "", (), (), (), "same", (PYTHON,))
WAITS = "import os, time; open('pid-%s', 'w').write(str(os.getpid())); time.sleep(600)"


@contextmanager
def followers(folder, *given):
    place = Nodes(3, 0, 0, "127.0.0.1", free_port())
    with ExitStack() as stack:
        argvs = ([sys.executable, "-c", FOLLOWER, rank, place.port, layout] for rank, layout in given)
        yield place, [stack.enter_context(Running(argv, folder)) for argv in argvs]


@pytest.fixture
def three(tmp_path):
    (tmp_path / "secret").write_text("of a run that was killed")
    with followers(tmp_path, (1, "same"), (2, "same")) as (place, others):
        yield place, others


def run(cluster, folder, *programs, during=lambda: None):
    """A program for each node, of which node 1's is a trainer."""
    children = {
        rank: [Child(f"program {rank}", [PYTHON if rank else sys.executable, "-c", code], folder / f"{rank}.log")]
        for rank, code in enumerate(programs)
    }
    with cluster.running(children, trainers=[1]):
        supervise(children[0], lambda: (during(), cluster.watch()))


def once_started(folder, act):
    def during():
        if all(file.exists() and file.read_text() for file in (folder / "pid-1", folder / "pid-2")):
            act()

    return during


def left_in(folder):
    pids, deadline = [int(file.read_text()) for file in folder.glob("pid-*")], time.monotonic() + 30
    while (left := list(filter(psutil.pid_exists, pids))) and time.monotonic() < deadline:
        left = [pid for pid in left if psutil.Process(pid).status() != psutil.STATUS_ZOMBIE]
        if not left:
            break
        time.sleep(0.1)
    return left


def test_nodes_run_stage_after_stage_and_a_stranger_holds_up_nobody(three, tmp_path):
    place, others = three

    def stranger():
        while not answers(place.address, place.port):
            time.sleep(0.01)
        return socket.create_connection((place.address, place.port))

    silent = in_thread(stranger)
    waits_for_both = f"import os, time\nwhile len(os.listdir({str(tmp_path / 'done')!r})) < %d: time.sleep(0.05)"
    (tmp_path / "done").mkdir()
    with leading(place, FIRST, tmp_path / "secret", 60) as cluster:
        assert [(each.name, each.address) for each in cluster.members[1:]] == [
            (f"host{n}", "127.0.0.1") for n in (1, 2)
        ]
        socket.create_server(("", place.port)).close()  # as torchrun does
        for stage in (1, 2):
            marks = [f"open('done/{stage}-{rank}', 'w');" for rank in (1, 2)]
            run(cluster, tmp_path, waits_for_both % (2 * stage), marks[0], f"import time; {marks[1]} time.sleep(600)")
    assert [each.finish().count("Starting the program") for each in others] == [2, 2]
    assert not (tmp_path / "secret").exists()
    if silent.done() and not silent.exception():
        silent.result().close()


@pytest.mark.parametrize(
    ("last", "cause"),
    [("raise OSError('no GPU')", "exited with status 1"), ("print('no GPU')", "has ended")],
)
def test_a_server_that_ends_stops_every_node_with_its_name_and_log(three, tmp_path, last, cause):
    place, others = three
    with pytest.raises(RunFailed) as failure, leading(place, FIRST, tmp_path / "secret", 60) as cluster:
        run(cluster, tmp_path, "import time; time.sleep(600)", WAITS % 1, f"import time; time.sleep(1); {last}")
    assert str(failure.value).startswith(f"on node 2 (host2), the program 2 {cause}")
    assert str(tmp_path / "2.log") in str(failure.value)
    assert all(f"RunFailed: {failure.value}" in each.finish(1) for each in others)
    assert not left_in(tmp_path)


@pytest.mark.parametrize(("act", "cause"), [("kill", "has gone"), ("suspend", "has not answered for 2 seconds")])
def test_a_node_that_is_lost_stops_the_others(three, tmp_path, act, cause):
    place, others = three
    lose = once_started(tmp_path, getattr(others[1].process, act))
    with pytest.raises(RunFailed, match=rf"^node 2 \(host2\) {cause}"):  # noqa: SIM117
        with leading(place, FIRST, tmp_path / "secret", 60) as cluster:
            cluster._patience = 2 if act == "suspend" else 60
            run(cluster, tmp_path, "import time; time.sleep(600)", WAITS % 1, WAITS % 2, during=lose)
    assert cause in others[0].finish(1)
    others[1].process.resume()
    others[1].process.wait(60)
    assert not left_in(tmp_path)


def test_the_others_stop_when_node_0_goes(three, tmp_path):
    place, others = three

    def vanish():
        for node in cluster._nodes:
            node.link.close()

    with pytest.raises(RunFailed), leading(place, FIRST, tmp_path / "secret", 60) as cluster:
        run(
            cluster,
            tmp_path,
            "import time; time.sleep(600)",
            WAITS % 1,
            WAITS % 2,
            during=once_started(tmp_path, vanish),
        )
    assert all("node 0 (127.0.0.1) has gone" in each.finish(1) for each in others)
    assert not left_in(tmp_path)


def test_a_run_that_saves_and_stops_does_so_on_every_node(three, tmp_path):
    place, others = three
    with pytest.raises(Suspended), leading(place, FIRST, tmp_path / "secret", 60):
        raise Suspended("saved")
    assert all("Suspended: saved" in each.finish(1) for each in others)


@pytest.mark.parametrize(
    ("second", "cause"), [((1, "same"), "two machines are node 1"), ((2, "other"), "has other, and node 0 same")]
)
def test_nodes_that_do_not_belong_together_are_refused(tmp_path, second, cause):
    with followers(tmp_path, (1, "same"), second) as (place, others):
        with pytest.raises(InputError, match=cause), leading(place, FIRST, tmp_path / "secret", 60):
            pass
        assert cause in others[1].finish(1)


def test_a_node_that_lacks_the_secret_is_not_let_in(tmp_path):
    (tmp_path / "secret").write_text("a guess")
    with followers(tmp_path, (1, "same")) as (place, _), pytest.raises(RunFailed, match="node 1 has not reached"):  # noqa: SIM117
        with leading(replace(place, count=2), FIRST, tmp_path / "elsewhere/secret", 4):
            pass
