"""Runs `openenv_server.py`. A test outside this folder imports the fixture `openenv` from here."""

import json
import os
import shutil
import signal
import subprocess
import sys
import uuid
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import pytest

SCRIPT = Path(__file__).with_name("openenv_server.py")
KEY = "sesame-0123456789"


def script_command(*arguments):
    """uv installs it from its lock the first time. `uv run`, as in tools/test.sh, names itself in UV."""
    uv = os.environ.get("UV") or shutil.which("uv") or shutil.which("uv", path=SCRIPT.parents[2] / ".uv/bin")
    assert uv, "OpenEnv's server needs uv, which tools/test.sh installs"
    settings = ["--quiet", "--frozen", "--compile-bytecode", "--python", sys._base_executable]
    return [uv, "run", *settings, "--script", str(SCRIPT), *map(str, arguments)]


class OpenEnvServer:
    def __init__(self, ping=20):
        self.port, self._ping = 0, ping

    def __enter__(self):
        """Also after `kill`, on the same port."""
        command = script_command("--port", self.port, "--ping", self._ping)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._process = subprocess.Popen(command, start_new_session=True, **pipes)
        assert (said := self._process.stdout.readline()), "OpenEnv's server did not start"
        self.port, self.pid = map(int, said.split())
        return self

    def __exit__(self, *_):
        self.kill()

    def kill(self):
        if self._process.returncode is None:
            os.kill(self.pid, signal.SIGKILL)
            self._process.communicate()

    def game(self, name="walk", **settings):
        """The name of a game on an app of its own. The script has the names and the `Settings`."""
        parts = [f"{key}-{value}" for key, value in ({"id": uuid.uuid4().hex[:6]} | settings).items()]
        return "/".join([f"openenv:http://127.0.0.1:{self.port}", name, *parts])

    def counts(self, game):
        """The script's `Counts`: sessions `open` now, `most_open`, the arguments of all `resets`, and so on."""
        return _ask(game, "/counts")

    def reference(self, game, actions, **reset):
        """The rewards that OpenEnv's own client gets."""
        return _ask(game, "/reference", {"address": game.removeprefix("openenv:"), "reset": reset, "actions": actions})


def _ask(game, route, body=None):
    data = body and json.dumps(body).encode()
    request = Request(game.removeprefix("openenv:") + route, data, {"Content-Type": "application/json"})
    with build_opener(ProxyHandler({})).open(request, timeout=60) as response:
        return json.load(response)


@pytest.fixture(scope="session")
def openenv():
    with OpenEnvServer() as server:
        yield server
