"""The request rate and peak memory of `mindgames eval`, beside a bare `openai` client, against a loopback endpoint.

python benchmarks/eval_throughput.py
"""

import argparse
import asyncio
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass

from aiohttp import web

# The peer sends a Hanabi prompt in a loop, as the SDK's README shows. It plays no game and stores nothing.
BARE_CLIENT = """
import asyncio, sys, mindgames, openai

async def main(url, workers, requests):
    messages, left = mindgames.make("hanabi").prompt(), iter(range(requests))
    async with openai.AsyncOpenAI(base_url=url, api_key="none", http_client=openai.DefaultAioHttpClient()) as client:
        async def work():
            for _ in left:
                await client.chat.completions.create(model="m", messages=messages)
        await asyncio.gather(*(work() for _ in range(workers)))

asyncio.run(main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3])))
"""


@dataclass
class Endpoint:
    """Answers with the last legal move, a hint or a discard, so that every game lasts to its step limit."""

    latency: float
    requests: int = 0
    first: float = 0.0
    last: float = 0.0

    async def answer(self, request: web.Request) -> web.Response:
        self.first = self.first or time.monotonic()
        prompt = json.loads(await request.read())["messages"][-1]["content"]
        await asyncio.sleep(self.latency)
        self.requests, self.last = self.requests + 1, time.monotonic()
        choice = {"message": {"role": "assistant", "content": prompt.rpartition(", ")[2]}, "finish_reason": "stop"}
        return web.json_response({"choices": [choice], "usage": {"prompt_tokens": 600, "completion_tokens": 4}})


async def measure(client: str, latency: float, workers: int, episodes: int, turns: int) -> None:
    endpoint, app = Endpoint(latency), web.Application()
    app.router.add_post("/v1/chat/completions", endpoint.answer)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=4096).start()
    url = f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
    with tempfile.TemporaryDirectory() as folder:
        command = ["-c", BARE_CLIENT, url, workers, episodes * turns]
        if client == "mindgames eval":
            command = ["-m", "mindgames", "eval", "hanabi", "--policy", "openai:m", "--base-url", url, "--out", folder]
            command += ["--workers", workers, "--episodes", episodes, "--set", f"max_steps={turns}", "--no-baselines"]
        process = subprocess.Popen([sys.executable, *map(str, command)], stdout=subprocess.DEVNULL)
        _, status, usage = await asyncio.to_thread(os.wait4, process.pid, 0)
    await runner.cleanup()
    if status or endpoint.requests != episodes * turns:
        sys.exit(f"{client} ended with status {status} after {endpoint.requests} of {episodes * turns} requests")
    rate = endpoint.requests / (endpoint.last - endpoint.first)
    share = f"{rate * latency / workers:.1%}" if latency else ""
    cpu = 1000 * (usage.ru_utime + usage.ru_stime) / endpoint.requests
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    print(f"| {client} | {latency:g} | {episodes:,} x {turns} | {rate:.0f} | {share} | {cpu:.2f} | {megabytes:.0f} |")


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=256)
    parser.add_argument("--turns", type=int, default=20, help="of each episode when the rate is measured")
    parser.add_argument("--episodes", type=int, default=3200, help="memory is measured here and at ten times as many")
    options = parser.parse_args()
    print(
        f"{options.workers} workers. The rate runs from the first request to the last reply; CPU includes start-up.\n"
    )
    print("| Client | Latency, s | Episodes x turns | Requests/s | Of ideal | CPU ms/request | Peak MB |")
    print("|---|---|---|---|---|---|---|")
    for client in ("mindgames eval", "bare openai client"):
        await measure(client, 1.0, options.workers, 2 * options.workers, options.turns)
    for episodes in (options.episodes, 10 * options.episodes):
        await measure("mindgames eval", 0.0, options.workers, episodes, 2)


if __name__ == "__main__":
    asyncio.run(main())
