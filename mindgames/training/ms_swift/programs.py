"""A stage's programs, run on this machine and on any other nodes, and ended together."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

from mindgames.runs.folder import STAGES
from mindgames.runtime import secret
from mindgames.runtime.cluster import Cluster, leading
from mindgames.runtime.follower import follow
from mindgames.runtime.ports import reachable
from mindgames.runtime.supervisor import Child, supervise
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
        """Until the last of node 0's children succeeds."""
        cluster, minutes = self._cluster, self._run.recipe.stall_minutes
        trainers = [rank for rank, own in children.items() if own[-1].name == "trainer"]
        with cluster.running(children, trainers) if cluster else nullcontext():
            watch_all = (lambda: (watch(), cluster.watch())) if cluster else watch
            supervise(children[0], watch_all, minutes, stacks or (cluster.stacks if cluster else str), aloud=aloud)

    def supervise_grpo(
        self, planned: Mapping[int, Sequence[Command]], children: Children, watch: Watch, *, aloud: bool
    ) -> None:
        """Servers that another command started have a secret of their own."""
        stacks = self._run.servers.stacks if self._run.servers else None
        if (cluster := self._cluster) and self._run.layout.serve:
            key = {secret.VARIABLE: cluster.secret}
            children = {rank: [_with(child, key) for child in own] for rank, own in children.items()}
            stacks = partial(self._stalled_servers, cluster, planned)
        self.supervise(children, watch, stacks, aloud=aloud)

    def _stalled_servers(self, cluster: Cluster, planned: Mapping[int, Sequence[Command]]) -> str:
        servers = {rank: own[0].flags for rank, own in planned.items() if own[0].program == "rollout"}
        hosts = {member.rank: reachable(member.address) for member in cluster.members}
        found = stalls([(hosts[rank], flags["port"]) for rank, flags in servers.items()], secret.header(cluster.secret))
        stalled = {rank: what for rank, what in zip(servers, found, strict=True) if what}
        lines = [
            f"The rollout server on {cluster.members[rank]} {what}; its log is {self.log('server', rank)}"
            for rank, what in stalled.items()
        ]
        return "\n".join([*lines, cluster.stacks(stalled)])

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
            children[0] = [_with(stage, {OTHER_SERVERS: json.dumps(addresses), secret.VARIABLE: cluster.secret})]
        self.supervise(children, watch)


def _with(child: Child, variables: Mapping[str, str]) -> Child:
    return replace(child, variables={**child.variables, **variables})
