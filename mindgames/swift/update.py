"""The forward and backward passes of one optimiser step, a micro-batch at a time, with ms-swift's own loss.

The model reads each sample once. The loss gets a row for each span, so it is the same whether turns merge or not.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol

import torch
from swift.rl_core.data import GRPOBatch

from mindgames.rl.samples import Sample, Span, spans_of, with_spans
from mindgames.rl.thinning import TokenWeight
from mindgames.swift.batches import MicroBatch, divide
from mindgames.swift.logprobs import LogprobReader, in_rows, padded, reply_mask
from mindgames.swift.passes import Gradient, base_of
from mindgames.swift.ranks import as_on_first, from_first, to_first
from mindgames.swift.teacher import Lesson, Student

_MEAN_IN_A_SPAN = {"grpo", "sapo"}
_MEAN_OVER_SPANS = {*_MEAN_IN_A_SPAN, "dr_grpo"}  # ms-swift's other losses are means over tokens
_PROBE = -1  # in place of a pass's number
_FILLER_TOKENS = 32
MOST_DRIFT = 0.2  # of a token's probability, for batches that are more than a step old


class Optimiser(Student, Protocol):
    """What this needs of the trainer."""

    ref_model: Any
    loss_type: str
    beta: float
    is_taught: bool
    overlong_filter: bool
    compute_entropy: bool

    def compute_loss_context_manager(self) -> AbstractContextManager[Any]: ...
    def null_ref_context(self) -> AbstractContextManager[Any]: ...
    def _compute_loss_and_metrics(self, model: Any, inputs: Any, batch: Any) -> tuple[Any, Any]: ...
    def _update_metrics(self, metrics: Any) -> None: ...


def token_weight(args: Any, is_taught: bool = False) -> TokenWeight | None:
    """How the loss weighs a token, for thinning. It is None where a turn counts even without an advantage."""
    if is_taught or args.beta or args.log_entropy or args.top_entropy_quantile < 1:
        return None

    def weight(span: Span) -> float:
        if span.cut_off and args.overlong_filter:
            return 0.0
        return 1 / len(span.logprobs) if args.loss_type in _MEAN_IN_A_SPAN else 1.0

    return weight


def make_reader(trainer: Optimiser, model: Any) -> LogprobReader:
    return LogprobReader(base_of(trainer, model), trainer.temperature)


class Update:
    """Learns from the samples of one batch. The first rank has them all, and hands each rank its own passes."""

    def __init__(
        self,
        trainer: Optimiser,
        samples: Sequence[Sample],
        budget: int,
        spare_memory: float = 0.0,
        most_drift: float | None = None,
    ) -> None:
        """`spare_memory` is the share of free memory that may hold activations.

        A token is not pushed further once its probability has moved by `most_drift` since it was sampled.
        """
        self._trainer, self._budget, self._spare_memory, self._most_drift = trainer, budget, spare_memory, most_drift
        self._drifted: list[torch.Tensor] = []  # by pass: how many such tokens there are, and how many in all
        self._by_spans = trainer.loss_type in _MEAN_OVER_SPANS
        self.passes, self._total = from_first(lambda ranks: self._plan(samples, ranks))
        self._fixed: dict[int, list[torch.Tensor | None]] = {}  # by pass: old and reference log-probs, unpadded
        self._gradient = Gradient(trainer)
        self._entropies: dict[int, torch.Tensor] = {}  # by pass: each span's mean
        self.lesson: Lesson | None = None

    def _plan(self, samples: Sequence[Sample], ranks: int) -> list[tuple[list[MicroBatch], int]]:
        useful, total = with_spans(samples, self._teaches), self._size(samples)
        return [(share, total) for share in divide(useful, self._budget, ranks, samples[0].shortened(_FILLER_TOKENS))]

    def _teaches(self, span: Span) -> bool:
        """Without an advantage, a KL penalty or a teacher a span has no gradient, yet it still counts in the mean."""
        trainer = self._trainer
        is_filtered = span.cut_off and trainer.overlong_filter
        return not is_filtered and bool(span.advantage or trainer.beta or trainer.is_taught or trainer.compute_entropy)

    def run(self, model: Any, closes_step: bool = True) -> tuple[torch.Tensor, torch.Tensor]:
        """Accumulate the gradient. Returns the loss, and the sum and count of this rank's log-prob gaps."""
        if self._trainer.is_taught and not self.lesson:
            self.lesson = Lesson(self._trainer, self.passes)
        with self._gradient.sparing(self.passes, self._spare_memory):
            results = [
                self._pass(model, batch, number, closes_step and number == len(self.passes) - 1)
                for number, batch in enumerate(self.passes)
            ]
        losses, gaps = zip(*results, strict=True)
        return sum(losses), sum(gaps)

    def close_with_probe(self, model: Any, fresh: Sequence[Sample]) -> torch.Tensor:
        """Close the step with a pass of no weight, which measures the gap on what these same weights sampled."""
        samples = as_on_first(lambda: divide(fresh, self._budget, 1, fresh[0])[0][0].samples)
        return self._pass(model, MicroBatch(samples, counts=False), _PROBE, True)[1]

    def drift_figures(self) -> dict[str, float]:
        if not self._most_drift:
            return {}
        drifted, tokens = self._trainer.accelerator.reduce(sum(self._drifted), "sum").tolist()
        return {"drifted_share": drifted / max(tokens, 1)}

    def tokens(self) -> int:
        """How many tokens this rank reads with a gradient, prompts included."""
        return sum(self._trainer.reader.tokens(batch.samples) for batch in self.passes if batch.counts)

    def entropy_figures(self) -> dict[str, float]:
        """ms-swift's entropy figures, on the first rank. Its own code needs passes of equal size on every rank."""
        own = [value for means in self._entropies.values() for value in means.tolist()]
        every = [value for share in to_first(own) for value in share]
        if not every:
            return {}
        return {"entropy/mean": sum(every) / len(every), "entropy/max": max(every), "entropy/min": min(every)}

    def _size(self, samples: Sequence[Sample]) -> int:
        spans = spans_of(samples)
        return len(spans) if self._by_spans else sum(len(span.logprobs) for span in spans)

    def _pass(self, model: Any, batch: MicroBatch, number: int, last: bool) -> tuple[torch.Tensor, torch.Tensor]:
        trainer, accelerator = self._trainer, self._trainer.accelerator
        inputs = self._collate(batch.samples)
        mask = inputs.completion_mask
        if number in self._fixed:
            tables = (None if each is None else in_rows(each, mask) for each in self._fixed[number])
            inputs.old_per_token_logps, inputs.ref_per_token_logps = tables
        elif number == _PROBE:
            inputs.ref_per_token_logps = inputs.rollout_per_token_logps  # any will do
        elif trainer.beta:
            inputs.ref_per_token_logps = self._reference_logprobs(batch.samples)
        # The ranks' gradients are averaged, so each weighs its share of the whole batch that many times.
        weight = self._size(batch.samples) / self._total * accelerator.num_processes if batch.counts else 0.0
        with self._gradient.one_pass(model, last):
            with trainer.compute_loss_context_manager():
                read = trainer.reader.read(model, batch.samples, accelerator.device, trainer.compute_entropy)
                logprobs, entropies = (read[0], read[1].detach()) if trainer.compute_entropy else (read, None)
                if self.lesson and number != _PROBE:
                    old = logprobs.detach() if inputs.old_per_token_logps is None else inputs.old_per_token_logps
                    inputs.advantages = inputs.advantages + self.lesson.advantages(number, old, mask)
                if self._most_drift:
                    logprobs = self._without_drifted(logprobs, inputs, self._most_drift, batch.counts)
                loss, metrics = trainer._compute_loss_and_metrics(model, {"read": (logprobs, entropies)}, inputs)
            self._gradient.add(loss * weight)
        if batch.counts:
            trainer._update_metrics(metrics)
            if entropies is not None:
                self._entropies[number] = entropies.sum(1) / inputs.seq_lengths
        # On policy the old log-probs are these, so they need no pass of their own, now or in a later iteration.
        fixed = logprobs.detach(), inputs.ref_per_token_logps
        self._fixed.setdefault(number, [None if each is None else each[mask] for each in fixed])
        # Thinning keeps the turns that the sampler doubted, whose gap is wider than that of the batch.
        gaps = (logprobs.detach() - inputs.rollout_per_token_logps).abs().sum(1)
        turns = gaps.new_tensor([span.stands_for if batch.counts else 1 for span in spans_of(batch.samples)])
        return loss.detach() * weight, torch.stack([(gaps * turns).sum(), (inputs.seq_lengths * turns).sum()])

    def _without_drifted(self, logprobs: torch.Tensor, inputs: Any, most: float, counts: bool) -> torch.Tensor:
        """The loss clips against the current weights, so it would not see the steps since a batch was played."""
        moved = (logprobs.detach().exp() - inputs.rollout_per_token_logps.exp()) * inputs.advantages.sign()
        drifted = (moved > most) & inputs.completion_mask
        self._drifted.append(torch.stack([drifted.sum(), inputs.completion_mask.sum()]) * counts)
        return torch.where(drifted, logprobs.detach(), logprobs)

    def _collate(self, samples: Sequence[Sample]) -> Any:
        accelerator = self._trainer.accelerator
        spans, mask = spans_of(samples), reply_mask(samples, accelerator.device)
        advantages = torch.tensor([span.advantage for span in spans], dtype=torch.float32, device=mask.device)
        return GRPOBatch(
            completion_mask=mask,
            truncated_mask=torch.zeros(len(spans), dtype=torch.bool),  # spans to be masked have been dropped
            seq_lengths=mask.sum(1),
            advantages=advantages[:, None].expand(mask.shape),
            rollout_per_token_logps=padded([span.logprobs for span in spans], torch.float32, mask.device),
            num_items_in_batch=mask.sum() * accelerator.num_processes,  # makes every token loss a mean of this batch
        )

    def _reference_logprobs(self, samples: Sequence[Sample]) -> torch.Tensor:
        trainer = self._trainer
        model = trainer.model if trainer.ref_model is None else trainer.ref_model
        reader = make_reader(trainer, model)
        without_adapter = trainer.null_ref_context() if trainer.ref_model is None else nullcontext()
        with torch.no_grad(), without_adapter, reader.active():
            return reader.read(model, samples, trainer.accelerator.device)
