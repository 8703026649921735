"""What a sampler must know to seat a trainer's guests, be it in the trainer's process or on a rollout server."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from swift.utils import disable_deepspeed_zero3

from mindgames.core import Policy, Sampling, Seat
from mindgames.core.errors import Settings
from mindgames.core.registry import make_policy
from mindgames.policies.adapters import lies_on
from mindgames.rl.api_seat import Api
from mindgames.rl.guests import Guests

_SAMPLED = ("temperature", "top_p", "top_k", "max_tokens")


class GuestSettings(Settings):
    """A trainer sends these to its rollout servers with each episode."""

    api: Api
    sampling: Sampling  # training's
    folder: Path
    base: str | None  # the model under the learner's adapter, where the sampler holds the two apart
    run: str  # new for each trainer, since a resumed one writes other weights into the same snapshots
    past: tuple[str, ...] = ()  # the snapshots that are in the pool now

    def roster(self, load: Callable[[Seat, Sampling], Policy] = make_policy) -> Guests:
        return Guests(self.api, self.sampling, self.folder, load)

    def config(self, request_config: Any) -> Any:
        return replace(request_config, **self.sampling.model_dump(include={*_SAMPLED}), stop=list(self.sampling.stop))

    def shares(self, seat: Seat, max_rank: int) -> bool:
        """Whether the sampler can play this seat with no second copy of the model."""
        return bool(seat.kind == "hf" and self.base and lies_on(seat.name, self.base, max_rank))


def sampling_of(request_config: Any, thinking: bool | None = None) -> Sampling:
    settings = {name: getattr(request_config, name) for name in _SAMPLED}
    return Sampling(**settings, stop=tuple(request_config.stop or ()), thinking=thinking)


def load_alone(seat: Seat, sampling: Sampling, device: Any) -> Policy:
    """A rank loads a model by itself, whenever its share of the games first needs one."""
    # ZeRO-3 and FSDP would share the weights out among the ranks, and wait for the others for ever.
    unshared = mock.patch.dict(os.environ, {"FSDP_CPU_RAM_EFFICIENT_LOADING": "false"})
    with disable_deepspeed_zero3(), unshared, torch.random.fork_rng(devices=[]):
        return make_policy(seat, sampling, device=device)
