"""A local model that is in memory only while it plays."""

import gc

from mindgames.core import Policy, Reply, Request, Sampling, Seat, make_policy
from mindgames.core.errors import require
from mindgames.policies.folders import checked_model


class LocalModel(Policy):
    """An `hf:` policy that answers between `load` and `unload`."""

    def __init__(self, seat: Seat, sampling: Sampling) -> None:
        checked_model(seat.name)
        self.name, self._sampling = str(seat), sampling
        self._loaded: Policy | None = None

    def prepare(self) -> None:
        """Turn off the progress bars of loading, and refuse a model whose config or tokenizer is wrong."""
        require("transformers", "train")
        from transformers.utils import logging

        from mindgames.policies.hf import find_model

        # A bar for every load would bury the tournament's own. Those of downloads stay.
        logging.set_tqdm_hook(lambda bar, given, named: bar(*given, **named | {"disable": True}))
        find_model(Seat(self.name).name)

    def load(self) -> None:
        self._loaded = self._loaded or make_policy(self.name, self._sampling)

    def unload(self) -> None:
        if self._loaded:
            import torch

            self._loaded = None
            gc.collect()  # the policy refers to itself
            torch.cuda.empty_cache()  # the next model is placed by the memory that is free

    async def reply(self, request: Request) -> Reply:
        assert self._loaded
        return await self._loaded.reply(request)
