import socket
import subprocess
import sys

import pytest

from mindgames.core import InputError
from mindgames.runtime import ports
from mindgames.runtime.ports import free_port, port_is_free


def test_a_free_port_is_below_those_that_the_system_hands_out():
    handed_out = []
    for _ in range(200):
        with socket.create_server(("127.0.0.1", 0)) as server:
            handed_out.append(server.getsockname()[1])
    drawn = [free_port() for _ in range(10)]
    assert max(drawn) < min(handed_out)
    assert all(port_is_free(port, "0.0.0.0") for port in drawn)


def test_a_port_is_drawn_once_even_by_two_processes(monkeypatch):
    draw = "from mindgames.runtime.ports import free_port; print(free_port(), flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", draw], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        theirs = int(other.stdout.readline())
        monkeypatch.setattr(ports, "FREE_PORTS", [theirs])
        with pytest.raises(InputError, match="no port from"):
            free_port()
        other.communicate(b"\n")
    assert free_port() == theirs
    with pytest.raises(InputError, match="no port from"):
        free_port()


def test_a_port_in_use_is_not_drawn(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as server:
        monkeypatch.setattr(ports, "FREE_PORTS", [server.getsockname()[1]])
        with pytest.raises(InputError, match="no port from"):
            free_port()
