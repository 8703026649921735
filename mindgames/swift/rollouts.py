"""The trainer's side of play: on a rollout server, on a colocated vLLM, or on the trainer's own model."""

import json
import random
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, replace
from datetime import timedelta
from functools import cache, partial
from pathlib import Path
from typing import Any, Protocol
from unittest import mock

import torch.distributed as dist
from accelerate.utils import broadcast_object_list, gather_object
from swift.utils import unwrap_model_for_generation

from mindgames.core import Episode, Reply, Sampling, Seat
from mindgames.core.errors import MindgamesError
from mindgames.datasets.rows import row_from_deal
from mindgames.policies.sampler import sample
from mindgames.rl.api_seat import SeatLost
from mindgames.rl.guests import whole
from mindgames.rl.learner import Learner, Match
from mindgames.swift.adapters import FrozenAdapters, is_like_own, wearing
from mindgames.swift.codec import engine_codec
from mindgames.swift.flags import SCHEDULER
from mindgames.swift.settings import ProcessSettings
from mindgames.swift.turns import Ask, Voice, Voices, play_share
from mindgames.swift.visit import TrainerGuests, Visit, sampling_of

_NOT_IN_A_REQUEST = {"thinking", "extra_body"}
Attempts = list[Episode | SeatLost]


class Player(Protocol):
    """What this needs of the trainer. It has the last three only in the modes that use them."""

    accelerator: Any
    args: Any
    settings: ProcessSettings
    learner: Learner
    template: Any
    model: Any
    model_wrapped: Any
    request_config: Any
    vllm_mode: str
    vllm_tensor_parallel_size: int
    engine: Any
    vllm_client: Any
    enable_server_multi_turn: bool

    @property
    def samples_by_adapter(self) -> bool: ...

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
        self._visit = Visit(
            api=trainer.settings.api,
            sampling=sampling_of(trainer.request_config, trainer.template.enable_thinking),
            folder=Path(trainer.settings.run_dir or trainer.args.output_dir).absolute(),
            base=trainer.model.model_info.model_dir if trainer.samples_by_adapter else None,
            run=uuid.uuid4().hex,
        )

    @abstractmethod
    def start(self, matches: Sequence[Match], held_out: Sampling | None = None) -> Callable[[], Played]:
        """Begin playing with the weights as they are now. Every rank must call this, and then what it returns.

        For held-out games, `held_out` replaces the keys of training's sampling that it names.
        """

    def _past(self) -> tuple[str, ...]:
        return tuple(self._trainer.learner.pool.snapshots.values())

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
                if "lost" in info:
                    raise SeatLost(info["lost"])
                if "episode" not in info:
                    failure = RolloutFailed(f"the rollout server failed: {info.get('error', _NO_SCHEDULER)}")
                    failure.traceback = info.get("traceback", "")
                    raise failure
            return Played([Episode.from_dict(json.loads(info["episode"])) for info in infos], seconds)

        return wait

    def _ask(self, matches: Sequence[Match], held_out: Sampling | None, began: float) -> tuple[list[Any], float]:
        requests, visit = [], self._visit.model_copy(update={"past": self._past()}).model_dump_json()
        for deal, repeat in matches:
            row = row_from_deal(deal) | {"repeat": repeat, "max_prompt_tokens": self._max_prompt}
            row["thinking"] = held_out and held_out.thinking
            if deal.guests:
                row["visit"] = visit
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

    def __init__(self, trainer: Player) -> None:
        super().__init__(trainer)
        self._guests = TrainerGuests(self._visit, trainer.accelerator.device)

    def start(self, matches: Sequence[Match], held_out: Sampling | None = None) -> Callable[[], Played]:
        began = time.perf_counter()
        accelerator, ranks_per_player = self._trainer.accelerator, self._trainer.vllm_tensor_parallel_size
        player, players = accelerator.process_index // ranks_per_player, accelerator.num_processes // ranks_per_player
        share = matches[player * len(matches) // players : (player + 1) * len(matches) // players]
        self._guests.keep_past(self._past())
        own = self._voice(held_out)
        attempts = self._play_share(share, Voices(own, self._voice(None) if held_out else own), held_out is not None)
        played = Played(whole(gather_object(attempts)), time.perf_counter() - began)
        return lambda: played

    def _voice(self, held_out: Sampling | None) -> Voice:
        config, thinking = self._config(held_out), held_out.thinking if held_out else None
        return Voice(engine_codec(self._trainer.engine, self._max_prompt, config.stop, thinking), config)

    @abstractmethod
    def _play_share(self, matches: Sequence[Match], voices: Voices, held_out: bool) -> Attempts: ...


class TransformersRollouts(_LocalRollouts):
    def _play_share(self, matches: Sequence[Match], voices: Voices, held_out: bool) -> Attempts:
        trainer = self._trainer

        def complete(asks: list[Ask]) -> list[Reply]:
            replies: dict[int, Reply] = {}
            for frozen in dict.fromkeys(ask.frozen for ask in asks):
                own = {number: ask for number, ask in enumerate(asks) if ask.frozen == frozen}
                with wearing(trainer.model, frozen):
                    # Held-out turns have seeds of their own, as in the evaluations before and after.
                    drawn = self._sample(model, voices.of(frozen), [*own.values()], seeded=held_out or bool(frozen))
                replies.update(zip(own, drawn, strict=True))
            return [replies[number] for number in range(len(asks))]

        @cache
        def shares(seat: Seat) -> bool:
            return self._visit.shares(seat, trainer.args.lora_rank) and is_like_own(trainer.model, seat.name)

        with self._model_alone() as model:
            return play_share(matches, voices, complete, self._guests, shares)

    @contextmanager
    def _model_alone(self) -> Iterator[Any]:
        """Ranks call the model different numbers of times, or never, so under ZeRO-3 no call may wait for another."""
        engine = self._trainer.model_wrapped
        with unwrap_model_for_generation(engine, self._trainer.accelerator, True) as model, ExitStack() as stack:
            if shards := getattr(getattr(engine, "optimizer", None), "parameter_offload", None):
                # ms-swift leaves the one hook that calls this, and it compares the ranks' traces of the last pass.
                coordinator = shards.get_param_coordinator()
                coordinator.reset_step()
                stack.enter_context(mock.patch.object(coordinator, "reset_step", lambda: None))
            yield model

    def _sample(self, model: Any, voice: Voice, asks: list[Ask], seeded: bool) -> list[Reply]:
        codec, sampling, decode = voice.codec, sampling_of(voice.config), self._trainer.template.tokenizer.decode

        def ending(reply: list[int]) -> str:
            stopped = reply[-1] in codec.stop_ids or any(word in decode(reply) for word in sampling.stop)
            return "stop" if stopped else "length"

        prompts, seeds = [ask.prompt for ask in asks], [ask.chance for ask in asks] if seeded else None
        drawn = sample(model, prompts, sampling, codec.stop_ids, seeds=seeds, decode=decode, context=codec.context)
        return [codec.reply(tokens, ending(tokens.reply)) for tokens in drawn]


class ColocatedRollouts(_LocalRollouts):
    """The ranks of a tensor-parallel group must make the same calls, so its first plays and the rest follow."""

    def __init__(self, trainer: Player) -> None:
        super().__init__(trainer)
        if (size := trainer.vllm_tensor_parallel_size) > 1:
            # In ms-swift's own group NCCL gives up after ten minutes, and an API's seat may be waited for longer.
            self._group, _ = dist.new_subgroups(size, timeout=timedelta(days=1), backend="gloo")

    def _play_share(self, matches: Sequence[Match], voices: Voices, held_out: bool) -> Attempts:
        trainer, adapters = self._trainer, FrozenAdapters(self._visit.run)
        complete = partial(self._complete, voices, adapters)
        shares = partial(self._visit.shares, max_rank=trainer.engine.max_lora_rank)

        def take_part() -> Attempts:
            if trainer.vllm_tensor_parallel_size == 1:
                return play_share(matches, voices, complete, self._guests, shares)
            if dist.get_rank(self._group) > 0:
                while (call := self._share(None)) is not None:
                    complete(*call)
                return []
            attempts = play_share(matches, voices, lead, self._guests, shares)
            self._share(None)
            return attempts

        def lead(asks: list[Ask]) -> list[Reply]:
            # Each rank samples for itself, and they agree only if given the same seeds.
            return complete(*self._share((asks, random.getrandbits(48))))

        def work() -> Attempts:
            attempts = take_part()
            for adapter in adapters.release():  # an engine that sleeps loses what its slots held
                trainer.engine.engine.remove_lora(adapter)
            return attempts

        return trainer.with_synced_sampler(work)

    def _share(self, value: Any) -> Any:
        box = [value]
        dist.broadcast_object_list(box, group=self._group, group_src=0)
        return box[0]

    def _complete(
        self, voices: Voices, adapters: FrozenAdapters, asks: list[Ask], seed: int | None = None
    ) -> list[Reply]:
        from mindgames.swift.vllm_turns import read_output, sampling_params  # the `train` extra has no vLLM

        engine = self._trainer.engine
        learners = engine._get_grpo_lora_request()
        for number, (prompt, chance, frozen) in enumerate(asks):
            own_seed = chance if frozen else None if seed is None else seed + number
            params = sampling_params(engine, *voices.of(frozen), prompt, own_seed)
            adapter = adapters.request(frozen) if frozen else learners
            engine._add_request({"input_ids": prompt}, params, str(number), adapter)
        replies = {}
        while engine.engine.has_unfinished_requests():
            for output in filter(lambda output: output.finished, engine.engine.step()):
                ask = asks[number := int(output.request_id)]
                replies[number] = read_output(voices.of(ask.frozen).codec, ask.prompt, output)
        return [replies[number] for number in range(len(asks))]
