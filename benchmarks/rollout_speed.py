"""Time in-process rollouts beside re-reading every prompt in full at each turn.

    python benchmarks/rollout_speed.py [--model HuggingFaceTB/SmolLM2-135M-Instruct]

The turns are those of real Hanabi games. In each group the games open alike and then part, as in training.
"""

import argparse
import asyncio
import time

import torch
from transformers import GenerationConfig

from mindgames import Sampling, make, make_policy, play
from mindgames.policies.renderer import Renderer
from mindgames.policies.sampler import sample
from mindgames.policies.template import Template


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


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--groups", type=int, default=1)
    parser.add_argument("--group-size", type=int, default=8)
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--reply-tokens", type=int, default=6)
    args = parser.parse_args()
    policy = make_policy(f"hf:{args.model}")
    rounds = record_rounds(policy.tokenizer, args.groups, args.group_size, args.turns)
    # On a CPU, process time is not thrown off by other work on the machine.
    clock = time.perf_counter if torch.cuda.is_available() else time.process_time
    seconds, same = {ours: 0.0, generate: 0.0}, 0
    for prompts in rounds:
        replies = []
        for side in seconds:
            began = clock()
            replies.append(side(policy.model, policy.tokenizer, prompts, args.reply_tokens))
            seconds[side] += clock() - began
        same += sum(left == right for left, right in zip(*replies, strict=True))
    turns = sum(map(len, rounds))
    print(f"{turns} turns of {sum(len(p) for prompts in rounds for p in prompts) / turns:.0f} prompt tokens")
    print(f"transformers' generate, every prompt in full: {seconds[generate]:.1f} s")
    print(f"mindgames: {seconds[ours]:.1f} s, {seconds[generate] / seconds[ours]:.1f}x faster")
    print(f"greedy replies that agree: {same} of {turns}")


if __name__ == "__main__":
    main()
