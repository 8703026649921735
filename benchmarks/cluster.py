"""Steps an hour by staleness and by servers, when one game in ten is ten times as long as the others.

python benchmarks/cluster.py

The servers' routes, the games, the sharing out and the learner are real. A clock stands in for each GPU: an engine
writes so many replies at once at a fixed time a token, and the trainer's passes and the sync take a fixed time.
"""

import argparse
import asyncio
import multiprocessing
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import requests
import uvicorn
from fastapi import FastAPI
from swift.infer_engine import RequestConfig

from mindgames import Game
from mindgames.core import Deal, Policy, Reply, Roster
from mindgames.datasets.rows import deal_from_row
from mindgames.rl.learner import Learner
from mindgames.rl.packed import packed, to_bytes
from mindgames.rl.settings import LearnerSettings
from mindgames.runtime.ports import answers, free_port
from mindgames.swift.batches import divide
from mindgames.swift.lookahead import Lookahead
from mindgames.swift.open_games import OpenGames
from mindgames.swift.relay import Relay
from mindgames.swift.served import ServerRollouts
from mindgames.swift.settings import PluginSettings

GROUPS, GROUP_SIZE = 16, 16
TURNS, PROMPT, REPLY = 4, list(range(800)), 16  # of a short game
TOKEN_SECONDS, REPLIES_AT_ONCE = 0.01, 16
TRAINING_SECONDS, SYNC_SECONDS = 1.5, 0.1
WARM_UP_STEPS = 4


class Uneven(Game):
    moves = score = 0
    success = False

    def prompt(self):
        return [{"role": "user", "content": "Say go."}]

    def parse(self, reply):
        return reply

    def step(self, move):
        self.moves += 1
        self.done, self.score = move == "stop", self.moves
        return 1.0

    def forfeit(self):
        return self.step("stop")

    def state(self):
        return {"moves": self.moves}


class Engine(Policy):
    """It keeps a clock of its own, which stands still in a pause. Waiting replies begin in the order asked."""

    name = "model"

    def __init__(self):
        self.slots, self.paused_at, self.paused_for = asyncio.Semaphore(REPLIES_AT_ONCE), None, 0.0
        self.games = OpenGames(self, self.answer)

    def clock(self):
        return (self.paused_at or time.monotonic()) - self.paused_for

    async def pause_generation(self, **_):
        self.paused_at = time.monotonic()

    async def resume_generation(self):
        self.paused_at, self.paused_for = None, self.paused_for + time.monotonic() - self.paused_at

    async def write(self):
        async with self.slots:
            end = self.clock() + REPLY * TOKEN_SECONDS
            while (left := end - self.clock()) > 0:
                await asyncio.sleep(left)
        return [1] * REPLY, [-0.5] * REPLY

    async def reply(self, request):
        turns, version = TURNS * (1 if (request.game.seed + request.repeat) % 10 else 10), self.games.version
        tokens = packed(PROMPT, *await self.write())
        return Reply("go" if request.turn + 1 < turns else "stop", tokens=tokens, policy_version=version)

    async def answer(self, row, config):
        if "prompt_ids" in row:
            return dict(zip(("ids", "logprobs"), await self.write(), strict=True))
        async with Roster() as roster:
            return {"packed": to_bytes(await roster.play(deal_from_row(row), self, row["repeat"]))}


def serve(port):
    async def work():
        games = Engine().games
        while True:
            method, *args = (await asyncio.to_thread(theirs.recv))["args"]
            theirs.send((await getattr(games, method)(*args),))

    app, (ours, theirs) = FastAPI(), multiprocessing.Pipe()
    threading.Thread(target=lambda: asyncio.run(work()), daemon=True).start()
    Relay(app, SimpleNamespace(connections=[ours]), ThreadPoolExecutor(1))
    app.get("/get_world_size/")(lambda: {"world_size": 1})
    uvicorn.run(app, port=port, log_level="critical")


def trainer_of(ports):
    def with_synced_sampler(work):
        time.sleep(SYNC_SECONDS)
        return work()

    urls = [f"http://127.0.0.1:{port}" for port in ports]
    return SimpleNamespace(
        vllm_client=SimpleNamespace(base_urls=urls, sessions=[requests.Session() for _ in urls]),
        with_synced_sampler=with_synced_sampler,
        state=SimpleNamespace(global_step=0),
        accelerator=SimpleNamespace(is_main_process=True),
        template=SimpleNamespace(max_length=4096, enable_thinking=False),
        request_config=RequestConfig(max_tokens=REPLY, temperature=1, top_p=1, top_k=-1),
        settings=PluginSettings(run_dir=tempfile.gettempdir()),
        enable_server_multi_turn=True,
        samples_by_adapter=False,
        snapshots={},
    )


def measure(ports, staleness, steps):
    """Steps an hour, the first rank's CPU seconds for each, and the mean age of a turn."""
    deal = Deal(f"{__file__}:Uneven")
    learner = Learner([deal], LearnerSettings(groups_per_step=GROUPS, group_size=GROUP_SIZE))
    rollouts = ServerRollouts(trainer := trainer_of(ports))
    ahead, ended, ages = Lookahead(learner, rollouts, staleness), [], []
    for step in range(WARM_UP_STEPS + steps):
        trainer.state.global_step = step
        dealt, played = ahead.take(step, end=10**6)
        samples = learner.credit(dealt, played.episodes).samples
        divide(samples, 8192, 8, samples[0])
        fresh = rollouts.probe(samples, again=False)
        time.sleep(TRAINING_SECONDS)
        fresh()
        ended.append((time.monotonic(), time.process_time()))
        ages.append(played.figures["staleness"])
    seconds, cpu = ((last - first) / steps for first, last in zip(ended[-steps - 1], ended[-1], strict=True))
    return 3600 / seconds, cpu, sum(ages[-steps:]) / steps


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--servers", type=int, nargs="+", default=[1, 2, 4, 8])
    parser.add_argument("--staleness", type=int, nargs="+", default=[1, 2, 4])
    parser.add_argument("--steps", type=int, default=12)
    args = parser.parse_args()
    for count, staleness in ((count, staleness) for count in args.servers for staleness in args.staleness):
        ports = [free_port() for _ in range(count)]
        servers = [multiprocessing.get_context("fork").Process(target=serve, args=[port]) for port in ports]
        try:
            for server in servers:
                server.start()
            while not all(answers("127.0.0.1", port) for port in ports):
                time.sleep(0.1)
            rate, cpu, age = measure(ports, staleness, args.steps)
        finally:
            for server in servers:
                server.kill()
        print(f"servers {count}, staleness {staleness}: {rate:.0f} an hour, {cpu:.2f} s of CPU each, age {age:.1f}")


if __name__ == "__main__":
    main()
