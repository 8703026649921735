"""Addresses and ports of the servers that a run starts or calls."""

import http.client
import random
import socket
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from http import HTTPStatus

from mindgames.core import InputError

_TIME_WAIT_SECONDS = 70
# Below the ports that the system hands out unasked (32768 and up on Linux), and below torchrun's 29500.
FREE_PORTS = range(20_000, 29_500)


def reachable(host: str) -> str:
    """The address at which this machine finds a server that listens on `host`."""
    return {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)


def is_loopback(host: str) -> bool:
    return host in ("localhost", "::1") or host.startswith("127.")


def ask(host: str, port: int, route: str, timeout: float, headers: Mapping[str, str] | None = None) -> bytes | None:
    """The body of a GET, or None from a server that is down, is busy or has no such route."""
    status, body = get(host, port, route, timeout, headers or {})
    return body if status == HTTPStatus.OK else None


def get(host: str, port: int, route: str, timeout: float, headers: Mapping[str, str]) -> tuple[int, bytes]:
    """The status and the body of a GET. The status is 0 where there is no answer."""
    with closing(http.client.HTTPConnection(host, port, timeout=timeout)) as link:
        try:
            link.request("GET", route, headers=dict(headers))
            response = link.getresponse()
            return response.status, response.read()
        except (OSError, http.client.HTTPException):
            return 0, b""


def answers(host: str, port: int) -> bool:
    with suppress(OSError), socket.create_connection((host, port), timeout=5):
        return True
    return False


def port_is_free(port: int, host: str = "127.0.0.1") -> bool:
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError:
        return False
    return True


def free_port() -> int:
    """A port that should still be free minutes from now, when a server has loaded its model and binds it.

    The UDP port of the same number is held until this process ends, so that no other call, in any process, draws it.
    """
    for port in random.SystemRandom().sample(FREE_PORTS, len(FREE_PORTS)):
        with suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as claim:
            claim.bind(("127.0.0.1", port))
            if _binds(port):
                claim.detach()
                return port
    raise InputError(f"no port from {FREE_PORTS[0]} to {FREE_PORTS[-1]} is free")


@contextmanager
def reserved(port: int, setting: str) -> Iterator[None]:
    """Hold a port's name while its server loads, which takes minutes. Linux frees it when its holder dies."""
    with socket.socket(socket.AF_UNIX) as claim:
        try:
            claim.bind(f"\0mindgames-port-{port}")
        except OSError:
            raise InputError(f"another process is starting a server on port {port}; set {setting}={port + 1}") from None
        yield


def check_free(port: int, setting: str) -> None:
    if not port_is_free(port, "0.0.0.0"):
        working = next((other for other in range(port + 1, 65536) if _binds(other)), 8000)
        raise InputError(f"port {port} is in use; stop what listens there, or set {setting}={working}")


def check_port(port: int, host: str, setting: str, say: Callable[[str], None]) -> None:
    """ms-swift moves to another port, without a word, when it cannot bind its own on every address."""
    if not port_is_free(0, host):
        raise InputError(f"{host} is not an address of this machine; listen on 127.0.0.1")
    check_free(port, setting)
    for second in range(_TIME_WAIT_SECONDS):
        if _binds(port):
            return
        if second == 0:
            say(f"Port {port} was in use a moment ago; waiting up to a minute for the system to release it")
        time.sleep(1)
    raise InputError(f"port {port} is held by a connection; set {setting} to another port")


def _binds(port: int) -> bool:
    with socket.socket() as probe:
        try:
            probe.bind(("", port))
        except OSError:
            return False
    return True
