"""Writes to AGES how many steps old the server's weights were for each batch that a trainer learns from."""

import json
import os
from pathlib import Path

from mindgames.swift.base import BaseTrainer
from mindgames.swift.trainer import GameTrainer

ages = []


def note(trainer, step):
    ages.append(trainer.state.global_step - step)
    if trainer.accelerator.is_main_process:
        Path(os.environ["AGES"]).write_text(json.dumps(ages))


def stepping(self, *args):
    loss = training_step(self, *args)
    if self.accelerator.is_main_process:
        note(self, min(turn.reply.policy_version for group in self._batch.groups for e in group for turn in e.turns))
    return loss


def inferring(self, *args, **kwargs):
    step, samples = max(self._last_loaded_step, 0), infer(self, *args, **kwargs)
    for sample in samples:
        sample.extra["played_at"] = step
    return samples


def scoring(self, samples):
    note(self, samples[0].extra["played_at"])
    return score(self, samples)


training_step, GameTrainer.training_step = GameTrainer.training_step, stepping
infer, BaseTrainer._infer_single_or_multi_turn = BaseTrainer._infer_single_or_multi_turn, inferring
score, BaseTrainer._score_completions = BaseTrainer._score_completions, scoring
