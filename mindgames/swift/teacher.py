"""On-policy distillation: a frozen model scores the student's own tokens, and its preference joins their advantages."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from swift.model import get_processor
from swift.rl_core.advantage import compute_teacher_kl_per_token

from mindgames.policies.folders import SAFETENSORS
from mindgames.rl.samples import Sample
from mindgames.runtime import pulse
from mindgames.swift.batches import MicroBatch
from mindgames.swift.limits import refuse_other_tokens
from mindgames.swift.logprobs import LogprobReader, in_rows, reply_mask
from mindgames.swift.passes import Trainer, base_of

_TAIL_BYTES = 1 << 20


class Student(Trainer, Protocol):
    """What this needs of the trainer."""

    teacher_model: Any  # None if the teacher is the student without its adapter
    teacher_kl_coef: float
    temperature: float

    def load_teacher_model_context(self) -> Any: ...


class Lesson:
    """The teacher's log-probs for one rank's passes over a batch. They serve all of that batch's iterations."""

    def __init__(self, trainer: Student, passes: Sequence[MicroBatch]) -> None:
        self._trainer, self._passes = trainer, passes
        if trainer.teacher_model is None:
            model, as_teacher = trainer.model, trainer.accelerator.unwrap_model(trainer.model).disable_adapter()
        else:
            model, as_teacher = trainer.teacher_model, trainer.load_teacher_model_context()
        with torch.no_grad(), as_teacher:  # all passes in one go, so that an offloaded teacher crosses to the GPU once
            self._logprobs = [self._read(model, batch.samples) for batch in passes]  # unpadded
        self._divergences = torch.zeros(len(passes), 2, device=trainer.accelerator.device)  # by pass: sum and count

    def _read(self, model: Any, samples: Sequence[Sample]) -> torch.Tensor:
        base, device = base_of(self._trainer, model), self._trainer.accelerator.device
        reader = LogprobReader(base, self._trainer.temperature)
        # A student whose vocabulary is padded further can sample an id of no token, for which the teacher has no row.
        last = base.config.get_text_config().vocab_size - 1
        known = [replace(sample, pieces=[np.minimum(sample.ids, last)]) for sample in samples]
        with reader.active():
            logprobs = reader.read(model, known, device)
        pulse.beat()
        return logprobs[reply_mask(samples, device)]

    def advantages(self, number: int, student: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        """What each token of a pass gains, by the `student`'s log-probs from before the batch's first step."""
        teacher = in_rows(self._logprobs[number], mask)
        if self._passes[number].counts:
            divergence = compute_teacher_kl_per_token(teacher, student, mask)
            self._divergences[number] = torch.stack([divergence.sum(), mask.sum()])
        return self._trainer.teacher_kl_coef * (teacher - student)

    def figures(self) -> dict[str, float]:
        """Every rank calls this."""
        total, count = self._trainer.accelerator.reduce(self._divergences.sum(0), "sum").tolist()
        return {"teacher_kl": total / count} if count else {}


def check_tokens(teacher: Any, tokenizer: Any, parsed: Any) -> None:
    """ms-swift hands the teacher the student's ids, whatever they mean to it."""
    info, added = teacher.model_info, parsed.new_special_tokens  # both models get those
    processor = get_processor(info.model_dir, model_type=info.model_type)
    own = {token: number for token, number in tokenizer.get_vocab().items() if token not in added}
    refuse_other_tokens(own, getattr(processor, "tokenizer", processor).get_vocab(), parsed.teacher_model)


def fingerprint(teacher: Any, adapters: Sequence[str]) -> str:
    """A digest of the ends of the weights' files, which tells two models apart without reading gigabytes."""
    digest = hashlib.sha256()
    for folder in map(Path, (teacher.model_info.model_dir, *adapters)):
        for file in sorted([*folder.glob(SAFETENSORS), *folder.glob("*model*.bin")]):
            with file.open("rb") as stream:
                stream.seek(-min(_TAIL_BYTES, file.stat().st_size), os.SEEK_END)
                digest.update(stream.read())
    return digest.hexdigest()
