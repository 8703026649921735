"""The connection between node 0 and another node. Each proves that it knows the run's secret, and then sends JSON."""

import json
import socket
import struct
from multiprocessing.connection import Connection, answer_challenge, deliver_challenge
from typing import Any, NamedTuple

# A machine that loses its power closes no connection. With these, its peer knows after two minutes.
_KEEP_ALIVE = {"TCP_KEEPIDLE": 60, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 6}
_MOST_BYTES = 64_000_000
_READ_TIMEOUT = struct.pack("ll", 60, 0)  # seconds, within a greeting or a message
SILENT_SECONDS = 300.0  # after which a node whose programs are running counts as lost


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


class Gone(ConnectionError):
    """The other side has ended, or cannot be reached."""


class Link:
    def __init__(self, connected: socket.socket, secret: str, *, leads: bool) -> None:
        connected.setblocking(True)
        connected.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        connected.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, _READ_TIMEOUT)
        for name, value in _KEEP_ALIVE.items():
            connected.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
        self.address: str = connected.getsockname()[0]
        self._connection = Connection(connected.detach())
        for prove in (deliver_challenge, answer_challenge)[:: 1 if leads else -1]:
            prove(self._connection, secret.encode())

    def send(self, **message: Any) -> None:
        try:
            self._connection.send_bytes(json.dumps(message, default=str).encode())
        except OSError as error:
            raise Gone from error

    def receive(self, timeout: float | None) -> dict[str, Any]:
        """The next message, or an empty one if nothing has come in time."""
        try:
            return json.loads(self._connection.recv_bytes(_MOST_BYTES)) if self._connection.poll(timeout) else {}
        except (OSError, EOFError) as error:
            raise Gone from error

    def close(self) -> None:
        self._connection.close()
