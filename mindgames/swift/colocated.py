"""Play on a vLLM inside the trainer. A game's next turn goes in as its reply ends, and waits for no other game."""

import random
from collections.abc import Sequence
from datetime import timedelta
from functools import partial
from typing import Any

import torch.distributed as dist

from mindgames.core import Reply
from mindgames.rl.schedule import Match
from mindgames.swift.adapters import FrozenAdapters
from mindgames.swift.rollouts import Attempts, LocalRollouts, Player
from mindgames.swift.turns import Decodings, Stream, TokenRequest, play_share
from mindgames.swift.vllm_turns import read_output, sampling_params


class ColocatedRollouts(LocalRollouts):
    """The ranks of a tensor-parallel group must make the same calls, so its first plays and the rest follow."""

    def __init__(self, trainer: Player) -> None:
        super().__init__(trainer)
        if (size := trainer.vllm_tensor_parallel_size) > 1:
            # In ms-swift's own group NCCL gives up after ten minutes, and an API's seat may be waited for longer.
            self._group, _ = dist.new_subgroups(size, timeout=timedelta(days=1), backend="gloo")

    def _play_share(self, matches: Sequence[Match], decodings: Decodings, held_out: bool) -> Attempts:
        trainer, adapters = self._trainer, FrozenAdapters(self._guest_settings.run)
        shares = partial(self._guest_settings.shares, max_rank=trainer.engine.max_lora_rank)
        # A frozen copy outside vLLM holds everything up while it writes, so its turns had better come all at once.
        in_rounds = any(
            seat.kind == "hf" and not shares(seat) for seat in {s for deal, _ in matches for s in deal.guests}
        )

        def take_part(decoder: Decoder) -> Attempts:
            if trainer.vllm_tensor_parallel_size == 1:
                return play_share(matches, Stream(decodings, decoder.advance).respond, self._guests, shares)
            if dist.get_rank(self._group) > 0:
                while (call := self._share(None)) is not None:
                    decoder.advance(*call)
                return []
            # Each rank samples for itself, and they agree only if given the same seeds.
            lead = Stream(decodings, lambda asks: decoder.advance(*self._share((asks, random.getrandbits(48)))))
            attempts = play_share(matches, lead.respond, self._guests, shares)
            self._share(None)
            return attempts

        def work() -> Attempts:
            attempts = take_part(Decoder(trainer.engine, decodings, adapters, in_rounds))
            for adapter in adapters.release():  # an engine that sleeps loses what its slots held
                trainer.engine.engine.remove_lora(adapter)
            return attempts

        return trainer.with_synced_sampler(work)

    def _share(self, value: Any) -> Any:
        box = [value]
        dist.broadcast_object_list(box, group=self._group, group_src=0)
        return box[0]


class Decoder:
    """Steps an engine that is awake and holds the current weights."""

    def __init__(self, engine: Any, decodings: Decodings, adapters: FrozenAdapters, in_rounds: bool = False) -> None:
        self._engine, self._decodings, self._adapters, self._in_rounds = engine, decodings, adapters, in_rounds
        self._learners = engine._get_grpo_lora_request()
        self._open: dict[int, TokenRequest] = {}

    def advance(self, asks: dict[int, TokenRequest], seed: int | None = None) -> dict[int, Reply]:
        """Take in new turns, and decode until a reply ends, or `in_rounds` until all have."""
        engine, replies = self._engine, dict[int, Reply]()
        for number, (prompt, chance, frozen) in asks.items():
            own_seed = chance if frozen else None if seed is None else seed + number
            params = sampling_params(engine, self._decodings.of(frozen).config, prompt, own_seed)
            adapter = self._adapters.request(frozen) if frozen else self._learners
            engine._add_request({"input_ids": prompt.ids}, params, str(number), adapter)
        self._open |= asks
        while not replies or (self._in_rounds and self._open):
            if not engine.engine.has_unfinished_requests():
                raise RuntimeError(f"vLLM has dropped {len(self._open)} turns")
            for output in filter(lambda output: output.finished, engine.engine.step()):
                ask = self._open.pop(number := int(output.request_id))
                replies[number] = read_output(self._decodings.of(ask.frozen).renderer, ask.prompt, output)
        return replies
