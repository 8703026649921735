"""What the plugin changes in ms-swift's rollout server, apart from its scheduler."""

import asyncio
import inspect
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import wraps
from http import HTTPStatus
from pathlib import Path
from typing import Any

from fastapi import Depends
from fastapi.responses import JSONResponse, Response, StreamingResponse
from swift.infer_engine import RequestConfig
from swift.rlhf_trainers.utils import VLLM_LORA_INT_ID

from mindgames.runtime import pulse
from mindgames.swift.about import ABOUT_ROUTE, AboutServer
from mindgames.swift.adapters import make_room_for_adapters
from mindgames.swift.flags import PLAY_ROUTE, PULSE_ROUTE, STACKS_ROUTE


def adapt_server(deploy: Any) -> None:
    make_room_for_adapters()
    _greet_trainers(deploy)
    _report_progress(deploy)
    _send_packed(deploy)


def _greet_trainers(deploy: Any) -> None:
    init_communicator = deploy.init_communicator

    @wraps(init_communicator)
    async def greet(self: Any, request: Any) -> Any:
        # The trainer asks for the weight-sync port on every interface. Open it only where the server itself listens.
        if self.args.host in ("127.0.0.1", "localhost"):
            request.host = "127.0.0.1"
        # An earlier trainer's adapter would stay on top of the weights of one that tunes them all.
        for connection in self.connections if self.args.vllm_enable_lora else ():
            connection.send({"type": "fire_and_forget", "method": "remove_lora", "args": (VLLM_LORA_INT_ID,)})
        return await init_communicator(self, request)

    deploy.init_communicator = greet


def _report_progress(deploy: Any) -> None:
    """Tell a trainer's launcher, which may be on another machine, what this server is and whether turns still finish.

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
        folder, guard = Path(os.environ[pulse.VARIABLE]), [Depends(self._require_api_key())]
        self.app.get(ABOUT_ROUTE, dependencies=guard)(lambda: AboutServer.of(self.args))
        self.app.get(PULSE_ROUTE, dependencies=guard)(lambda: pulse.last_beat(folder))
        self.app.get(STACKS_ROUTE, dependencies=guard)(lambda: pulse.stacks(folder))

    for name, handler in inspect.getmembers(deploy, inspect.iscoroutinefunction):
        setattr(deploy, name, in_turn(handler))
    deploy._register_rl_rollout_app = register_with_ours


def _send_packed(deploy: Any) -> None:
    """ms-swift's route answers in JSON, which its client holds three times over. This one streams the bytes."""
    register = deploy._register_rl_rollout_app

    def register_with_play(self: Any) -> None:
        async def play(infer_requests: list[dict[str, Any]], request_config: RequestConfig) -> Response:
            for request in infer_requests:
                request["data_dict"]["packed"] = True
            outputs = await self.infer(infer_requests, request_config, use_tqdm=False)
            answers = [getattr(output, "rollout_infos", {}) for output in outputs]
            for infos in (infos for infos in answers if "packed" not in infos):
                return JSONResponse(infos, HTTPStatus.CONFLICT)
            return StreamingResponse(iter([infos["packed"] for infos in answers]))

        register(self)
        self.app.post(PLAY_ROUTE, dependencies=[Depends(self._require_api_key())])(play)

    deploy._register_rl_rollout_app = register_with_play
