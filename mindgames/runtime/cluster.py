"""Node 0's side of a run on several nodes. It tells the others which programs to run, and ends them all together."""

import socket
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from multiprocessing import AuthenticationError
from pathlib import Path
from queue import SimpleQueue
from time import monotonic, sleep
from typing import Any

from pydantic import TypeAdapter

from mindgames.core import InputError
from mindgames.runtime import secret
from mindgames.runtime.link import SILENT_SECONDS, Gone, Link, Member
from mindgames.runtime.nodes import Nodes
from mindgames.runtime.ports import is_loopback
from mindgames.runtime.supervisor import Child, RunFailed, Suspended
from mindgames.runtime.waiting import in_thread

_ANSWER_SECONDS = 30.0  # for a report, or to end its programs
_LOOK_EVERY = 0.05
_REPORTS_SHOWN = 3


@dataclass
class _Node:
    member: Member
    link: Link
    beat: int = 0
    asked: float | None = None  # when, if it has yet to answer
    is_busy: bool = False
    is_lost: bool = False
    stacks: str | None = None


class _FailedElsewhere(RunFailed):
    pass


class Cluster:
    def __init__(self, own: Member, others: Sequence[tuple[Member, Link]], key: str, patience: float) -> None:
        self._nodes = [_Node(member, link) for member, link in others]
        self.members, self.secret = [own, *(node.member for node in self._nodes)], key
        self._patience = min(patience, SILENT_SECONDS)
        self._failures: list[tuple[bool, str]] = []  # as they became known, each with whether it may follow another

    @contextmanager
    def running(self, children: Mapping[int, Sequence[Child]], trainers: Collection[int] = ()) -> Iterator[None]:
        """For the block, each node runs its children. Only on the nodes that are `trainers` may the last one end."""
        for node in (node for node in self._nodes if children.get(node.member.rank)):
            paths = dict(zip(self.members[0].paths, node.member.paths, strict=True))
            own = [replace(each, argv=[paths.get(w, w) for w in each.argv]) for each in children[node.member.rank]]
            node.is_busy = True
            self._send(node, run=list(map(asdict, own)), may_end=node.member.rank in trainers)
        try:
            yield
        except _FailedElsewhere:
            pass
        except RunFailed as failure:
            self._failures.append((True, str(failure)))
        else:
            return
        finally:
            self._stop_programs()
        # A server or a node that dies takes the trainers with it, and their reports would only bury its own.
        causes = [text for follows, text in self._failures if not follows] or [text for _, text in self._failures]
        raise RunFailed("\n".join(causes[:_REPORTS_SHOWN]))

    def watch(self) -> list[int]:
        """When each node last finished a turn or a pass. Raises if one has failed."""
        for node in self._nodes:
            self._read(node)
            if node.asked is None:
                node.asked = monotonic()
                self._send(node, ask="beat")
            elif monotonic() - node.asked > self._patience:
                self._lose(node, f"has not answered for {self._patience:g} seconds")
        if self._failures:
            raise _FailedElsewhere(self._failures[0][1])
        return [node.beat for node in self._nodes]

    def stacks(self, ranks: Collection[int] = ()) -> str:
        """The stack traces of the processes on those nodes, or on all."""
        asked = [node for node in self._nodes if node.is_busy and (node.member.rank in ranks or not ranks)]
        for node in asked:
            self._send(node, ask="stacks")
        self._until(lambda node: node not in asked or node.stacks is not None)
        return "\n".join(f"On {node.member}: {node.stacks or 'no answer'}" for node in asked)

    def end(self, error: BaseException | None) -> None:
        kind = "suspended" if isinstance(error, Suspended) else "failed" if error else "finished"
        for node in self._nodes:
            self._send(node, end=kind, why=str(error or "") or "node 0 was stopped")
        self._until(lambda node: False)  # to close with a message unread would reset the connection, and lose ours
        for node in self._nodes:
            node.link.close()

    def _stop_programs(self) -> None:
        for node in (node for node in self._nodes if node.is_busy):
            self._send(node, stop=True)
        self._until(lambda node: not node.is_busy)

    def _until(self, is_done: Callable[[_Node], bool]) -> None:
        deadline = monotonic() + _ANSWER_SECONDS
        while (
            left := [node for node in self._nodes if not (node.is_lost or is_done(node))]
        ) and monotonic() < deadline:
            sleep(_LOOK_EVERY)
            for node in left:
                self._read(node)

    def _read(self, node: _Node) -> None:
        try:
            while not node.is_lost and (message := node.link.receive(0)):
                if "beat" in message:
                    node.beat, node.asked = message["beat"] or node.beat, None
                node.stacks = message.get("stacks", node.stacks)
                node.is_busy &= "idle" not in message
                if message.get("failure"):
                    self._failures.append((message["follows"], f"on {node.member}, {message['failure']}"))
        except Gone:
            self._lose(node, "has gone: its command was stopped or killed, or the machine is down")

    def _send(self, node: _Node, **message: Any) -> None:
        with suppress(Gone):  # the next read says so
            node.link.send(**message)

    def _lose(self, node: _Node, how: str) -> None:
        if not node.is_lost:
            node.is_lost = True
            self._failures.append((False, f"{node.member} {how}"))


@contextmanager
def leading(nodes: Nodes, own: Member, secret_file: Path, patience: float) -> Iterator[Cluster]:
    """Wait `patience` seconds for every other node. They leave as the block ends, with its error if it has one."""
    secret_file.unlink(missing_ok=True)
    key, joined = secret.create(secret_file), list[tuple[Member, Link]]()
    try:
        try:
            _gather(nodes, own, key, patience, joined)
        finally:
            secret_file.unlink(missing_ok=True)
            cluster = Cluster(own, sorted(joined, key=lambda each: each[0].rank), key, patience)
        yield cluster
    except BaseException as error:
        cluster.end(error)
        raise
    cluster.end(None)


def _gather(nodes: Nodes, own: Member, key: str, patience: float, joined: list[tuple[Member, Link]]) -> None:
    """The port is torchrun's afterwards. Each greeting has a thread, so that a stranger's silence holds up nobody."""
    arrived, deadline = SimpleQueue[tuple[Member, Link]](), monotonic() + patience

    def greet(connected: socket.socket) -> None:
        with suppress(OSError, EOFError, AuthenticationError):
            link = Link(connected, key, leads=True)
            arrived.put((TypeAdapter(Member).validate_python(link.receive(None)), link))

    host = nodes.address if is_loopback(nodes.address) else "::" if ":" in nodes.address else ""
    with socket.create_server((host, nodes.port), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as door:
        door.settimeout(_LOOK_EVERY)
        while missing := sorted({*range(1, nodes.count)} - {member.rank for member, _ in joined}):
            with suppress(TimeoutError):
                in_thread(partial(greet, door.accept()[0]))
            if not arrived.empty():
                joined.append(arrived.get())
                _check_fit(joined[-1][0], own, missing)
            elif monotonic() > deadline:
                raise RunFailed(
                    f"after {patience / 60:g} minutes, node {', '.join(map(str, missing))} has not reached node 0 at"
                    f" {nodes.address}, port {nodes.port}; start the same command there, and read what it prints"
                )


def _check_fit(member: Member, own: Member, missing: Collection[int]) -> None:
    if member.layout != own.layout:
        raise InputError(
            f"{member} has {member.layout}, and node 0 {own.layout}; run one command on machines of a kind"
        )
    if member.rank not in missing:
        raise InputError(f"two machines are node {member.rank}; give {member.name} a NODE_RANK of its own")
