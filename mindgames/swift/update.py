"""The forward and backward passes of one optimiser step, a micro-batch at a time, with ms-swift's own loss."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol

import torch
from swift.rl_core.data import GRPOBatch

from mindgames.rl.samples import Sample
from mindgames.swift.batches import MicroBatch, divide
from mindgames.swift.logprobs import LogprobReader, padded, reply_mask

_MEAN_OVER_SAMPLES = {"grpo", "sapo", "dr_grpo"}  # ms-swift's other losses are means over tokens
_PROBE = -1  # in place of a pass's number
_PROBE_SAMPLES = 8
_PROBE_TOKENS = 32


class Optimiser(Protocol):
    """What this needs of the trainer."""

    accelerator: Any
    template: Any
    model: Any
    ref_model: Any
    reader: LogprobReader
    loss_type: str
    beta: float
    temperature: float
    overlong_filter: bool
    is_deepspeed_enabled: bool

    def compute_loss_context_manager(self) -> AbstractContextManager[Any]: ...
    def null_ref_context(self) -> AbstractContextManager[Any]: ...
    def _compute_loss_and_metrics(self, model: Any, inputs: Any, batch: Any) -> tuple[Any, Any]: ...
    def _update_metrics(self, metrics: Any) -> None: ...


def make_reader(trainer: Optimiser, model: Any) -> LogprobReader:
    base = trainer.template.get_base_model(trainer.accelerator.unwrap_model(model))
    return LogprobReader(base, trainer.temperature)


class Update:
    """Learns from the samples of one batch. Every rank is given them all, and takes its own share."""

    def __init__(self, trainer: Optimiser, samples: Sequence[Sample], budget: int) -> None:
        self._trainer = trainer
        self._by_samples = trainer.loss_type in _MEAN_OVER_SAMPLES
        self._total = self._size(samples)
        # A sample with no advantage has no gradient unless it pays a KL penalty, yet it still counts in the mean.
        useful = [sample for sample in samples if sample.advantage or trainer.beta]
        useful = [sample for sample in useful if not (sample.cut_off and trainer.overlong_filter)]
        shares = divide(useful, budget, trainer.accelerator.num_processes, samples[0].shortened(_PROBE_TOKENS))
        self.passes = shares[trainer.accelerator.process_index]
        self._budget = budget
        self._fixed: dict[int, tuple[torch.Tensor, torch.Tensor | None]] = {}  # by pass: old and reference log-probs

    def run(self, model: Any, closes_step: bool = True) -> tuple[torch.Tensor, torch.Tensor]:
        """Accumulate the gradient. Returns the loss, and the sum and count of this rank's log-prob gaps."""
        results = [
            self._pass(model, batch, number, closes_step and number == len(self.passes) - 1)
            for number, batch in enumerate(self.passes)
        ]
        losses, gaps = zip(*results, strict=True)
        return sum(losses), sum(gaps)

    def close_with_probe(self, model: Any, fresh: Sequence[Sample]) -> torch.Tensor:
        """Close the step with a pass of no weight, which measures the gap on what these same weights sampled."""
        spread = fresh[:: max(len(fresh) // _PROBE_SAMPLES, 1)][:_PROBE_SAMPLES]
        samples = [sample.shortened(_PROBE_TOKENS) for sample in spread]
        fitting = divide(samples, self._budget, 1, samples[0])[0][0].samples
        return self._pass(model, MicroBatch(fitting, counts=False), _PROBE, True)[1]

    def _size(self, samples: Sequence[Sample]) -> int:
        return len(samples) if self._by_samples else sum(len(sample.tokens.reply) for sample in samples)

    def _pass(self, model: Any, batch: MicroBatch, number: int, last: bool) -> tuple[torch.Tensor, torch.Tensor]:
        trainer, accelerator = self._trainer, self._trainer.accelerator
        inputs = self._collate(batch.samples)
        if number in self._fixed:
            inputs.old_per_token_logps, inputs.ref_per_token_logps = self._fixed[number]
        elif number == _PROBE:
            inputs.ref_per_token_logps = inputs.rollout_per_token_logps  # any will do, and the server is waiting
        elif trainer.beta:
            inputs.ref_per_token_logps = self._reference_logprobs(batch.samples)
        # The ranks' gradients are averaged, so each weighs its share of the whole batch that many times.
        weight = self._size(batch.samples) / self._total * accelerator.num_processes if batch.counts else 0.0
        # DeepSpeed takes its optimiser step inside the backward pass that syncs, and has its own way of waiting.
        accelerator.gradient_state._set_sync_gradients(last)
        waiting = nullcontext() if last or trainer.is_deepspeed_enabled else accelerator.no_sync(model)
        with waiting, trainer.reader.active():
            with trainer.compute_loss_context_manager():
                logprobs = trainer.reader.read(model, batch.samples, accelerator.device)
                loss, metrics = trainer._compute_loss_and_metrics(model, {"logprobs": logprobs}, inputs)
            accelerator.backward(loss * weight, **({"scale_wrt_gas": False} if trainer.is_deepspeed_enabled else {}))
        if batch.counts:
            trainer._update_metrics(metrics)
        # On policy the old log-probs are these, so they need no pass of their own, now or in a later iteration.
        self._fixed.setdefault(number, (logprobs.detach(), inputs.ref_per_token_logps))
        gaps = (logprobs.detach() - inputs.rollout_per_token_logps).abs()
        return loss.detach() * weight, torch.stack([gaps.sum(), inputs.completion_mask.sum()])

    def _collate(self, samples: Sequence[Sample]) -> Any:
        accelerator = self._trainer.accelerator
        mask = reply_mask(samples, accelerator.device)
        advantages = torch.tensor([sample.advantage for sample in samples], dtype=torch.float32, device=mask.device)
        return GRPOBatch(
            completion_mask=mask,
            truncated_mask=torch.zeros(len(samples), dtype=torch.bool),  # samples to be masked have been dropped
            seq_lengths=mask.sum(1),
            advantages=advantages[:, None].expand(mask.shape),
            rollout_per_token_logps=padded([sample.tokens.logprobs for sample in samples], torch.float32, mask.device),
            num_items_in_batch=mask.sum() * accelerator.num_processes,  # makes every token loss a mean of this batch
        )

    def _reference_logprobs(self, samples: Sequence[Sample]) -> torch.Tensor:
        trainer = self._trainer
        model = trainer.model if trainer.ref_model is None else trainer.ref_model
        reader = make_reader(trainer, model)
        without_adapter = trainer.null_ref_context() if trainer.ref_model is None else nullcontext()
        with torch.no_grad(), without_adapter, reader.active():
            return reader.read(model, samples, trainer.accelerator.device)
