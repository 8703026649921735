"""Which server gets a group, or an evaluation's episode."""

import asyncio
from collections import Counter

from mindgames.core import Deal, Policy, Reply, play
from mindgames.policies.spread import Spread
from mindgames.rl.schedule import Match


def groups(count, size=4):
    return [Match(Deal("tetris", seed), repeat) for seed in range(count) for repeat in range(size)]


def test_whole_groups_go_where_the_fewest_games_are_unfinished_for_each_gpu():
    from mindgames.swift.served import Server, share_out

    servers = [Server("busy", dealt=8), Server("free"), Server("large", gpus=2)]
    chosen = [server.url for server in share_out(groups(10), servers)]
    assert all(len(set(chosen[start : start + 4])) == 1 for start in range(0, 40, 4))
    assert Counter(chosen) == {"busy": 4, "free": 12, "large": 24}


def test_idle_servers_take_turns_when_a_step_has_fewer_groups():
    from mindgames.swift.served import Server, share_out

    servers, chosen = [Server(name) for name in "abc"], []
    for _ in range(6):
        (server,) = set(share_out(groups(1), servers))
        server.answered += 4
        chosen.append(server.url)
    assert "".join(chosen) == "abcabc"


def test_an_evaluations_episode_stays_on_one_copy_and_the_quicker_copy_gets_more():
    class Copy(Policy):
        def __init__(self, name, pauses):
            self.name, self.pauses = name, pauses

        async def reply(self, request):
            for _ in range(self.pauses):
                await asyncio.sleep(0)
            return Reply("Left", provider=self.name)

    async def worker(policy, seeds):
        return [await play(Deal("tetris", seed, {"max_steps": 3}).make(), [policy]) for seed in seeds]

    async def evaluate():
        policy, seeds = Spread([Copy("quick", 10), Copy("slow", 100)]), iter(range(60))
        return sum(await asyncio.gather(*(worker(policy, seeds) for _ in range(6))), [])

    homes = Counter(tuple({turn.reply.provider for turn in each.turns}) for each in asyncio.run(evaluate()))
    assert homes.keys() == {("quick",), ("slow",)} and homes["quick",] > 3 * homes["slow",]
