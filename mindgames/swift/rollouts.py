"""The trainer's side of play: on a rollout server, on a colocated vLLM, or on the trainer's own model."""

import asyncio
import json
import random
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from typing import Any

import torch.distributed as dist
from accelerate.utils import broadcast_object_list, gather_object
from swift.utils import unwrap_model_for_generation

from mindgames.core import MODEL_SEAT, ContextFull, Deal, Episode, Reply, Request, Sampling, play
from mindgames.core.errors import MindgamesError
from mindgames.datasets.rows import row_from_deal
from mindgames.policies.batch import BatchPolicy
from mindgames.policies.sampler import sample
from mindgames.swift.codec import Codec, engine_codec
from mindgames.swift.flags import SCHEDULER

Job = tuple[Deal, int]
"""A deal, and which of its group's episodes this is."""


class RolloutFailed(MindgamesError):
    """Episodes could not be played. They are never given a reward in place of one."""


@dataclass(frozen=True)
class Played:
    episodes: list[Episode]  # one for each job, the same on every rank
    seconds: float


class Rollouts(ABC):
    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer
        self._config = trainer.request_config
        self._max_prompt = trainer.template.max_length

    @abstractmethod
    def start(self, jobs: Sequence[Job]) -> Callable[[], Played]:
        """Begin playing with the weights as they are now. Every rank must call this, and then what it returns."""


def make_rollouts(trainer: Any) -> Rollouts:
    if not trainer.args.use_vllm:
        return TransformersRollouts(trainer)
    return ServerRollouts(trainer) if trainer.vllm_mode == "server" else ColocatedRollouts(trainer)


class ServerRollouts(Rollouts):
    """The first rank waits for the server in a thread, so training can go on meanwhile."""

    def __init__(self, trainer: Any) -> None:
        super().__init__(trainer)
        if not trainer.enable_server_multi_turn:
            raise RolloutFailed(_NO_SCHEDULER)
        self._thread = ThreadPoolExecutor(max_workers=1)
        self._in_flight = False

    def start(self, jobs: Sequence[Job]) -> Callable[[], Played]:
        if self._in_flight:
            raise RuntimeError("a weight sync now would reach games in progress")
        self._in_flight = True
        began = time.perf_counter()
        is_main = self._trainer.accelerator.is_main_process
        future = self._trainer.with_synced_sampler(lambda: is_main and self._thread.submit(self._ask, jobs, began))

        def wait() -> Played:
            infos, seconds = broadcast_object_list([future and future.result()])[0]
            self._in_flight = False
            for info in infos:
                if "episode" not in info:
                    raise RolloutFailed(f"the rollout server failed: {info.get('error', _NO_SCHEDULER)}")
            return Played([Episode.from_dict(json.loads(info["episode"])) for info in infos], seconds)

        return wait

    def _ask(self, jobs: Sequence[Job], began: float) -> tuple[list[dict[str, Any]], float]:
        requests = []
        for deal, repeat in jobs:
            row = row_from_deal(deal) | {"repeat": repeat, "max_prompt_tokens": self._max_prompt}
            requests.append({"messages": row.pop("messages"), "data_dict": row})
        try:
            outputs = self._trainer.vllm_client.infer(requests, asdict(self._config), use_tqdm=False)
            infos = [getattr(output, "rollout_infos", {}) for output in outputs]
        except RuntimeError as error:  # handed to every rank, so that none is left waiting
            infos = [{"error": str(error)[:500]}]
        return infos, time.perf_counter() - began


_NO_SCHEDULER = f"the server does not play games: start it with our plugin and `--multi_turn_scheduler {SCHEDULER}`"


class _LocalRollouts(Rollouts):
    """Each player, a rank or a tensor-parallel group of them, plays its share of the jobs in batches of turns."""

    def __init__(self, trainer: Any) -> None:
        super().__init__(trainer)
        self._codec: Codec = engine_codec(trainer.engine, self._max_prompt, self._config.stop)

    def start(self, jobs: Sequence[Job]) -> Callable[[], Played]:
        began = time.perf_counter()
        accelerator, ranks_per_player = self._trainer.accelerator, self._trainer.vllm_tensor_parallel_size
        player, players = accelerator.process_index // ranks_per_player, accelerator.num_processes // ranks_per_player
        share = jobs[player * len(jobs) // players : (player + 1) * len(jobs) // players]
        played = Played(gather_object(self._play_share(share)), time.perf_counter() - began)
        return lambda: played

    @abstractmethod
    def _play_share(self, jobs: Sequence[Job]) -> list[Episode]: ...

    def _play(self, jobs: Sequence[Job], complete: Callable[[list[list[int]]], list[Reply]]) -> list[Episode]:
        def answer(requests: list[Request]) -> list[Reply | Exception]:
            prompts = [self._encode(request) for request in requests]
            replies = iter(complete([prompt for prompt in prompts if isinstance(prompt, list)]))
            return [next(replies) if isinstance(prompt, list) else prompt for prompt in prompts]

        async def play_all() -> list[Episode]:
            policy = BatchPolicy(MODEL_SEAT, answer)
            return await asyncio.gather(*(play(deal.make(), deal.table(policy), repeat=n) for deal, n in jobs))

        return asyncio.run(play_all())

    def _encode(self, request: Request) -> list[int] | ContextFull:
        try:
            return self._codec.prompt_ids(request.messages)
        except ContextFull as full:
            return full


class TransformersRollouts(_LocalRollouts):
    def _play_share(self, jobs: Sequence[Job]) -> list[Episode]:
        trainer, config, codec = self._trainer, self._config, self._codec
        sampling = Sampling(
            temperature=config.temperature,
            top_p=config.top_p,
            top_k=config.top_k,
            max_tokens=config.max_tokens,
            stop=tuple(config.stop or ()),
        )
        decode = trainer.template.tokenizer.decode

        def ending(reply: list[int]) -> str:
            stopped = reply[-1] in codec.stop_ids or any(word in decode(reply) for word in sampling.stop)
            return "stop" if stopped else "length"

        def complete(prompts: list[list[int]]) -> list[Reply]:
            sampled = sample(model, prompts, sampling, codec.stop_ids, decode=decode, context=codec.context)
            return [codec.reply(tokens, ending(tokens.reply)) for tokens in sampled]

        # Ranks play different numbers of turns, so ZeRO-3 must gather the weights once and not at every call.
        with unwrap_model_for_generation(trainer.model_wrapped, trainer.accelerator, True) as model:
            return self._play(jobs, complete)


class ColocatedRollouts(_LocalRollouts):
    """The ranks of a tensor-parallel group must make the same calls, so its first plays and the rest follow."""

    def _play_share(self, jobs: Sequence[Job]) -> list[Episode]:
        if self._trainer.vllm_tensor_parallel_size == 1:
            return self._trainer.with_synced_sampler(lambda: self._play(jobs, self._complete))
        leads = dist.get_rank(self._trainer.tp_group) == 0
        return self._trainer.with_synced_sampler(lambda: self._lead(jobs) if leads else self._follow())

    def _lead(self, jobs: Sequence[Job]) -> list[Episode]:
        # Each rank samples for itself, and they agree only if given the same seeds.
        episodes = self._play(jobs, lambda prompts: self._complete(*self._share((prompts, random.getrandbits(48)))))
        self._share(None)
        return episodes

    def _follow(self) -> list[Episode]:
        while (call := self._share(None)) is not None:
            self._complete(*call)
        return []

    def _share(self, value: Any) -> Any:
        box = [value]
        dist.broadcast_object_list(box, group=self._trainer.tp_group, group_src=0)
        return box[0]

    def _complete(self, prompts: list[list[int]], seed: int | None = None) -> list[Reply]:
        from mindgames.swift.vllm_turns import read_output, sampling_params  # the `train` extra has no vLLM

        engine = self._trainer.engine
        adapter = engine._get_grpo_lora_request()
        for number, prompt in enumerate(prompts):
            params = sampling_params(engine, self._codec, self._config, prompt, None if seed is None else seed + number)
            engine._add_request({"input_ids": prompt}, params, str(number), adapter)
        replies = {}
        while engine.engine.has_unfinished_requests():
            for output in filter(lambda output: output.finished, engine.engine.step()):
                number = int(output.request_id)
                replies[number] = read_output(self._codec, prompts[number], output)
        return [replies[number] for number in range(len(prompts))]
