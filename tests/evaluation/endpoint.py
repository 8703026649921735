"""A chat-completions endpoint on loopback that can fail in each way that the providers do."""

import asyncio
import json
import threading
import time
from collections import Counter

from aiohttp import web

PROMPT = web.RequestKey("prompt", str)
BODY = web.RequestKey("body", dict)
COST = 0.001
USAGE = {
    "prompt_tokens": 100,
    "completion_tokens": 10,
    "completion_tokens_details": {"reasoning_tokens": 7},
    "cost": COST,
}


def completion(content, finish_reason="stop", usage=USAGE, **message):
    choice = {"message": {"role": "assistant", "content": content, **message}, "finish_reason": finish_reason}
    return {"choices": [choice], "usage": usage, "provider": "Loopback"}


def error(status, message="no", retry_after=None, inside_200=False, **metadata):
    body = {"error": {"code": status, "message": message, "metadata": metadata}}
    headers = {} if retry_after is None else {"Retry-After": str(retry_after)}
    return web.json_response(body, status=200 if inside_200 else status, headers=headers)


async def drip(request, then=None, keep_alive=b"\n"):
    """Keep-alives, followed by a reply or else without end."""
    response = web.StreamResponse(headers={"Content-Type": "application/json"})
    await response.prepare(request)
    for _ in range(3 if then else 10_000):
        await response.write(keep_alive)
        await asyncio.sleep(0.01)
    await response.write(json.dumps(then).encode())
    return response


def hang_up(request, after=b""):
    request.transport.write(after)
    request.transport.close()
    return web.Response()


def failing_part_way():
    body = completion("play 4", "error")
    body["choices"][0]["error"] = {"code": 502, "message": "provider disconnected"}
    return body


TEMPORARY = {
    "408": lambda request: error(408),
    "429": lambda request: error(429, retry_after=0.01),
    "500": lambda request: error(500),
    "502 as HTML": lambda request: web.Response(status=502, text="<html>Bad gateway</html>"),
    "503": lambda request: error(503, retry_after=0),
    "402 in flight": lambda request: error(402, retry_after=0.01, limit_source="openrouter_in_flight_budget"),
    "429 inside 200": lambda request: error(429, inside_200=True),
    "typed inside 200": lambda request: error(400, inside_200=True, error_type="provider_overloaded"),
    "error in the choice": lambda request: failing_part_way(),
    "finish reason error": lambda request: completion("play 4", "error"),
    "no choices": lambda request: {"choices": [], "usage": USAGE},
    "no content": lambda request: completion(None),
    "blank content": lambda request: completion(" \n", None),
    "blank body": lambda request: web.Response(text="\n\n", content_type="application/json"),
    "HTML inside 200": lambda request: web.Response(text="<html>Wait</html>", content_type="text/html"),
    "endless drip": drip,
    "hang up": hang_up,
    "hang up in the body": lambda request: hang_up(request, b'HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n{"cho'),
    "not HTTP": lambda request: hang_up(request, b"garbage\r\n\r\n"),
}


def copy_digit(request):
    """The right answer in the game of tests/evaluation/race.py."""
    return completion(request[PROMPT].split("digit ")[1][0])


class Endpoint:
    """Runs in a thread. `script` answers the first requests, one each, and `answer` the rest."""

    def __init__(self, answer=copy_digit, script=()):
        self.answer, self.script = answer, list(script)
        self.bodies, self.keys, self.times = [], [], []
        self.prompts = Counter()

    async def _handle(self, request):
        body = request[BODY] = await request.json()
        request[PROMPT] = body["messages"][-1]["content"]
        self.bodies.append(body)
        self.keys.append(request.headers.get("Authorization", "").removeprefix("Bearer "))
        self.times.append(time.monotonic())
        self.prompts[request[PROMPT]] += 1
        result = (self.script.pop(0) if self.script else self.answer)(request)
        result = await result if asyncio.iscoroutine(result) else result
        return web.json_response(result) if isinstance(result, dict) else result

    async def _start(self):
        app = web.Application()
        app.router.add_post("/{prefix:.*}/chat/completions", self._handle)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._loop.run_until_complete(self._start())
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *exception):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
