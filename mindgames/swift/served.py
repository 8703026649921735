"""Play on rollout servers."""

import io
import json
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import asdict, dataclass, field
from functools import partial
from http import HTTPStatus
from http.client import HTTPException
from threading import Lock
from typing import Any
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

from mindgames.core import Sampling
from mindgames.core.errors import MindgamesError
from mindgames.datasets.rows import row_from_deal
from mindgames.rl.budget import SeatLost
from mindgames.rl.packed import read_packed
from mindgames.rl.samples import Sample, Span
from mindgames.rl.schedule import Match
from mindgames.runtime.waiting import in_thread
from mindgames.swift.flags import PAUSE_ROUTE, PLAY_ROUTE, RESUME_ROUTE, SCHEDULER
from mindgames.swift.ranks import as_on_first
from mindgames.swift.rollouts import Played, Player, RolloutFailed, Rollouts, shared_out

_NO_SCHEDULER = f"does not play games: start it with this release's plugin and `--multi_turn_scheduler {SCHEDULER}`"
_PROBE_SAMPLES = 8
_PROBE_TOKENS = 32
_DIRECT = build_opener(ProxyHandler({}))


@dataclass(eq=False)
class Server:
    """A rollout server, as the first rank sees it."""

    url: str
    headers: Mapping[str, str] = field(default_factory=dict)
    gpus: int = 1
    dealt: int = 0  # episodes
    answered: int = 0
    lock: Lock = field(default_factory=Lock)  # for `answered`, since each batch in play has a thread of its own

    @property
    def load(self) -> tuple[float, float]:
        """The unfinished episodes for each GPU, and then, to break ties, all the episodes dealt for each GPU."""
        return (self.dealt - self.answered) / self.gpus, self.dealt / self.gpus

    def post(self, route: str, body: Any = None) -> Any:
        headers = {**self.headers, "Content-Type": "application/json"}
        try:
            return _DIRECT.open(Request(self.url + route, json.dumps(body).encode(), headers))
        except HTTPError as error:
            is_other = error.code == HTTPStatus.NOT_FOUND
            raise self._failure(_NO_SCHEDULER if is_other else f"failed: {error.read(500)!r}") from None
        except (OSError, HTTPException) as error:
            raise self._failure(f"failed: {error}") from None

    def tell(self, route: str) -> None:
        self.post(route).close()

    def answers(self, rows: Sequence[dict[str, Any]], config: dict[str, Any]) -> Iterator[tuple[int, Any]]:
        """Each row's place, as it ends, with its episode, its reply or its failure."""
        requests = [{"messages": row.pop("messages", []), "data_dict": row} for row in rows]
        with self.post(PLAY_ROUTE, {"infer_requests": requests, "request_config": config}) as response:
            for _ in rows:
                try:
                    answer = json.loads(response.readline())
                    episode = next(read_packed(io.BytesIO(response.read(answer["packed"]))), None)
                except (OSError, EOFError, HTTPException, json.JSONDecodeError):
                    raise self._failure("stopped answering in mid-batch") from None
                yield answer["place"], episode or self._other(answer)

    def play(self, rows: Mapping[int, dict[str, Any]], config: dict[str, Any]) -> dict[int, Any]:
        """A failure is returned and not raised, so that it reaches every rank and none is left waiting."""
        places, attempts = list(rows), {}
        try:
            for place, attempt in self.answers(list(rows.values()), config):
                attempts[places[place]] = attempt
                with self.lock:
                    self.answered += 1
        except RolloutFailed as failure:
            return {places[0]: failure}
        return attempts

    def _other(self, answer: dict[str, Any]) -> Any:
        if "lost" in answer:
            return SeatLost(answer["lost"])
        if "error" not in answer:
            return answer
        failure = self._failure(f"failed: {answer['error']}")
        failure.traceback = answer.get("traceback", "")
        return failure

    def _failure(self, what: str) -> RolloutFailed:
        return RolloutFailed(f"the rollout server at {self.url} {what}")


def share_out(matches: Sequence[Match], servers: Sequence[Server]) -> list[Server]:
    """A server for each match. A group stays together, since its prompts share a prefix in vLLM's cache."""
    chosen: list[Server] = []
    for match in matches:
        chosen.append(chosen[-1] if match.repeat and chosen else min(servers, key=lambda server: server.load))
        chosen[-1].dealt += 1
    return chosen


class ServerRollouts(Rollouts):
    """The first rank waits for the servers in threads, so training can go on meanwhile, and so can further batches."""

    def __init__(self, trainer: Player) -> None:
        super().__init__(trainer)
        if not trainer.enable_server_multi_turn:
            raise RolloutFailed(f"the server {_NO_SCHEDULER}")
        self._leads, self._version, self._probed = trainer.accelerator.is_main_process, -1, -1
        self._servers = list(_servers_of(trainer.vllm_client)) if self._leads else []
        self.urls = as_on_first(lambda: [server.url for server in self._servers])

    def start(self, matches: Sequence[Match], held_out: Sampling | None = None) -> Callable[[], Played]:
        began = time.perf_counter()
        self._sync()
        if not self._leads:
            return lambda: shared_out([], 0.0)
        shares, chosen = {server: dict[int, Any]() for server in self._servers}, share_out(matches, self._servers)
        settings = self._guest_settings.model_copy(update={"past": self._past()}).model_dump_json()
        for place, ((deal, repeat), server) in enumerate(zip(matches, chosen, strict=True)):
            row = row_from_deal(deal) | {"repeat": repeat, "max_prompt_tokens": self._max_prompt}
            shares[server][place] = row | {"thinking": held_out and held_out.thinking, "guests": settings}
        config = asdict(self._config(held_out))

        def play(server: Server) -> tuple[dict[int, Any], float]:
            return server.play(shares[server], config), time.perf_counter() - began

        return partial(self._wait, [in_thread(partial(play, each)) for each in shares if shares[each]], Counter(chosen))

    def _wait(self, futures: list[Future[tuple[dict[int, Any], float]]], counts: Counter[Server]) -> Played:
        shares, seconds = zip(*(future.result() for future in futures), strict=True)
        attempts = {place: attempt for share in shares for place, attempt in share.items()}
        played = shared_out([attempts[place] for place in sorted(attempts)], max(seconds))
        if len(self._servers) > 1:
            played.figures.update({f"server_games/{n}": counts[server] for n, server in enumerate(self._servers)})
        return played

    def _sync(self) -> None:
        """Games in play stand still while the servers take the current weights."""
        if (version := self._trainer.state.global_step) != self._version:
            self._tell_all(f"{PAUSE_ROUTE}?version={version}")
            self._trainer.with_synced_sampler(lambda: self._tell_all(RESUME_ROUTE))
            self._version = version

    def _tell_all(self, route: str) -> None:
        """Every rank raises a failure, or the others would go on into the sync."""
        posts = [in_thread(partial(server.tell, route)) for server in self._servers]
        if failure := as_on_first(lambda: next(filter(None, (post.exception() for post in posts)), None)):
            raise failure

    def probe(self, samples: Sequence[Sample], *, again: bool) -> Callable[[], list[Sample]]:
        """Have a server begin new replies to some of these prompts, with the current weights.

        The servers take turns, since a mean over all would hide one whose sync is broken. `again` asks the last one.
        """
        self._sync()
        self._probed = (self._probed + (not again)) % len(self.urls)
        if not self._leads:
            return list
        chosen = samples[:: max(len(samples) // _PROBE_SAMPLES, 1)][:_PROBE_SAMPLES]
        prompts, config = [each.ids[: each.spans[0].start].tolist() for each in chosen], asdict(self._config(None))
        config["max_tokens"] = min(config["max_tokens"] or _PROBE_TOKENS, _PROBE_TOKENS)

        def fresh(server: Server) -> Iterator[Sample]:
            for place, reply in sorted(server.answers([{"prompt_ids": each} for each in prompts], config)):
                if isinstance(reply, MindgamesError):
                    raise reply
                span = Span(len(prompts[place]), reply["logprobs"], 0.0)
                yield Sample([prompts[place], reply["ids"]], [span], chosen[place].opening)

        return in_thread(partial(list, fresh(self._servers[self._probed]))).result

    @property
    def probed(self) -> str:
        return self.urls[self._probed]


def _servers_of(client: Any) -> Iterator[Server]:
    for url, session in zip(client.base_urls, client.sessions, strict=True):
        key = {name: value for name, value in session.headers.items() if name == "Authorization"}
        yield Server(url, key, session.get(f"{url}/get_world_size/").json()["world_size"])
