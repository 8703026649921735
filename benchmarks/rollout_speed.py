"""Time in-process rollouts beside re-reading every prompt in full at each turn.

    python benchmarks/rollout_speed.py [--model HuggingFaceTB/SmolLM2-135M-Instruct]
    python benchmarks/rollout_speed.py --run output/small-hanabi-full   # a step's play, inside a run's own trainer

The turns are those of real Hanabi games. In each group the games open alike and then part, as in training.
With --run, the run's warm-started model plays its first steps' deals, and nothing is trained or written there.
"""

import argparse
import asyncio
import contextlib
import os
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean

import torch
from transformers import GenerationConfig

from mindgames import Sampling, make, make_policy, play
from mindgames.datasets.files import write_rows
from mindgames.datasets.rows import row_from_deal
from mindgames.policies.renderer import Renderer
from mindgames.policies.sampler import sample
from mindgames.policies.template import Template
from mindgames.runs.folder import TrainingFolder
from mindgames.swift.flags import arguments
from mindgames.training.ms_swift.backend import SwiftBackend
from mindgames.training.ms_swift.commands import Commands

CLOCK = time.perf_counter if torch.cuda.is_available() else time.process_time  # the latter ignores other programs


def record_rounds(tokenizer, groups, group_size, turns):
    """For each round of a rollout, the prompts of all its games."""
    bot, renderer = make_policy("bot:random"), Renderer(Template(tokenizer))
    games = [
        asyncio.run(play(make("hanabi", seed), bot, repeat=repeat)).turns
        for seed in range(groups)
        for repeat in range(group_size)
    ]
    return [
        [renderer.start(game[turn].messages) for game in games if turn < len(game)]
        for turn in range(min(turns, max(map(len, games))))
    ]


def ours(model, tokenizer, prompts, reply_tokens):
    return [tokens.reply for tokens in sample(model, prompts, Sampling(temperature=0, max_tokens=reply_tokens), ())]


def generate(model, tokenizer, prompts, reply_tokens):
    batch = tokenizer.pad({"input_ids": prompts}, padding_side="left", return_tensors="pt").to(model.device)
    model.generation_config = GenerationConfig(max_new_tokens=reply_tokens, pad_token_id=tokenizer.pad_token_id)
    return model.generate(**batch)[:, -reply_tokens:].tolist()


def trainer_of(folder, scratch):
    """The trainer as `mindgames train` would start it, had the run made no step yet."""
    run = SwiftBackend(folder.stored_recipe(), folder)
    write_rows(scratch.dataset, map(row_from_deal, run.deals))
    command = Commands(run.recipe, run.layout, run.base_model, adapter=run.start_adapter).trainer(
        scratch, None, len(run.deals)
    )
    os.environ.update(command.variables)
    from swift.pipelines.train.rlhf import SwiftRLHF

    from mindgames.swift.identify import model_flags

    class Unstarted(SwiftRLHF):
        def train(self, trainer):
            return trainer

    flags = arguments(command.flags)
    with contextlib.redirect_stdout(sys.stderr):
        trainer = Unstarted(flags + model_flags(flags)).run()
    trainer.accelerator.prepare_model(trainer.model).train()
    return trainer


def time_steps(trainer, steps):
    seconds, turns, scores = 0.0, 0, []
    for step in range(steps):
        matches = trainer.learner.deal(step).matches
        began = CLOCK()
        episodes = trainer.rollouts.start(matches)().episodes
        seconds += CLOCK() - began
        turns += sum(len(episode.turns) for episode in episodes)
        scores += [episode.score for episode in episodes]
    print(f"{len(scores)} games and {turns} turns in {steps} steps, with a mean score of {fmean(scores):.3f}")
    print(f"play: {seconds / steps:.2f} s a step, {seconds / turns * 1000:.2f} ms a turn")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--groups", type=int, default=1)
    parser.add_argument("--group-size", type=int, default=8)
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--reply-tokens", type=int, default=6)
    parser.add_argument("--run", type=Path, help="the folder of a run that plays in the trainer's process")
    parser.add_argument("--steps", type=int, default=10)
    args = parser.parse_args()
    if args.run:
        with tempfile.TemporaryDirectory() as scratch:
            time_steps(trainer_of(TrainingFolder(args.run), TrainingFolder(Path(scratch))), args.steps)
        return
    policy = make_policy(f"hf:{args.model}")
    rounds = record_rounds(policy.tokenizer, args.groups, args.group_size, args.turns)
    seconds, same = {ours: 0.0, generate: 0.0}, 0
    for prompts in rounds:
        replies = []
        for side in seconds:
            began = CLOCK()
            replies.append(side(policy.model, policy.tokenizer, prompts, args.reply_tokens))
            seconds[side] += CLOCK() - began
        same += sum(left == right for left, right in zip(*replies, strict=True))
    turns = sum(map(len, rounds))
    print(f"{turns} turns of {sum(len(p) for prompts in rounds for p in prompts) / turns:.0f} prompt tokens")
    print(f"transformers' generate, every prompt in full: {seconds[generate]:.1f} s")
    print(f"mindgames: {seconds[ours]:.1f} s, {seconds[generate] / seconds[ours]:.1f}x faster")
    print(f"greedy replies that agree: {same} of {turns}")


if __name__ == "__main__":
    main()
