"""What thinning saves, and what it adds to the gradient's variance, on a warm-started model's own Hanabi games.

    mindgames train small-hanabi-full --steps 1 --out FOLDER
    python benchmarks/thinning.py FOLDER              # an update of that model, beside stock ms-swift
    python benchmarks/thinning.py FOLDER --english    # the same games and draws in English, on a larger model
    python benchmarks/thinning.py FOLDER --variance   # from the gradient of each turn
    python benchmarks/thinning.py FOLDER --long       # the same advantages, with a language model's long replies

The folder's warm start plays the first steps of its recipe. The larger model is `update_speed.py`'s, and on a GPU
`--english --qwen3-4b` takes one of that shape.
"""

import argparse
import asyncio
import random
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer
from update_speed import (
    BUDGET,
    CLOCK,
    build_model,
    build_ours,
    build_stock,
    our_update,
    stock_update,
    timed,
    turn_samples,
)

import mindgames
from mindgames.policies.batch import BatchPolicy, turn_seed
from mindgames.policies.renderer import Renderer
from mindgames.policies.sampler import sample
from mindgames.policies.template import Template
from mindgames.rl.credit import advantages
from mindgames.rl.learner import Learner
from mindgames.rl.samples import episode_samples, spans_of
from mindgames.rl.settings import TrainerSettings
from mindgames.rl.thinning import chances, gradient_size, thinned, units_of
from mindgames.runs.folder import TrainingFolder
from mindgames.swift.update import Update

DEFAULT = TrainerSettings().added_variance
VALUES = sorted({0.01, 0.02, 0.05, 0.1, 0.2, DEFAULT})
QUESTION = "In the card game Hanabi, should I play a card, discard one or give a hint? Think it through step by step."


class Step:
    """The games of one step of the recipe, and their samples by group."""

    def __init__(self, folder, number):
        recipe = self.recipe = folder.stored_recipe()
        model, tokenizer = load(folder.warm_start)
        renderer = Renderer(Template(tokenizer), {tokenizer.eos_token_id})

        def answer(requests):
            prompts, seeds = [renderer.prompt(each) for each in requests], [turn_seed(each) for each in requests]
            drawn = sample(model, [each.ids for each in prompts], recipe.sampling, renderer.stop_ids, seeds=seeds)
            return [renderer.parse(own, each.reply, each.logprobs) for own, each in zip(prompts, drawn, strict=True)]

        async def play_all(policy):
            matches = Learner(recipe.deals(), recipe).deal(number).matches
            return await asyncio.gather(*(mindgames.play(deal.make(), policy, repeat=n) for deal, n in matches))

        episodes, size, trainer = asyncio.run(play_all(BatchPolicy("model", answer))), recipe.group_size, recipe.trainer
        self.groups = [episodes[start : start + size] for start in range(0, len(episodes), size)]
        scale = trainer.scale_rewards != "none"
        self.credit = partial(advantages, credit=trainer.credit, discount=trainer.discount, scale=scale)

    def samples(self):
        """Made anew each time, since a sample keeps its key once that is worked out."""
        paid = (zip(group, self.credit(group), strict=True) for group in self.groups)
        return [[each for pair in group for each in episode_samples(*pair)] for group in paid]

    def in_english(self, group):
        """The same moves, and the same invalid replies, under the ordinary prompt."""
        options = self.recipe.options | {"style": "full"}
        games = (mindgames.make("hanabi", episode.seed, **options) for episode in group)
        again = [asyncio.run(mindgames.play(game, Replay(episode))) for game, episode in zip(games, group, strict=True)]
        assert self.credit(again) == self.credit(group)
        return again


class Replay(mindgames.Policy):
    name = "replay"

    def __init__(self, episode):
        self.turns = iter(episode.turns)

    async def reply(self, request):
        turn = next(self.turns)
        return mindgames.Reply(turn.move or turn.reply.text)


def load(name):
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    return model.to("cuda" if torch.cuda.is_available() else "cpu").eval(), AutoTokenizer.from_pretrained(name)


def texts_of(group):
    return [message["content"] for episode in group for turn in episode.turns for message in turn.messages]


def joined(groups):
    return [each for group in groups for each in group]


def draw(groups, value, seed):
    return thinned(groups, value, np.random.default_rng(seed))


def kept_turns(groups, value):
    """For each group, how many of its turns a draw keeps on average."""
    units = [units_of([group]) for group in groups]
    odds = iter(chances([gradient_size(copies) for copies in joined(units)], value))
    return [sum(next(odds) * len(copies) for copies in own) for own in units]


def weighted(samples, factors):
    """New samples, each with its advantage times a factor."""
    spans = (
        replace(each.spans[0], advantage=each.spans[0].advantage * f) for each, f in zip(samples, factors, strict=True)
    )
    return [replace(each, spans=[span]) for each, span in zip(samples, spans, strict=True)]


def distance(found, expected):
    return float((found - expected).norm() / expected.norm())


def compare_time(stock, ours, turns, samples, draws, budget, rounds):
    """`draws` has, for each value of `added_variance`, the seconds and the factors of some draws."""
    print(f"{len(samples)} turns, {sum(each.length for each in samples):,} tokens, at most {budget} in a micro-batch")
    stock_update(stock, turns[:2], samples[:2])  # a first pass loads much
    our_update(ours, samples[:2])

    def update(factors):
        return timed(partial(our_update, budget=budget), ours, weighted(samples, factors))

    def one_round():
        stock_seconds, expected = timed(stock_update, stock, turns, samples, budget)
        seconds, found = update([1] * len(samples))
        print(f"with every turn, the gradients differ by {distance(found, expected):.1e} of their norm")
        times = {"stock": stock_seconds, "every turn": seconds}
        return times | {value: fmean(drawing + update(f)[0] for drawing, f in own) for value, own in draws.items()}

    results = [one_round() for _ in range(rounds)]
    for name in results[0]:
        seconds, stock_seconds = (fmean(each[side] for each in results) for side in (name, "stock"))
        ratios = ", ".join(f"{each['stock'] / each[name]:.1f}" for each in results)
        print(f"{name}: {seconds:.2f} s, {stock_seconds / seconds:.1f}x (by round: {ratios})")
    for value, own in draws.items():
        kept = fmean(bool(span.advantage) for _, factors in own for span in spans_of(weighted(samples, factors)))
        print(f"at {value}, the draws kept {kept:.0%} of all turns, and took {fmean(each for each, _ in own):.3f} s")


def timed_draws(step, values, count):
    def one(value, seed):
        groups, began = step.samples(), CLOCK()
        samples = draw(groups, value, seed)
        return CLOCK() - began, [span.stands_for for span in spans_of(samples)]

    return {value: [one(value, seed) for seed in range(count)] for value in values}


def small_trainer(build, folder, scratch):
    """Without gradient checkpointing, as its recipe trains it."""
    trainer = build(scratch, model=folder.warm_start)
    trainer.model.gradient_checkpointing_disable()
    return trainer


def time_small(folder, scratch, args):
    step = Step(folder, 0)
    ours, stock = (small_trainer(build, folder, scratch) for build in (build_ours, build_stock))
    turns, budget = (
        [turn for episode in joined(step.groups) for turn in episode.turns],
        step.recipe.trainer.token_budget,
    )
    draws = timed_draws(step, args.values, args.draws)
    compare_time(stock, ours, turns, joined(step.samples()), draws, budget, args.rounds)


def time_english(folder, scratch, args):
    """The draws are of the whole step. The groups that are timed are those whose share kept is nearest to its own."""
    step = Step(folder, 0)
    groups = step.samples()
    kept, sizes = kept_turns(groups, DEFAULT), [len(group) for group in groups]
    share = sum(kept) / sum(sizes)
    chosen = sorted(sorted(range(len(groups)), key=lambda n: abs(kept[n] / sizes[n] - share))[: args.groups])
    own = sum(kept[n] for n in chosen) / sum(sizes[n] for n in chosen)
    print(f"on average a draw keeps {share:.1%} of the step's turns, and {own:.1%} of those timed")
    english = [step.in_english(step.groups[n]) for n in chosen]
    flags = build_model(scratch, texts_of(english[0]), width=256, layers=4, qwen=args.qwen3_4b)
    ours, stock = build_ours(scratch, **flags), build_stock(scratch, **flags)
    is_timed = np.repeat([n in chosen for n in range(len(groups))], sizes)
    draws = {
        value: [(seconds, np.array(factors)[is_timed].tolist()) for seconds, factors in each]
        for value, each in timed_draws(step, args.values, args.draws).items()
    }
    compare_time(stock, ours, *turn_samples(ours, english, step.credit), draws, BUDGET, args.rounds)


def measure_variance(folder, scratch, args):
    """A unit that is kept with the chance q adds exactly |its gradient|^2 x (1/q - 1) to the variance."""
    ours, shares = small_trainer(build_ours, folder, scratch), {value: [] for value in VALUES}

    def tokens(samples):
        return sum(len(span.logprobs) for span in spans_of(samples))

    def gradient(samples, total):
        return (
            timed(partial(our_update, budget=step.recipe.trainer.token_budget), ours, samples)[1]
            * tokens(samples)
            / total
        )

    for number in range(args.batches):
        step = Step(folder, number)
        groups = step.samples()
        total, units = tokens(joined(groups)), units_of(groups)
        by_group = torch.stack([gradient(group, total) for group in groups])
        between = float(by_group.var(0).sum()) * len(groups)
        squares = np.array([float(gradient(copies, total).square().sum()) for copies in units])
        print(f"step {number + 1}: {len(joined(groups))} turns, of which {len(joined(units))} have an advantage")
        for value in VALUES:
            added = float(squares @ (1 / chances([gradient_size(copies) for copies in units], value) - 1))
            shares[value].append((added, between, sum(kept_turns(groups, value)) / len(joined(units))))
    for value, rows in shares.items():
        added, between, kept = np.array(rows).T
        each = ", ".join(f"{share:.1%}" for share in added / between)
        print(f"added_variance {value}: keeps {kept.mean():.0%}, adds {added.sum() / between.sum():.1%} ({each})")
    whole, drawn, added = by_group.sum(0), 0, shares[DEFAULT][-1][0]
    for count in range(1, args.mean_of + 1):
        drawn += gradient(draw(groups, DEFAULT, count), total)
        if count in (1, 4, 16, 64, args.mean_of):
            print(f"the mean of {count} draws is {distance(drawn / count, whole):.1%} from the gradient;", end=" ")
            print(f"with no bias, expect {(added / count) ** 0.5 / whole.norm():.1%}")


def long_replies(name, count, length):
    """The log-probs of those that a language model has not ended by that length. The prompt is short, for a CPU."""
    model, tokenizer = load(name)
    prompts = [Renderer(Template(tokenizer)).start([{"role": "user", "content": QUESTION}])] * count
    drawn = sample(model, prompts, mindgames.Sampling(max_tokens=length), {tokenizer.eos_token_id}, seeds=range(count))
    return [each.logprobs for each in drawn if len(each.reply) == length]


def measure_long(folder, scratch, args):
    """Tokens are counted, and no pass is run. Each turn gets the log-probs of one reply, and tokens of its own."""
    step, rng = Step(folder, 0), random.Random(0)
    english = [step.in_english(group) for group in step.groups]
    replies = long_replies(args.model, args.replies, args.reply)
    roots = [float(np.linalg.norm(np.expm1(each))) for each in replies]
    print(f"{len(replies)} replies of {args.reply} tokens; their doubt is {min(roots):.1f} to {max(roots):.1f}")
    build_model(scratch, texts_of(english[0]), width=256, layers=4)
    ours = build_ours(scratch)

    def lengthened(each):
        span = replace(each.spans[0], logprobs=rng.choice(replies))
        return replace(each, pieces=[each.pieces[0], rng.choices(range(256), k=args.reply)], spans=[span])

    groups = [[lengthened(each) for each in turn_samples(ours, [group], step.credit)[1]] for group in english]
    every, useful = Update(ours, joined(groups), BUDGET).tokens(), len(joined(units_of(groups)))
    for value in VALUES:
        read = fmean(Update(ours, draw(groups, value, seed), BUDGET).tokens() for seed in range(args.draws))
        print(
            f"added_variance {value}: keeps {sum(kept_turns(groups, value)) / useful:.0%} of {useful} turns,", end=" "
        )
        print(f"and reads {read / every:.0%} of {every:,} tokens: {every / read:.2f}x")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parts = parser.add_mutually_exclusive_group()
    for name, part in {"english": time_english, "variance": measure_variance, "long": measure_long}.items():
        parts.add_argument(f"--{name}", dest="part", action="store_const", const=part)
    parser.add_argument("--qwen3-4b", action="store_true")
    parser.add_argument("--values", type=float, nargs="+", default=[DEFAULT], help="of added_variance, to time")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="writes the long replies")
    counts = {"rounds": 1, "draws": 4, "groups": 1, "batches": 4, "mean-of": 64, "replies": 32, "reply": 200}
    for name, default in counts.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()
    folder = TrainingFolder(args.folder)
    if not folder.warm_start.is_dir():
        parser.error(f"{args.folder} has no warm start; name the folder of a run of small-hanabi-full")
    if args.qwen3_4b and args.part is not time_english:
        parser.error("--qwen3-4b goes with --english")
    with tempfile.TemporaryDirectory() as scratch:
        (args.part or time_small)(folder, Path(scratch), args)


if __name__ == "__main__":
    main()
