"""Play on rollout servers."""

import io
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from functools import partial
from http import HTTPStatus
from typing import Any

from urllib3.exceptions import HTTPError

from mindgames.core import Sampling
from mindgames.datasets.rows import row_from_deal
from mindgames.rl.budget import SeatLost
from mindgames.rl.packed import read_packed
from mindgames.rl.schedule import Match
from mindgames.swift.flags import PLAY_ROUTE, SCHEDULER
from mindgames.swift.rollouts import Attempts, Played, Player, RolloutFailed, Rollouts, shared_out

_NO_SCHEDULER = (
    f"the server does not play games: start it with this release's plugin and `--multi_turn_scheduler {SCHEDULER}`"
)
_BUFFER_BYTES = 1 << 20


class ServerRollouts(Rollouts):
    """The first rank waits for the servers in a thread, so training can go on meanwhile."""

    def __init__(self, trainer: Player) -> None:
        super().__init__(trainer)
        if not trainer.enable_server_multi_turn:
            raise RolloutFailed(_NO_SCHEDULER)
        self._thread = ThreadPoolExecutor(max_workers=1)
        self._in_flight = False

    def start(self, matches: Sequence[Match], held_out: Sampling | None = None) -> Callable[[], Played]:
        if self._in_flight:
            raise RuntimeError("a weight sync now would reach games in progress")
        self._in_flight = True
        ask = partial(self._thread.submit, self._ask, matches, held_out, time.perf_counter())
        future = self._trainer.with_synced_sampler(ask if self._trainer.accelerator.is_main_process else lambda: None)

        def wait() -> Played:
            attempts, seconds = future.result() if future else ([], 0.0)
            self._in_flight = False
            return shared_out(attempts, seconds)

        return wait

    def _ask(self, matches: Sequence[Match], held_out: Sampling | None, began: float) -> tuple[Attempts, float]:
        requests, settings = [], self._guest_settings.model_copy(update={"past": self._past()}).model_dump_json()
        for deal, repeat in matches:
            row = row_from_deal(deal) | {"repeat": repeat, "max_prompt_tokens": self._max_prompt}
            row |= {"thinking": held_out and held_out.thinking, "guests": settings}
            requests.append({"messages": row.pop("messages"), "data_dict": row})
        client, config = self._trainer.vllm_client, asdict(self._config(held_out))
        size = -(-len(requests) // len(client.base_urls))
        shares = [requests[start : start + size] for start in range(0, len(requests), size)]
        with ThreadPoolExecutor(len(shares)) as threads:
            answers = list(threads.map(partial(play_on, config), client.sessions, client.base_urls, shares))
        return [attempt for answer in answers for attempt in answer], time.perf_counter() - began


def play_on(config: dict[str, Any], session: Any, url: str, requests: list[Any]) -> Attempts:
    """A failure is returned and not raised, so that it reaches every rank and none is left waiting."""
    try:
        body = {"infer_requests": requests, "request_config": config}
        with session.post(url + PLAY_ROUTE, json=body, stream=True) as response:
            if response.status_code == HTTPStatus.NOT_FOUND:
                return [RolloutFailed(_NO_SCHEDULER)]
            if response.status_code == HTTPStatus.CONFLICT:
                return [_failure(response.json())]
            response.raise_for_status()
            response.raw.auto_close = False
            return list(read_packed(io.BufferedReader(response.raw, _BUFFER_BYTES)))
    except (OSError, EOFError, HTTPError) as error:
        return [_failure({"error": str(error)[:500]})]


def _failure(infos: dict[str, Any]) -> SeatLost | RolloutFailed:
    if "lost" in infos:
        return SeatLost(infos["lost"])
    failure = RolloutFailed(f"the rollout server failed: {infos.get('error', _NO_SCHEDULER)}")
    failure.traceback = infos.get("traceback", "")
    return failure
