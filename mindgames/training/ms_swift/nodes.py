"""What each node of a run does: the commands that node 0 hands out, and how a dry run shows them."""

import socket
import sys
from collections.abc import Iterator, Sequence
from itertools import groupby

from mindgames.runtime.layout import Layout, gpu_variables
from mindgames.runtime.link import Member
from mindgames.runtime.ports import free_port, is_loopback
from mindgames.swift.flags import PLUGIN
from mindgames.training.ms_swift.commands import Command
from mindgames.training.ms_swift.plan import Plan

HTTP, SYNC, BEFORE, AFTER = range(4)  # a member's ports


def this_member(layout: Layout) -> Member:
    nodes, ports = layout.nodes, tuple(free_port() for _ in (HTTP, SYNC, BEFORE, AFTER))
    shape = f"--nodes {nodes} --gpus {layout.gpus}"
    paths = sys.executable, str(PLUGIN)
    return Member(nodes.rank or 0, socket.gethostname(), "127.0.0.1", layout.serve, layout.train, ports, shape, paths)


def devices_of(layout: Layout, devices: Sequence[str]) -> dict[str, str]:
    return gpu_variables(() if layout.cpu else tuple(dict.fromkeys(devices)))


def commands_by_node(run: Plan, members: Sequence[Member]) -> dict[int, list[Command]]:
    """A server listens only on the address by which its node reaches node 0, unless `server.host` names another."""
    layout, settings, by_node = run.layout, run.recipe.server, {member.rank: list[Command]() for member in members}
    *server, trainer = run.grpo_commands()
    serving = members[layout.nodes.trainers :] if layout.nodes.servers else members if server else []
    ports = [settings.port or member.ports[HTTP] for member in serving]
    for member, port in zip(serving, ports, strict=True):
        address = {"host": member.address if is_loopback(settings.host) else "0.0.0.0", "port": port}
        by_node[member.rank].append(server[0].updated(address, devices_of(layout, member.serve)))
    if serving:
        trainer = trainer.updated(
            {
                "vllm_server_host": [member.address for member in serving],
                "vllm_server_port": ports,
                "vllm_server_group_port": [settings.sync_port or member.ports[SYNC] for member in serving],
            }
        )
    for member in members[: layout.nodes.trainers]:
        variables = devices_of(layout, member.train) | layout.nodes.variables(member.rank)
        by_node[member.rank].append(trainer.updated({}, variables))
    return by_node


def shown(run: Plan) -> Iterator[str]:
    """Nodes that do the same are shown once. Their addresses and ports are known only when they start."""
    layout, recipe, own = run.layout, run.recipe, this_member(run.layout)
    members = [own._replace(rank=rank, address=f"node{rank}") for rank in range(layout.nodes.count)]
    yield f"# {layout}"
    if run.runs_sft:
        yield f"# Node 0 makes the warm start:\n{run.sft_command()}"
    if recipe.evaluation.episodes:
        who = "Node 0" if layout.mode == "transformers" else "Every node"
        yield f"# {who} plays the held-out deals before and after GRPO."
    by_node = commands_by_node(run, members)
    for programs, same in groupby(by_node, lambda rank: [command.program for command in by_node[rank]]):
        ranks = list(same)
        example = own.rank if own.rank in ranks else ranks[0]
        work = " and ".join({"rollout": "serves", "rlhf": "trains"}[program] for program in programs)
        several = f"Each of nodes {ranks[0]} to {ranks[-1]} {work}, as node {example} does"
        yield f"# {several if ranks[1:] else f'Node {example} {work}'}:\n" + "\n\n".join(map(str, by_node[example]))
