"""The connection between node 0 and another node. Each proves that it knows the run's secret, and then sends JSON."""

import json
import socket
from multiprocessing.connection import Connection, answer_challenge, deliver_challenge
from typing import Any, NamedTuple

# A machine that loses its power closes no connection. With these, its peer knows after two minutes.
_KEEP_ALIVE = {"TCP_KEEPIDLE": 60, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 6}
_MOST_BYTES = 64_000_000


class Member(NamedTuple):
    """What a node says of itself."""

    rank: int
    name: str
    address: str  # its own, on the network that leads to node 0
    serve: tuple[str, ...]  # devices
    train: tuple[str, ...]
    ports: tuple[int, ...]  # that are free there
    layout: str = ""  # the same on every node
    paths: tuple[str, ...] = ()  # of its install, which may lie elsewhere than node 0's

    def __str__(self) -> str:
        return f"node {self.rank} ({self.name})"


class Link:
    """Raises `OSError` or `EOFError` once the other side has gone."""

    def __init__(self, connected: socket.socket, secret: str, *, leads: bool) -> None:
        connected.setblocking(True)
        connected.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in _KEEP_ALIVE.items():
            connected.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
        self.address: str = connected.getsockname()[0]
        self._connection = Connection(connected.detach())
        for prove in (deliver_challenge, answer_challenge)[:: 1 if leads else -1]:
            prove(self._connection, secret.encode())

    def send(self, **message: Any) -> None:
        self._connection.send_bytes(json.dumps(message, default=str).encode())

    def receive(self, timeout: float | None) -> dict[str, Any]:
        """Empty if nothing has come in time."""
        return json.loads(self._connection.recv_bytes(_MOST_BYTES)) if self._connection.poll(timeout) else {}

    def close(self) -> None:
        self._connection.close()
