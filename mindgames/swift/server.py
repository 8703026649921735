"""What the plugin changes in ms-swift's rollout server, apart from its scheduler."""

import asyncio
import inspect
import os
import socket
import tempfile
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from functools import partial, wraps
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

from swift.rlhf_trainers.utils import VLLM_LORA_INT_ID

from mindgames.runtime import pulse, secret
from mindgames.runtime.waiting import in_thread
from mindgames.swift.about import ABOUT_ROUTE, AboutServer
from mindgames.swift.adapters import make_room_for_adapters
from mindgames.swift.flags import PULSE_ROUTE, STACKS_ROUTE
from mindgames.swift.relay import Relay


def adapt_server(deploy: Any) -> None:
    make_room_for_adapters()
    _greet_trainers(deploy)
    _add_routes(deploy)
    _end_with_workers(deploy)


def _end_with_workers(deploy: Any) -> None:
    """The HTTP process would otherwise go on answering that it is healthy."""
    lifespan = deploy.lifespan

    def watch(workers: list[Any]) -> None:
        wait([worker.sentinel for worker in workers])
        os._exit(1)

    @asynccontextmanager
    async def watched(self: Any, app: Any) -> AsyncIterator[None]:
        async with lifespan(self, app):
            in_thread(partial(watch, self.processes))
            yield

    deploy.lifespan = watched


def _greet_trainers(deploy: Any) -> None:
    init_communicator = deploy.init_communicator

    @wraps(init_communicator)
    async def greet(self: Any, request: Any) -> Any:
        # The trainer asks for the weight-sync port on every interface. Open it only where the server itself listens.
        if self.args.host != "0.0.0.0" and ":" not in self.args.host:
            request.host = socket.gethostbyname(self.args.host)
        self.relay.reset()
        # An earlier trainer's adapter would stay on top of the weights of one that tunes them all.
        for connection in self.connections if self.args.vllm_enable_lora else ():
            connection.send({"type": "fire_and_forget", "method": "remove_lora", "args": (VLLM_LORA_INT_ID,)})
        return await init_communicator(self, request)

    deploy.init_communicator = greet


def _add_routes(deploy: Any) -> None:
    """For play, and to tell a launcher on another machine what this server is and whether turns still finish.

    ms-swift's handlers block the event loop for a whole batch. They move to one thread, where they still take turns.
    """
    thread = ThreadPoolExecutor(max_workers=1)
    register = deploy._register_rl_rollout_app

    def in_turn(handler: Any) -> Any:
        @wraps(handler)
        async def queued(*args: Any, **kwargs: Any) -> Any:
            return await asyncio.wrap_future(thread.submit(lambda: asyncio.run(handler(*args, **kwargs))))

        return queued

    def register_with_ours(self: Any) -> None:
        register(self)
        if pulse.VARIABLE not in os.environ:  # the workers start later, and inherit it
            self.pulse_folder = tempfile.TemporaryDirectory()
            os.environ[pulse.VARIABLE] = self.pulse_folder.name
        folder, self.relay = Path(os.environ[pulse.VARIABLE]), Relay(self.app, self, thread)
        self.app.get(ABOUT_ROUTE)(lambda: AboutServer.of(self.args))
        self.app.get(PULSE_ROUTE)(lambda: pulse.last_beat(folder))
        self.app.get(STACKS_ROUTE)(lambda: pulse.stacks(folder))
        if key := self.args.api_key or secret.of_server(self.args.host):
            self.args.api_key = key  # or ms-swift warns that it has none
            self.app.add_middleware(secret.RequireSecret, key)

    for name, handler in inspect.getmembers(deploy, inspect.iscoroutinefunction):
        setattr(deploy, name, in_turn(handler))
    deploy._register_rl_rollout_app = register_with_ours
