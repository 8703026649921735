"""What real ms-swift makes of the rows of a warm start."""

import json
import os
import subprocess
import sys
from unittest import mock

import pytest

from mindgames.core import Deal, tool_call
from mindgames.datasets.files import write_rows
from mindgames.datasets.sft import expert_episodes, sft_rows
from mindgames.datasets.sft_ids import examples
from mindgames.runs.folder import TrainingFolder
from mindgames.swift.flags import WARM_START
from mindgames.training.ms_swift.backend import SwiftBackend
from mindgames.training.recipe import load_recipe
from tests.datasets.test_sft_rows import desk
from tests.swift.harness import PLAIN_SGD, change, environment, in_matrix

pytestmark = pytest.mark.slow

PROMPT = "<|im_start|>assistant\n<think>\n\n</think>\n\n"
CALL = '<tool_call>\n{"name": "echo", "arguments": {"text": "right"}}\n</tool_call>'


@pytest.fixture
def trained_on(qwen, tmp_path):
    """The text and the taught text of each sequence that the trainer reads."""
    from swift.pipelines import SwiftSft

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
        decode = trainer.template.tokenizer.decode
        if pipeline is not SwiftSft:
            samples = trainer.train_dataset
            return rows[0], [(decode(each.ids), decode(each.ids[each.scored + 1])) for each in samples]
        batch = next(iter(trainer.get_train_dataloader()))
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


def mean_loss(qwen, rows):
    """Each row read whole and by itself. Returns the loss and its gradient."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    from mindgames.policies.renderer import Renderer
    from mindgames.policies.template import Template

    model, losses = AutoModelForCausalLM.from_pretrained(qwen, dtype=torch.float32), []
    renderer = Renderer(Template(AutoTokenizer.from_pretrained(qwen), thinking=False))
    for ids, taught in (example for row in rows for example in examples(row, renderer, 2048)):
        logprobs = model(torch.tensor([ids])).logits[0].log_softmax(-1)
        losses += [-logprobs[at - 1, ids[at]] for span in taught for at in range(span.start, span.stop)]
    (loss := torch.stack(losses).mean()).backward()
    return loss.item(), torch.cat([weight.grad.flatten() for _, weight in sorted(model.named_parameters())])


@pytest.mark.parametrize("deepspeed", [None, *in_matrix("zero2", "zero3")])
def test_two_ranks_that_read_the_rules_once_take_the_step_of_the_mean_loss(qwen, tmp_path, deepspeed):
    games = [Deal("tetris", seed, {"dim_board": [4, 4]}) for seed in range(4)]
    rows = list(sft_rows(expert_episodes(games)))[:6]
    rows += [rows[0], *sft_rows([desk(tool_call("echo", text="right"), tool_call("echo", wrong="invalid"), "bye")])]
    settings = {"warm_start": {"source": str(tmp_path / "rows.jsonl"), "steps": 1, "batch_size": len(rows)}}
    settings |= {"tuner": "full", "deepspeed": deepspeed, "trainer": {"token_budget": 1200}}
    recipe = load_recipe("tetris", model=str(qwen), gpus="cpu:1+1", max_length=2048, **settings)
    run = SwiftBackend(recipe, TrainingFolder(tmp_path / "out"))
    write_rows(run.sft_rows, rows)
    exact = {"torch_dtype": "float32", "bf16": False, "lr_scheduler_type": "constant"}
    command = run.sft_command().updated(PLAIN_SGD | exact)
    assert command.variables["NPROC_PER_NODE"] == "2"
    done = subprocess.run(command.argv, env=environment(**command.variables), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    loss, gradient = mean_loss(qwen, rows)
    logged = json.loads((run.folder.sft / "logging.jsonl").read_text().splitlines()[0])
    assert logged["loss"] == pytest.approx(loss, rel=1e-4)
    assert (change(qwen, run.folder.sft / "checkpoint-1") + gradient).norm() < 1e-3 * gradient.norm()
