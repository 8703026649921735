"""One update on a fixed batch of full Hanabi games: our trainer beside stock ms-swift given one row per turn.

    python benchmarks/update_speed.py            # time, and proof that the gradient is the same
    python benchmarks/update_speed.py --memory   # peak memory with ten times the turns
    python benchmarks/update_speed.py --flops    # counted FLOPs with long replies, LoRA and bfloat16

No turn is thinned out here; `thinning.py` measures that. On a GPU, `--qwen3-4b` times LoRA on a model of that shape.

The model is a random Llama. Its tokenizer is a byte-level BPE fitted to the prompts, so a prompt has about as many
tokens as under a large vocabulary, while the output layer stays as small a part of the model as in an 8B one.
"""

import argparse
import asyncio
import contextlib
import json
import random
import resource
import sys
import tempfile
import time
from dataclasses import replace
from os.path import commonprefix
from pathlib import Path
from unittest import mock

import psutil
import torch
from swift.pipelines.train.rlhf import SwiftRLHF
from swift.rl_core.data import GRPOSample
from tokenizers import ByteLevelBPETokenizer
from torch.utils.flop_counter import FlopCounterMode, sdpa_backward_flop_count, sdpa_flop_count
from transformers import AutoModelForCausalLM, LlamaConfig, PreTrainedTokenizerFast, Qwen3Config

import mindgames
from mindgames.core import Tokens
from mindgames.policies.renderer import Renderer
from mindgames.policies.template import Template
from mindgames.rl.credit import advantages
from mindgames.rl.samples import episode_samples
from mindgames.rl.settings import TrainerSettings
from mindgames.swift import logprobs
from mindgames.swift.flags import arguments, trainer_flags
from mindgames.swift.update import Update

BUDGET, SPARE_MEMORY = TrainerSettings().token_budget, TrainerSettings().spare_memory
CLOCK = time.perf_counter if torch.cuda.is_available() else time.process_time  # the latter ignores other programs
LORA = {"tuner_type": "lora", "lora_rank": 8, "torch_dtype": "bfloat16", "bf16": True}
QWEN3_4B = {"vocab_size": 151936, "hidden_size": 2560, "intermediate_size": 9728, "num_hidden_layers": 36}
QWEN3_4B |= {"num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128, "tie_word_embeddings": True}
CHATML = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


class Careless(mindgames.Policy):
    """The expert, with a random hint now and then, so that the games of a group differ."""

    name = "careless"

    async def reply(self, request):
        rng = random.Random(f"{request.game.seed}:{request.repeat}:{request.turn}")
        hints = [move for move in request.game.legal_moves() if move.startswith("hint")]
        if hints and rng.random() < 0.1:
            return mindgames.Reply(rng.choice(hints))
        return await mindgames.make_policy("bot:expert").reply(request)


def record_groups(count, size):
    """Groups that are not tied, so that every turn has a gradient and neither side may skip one."""
    groups, seed = [], 0
    while len(groups) < count:
        games = (mindgames.make("hanabi", seed=seed) for _ in range(size))
        group = [asyncio.run(mindgames.play(game, Careless(), repeat=n)) for n, game in enumerate(games)]
        if all(all(values) for values in advantages(group)):
            groups.append(group)
        seed += 1
    return groups


def build_model(folder, texts, width, layers, qwen=False):
    """Returns the flags that it is trained with."""
    bpe = ByteLevelBPETokenizer()
    bpe.train_from_iterator(texts, 1024, show_progress=False, special_tokens=["<|im_start|>", "<|im_end|>"])
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=bpe._tokenizer, eos_token="<|im_end|>", pad_token="<|im_end|>")
    tokenizer.chat_template = CHATML
    shape = {"hidden_size": width, "intermediate_size": 3 * width, "num_hidden_layers": layers}
    config = LlamaConfig(vocab_size=len(tokenizer), num_attention_heads=width // 64, **shape)
    config = Qwen3Config(**QWEN3_4B, dtype="bfloat16") if qwen else config
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return LORA | {"model_type": "qwen3"} if qwen else {}


def build_trainer(folder, row, **flags):
    class Unstarted(SwiftRLHF):
        def train(self, trainer):
            return trainer

    (folder / "rows.jsonl").write_text(json.dumps(row))
    usual = {"model": folder, "model_type": "llama", "template": "chatml", "dataset": folder / "rows.jsonl"}
    usual |= {"output_dir": folder / "out", "tuner_type": "full", "beta": 0, "report_to": "none", "use_hf": True}
    usual |= {"num_generations": 2, "generation_batch_size": 2}
    on_cpu = not torch.cuda.is_available()
    with contextlib.redirect_stdout(sys.stderr):
        trainer = Unstarted(
            arguments(trainer_flags("transformers", cpu=on_cpu) | {"gradient_checkpointing": True} | usual | flags)
        ).run()
    trainer.model.gradient_checkpointing_enable({"use_reentrant": False})  # as the start of training does
    trainer.accelerator.prepare_model(trainer.model)
    return trainer


def build_ours(folder, **flags):
    return build_trainer(folder, {"env_config": {"name": "hanabi"}}, **flags)


def build_stock(folder, **flags):
    return build_trainer(folder, {"messages": [{"role": "user", "content": "unused"}]}, reward_funcs="format", **flags)


def turn_samples(trainer, groups, credit_of=advantages):
    """Each turn with the row that our trainer would make of it, had the model sampled the recorded reply."""
    tokenizer = trainer.template.tokenizer
    renderer, turns, samples = Renderer(Template(tokenizer)), [], []
    for group in groups:
        for episode, credit in zip(group, credit_of(group), strict=True):
            for turn in episode.turns:
                reply = [*tokenizer.encode(turn.reply.text), tokenizer.eos_token_id]
                tokens = Tokens(renderer.start(turn.messages), reply, [0.0] * len(reply))
                turns.append(replace(turn, reply=replace(turn.reply, tokens=tokens)))
            samples += episode_samples(replace(episode, turns=turns[-len(credit) :]), credit)
    return turns, samples


def our_update(trainer, samples, spare_memory=SPARE_MEMORY, budget=BUDGET):
    Update(trainer, samples, budget, spare_memory).run(trainer.model)


def stock_update(trainer, turns, samples, budget=BUDGET):
    """What stock ms-swift does between the rewards and the optimiser, in micro-batches of the same budget.

    `turns` holds the last turn of each sample. Replies go in as ids with a loss mask, as a scheduler gives them.
    """
    per_batch = budget // max(sample.length for sample in samples)
    steps = trainer.args.steps_per_generation = trainer.current_gradient_accumulation_steps = -(
        -len(samples) // per_batch
    )
    completions = [
        GRPOSample(
            messages=[*turn.messages, {"role": "assistant", "content": turn.reply.text}],
            response_token_ids=[sample.ids[span.start : span.end].tolist() for span in sample.spans],
            response_loss_mask=[[1] * len(span.logprobs) for span in sample.spans],
            advantages=torch.tensor(sample.spans[0].advantage),
        )
        for turn, sample in zip(turns, samples, strict=True)
    ]
    batches = trainer._prepare_batch_inputs(completions)
    for batch, chunk in zip(batches, trainer.split_by_mini_batches(completions), strict=True):
        mask = batch["grpo_batch"].completion_mask
        batch["grpo_batch"].advantages = (
            torch.stack([each.advantages for each in chunk]).to(mask.device)[:, None] * mask
        )
        trainer.accelerator.backward(trainer.compute_loss(trainer.model, batch) / steps)


def timed(update, trainer, *batch):
    trainer.model.train().zero_grad()
    began = CLOCK()
    update(trainer, *batch)
    trained = (weight for weight in trainer.model.parameters() if weight.requires_grad)
    gradient = torch.cat([weight.grad.flatten().float() for weight in trained]).cpu()
    return CLOCK() - began, gradient


def compare_time(stock, ours, groups, rounds):
    turns, samples = turn_samples(ours, groups)
    print(f"{len(samples)} turns, {sum(each.length for each in samples):,} tokens, at most {BUDGET} in a micro-batch")
    results = [(timed(stock_update, stock, turns, samples), timed(our_update, ours, samples)) for _ in range(rounds)]
    (stock_seconds, expected), (our_seconds, found) = (
        min(side, key=lambda run: run[0]) for side in zip(*results, strict=True)
    )
    print(f"stock {stock_seconds:.1f} s, ours {our_seconds:.1f} s: {stock_seconds / our_seconds:.2f}x")
    print(f"the gradients differ by {(found - expected).norm() / expected.norm():.1e} of their norm")
    stock.model.gradient_checkpointing_disable()
    seconds, _ = timed(stock_update, stock, turns, samples)
    print(f"stock with --gradient_checkpointing false {seconds:.1f} s: {seconds / our_seconds:.2f}x")


def compare_memory(ours, groups, size):
    def peak():
        if torch.cuda.is_available():
            return torch.cuda.max_memory_allocated() / 2**20
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10

    print(f"before any update the process holds {psutil.Process().memory_info().rss / 2**20:.0f} MB")
    peaks = []
    for count in (len(groups), 10 * len(groups)):
        _, samples = turn_samples(ours, record_groups(count, size))
        timed(our_update, ours, samples)
        peaks.append(peak())
        print(f"{len(samples)} turns: peak {peaks[-1]:.0f} MB")
    print(f"{peaks[1] / peaks[0]:.2f}x")


def with_long_replies(samples, length, vocabulary):
    """Of between half and one and a half times that length."""
    rng = random.Random(0)
    replies = (rng.choices(range(vocabulary), k=rng.randint(length // 2, 3 * length // 2)) for _ in samples)
    return [
        replace(sample, pieces=[sample.pieces[0], reply], spans=[replace(sample.spans[0], logprobs=[0.0] * len(reply))])
        for sample, reply in zip(samples, replies, strict=True)
    ]


def least_flops(model, samples):
    """Each token once, the common opening once in all, causal attention, and no gradient for a frozen weight."""
    config, opening = model.config, len(commonprefix([sample.pieces[0][:-1] for sample in samples]))
    matrices = [weight for name, weight in model.named_parameters() if "layers" in name and weight.ndim == 2]
    per_token = sum((6 if weight.requires_grad else 4) * weight.numel() for weight in matrices)
    lengths = [sample.length - 1 for sample in samples]
    tokens = opening + sum(length - opening for length in lengths)
    pairs = opening**2 / 2 + sum((length**2 - opening**2) / 2 for length in lengths)
    per_pair = 12 * config.hidden_size * config.num_hidden_layers  # two products forward, and four backward
    replies = sum(len(sample.scored) for sample in samples)
    return tokens * per_token + pairs * per_pair + replies * 4 * config.hidden_size * config.vocab_size


def counted_flops(update, *arguments):
    """torch has no count for a CPU's attention. It is counted as on a GPU, whose kernel skips masked pairs."""

    def causal(query, key):
        return 1 - query[2] / key[2] / 2

    def forward(query, key, value, *args, **kwargs):
        return int(sdpa_flop_count(query, key, value) * causal(query, key))

    def backward(gradient, query, key, value, *args, **kwargs):
        return int(sdpa_backward_flop_count(gradient, query, key, value) * causal(query, key))

    kernels = torch.ops.aten
    attention = {
        kernels._scaled_dot_product_flash_attention_for_cpu: forward,
        kernels._scaled_dot_product_flash_attention_for_cpu_backward: backward,
    }
    # The counter cannot make torch's lazy mask, which a CPU would write out like this anyway.
    mask = mock.patch.object(logprobs, "causal_lower_right", lambda q, k: torch.ones(q, k, dtype=bool).tril(k - q))
    with mask, FlopCounterMode(display=False, custom_mapping=attention) as counter:
        update(*arguments)
    return counter.get_total_flops()


def compare_flops(folder, groups, length):
    ours = build_ours(folder, **LORA)
    samples = with_long_replies(turn_samples(ours, groups)[1], length, ours.model.config.vocab_size)
    least = least_flops(ours.model.train(), samples)
    print(f"{len(samples)} turns, {sum(each.length for each in samples):,} tokens; at least {least / 1e9:.0f} GFLOP")
    for name, share in (("with room for activations", SPARE_MEMORY), ("recomputing every layer", 0)):
        counted = counted_flops(our_update, ours, samples, share)
        print(f"{name}: {counted / 1e9:.0f} GFLOP, {counted / least:.2f}x")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--memory", action="store_true")
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--flops", action="store_true")
    either.add_argument("--qwen3-4b", action="store_true")
    for name, default in {"reply": 200, "groups": 1, "group-size": 2, "width": 256, "layers": 4, "rounds": 2}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()
    groups = record_groups(args.groups, args.group_size)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        texts = [message["content"] for episode in groups[0] for turn in episode.turns for message in turn.messages]
        flags = build_model(folder, texts, args.width, args.layers, args.qwen3_4b)
        if args.flops:
            compare_flops(folder, groups, args.reply)
            return
        ours = build_ours(folder, **flags)
        if args.memory:
            compare_memory(ours, groups, args.group_size)
        else:
            compare_time(build_stock(folder, **flags), ours, groups, args.rounds)


if __name__ == "__main__":
    main()
