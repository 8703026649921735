"""`swift sft` as the warm start of games. Their rows get the very ids that the samplers of GRPO will give."""

import sys
from array import array
from pathlib import Path
from typing import Any

from swift.dataset import LazyLLMDataset
from swift.pipelines import SwiftSft

from mindgames.core import InputError
from mindgames.datasets.files import read_sft_rows
from mindgames.datasets.sft_ids import Example, examples
from mindgames.policies.renderer import Renderer
from mindgames.runtime import pulse
from mindgames.swift.rendering import choose_template

_NOT_TAUGHT = -100


class WarmStart(SwiftSft):
    def _prepare_dataset(self) -> list[Any]:
        (path,), most, kept = self.args.dataset, self.args.max_length, []
        renderer = Renderer(choose_template(self.template, self.template.enable_thinking, sys.argv))
        for row in read_sft_rows(Path(path)):
            kept += [(array("i", ids), taught) for ids, taught in examples(row, renderer, most)]
            pulse.beat()
        if not kept:
            raise InputError(f"{path}: no reply to teach lies within {most} tokens; raise max_length")
        return [LazyLLMDataset(kept, _labelled, strict=True), None]


def _labelled(example: Example, **_: Any) -> dict[str, list[int]]:
    ids, taught = example
    labels = [_NOT_TAUGHT] * len(ids)
    for span in taught:
        labels[span] = ids[span]
    return {"input_ids": list(ids), "labels": labels}
