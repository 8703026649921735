"""The side of every node but the first. It runs the programs that node 0 names, and outlives neither it nor them."""

import socket
from collections.abc import Callable
from contextlib import closing, suppress
from multiprocessing import AuthenticationError
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic, sleep
from typing import Any

from mindgames.runtime import pulse
from mindgames.runtime.link import SILENT_SECONDS, Gone, Link, Member
from mindgames.runtime.nodes import Nodes
from mindgames.runtime.supervisor import Child, RunFailed, Suspended, supervise

_SHARING_SECONDS = 120.0  # a network's file system may hide a new file for a minute


class _Stop(Exception):
    """Carries node 0's order to end the programs."""


def follow(nodes: Nodes, own: Member, secret_file: Path, patience: float, say: Callable[[str], None]) -> None:
    """Follow node 0's orders until the run ends. A failure on any node is raised here in the same words."""
    with closing(_join(nodes, secret_file, patience)) as link, TemporaryDirectory(prefix="mindgames-") as folder:
        try:
            link.send(**own._replace(address=link.address)._asdict())
            order: dict[str, Any] = {}
            while "end" not in order:
                order = _answered(link, link.receive(None), Path(folder))
                order = _run(link, order, Path(folder), say) if "run" in order else order
        except Gone:
            raise RunFailed(f"node 0 ({nodes.address}) has gone, so this node has stopped too") from None
    if order["end"] != "finished":
        raise (Suspended if order["end"] == "suspended" else RunFailed)(order["why"])


def _join(nodes: Nodes, secret_file: Path, patience: float) -> Link:
    """Connect to node 0. The secret's file may be from an earlier start, so each try reads it again."""
    deadline, cause = monotonic() + patience, f"node 0 has not answered at {nodes.address}, port {nodes.port}"
    address = nodes.address, nodes.port
    while monotonic() < deadline:
        with suppress(OSError, EOFError, AuthenticationError), socket.create_connection(address, 5) as connected:
            deadline = min(deadline, monotonic() + _SHARING_SECONDS)
            cause = f"node 0 answers, but its secret is not in {secret_file}; the nodes must share that folder"
            return Link(connected, secret_file.read_text().strip(), leads=False)
        sleep(1)
    raise RunFailed(cause)


def _answered(link: Link, order: dict[str, Any], beats: Path) -> dict[str, Any]:
    if order.get("ask") == "beat":
        link.send(beat=pulse.last_beat(beats))
    elif order.get("ask") == "stacks":
        link.send(stacks=pulse.stacks(beats))
    return order


def _run(link: Link, order: dict[str, Any], beats: Path, say: Callable[[str], None]) -> dict[str, Any]:
    """Returns the order that stopped the programs, if one did."""
    own, heard = {pulse.VARIABLE: str(beats)}, monotonic()
    children = [Child(each["name"], each["argv"], Path(each["log"]), each["variables"] | own) for each in order["run"]]
    for child in children:
        say(f"Starting the {child.name}; its log is {child.log}")

    def watch() -> None:
        nonlocal heard
        while order := _answered(link, link.receive(0), beats):
            heard = monotonic()
            if order.keys() & {"stop", "end"}:
                raise _Stop(order)
        if monotonic() - heard > SILENT_SECONDS:
            raise Gone

    try:
        supervise(children, watch)
        if not order["may_end"]:
            raise RunFailed(f"the {children[-1].name} has ended; its log is {children[-1].log}")
    except RunFailed as failure:
        link.send(idle=True, failure=str(failure), follows=order["may_end"] and failure.child is children[-1])
        return {}
    except _Stop as stop:
        link.send(idle=True)
        return stop.args[0]
    link.send(idle=True)
    return {}
