"""A stage's programs, run on this machine and on any other nodes, and ended together."""

import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from itertools import starmap
from pathlib import Path

from mindgames.runs.folder import STAGES
from mindgames.runtime import secret
from mindgames.runtime.cluster import Cluster, leading
from mindgames.runtime.follower import follow
from mindgames.runtime.link import Member
from mindgames.runtime.supervisor import Child, RunFailed, supervise
from mindgames.training.ms_swift import nodes
from mindgames.training.ms_swift.commands import Command
from mindgames.training.ms_swift.evaluation_server import OTHER_SERVERS, EvaluationServer
from mindgames.training.ms_swift.plan import Plan
from mindgames.training.ms_swift.servers import stalls

Children = Mapping[int, Sequence[Child]]  # by node
Watch = Callable[[], object]


@contextmanager
def gathered(run: Plan) -> Iterator["Programs"]:
    place = run.layout.nodes
    if place.rank is None:
        yield Programs(run, None)
        return
    run.display.say(f"Waiting for the other nodes at {place.address}, port {place.port}")
    with leading(place, nodes.this_member(run.layout), run.folder.secret, run.recipe.stall_minutes * 60) as cluster:
        run.display.say(f"The run has {', '.join(map(str, cluster.members))}")
        yield Programs(run, cluster)


def follow_node_0(run: Plan) -> None:
    place, say = run.layout.nodes, run.display.say
    say(f"This is node {place.rank}. Waiting for node 0 at {place.address}, port {place.port}; it keeps the folder")
    follow(place, nodes.this_member(run.layout), run.folder.secret, run.recipe.stall_minutes * 60, say)


class Programs:
    def __init__(self, run: Plan, cluster: Cluster | None) -> None:
        self._run, self._cluster = run, cluster
        self.shares_evaluations = bool(cluster) and run.layout.mode != "transformers"

    def log(self, name: str, rank: int) -> Path:
        return self._run.folder.logs / (f"{name}-node{rank}.log" if rank else f"{name}.log")

    def grpo_commands(self) -> dict[int, list[Command]]:
        run, cluster = self._run, self._cluster
        return nodes.commands_by_node(run, cluster.members) if cluster else {0: run.grpo_commands()}

    def supervise(
        self, children: Children, watch: Watch, stacks: Callable[[], str] | None = None, *, aloud: bool = False
    ) -> None:
        """Run the children until the last of node 0's succeeds."""
        cluster, minutes = self._cluster, self._run.recipe.stall_minutes
        trainers = [rank for rank, own in children.items() if own[-1].name == "trainer"]
        with cluster.running(children, trainers) if cluster else nullcontext():
            watch_all = (lambda: (watch(), cluster.watch())) if cluster else watch
            supervise(children[0], watch_all, minutes, stacks or (cluster.stacks if cluster else str), aloud=aloud)

    def supervise_grpo(
        self, planned: Mapping[int, Sequence[Command]], children: Children, watch: Watch, *, aloud: bool
    ) -> None:
        """Servers that another command started have a secret of their own."""
        if not ((cluster := self._cluster) and self._run.layout.serve):
            self.supervise(children, watch, self._run.servers.stacks if self._run.servers else None, aloud=aloud)
            return
        children = {
            n: [_with(child, {secret.VARIABLE: cluster.secret}) for child in own] for n, own in children.items()
        }
        ports = {rank: own[0].flags["port"] for rank, own in planned.items() if own[0].program == "rollout"}
        servers = {cluster.members[rank]: port for rank, port in ports.items()}
        try:
            self.supervise(children, watch, partial(self._stalled_servers, cluster, servers), aloud=aloud)
        except RunFailed as failure:  # the trainer knows a server only by its address
            named = [each for each, port in servers.items() if f"{_host(each)}:{port}" in str(failure)]
            lines = [self._about_server(each, "is the one at that address") for each in named[:1]]
            raise RunFailed("\n".join([str(failure), *lines])) from None

    def _stalled_servers(self, cluster: Cluster, servers: Mapping[Member, int]) -> str:
        found = stalls([(each.address, port) for each, port in servers.items()], secret.header(cluster.secret))
        stalled = {member: what for member, what in zip(servers, found, strict=True) if what}
        return "\n".join(
            [*starmap(self._about_server, stalled.items()), cluster.stacks([each.rank for each in stalled])]
        )

    def _about_server(self, member: Member, what: str) -> str:
        return f"The rollout server on {member} {what}; its log is {self.log('server', member.rank)}"

    def supervise_stage(self, stage: Child, name: str, watch: Watch) -> None:
        """For an evaluation, every other node serves the model too."""
        children, addresses, run, cluster = {0: [stage]}, [], self._run, self._cluster
        if cluster and self.shares_evaluations and name in STAGES:
            planner = EvaluationServer(run)
            own = planner.vllm_server(planner.model_of(name))
            for member in cluster.members[1:]:
                port = member.ports[nodes.BEFORE if name == "before" else nodes.AFTER]
                server = replace(own, host=member.address, port=port, api_key=cluster.secret)
                variables = server.variables | nodes.devices_of(run.layout, [*member.serve, *member.train])
                log = self.log("evaluation_server", member.rank)
                children[member.rank] = [Child("evaluation's server", server.command, log, variables)]
                addresses.append((member.address, port))
            told = {OTHER_SERVERS: json.dumps(addresses), secret.VARIABLE: cluster.secret}
            children[0] = [_with(stage, told | _past_the_proxy([host for host, _ in addresses]))]
        self.supervise(children, watch)


def _host(member: Member) -> str:
    return f"//[{member.address}]" if ":" in member.address else f"//{member.address}"


def _past_the_proxy(hosts: Sequence[str]) -> dict[str, str]:
    direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    return {} if direct == "*" else {"no_proxy": ",".join(filter(None, [direct, *hosts]))}


def _with(child: Child, variables: Mapping[str, str]) -> Child:
    return replace(child, variables={**child.variables, **variables})
