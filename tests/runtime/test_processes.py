import asyncio
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from importlib.util import find_spec

import psutil
import pytest

from mindgames.core import InputError
from mindgames.runtime.ports import ask, port_is_free
from mindgames.runtime.processes import Process
from mindgames.runtime.vllm_server import ServerError, VllmServer

pytestmark = pytest.mark.slow
needs_vllm = pytest.mark.skipif(find_spec("vllm") is None, reason="vLLM is not installed")

# Like torchrun, it starts a child in a session of its own. That child ignores SIGTERM.
STUBBORN_TREE = """
import os, signal, time
if not os.fork():
    os.setsid()
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    print(os.getppid(), os.getpid())
time.sleep(120)
"""
HEALTHY = """
import http.server, sys
class Health(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), Health).serve_forever()
"""


def eventually(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


def pids_in(log):
    eventually(lambda: log.exists() and log.read_text().endswith("\n"))
    return [int(word) for word in log.read_text().split()]


def alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def test_stopping_ends_the_whole_tree(tmp_path):
    with Process([sys.executable, "-c", STUBBORN_TREE], tmp_path / "log", grace=0.2) as process:
        pids = pids_in(process.log)
        assert process.wait(0.01) is None
    assert not any(map(alive, pids))


def test_the_tree_ends_when_its_parent_is_killed(tmp_path):
    code = (
        "import pathlib, sys; from mindgames.runtime.processes import Process;"
        "Process([sys.executable, '-c', sys.argv[1]], pathlib.Path(sys.argv[2]), grace=0.2).wait()"
    )
    with subprocess.Popen([sys.executable, "-c", code, STUBBORN_TREE, tmp_path / "log"]) as parent:
        pids = pids_in(tmp_path / "log")
        parent.kill()
    eventually(lambda: not any(map(alive, pids)))


def test_a_crash_leaves_no_orphan_and_the_tail_is_this_runs(tmp_path):
    (tmp_path / "log").write_text("an earlier run\n")
    with Process(["sh", "-c", "sleep 120 & echo $!; exit $STATUS"], tmp_path / "log", env={"STATUS": "3"}) as process:
        assert process.wait() == 3
    assert not alive(int(process.tail()))


class Scripted(VllmServer):
    """Runs the model's name as a program, so that the supervision is tried without minutes of loading."""

    @property
    def command(self):
        return [sys.executable, "-c", self.model, str(self.port)]


@needs_vllm
def test_a_crashed_server_is_restarted_until_the_limit(tmp_path):
    said = []
    server = Scripted(HEALTHY, tmp_path / "log", restarts=1, say=said.append)

    async def crash_it_twice():
        for _ in range(2):
            await asyncio.to_thread(eventually, lambda: ask("127.0.0.1", server.port, "/health", 5) is not None)
            os.kill(server._process.pid, signal.SIGKILL)
            await asyncio.to_thread(server._process.wait)
        await asyncio.sleep(60)

    with pytest.raises(ServerError, match="status -9 after 1 restarts"):
        asyncio.run(server.serve(crash_it_twice))
    assert sum(line.startswith("Starting") for line in said) == 2
    assert port_is_free(server.port)


@needs_vllm
@pytest.mark.parametrize(
    ("program", "timeout", "words"),
    [
        ("raise ValueError('no such model')", 60, "status 1 while starting.*\nValueError: no such model"),
        ("print('WARNING: this may cause OSError: 24', flush=True); 1 / 0", 60, "\nZeroDivisionError"),
        ("import time; time.sleep(120)", 0.1, "not ready after 0.1 s"),
    ],
)
def test_a_start_that_fails_names_the_cause(tmp_path, program, timeout, words):
    server = Scripted(program, tmp_path / "log", timeout=timeout)
    with pytest.raises(ServerError, match=words):
        asyncio.run(server.serve(pytest.fail))
    assert not alive(server._process.pid)


@needs_vllm
def test_a_busy_port_is_refused(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as busy, pytest.raises(InputError, match="cannot listen"):
        asyncio.run(VllmServer("m", tmp_path / "log", port=busy.getsockname()[1]).serve(pytest.fail))


KILLED_AT_ONCE = """
import os, pathlib, subprocess, sys
from mindgames.runtime.processes import Process

start = subprocess.Popen

def start_and_die(command, **settings):
    started = start(command, **settings)
    if "env" in settings:
        print(started.pid, flush=True)
        os.kill(os.getpid(), 9)
    return started

subprocess.Popen = start_and_die
Process([sys.executable, "-c", "import time; time.sleep(100)"], pathlib.Path(sys.argv[1]))
"""


def test_a_parent_that_is_killed_before_it_names_the_program_leaves_none(tmp_path):
    said = subprocess.run([sys.executable, "-c", KILLED_AT_ONCE, tmp_path / "log"], capture_output=True).stdout
    with suppress(psutil.NoSuchProcess):
        program, deadline = psutil.Process(int(said)), time.monotonic() + 30
        while program.status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline
            time.sleep(0.1)
