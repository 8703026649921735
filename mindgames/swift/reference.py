"""The KL term's reference in a checkpoint. With `--sync_ref_model` it moves, so a resume cannot load it anew."""

from collections.abc import Iterator
from contextlib import nullcontext
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch.distributed.tensor import DTensor, distribute_tensor
from transformers import TrainerCallback

from mindgames.swift.settings import REFERENCE_FILE


class MovingReference(TrainerCallback):
    """Every rank makes each call, since ZeRO-3 and FSDP keep the reference in shards."""

    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer

    def save(self, checkpoint: Path) -> None:
        saves, weights = self._trainer.args.should_save, {}
        for name, weight in self._weights():
            whole = weight.full_tensor() if isinstance(weight, DTensor) else weight
            if saves:
                weights[name] = whole.detach().to("cpu", copy=True)
        if saves:
            save_file(weights, checkpoint / REFERENCE_FILE)

    @torch.no_grad()
    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.global_step < args.ref_model_sync_steps or not (checkpoint := self._trainer.resumed_from):
            return
        if not (checkpoint / REFERENCE_FILE).exists():  # then the model itself is the nearest to what it was
            self._trainer._sync_ref_model_weights(1.0)
            return
        with safe_open(checkpoint / REFERENCE_FILE, "pt") as file:
            for name, weight in self._weights(modifier_rank=0):
                stored = file.get_tensor(name)
                if isinstance(weight, DTensor):
                    stored = distribute_tensor(stored, weight.device_mesh, weight.placements)
                weight.copy_(stored)

    def _weights(self, **how: int) -> Iterator[tuple[str, Any]]:
        for name, weight in self._trainer.accelerator.unwrap_model(self._trainer.ref_model).named_parameters():
            is_sharded = hasattr(weight, "ds_id")
            with import_module("deepspeed").zero.GatheredParameters([weight], **how) if is_sharded else nullcontext():
                yield name, weight
