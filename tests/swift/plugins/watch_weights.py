"""Stores what each rank holds as training begins and after each step, as WATCH/RANK-STEP-{begin,end}.pt."""

import os
import zlib
from contextlib import nullcontext
from pathlib import Path

import torch
from transformers import TrainerCallback

from mindgames.swift.base import BaseTrainer


def whole(weights, **how):
    if not any(hasattr(weight, "ds_id") for weight in weights):
        return nullcontext()
    import deepspeed

    return deepspeed.zero.GatheredParameters(weights, **how)


class Watch(TrainerCallback):
    def on_train_begin(self, args, state, control, model, **_):
        self.store(model, f"{args.process_index}-{state.global_step}-begin.pt")

    def on_step_end(self, args, state, control, model, **_):
        self.store(model, f"{args.process_index}-{state.global_step}-end.pt")

    def store(self, model, name):
        held = {"trained": {}, "frozen": {}}
        with whole(list(model.parameters())):
            for key, weight in model.named_parameters():
                held["trained" if weight.requires_grad else "frozen"][key] = weight.detach().clone()
        Path(os.environ["WATCH"]).mkdir(exist_ok=True)
        torch.save(held, Path(os.environ["WATCH"], name))


def watched(self, **kwargs):
    if "WATCH" in os.environ and not kwargs["args"].resume_from_checkpoint:
        # ZeRO-3 draws a new adapter otherwise than DDP does, and runs are compared.
        for name, weight in kwargs["model"].named_parameters():
            with whole([weight], modifier_rank=0):
                if "lora_A" in name:
                    weight.data.uniform_(-0.1, 0.1, generator=torch.Generator().manual_seed(zlib.crc32(name.encode())))
    start(self, **kwargs)
    if "WATCH" in os.environ:
        self.add_callback(Watch())


start, BaseTrainer.__init__ = BaseTrainer.__init__, watched
