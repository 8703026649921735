"""`swift sft` as the warm start of games. Their rows get the ids that GRPO's samplers give, and are read as its are."""

import sys
from array import array
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from swift.pipelines import SwiftSft

from mindgames.core import InputError
from mindgames.datasets.files import read_sft_rows
from mindgames.datasets.sft_ids import Example, examples
from mindgames.policies.renderer import Renderer
from mindgames.rl.samples import Sample, Span, opening_of, spans_of
from mindgames.runtime import pulse
from mindgames.swift.batches import MicroBatch, divide
from mindgames.swift.checkpoints import SftTrainer
from mindgames.swift.logprobs import LogprobReader
from mindgames.swift.passes import Gradient, base_of
from mindgames.swift.ranks import from_first, to_first
from mindgames.swift.rendering import choose_template
from mindgames.swift.settings import PluginSettings


class WarmStart(SwiftSft):
    def _prepare_dataset(self) -> list[Any]:
        (path,), most, samples = self.args.dataset, self.args.max_length, []
        renderer = Renderer(choose_template(self.template, self.template.enable_thinking, sys.argv))
        for row in read_sft_rows(Path(path)):
            samples += [_sample(example, opening_of(row["messages"])) for example in examples(row, renderer, most)]
            pulse.beat()
        if not samples:
            raise InputError(f"{path}: no reply to teach lies within {most} tokens; raise max_length")
        return [samples, None]


def _sample(example: Example, opening: str) -> Sample:
    spans = [Span(each.start, array("f", [0]) * (each.stop - each.start), 1.0) for each in example.taught]
    return Sample([array("i", example.ids)], spans, opening)


class WarmStartTrainer(SftTrainer):
    """The loss is the mean over a step's taught tokens. The batch flags only say how many rows a step has."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.settings = PluginSettings.read()
        self.reader = LogprobReader(base_of(self, self.model), 1.0)
        self.data_collator = lambda samples: {"samples": samples}
        self._samples: list[Sample] = []

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> torch.Tensor:
        self._samples += inputs["samples"]
        total = torch.zeros((), device=self.args.device)
        if not self.accelerator.sync_gradients:
            return total  # the last accumulation step makes all the passes
        samples, self._samples = [each for share in to_first(self._samples) for each in share], []
        passes, weight = from_first(lambda ranks: self._plan(samples, ranks))
        gradient = Gradient(self)
        model.train()
        with gradient.sparing(passes, self.settings.spare_memory):
            for batch in passes:
                with gradient.one_pass(model, last=batch is passes[-1]):
                    with self.compute_loss_context_manager():
                        logprobs = self.reader.read(model, batch.samples, self.accelerator.device)
                    gradient.add(loss := -logprobs.sum() * weight * batch.counts)
                total += loss.detach()
        return total

    def _plan(self, samples: Sequence[Sample], ranks: int) -> list[tuple[list[MicroBatch], float]]:
        """Each rank's passes, and a token's weight in them. The ranks' gradients are averaged."""
        weight = ranks / sum(len(span.logprobs) for span in spans_of(samples))
        return [
            (share, weight) for share in divide(samples, self.settings.token_budget, ranks, samples[0].shortened(1))
        ]


def make_trainer(parsed: Any, **kwargs: Any) -> Any:
    return WarmStartTrainer(**kwargs)
