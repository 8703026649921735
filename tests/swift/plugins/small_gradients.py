"""The first pass gives one weight a gradient of 1, and each later pass one that bfloat16 could not add to that."""

import os
from pathlib import Path

import torch

from mindgames.swift.trainer import GameTrainer

SMALL = 2**-9
passes = 0


def marked(gradient):
    global passes
    passes += 1
    Path(os.environ["PASSES"]).write_text(str(passes))
    return torch.full_like(gradient, (1 if passes == 1 else SMALL) / gradient.numel() ** 0.5)


def stepping(self, *args):
    for name, weight in self.model.named_parameters():
        weight.register_hook(marked if name == "model.norm.weight" else torch.zeros_like)
    return training_step(self, *args)


training_step, GameTrainer.training_step = GameTrainer.training_step, stepping
