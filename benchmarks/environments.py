"""Steps a second of an evaluation on other people's environments, beside each library's own loop.

python benchmarks/environments.py
"""

import argparse
import asyncio
import importlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import psutil

from mindgames.core import Deal, Policy, Reply, Request
from mindgames.evaluation.run import evaluate
from mindgames.policies.batch import BatchPolicy

sys.path.insert(0, str(Path(__file__).parents[1]))  # OpenEnv's server is that of the tests
STEP_SECONDS = 0.05

SWIFT_ENV = """
import asyncio
from swift.rollout import gym_env

class Repeat(gym_env.Env):
    async def reset(self, request):
        self.left = {turns}
        return "Say amber", {{}}, "Say each word back."

    async def step(self, messages):
        await asyncio.sleep({delay})
        self.left -= 1
        return "Say amber", float(messages[-1]["content"] == "amber"), not self.left, {{}}

    async def close(self):
        pass

gym_env.envs["repeat"] = Repeat
"""
GAME = """
import asyncio, mindgames

class Repeat(mindgames.Conversation):
    def opening(self):
        self.left = {turns}
        return "Say amber"

    async def respond(self, reply):
        await asyncio.sleep({delay})
        self.left -= 1
        return "Say amber", float(reply == "amber"), not self.left
"""
# The peers store nothing. This one keeps no prompt, runs in the server's Python, and prints its time and its CPU's.
OPENENV_CLIENT = """
import asyncio, time
from openenv.core.generic_client import GenericEnvClient

async def work(left):
    for seed in left:
        async with GenericEnvClient(base_url={address!r}) as client:
            result = await client.reset(seed=seed, rounds={turns})
            while not result.done:
                await asyncio.sleep({latency})
                result = await client.step({{"message": "amber"}})

async def main():
    left, began, cpu = iter(range({episodes})), time.monotonic(), time.process_time()
    await asyncio.gather(*(work(left) for _ in range({workers})))
    print(time.monotonic() - began, time.process_time() - cpu)

asyncio.run(main())
"""


class Hosted(Policy):
    """As with an API, each reply is taken to cost money, and so is synced to the disk before it is played."""

    name = "hosted"

    def __init__(self, latency: float) -> None:
        self.latency = latency

    async def reply(self, request: Request) -> Reply:
        await asyncio.sleep(self.latency)
        return Reply("amber")


class Local(Hosted, BatchPolicy):
    """As with a model on this machine, its replies are written down and not synced. It answers each by itself."""


def timed(work: Callable[[], Awaitable[Any]]) -> tuple[float, float]:
    async def run() -> None:
        await work()

    began, cpu = time.monotonic(), time.process_time()
    asyncio.run(run())
    return time.monotonic() - began, time.process_time() - cpu


def ours(kind: type[Hosted], game: str, options: dict[str, Any], size: Any, latency: float) -> tuple[float, float]:
    deals = [Deal(game, seed, options) for seed in range(size.episodes)]
    deals[0].make()  # imports its adapter
    with tempfile.TemporaryDirectory() as folder:
        seconds = timed(lambda: evaluate(deals, [kind(latency)], Path(folder), workers=size.workers))
        stored = Path(folder, "episodes.jsonl").read_text().count('"move":"amber"')
    if stored != size.episodes * size.turns:
        sys.exit(f"{game} stored {stored} turns of {size.episodes * size.turns}")
    return seconds


def swifts_scheduler(size: Any, latency: float) -> tuple[float, float]:
    from swift.infer_engine import protocol as p
    from swift.rollout.multi_turn import GYMScheduler

    class Engine:
        tokenizer = SimpleNamespace(decode=lambda *_, **__: "amber")

        async def infer_async(self, *_: Any, **__: Any) -> Any:
            await asyncio.sleep(latency)
            choice = p.ChatCompletionResponseChoice(0, p.ChatMessage("assistant", "amber"), "stop", token_ids=[0])
            return p.ChatCompletionResponse("m", [choice], p.UsageInfo(0, 0, 0))

    scheduler, left = GYMScheduler(Engine(), size.turns, gym_env="repeat"), iter(range(size.episodes))

    async def work() -> None:
        for number in left:
            await scheduler.run(p.RolloutInferRequest(messages=[], uuid=str(number)), p.RequestConfig())

    return timed(lambda: asyncio.gather(*(work() for _ in range(size.workers))))


def openenvs_client(python: str, game: str, size: Any, latency: float) -> tuple[float, float]:
    code = OPENENV_CLIENT.format(address=game.removeprefix("openenv:"), latency=latency, **vars(size))
    seconds, cpu = subprocess.check_output([python, "-c", code]).split()
    return float(seconds), float(cpu)


@contextmanager
def players(name: str, size: Any, folder: Path) -> Iterator[tuple[dict[str, Callable], psutil.Process | None]]:
    """Those who play an environment, and its server."""

    def evaluations(game: str, **options: Any) -> dict[str, Callable]:
        return {
            f"evaluate, {kind.__name__.lower()} model": partial(ours, kind, game, options) for kind in (Local, Hosted)
        }

    file = folder / f"{name}_repeat.py"
    file.write_text((SWIFT_ENV if name == "swift" else GAME).format(turns=size.turns, delay=STEP_SECONDS))
    if name == "swift":
        yield evaluations(f"{file}:Repeat") | {"ms-swift's GYMScheduler": swifts_scheduler}, None
    elif name == "openenv":
        with importlib.import_module("tests.environments.openenv_process").OpenEnvServer() as server:
            game, process = server.game("repeat", delay=STEP_SECONDS, capacity=size.workers), psutil.Process(server.pid)
            peer = {"OpenEnv's client": partial(openenvs_client, process.cmdline()[0], game)}
            yield evaluations(game, config={"rounds": size.turns}) | peer, process
    else:
        command = [sys.executable, "-m", "mindgames", "serve", f"{file}:Repeat", "--port", "0"]
        with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                yield evaluations(f"nemo:{process.stdout.readline().split()[-1]}"), process
            finally:
                process.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--environments", nargs="+", default=["openenv", "nemo", "swift"])
    parser.add_argument("--latencies", nargs="+", type=float, default=[0.0, 0.2], help="seconds for a model's reply")
    parser.add_argument("--workers", type=int, default=256)
    parser.add_argument("--episodes", type=int, default=512)
    parser.add_argument("--turns", type=int, default=20)
    parser.add_argument("--repeats", type=int, default=3, help="the run with the median rate is shown")
    size = parser.parse_args()
    steps = size.episodes * size.turns
    print(f"{size.workers} of {size.episodes:,} episodes at once, each of {size.turns} steps of {STEP_SECONDS:g} s.")
    print("The time includes opening and closing every session, and writing the folder.\n")
    print("| Environment | Player | Model's latency, s | Steps/s | Of ideal | CPU ms/step | Server's CPU ms/step |")
    print("|---|---|---|---|---|---|---|")
    for name in size.environments:
        with tempfile.TemporaryDirectory() as folder, players(name, size, Path(folder)) as (found, server):
            for latency, (player, play) in ((latency, pair) for latency in size.latencies for pair in found.items()):
                before = sum(server.cpu_times()[:2]) if server else 0.0
                seconds, cpu = sorted(play(size, latency) for _ in range(size.repeats))[size.repeats // 2]
                theirs = f"{1000 * (sum(server.cpu_times()[:2]) - before) / steps / size.repeats:.2f}" if server else ""
                share = steps / seconds * (STEP_SECONDS + latency) / size.workers
                figures = f"{steps / seconds:,.0f} | {share:.0%} | {1000 * cpu / steps:.2f} | {theirs}"
                print(f"| {name} | {player} | {latency:g} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
