"""What real ms-swift makes of the rows of a game with tools."""

import os
import sys
from unittest import mock

import pytest

from mindgames.core import tool_call
from mindgames.datasets.files import write_rows
from mindgames.datasets.sft import sft_rows
from mindgames.runs.folder import TrainingFolder
from mindgames.swift.flags import WARM_START
from mindgames.training.ms_swift.backend import SwiftBackend
from mindgames.training.recipe import load_recipe
from tests.datasets.test_sft_rows import desk

pytestmark = pytest.mark.slow

PROMPT = "<|im_start|>assistant\n<think>\n\n</think>\n\n"
CALL = '<tool_call>\n{"name": "echo", "arguments": {"text": "right"}}\n</tool_call>'


@pytest.fixture
def trained_on(qwen, tmp_path):
    """The text and the taught text of each sequence in the first batch that the trainer reads."""

    def read(pipeline):
        class Unstarted(pipeline):
            def train(self, trainer):
                return trainer

        warm_start = {"source": str(tmp_path / "rows.jsonl"), "steps": 1}
        recipe = load_recipe("tetris", model=str(qwen), gpus="cpu", max_length=2048, warm_start=warm_start)
        run = SwiftBackend(recipe, TrainingFolder(tmp_path / "out"))
        episode = desk(tool_call("echo", text="right"), tool_call("echo", wrong="invalid"), "bye")
        write_rows(run.sft_rows, rows := list(sft_rows([episode])))
        command = run.sft_command()
        assert command.variables[WARM_START]
        words = command.argv[command.argv.index("sft") + 1 :]
        with mock.patch.object(os, "environ", os.environ), mock.patch.object(sys, "argv", ["sft", *words]):
            trainer = Unstarted(words).run()
        batch, decode = next(iter(trainer.get_train_dataloader())), trainer.template.tokenizer.decode
        pairs = zip(batch["input_ids"], batch["attention_mask"], batch["labels"], strict=True)
        return rows[0], [(decode(ids[mask > 0]), decode(ids[labels >= 0])) for ids, mask, labels in pairs]

    return read


def test_the_warm_start_teaches_the_valid_replies_after_the_prompts_of_grpo(trained_on, qwen):
    from transformers import AutoTokenizer

    from mindgames.policies.template import Template
    from mindgames.swift.sft import WarmStart

    row, batch = trained_on(WarmStart)
    template = Template(AutoTokenizer.from_pretrained(qwen), thinking=False)
    ((text, taught),) = batch
    assert text.startswith(template.text(row["messages"][:2], row["tools"])) and text.count(PROMPT) == 3
    assert taught == f"{CALL}<|im_end|>bye<|im_end|>" and "invalid" in text


def test_stock_ms_swift_reads_the_rows_and_teaches_no_invalid_reply(trained_on):
    from swift.pipelines import SwiftSft

    _, ((text, taught),) = trained_on(SwiftSft)
    assert "Say it back." in text and CALL in taught and "bye" in taught
    assert "invalid" in text and "invalid" not in taught
