"""Writes to AGES how many steps old the server's weights were for each batch that a trainer learns from."""

import json
import os
from pathlib import Path

from mindgames.swift.base import BaseTrainer
from mindgames.swift.trainer import GameTrainer

ages, played_at = [], {}


def note(trainer, step):
    ages.append(trainer.state.global_step - step)
    if trainer.accelerator.is_main_process:
        Path(os.environ["AGES"]).write_text(json.dumps(ages))


def starting(self, number):
    finish = start_batch(self, number)
    played_at[number] = self._last_loaded_step
    return finish


def stepping(self, *args):
    loss = training_step(self, *args)
    note(self, played_at[self._batch.dealt.number])
    return loss


def inferring(self, *args, **kwargs):
    step, samples = max(self._last_loaded_step, 0), infer(self, *args, **kwargs)
    for sample in samples:
        sample.extra["played_at"] = step
    return samples


def scoring(self, samples):
    note(self, samples[0].extra["played_at"])
    return score(self, samples)


start_batch, GameTrainer._start_batch = GameTrainer._start_batch, starting
training_step, GameTrainer.training_step = GameTrainer.training_step, stepping
infer, BaseTrainer._infer_single_or_multi_turn = BaseTrainer._infer_single_or_multi_turn, inferring
score, BaseTrainer._score_completions = BaseTrainer._score_completions, scoring
