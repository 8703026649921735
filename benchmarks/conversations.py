"""What conversations cost, in the update and on the host.

    python benchmarks/conversations.py          # one update: merged turns, separate ones, and stock ms-swift
    python benchmarks/conversations.py --host   # the record's size and the CPU outside the model, at 10 and 100 turns

The play loop and the renderer are the real ones, and the words are drawn by chance. The model is `update_speed.py`'s.
"""

import argparse
import asyncio
import io
import random
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from transformers import AutoTokenizer
from update_speed import BUDGET, build_model, build_trainer, our_update, stock_update, timed

import mindgames
from mindgames.policies.renderer import Renderer
from mindgames.policies.template import Template
from mindgames.rl.credit import advantages
from mindgames.rl.packed import packed, read_packed, to_bytes, without_tokens
from mindgames.rl.samples import episode_samples
from mindgames.swift.batches import divide

WORDS = [f"{first}{second}" for first in ("ka", "lo", "mi", "nu", "pe") for second in ("ra", "si", "to", "vu", "we")]
RULES, OBSERVATION, REPLY = 300, 60, 40  # tokens


def words(rng, mean):
    """Between half and one and a half times so many. Each is one token."""
    return " ".join(rng.choices(WORDS, k=rng.randint(mean // 2, 3 * mean // 2)))


class Talk(mindgames.Conversation):
    """Lasts `max_steps` turns. Its rewards differ by chance, so every turn has an advantage."""

    def opening(self):
        rules = {"role": "system", "content": " ".join(random.Random(0).choices(WORDS, k=RULES))}
        return [rules, {"role": "user", "content": words(self.rng, OBSERVATION)}]

    def respond(self, reply):
        rng = random.Random(reply)
        return words(rng, OBSERVATION), rng.random(), False


class Talker(mindgames.Policy):
    """All of a sampler but its model."""

    name = "talker"

    def __init__(self, tokenizer):
        self.tokenizer, self.renderer = tokenizer, Renderer(Template(tokenizer), {tokenizer.eos_token_id})
        self.ids = tokenizer.encode("".join(f" {word}" for word in WORDS))

    async def reply(self, request):
        rng = random.Random(f"{request.game.seed}:{request.repeat}:{request.turn}")
        ids = [*rng.choices(self.ids, k=rng.randint(REPLY // 2, 3 * REPLY // 2)), self.tokenizer.eos_token_id]
        reply = self.renderer.parse(self.renderer.prompt(request), ids, [0.0] * len(ids))
        tokens = reply.tokens
        return replace(reply, tokens=packed(tokens.prompt, tokens.reply, tokens.logprobs, tokens.earlier))


def play_group(policy, size, turns):
    games, group = [Talk(0, Talk.options_class(max_steps=turns)) for _ in range(size)], []

    async def play_all():  # returns nothing, since Python 3.11's asyncio.run takes the repr of a result
        group.extend(await asyncio.gather(*(mindgames.play(game, policy, repeat=n) for n, game in enumerate(games))))

    asyncio.run(play_all())
    return group


def merged_samples(group):
    return [sample for pair in zip(group, advantages(group), strict=True) for sample in episode_samples(*pair)]


def tokens_read(trainer, samples):
    """A timed update, and how many tokens the model's embedding is given in it."""
    counts = []
    embedding = trainer.model.get_input_embeddings()
    with embedding.register_forward_pre_hook(lambda _, ids: counts.append(ids[0].numel())):
        result = timed(our_update, trainer, samples)
    return result, sum(counts)


def compare_updates(folder, group, rounds):
    ours = build_trainer(folder, {"env_config": {"name": "hanabi"}})
    row = {"messages": [{"role": "user", "content": "unused"}]}
    stock = build_trainer(folder, row, reward_funcs="format", loss_scale="default")
    merged, last_turns = merged_samples(group), [episode.turns[-1] for episode in group]
    separate = [replace(sample, spans=[span]) for sample in merged for span in sample.spans]
    final = sum(sample.length for sample in merged)
    print(f"{len(merged)} conversations, {len(separate)} turns, {final:,} tokens, at most {BUDGET} in a micro-batch")
    (our_seconds, found), read = min((tokens_read(ours, merged) for _ in range(rounds)), key=lambda run: run[0][0])
    print(f"merged: {our_seconds:.1f} s, {read:,} tokens read, {read / final:.2f}x the conversations")

    def report(name, runs):
        seconds, expected = min(runs, key=lambda run: run[0])
        difference = (found - expected).norm() / expected.norm()
        print(f"{name}: {seconds:.1f} s, {seconds / our_seconds:.2f}x; the gradients differ by {difference:.1e}")

    report("stock", [timed(stock_update, stock, last_turns, merged) for _ in range(rounds)])
    stock.model.gradient_checkpointing_disable()
    report(
        "stock, --gradient_checkpointing false", [timed(stock_update, stock, last_turns, merged) for _ in range(rounds)]
    )
    run, read = tokens_read(ours, separate)
    report(f"separate turns ({read:,} tokens read, {read / final:.2f}x)", [run])


def host_cost(tokenizer, size, turns):
    """For each episode: the bytes of its stored record and on the wire, and the milliseconds of each stage."""
    policy, marks = Talker(tokenizer), []
    play_group(policy, 1, 2)  # the template is compiled and tried once for a run

    def stage(result):
        marks.append(time.process_time())
        return result

    stage(None)
    group = stage(play_group(policy, size, turns))
    wire = b"".join(map(to_bytes, group))
    received = stage(list(read_packed(io.BytesIO(wire))))
    samples = merged_samples(received)
    stage(divide(samples, BUDGET, 1, samples[0]))
    assert [len(sample.spans) for sample in samples] == [turns] * size
    stages = zip(("play", "packing", "samples"), marks, marks[1:], strict=False)
    sizes = {"record, kB": sum(len(without_tokens(episode).to_json()) for episode in group), "wire, kB": len(wire)}
    times = {f"{name}, ms": end - start for name, start, end in stages} | {"all, ms": marks[-1] - marks[0]}
    return {name: each / 1000 / size for name, each in sizes.items()} | {n: 1000 * t / size for n, t in times.items()}


def compare_lengths(tokenizer, size):
    runs = [[host_cost(tokenizer, size, turns) for turns in (10, 100)] for _ in range(5)]
    for name in runs[0][0]:
        short, long = (min(run[side][name] for run in runs) for side in (0, 1))
        print(f"{name}: {short:.2f} at 10 turns, {long:.2f} at 100: {long / short:.1f}x")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--host", action="store_true")
    for name, default in {"turns": 20, "group-size": 6, "width": 256, "layers": 4, "rounds": 2}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        build_model(folder, [words(random.Random(seed), RULES) for seed in range(99)], args.width, args.layers)
        tokenizer = AutoTokenizer.from_pretrained(folder)
        if args.host:
            compare_lengths(tokenizer, args.group_size)
        else:
            compare_updates(folder, play_group(Talker(tokenizer), args.group_size, args.turns), args.rounds)


if __name__ == "__main__":
    main()
