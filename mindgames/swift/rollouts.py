"""The trainer's side of play: on a rollout server, on a colocated vLLM, or on the trainer's own model."""

import asyncio
import json
import random
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, Protocol

import torch.distributed as dist
from accelerate.utils import broadcast_object_list, gather_object
from swift.utils import unwrap_model_for_generation

from mindgames.core import MODEL_SEAT, ContextFull, Episode, Reply, Request, Roster, Sampling
from mindgames.core.errors import MindgamesError
from mindgames.datasets.rows import row_from_deal
from mindgames.policies.batch import BatchPolicy, turn_seed
from mindgames.policies.sampler import sample
from mindgames.rl.learner import Match
from mindgames.swift.codec import Codec, engine_codec
from mindgames.swift.flags import SCHEDULER

_NOT_IN_A_REQUEST = {"thinking", "extra_body"}
Complete = Callable[[list[list[int]], list[Request]], list[Reply]]
"""Samples a reply to each prompt's ids."""


class Player(Protocol):
    """What this needs of the trainer. It has the last four only in the modes that use them."""

    accelerator: Any
    args: Any
    template: Any
    model_wrapped: Any
    request_config: Any
    vllm_mode: str
    vllm_tensor_parallel_size: int
    engine: Any
    tp_group: Any
    vllm_client: Any
    enable_server_multi_turn: bool

    def with_synced_sampler(self, work: Callable[[], Any]) -> Any: ...


class RolloutFailed(MindgamesError):
    """Episodes could not be played. They are never given a reward in place of one."""


@dataclass(frozen=True)
class Played:
    episodes: list[Episode]  # one for each match, the same on every rank
    seconds: float


class Rollouts(ABC):
    def __init__(self, trainer: Player) -> None:
        self._trainer = trainer
        self._max_prompt = trainer.template.max_length

    @abstractmethod
    def start(self, matches: Sequence[Match], held_out: Sampling | None = None) -> Callable[[], Played]:
        """Begin playing with the weights as they are now. Every rank must call this, and then what it returns.

        For held-out games, `held_out` replaces the keys of training's sampling that it names.
        """

    def _config(self, held_out: Sampling | None) -> Any:
        changes = (held_out or Sampling()).model_dump(mode="json", exclude_defaults=True)
        return replace(self._trainer.request_config, **{k: changes[k] for k in changes.keys() - _NOT_IN_A_REQUEST})


def make_rollouts(trainer: Player) -> Rollouts:
    if not trainer.args.use_vllm:
        return TransformersRollouts(trainer)
    return ServerRollouts(trainer) if trainer.vllm_mode == "server" else ColocatedRollouts(trainer)


class ServerRollouts(Rollouts):
    """The first rank waits for the server in a thread, so training can go on meanwhile."""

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
            infos, seconds = broadcast_object_list([future and future.result()])[0]
            self._in_flight = False
            for info in infos:
                if "episode" not in info:
                    failure = RolloutFailed(f"the rollout server failed: {info.get('error', _NO_SCHEDULER)}")
                    failure.traceback = info.get("traceback", "")
                    raise failure
            return Played([Episode.from_dict(json.loads(info["episode"])) for info in infos], seconds)

        return wait

    def _ask(self, matches: Sequence[Match], held_out: Sampling | None, began: float) -> tuple[list[Any], float]:
        requests = []
        for deal, repeat in matches:
            row = row_from_deal(deal) | {"repeat": repeat, "max_prompt_tokens": self._max_prompt}
            row["thinking"] = held_out and held_out.thinking
            requests.append({"messages": row.pop("messages"), "data_dict": row})
        try:
            outputs = self._trainer.vllm_client.infer(requests, asdict(self._config(held_out)), use_tqdm=False)
            infos = [getattr(output, "rollout_infos", {}) for output in outputs]
        except RuntimeError as error:  # handed to every rank, so that none is left waiting
            infos = [{"error": str(error)[:500]}]
        return infos, time.perf_counter() - began


_NO_SCHEDULER = f"the server does not play games: start it with our plugin and `--multi_turn_scheduler {SCHEDULER}`"


class _LocalRollouts(Rollouts):
    """Each player, a rank or a tensor-parallel group of them, plays its share of the matches in batches of turns."""

    def start(self, matches: Sequence[Match], held_out: Sampling | None = None) -> Callable[[], Played]:
        began = time.perf_counter()
        accelerator, ranks_per_player = self._trainer.accelerator, self._trainer.vllm_tensor_parallel_size
        player, players = accelerator.process_index // ranks_per_player, accelerator.num_processes // ranks_per_player
        share = matches[player * len(matches) // players : (player + 1) * len(matches) // players]
        config, thinking = self._config(held_out), held_out.thinking if held_out else None
        codec = engine_codec(self._trainer.engine, self._max_prompt, config.stop, thinking)
        episodes = self._play_share(share, codec, config, held_out is not None)
        played = Played(gather_object(episodes), time.perf_counter() - began)
        return lambda: played

    @abstractmethod
    def _play_share(self, matches: Sequence[Match], codec: Codec, config: Any, held_out: bool) -> list[Episode]: ...


def _play(matches: Sequence[Match], codec: Codec, complete: Complete) -> list[Episode]:
    def answer(requests: list[Request]) -> list[Reply | Exception]:
        prompts, failures = {}, {}
        for number, request in enumerate(requests):
            try:
                prompts[number] = codec.prompt_ids(request.messages)
            except ContextFull as full:
                failures[number] = full
        replies = iter(complete(list(prompts.values()), [requests[number] for number in prompts]))
        return [failures.get(number) or next(replies) for number in range(len(requests))]

    async def play_all() -> list[Episode]:
        policy = BatchPolicy(MODEL_SEAT, answer)
        async with Roster() as roster:
            return await asyncio.gather(*(roster.play(deal, policy, repeat) for deal, repeat in matches))

    return asyncio.run(play_all())


class TransformersRollouts(_LocalRollouts):
    def _play_share(self, matches: Sequence[Match], codec: Codec, config: Any, held_out: bool) -> list[Episode]:
        trainer = self._trainer
        settings = {name: getattr(config, name) for name in ("temperature", "top_p", "top_k", "max_tokens")}
        sampling, decode = Sampling(**settings, stop=tuple(config.stop or ())), trainer.template.tokenizer.decode

        def ending(reply: list[int]) -> str:
            stopped = reply[-1] in codec.stop_ids or any(word in decode(reply) for word in sampling.stop)
            return "stop" if stopped else "length"

        def complete(prompts: list[list[int]], requests: list[Request]) -> list[Reply]:
            seeds = list(map(turn_seed, requests)) if held_out else None  # as in the evaluations before and after
            drawn = sample(model, prompts, sampling, codec.stop_ids, seeds=seeds, decode=decode, context=codec.context)
            return [codec.reply(tokens, ending(tokens.reply)) for tokens in drawn]

        # Ranks play different numbers of turns, so ZeRO-3 must gather the weights once and not at every call.
        with unwrap_model_for_generation(trainer.model_wrapped, trainer.accelerator, True) as model:
            return _play(matches, codec, complete)


class ColocatedRollouts(_LocalRollouts):
    """The ranks of a tensor-parallel group must make the same calls, so its first plays and the rest follow."""

    def _play_share(self, matches: Sequence[Match], codec: Codec, config: Any, held_out: bool) -> list[Episode]:
        trainer, complete = self._trainer, partial(self._complete, codec, config)

        def lead() -> list[Episode]:
            # Each rank samples for itself, and they agree only if given the same seeds.
            episodes = _play(matches, codec, lambda ids, _: complete(*self._share((ids, random.getrandbits(48)))))
            self._share(None)
            return episodes

        def follow() -> list[Episode]:
            while (call := self._share(None)) is not None:
                complete(*call)
            return []

        if trainer.vllm_tensor_parallel_size == 1:
            return trainer.with_synced_sampler(lambda: _play(matches, codec, lambda prompts, _: complete(prompts)))
        return trainer.with_synced_sampler(lead if dist.get_rank(trainer.tp_group) == 0 else follow)

    def _share(self, value: Any) -> Any:
        box = [value]
        dist.broadcast_object_list(box, group=self._trainer.tp_group, group_src=0)
        return box[0]

    def _complete(self, codec: Codec, config: Any, prompts: list[list[int]], seed: int | None = None) -> list[Reply]:
        from mindgames.swift.vllm_turns import read_output, sampling_params  # the `train` extra has no vLLM

        engine = self._trainer.engine
        adapter = engine._get_grpo_lora_request()
        for number, prompt in enumerate(prompts):
            params = sampling_params(engine, codec, config, prompt, None if seed is None else seed + number)
            engine._add_request({"input_ids": prompt}, params, str(number), adapter)
        replies = {}
        while engine.engine.has_unfinished_requests():
            for output in filter(lambda output: output.finished, engine.engine.step()):
                number = int(output.request_id)
                replies[number] = read_output(codec, prompts[number], output)
        return [replies[number] for number in range(len(prompts))]
