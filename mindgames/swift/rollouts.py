"""The trainer's side of play: what every sampler has in common, and play on the trainer's own model."""

import pickle
import sys
import time
import uuid
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, Protocol
from unittest import mock

from swift.utils import unwrap_model_for_generation

from mindgames.core import Episode, Reply, Sampling, Seat
from mindgames.core.errors import MindgamesError
from mindgames.policies.readers import Opening
from mindgames.policies.sampler import evaluating, sample
from mindgames.rl.guests import episodes_or_raise
from mindgames.rl.packed import outline
from mindgames.rl.schedule import Match
from mindgames.runtime import pulse
from mindgames.swift.adapters import can_swap_in, swapped_adapter
from mindgames.swift.guests import GuestSettings, load_alone, sampling_of
from mindgames.swift.ranks import from_first, to_first
from mindgames.swift.rendering import context_of, engine_renderer
from mindgames.swift.settings import PluginSettings
from mindgames.swift.turns import Decoding, Decodings, TokenRequest, in_batches, play_share

_NOT_IN_A_REQUEST = {"thinking", "extra_body"}
Attempts = Sequence[Episode | MindgamesError]


class Player(Protocol):
    """What this needs of the trainer. It has the last three only in the modes that use them."""

    accelerator: Any
    args: Any
    settings: PluginSettings
    state: Any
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

    @property
    def snapshots(self) -> dict[int, str]: ...

    def with_synced_sampler(self, work: Callable[[], Any]) -> Any: ...


class RolloutFailed(MindgamesError):
    """Episodes could not be played. They are never given a reward in place of one."""


@dataclass(frozen=True)
class Played:
    episodes: list[Episode]  # one for each match: whole on the first rank, and in outline on the others
    seconds: float
    figures: dict[str, float] = field(default_factory=dict)  # what else the first rank knows of how they were played


def shared_out(attempts: Attempts, seconds: float) -> Played:
    """Give every rank the first rank's episodes, or raise the first failure among them on every rank."""

    def shares(ranks: int) -> list[Any]:
        outlines = [outline(each) if isinstance(each, Episode) else each for each in attempts] if ranks > 1 else []
        # torch would pickle them again for each rank, while all of the ranks wait.
        return [(attempts, seconds), *[(pickle.dumps(outlines), seconds)] * (ranks - 1)]

    own, waited = from_first(shares)
    return Played(episodes_or_raise(pickle.loads(own) if isinstance(own, bytes) else own), waited)


class Rollouts(ABC):
    def __init__(self, trainer: Player) -> None:
        self._trainer = trainer
        self._max_prompt = trainer.template.max_length
        self._guest_settings = GuestSettings(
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
        return tuple(self._trainer.snapshots.values())

    def _config(self, held_out: Sampling | None) -> Any:
        changes = (held_out or Sampling()).model_dump(mode="json", exclude_defaults=True)
        return replace(self._trainer.request_config, **{k: changes[k] for k in changes.keys() - _NOT_IN_A_REQUEST})


class LocalRollouts(Rollouts):
    """Each player, a rank or a tensor-parallel group of them, plays its share of the matches."""

    def __init__(self, trainer: Player) -> None:
        super().__init__(trainer)
        self._renderer = partial(engine_renderer, trainer.engine, sys.argv, self._max_prompt)
        self._guests = self._guest_settings.roster(partial(load_alone, device=trainer.accelerator.device))

    def start(self, matches: Sequence[Match], held_out: Sampling | None = None) -> Callable[[], Played]:
        began = time.perf_counter()
        accelerator, ranks_per_player = self._trainer.accelerator, self._trainer.vllm_tensor_parallel_size
        player, players = accelerator.process_index // ranks_per_player, accelerator.num_processes // ranks_per_player
        share = matches[player * len(matches) // players : (player + 1) * len(matches) // players]
        self._guests.keep_past(self._past())
        own = self._decoding(held_out)
        decodings = Decodings(own, self._decoding(None) if held_out else own)
        attempts = self._play_share(share, decodings, held_out is not None)
        played = shared_out([each for share in to_first(attempts) for each in share], time.perf_counter() - began)
        return lambda: played

    def _decoding(self, held_out: Sampling | None) -> Decoding:
        config, thinking = self._config(held_out), held_out.thinking if held_out else None
        return Decoding(self._renderer(config.stop, thinking), config)

    @abstractmethod
    def _play_share(self, matches: Sequence[Match], decodings: Decodings, held_out: bool) -> Attempts: ...


class TransformersRollouts(LocalRollouts):
    def _play_share(self, matches: Sequence[Match], decodings: Decodings, held_out: bool) -> Attempts:
        trainer, openings = self._trainer, defaultdict[Any, Opening](Opening)  # one for each set of weights

        def complete(asks: list[TokenRequest]) -> list[Reply]:
            replies: dict[int, Reply] = {}
            for frozen in dict.fromkeys(ask.frozen for ask in asks):
                own = {number: ask for number, ask in enumerate(asks) if ask.frozen == frozen}
                with swapped_adapter(trainer.model, frozen):
                    # Held-out turns have seeds of their own, as in the evaluations before and after.
                    seeded = held_out or bool(frozen)
                    drawn = self._sample(model, openings[frozen], decodings.of(frozen), [*own.values()], seeded)
                replies.update(zip(own, drawn, strict=True))
            return [replies[number] for number in range(len(asks))]

        @cache
        def shares(seat: Seat) -> bool:
            return self._guest_settings.shares(seat, trainer.args.lora_rank) and can_swap_in(trainer.model, seat.name)

        with self._model_alone() as model, evaluating(model):
            return play_share(matches, in_batches(decodings, complete), self._guests, shares)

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

    def _sample(
        self, model: Any, opening: Opening, decoding: Decoding, asks: list[TokenRequest], seeded: bool
    ) -> list[Reply]:
        renderer, sampling, context = decoding.renderer, sampling_of(decoding.config), context_of(self._trainer.engine)
        prompts, seeds = [ask.prompt.ids for ask in asks], [ask.chance for ask in asks] if seeded else None
        draw = partial(sample, decode=renderer.tokenizer.decode, context=context, opening=opening)
        drawn = draw(model, prompts, sampling, renderer.stop_ids, seeds=seeds)
        pulse.beat()
        return [renderer.parse(ask.prompt, each.reply, each.logprobs) for ask, each in zip(asks, drawn, strict=True)]
