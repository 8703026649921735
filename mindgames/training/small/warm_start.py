"""Teaching the small model to imitate `bot:expert`. Other models are warm-started by `swift sft`."""

import asyncio
import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from mindgames.core import ContextFull, Deal, InputError, Reply, Request, Sampling, play
from mindgames.core.deal import IMITATION_STEP
from mindgames.core.reading import spell_move
from mindgames.core.scaffolds import first_prompt
from mindgames.policies.batch import BatchPolicy
from mindgames.policies.bot import BotPolicy
from mindgames.policies.renderer import Prompt, Renderer
from mindgames.policies.sampler import context_length, sample
from mindgames.policies.template import Template
from mindgames.runs.sections import WarmStart
from mindgames.runtime.waiting import seldom_collecting
from mindgames.training.small.model import endless_deals
from mindgames.training.small.spelling import learning_letters

_ROUNDS = 4
_GAMES_AT_ONCE = 512
_EXPERT_SHARE = 0.5  # of the turns of later rounds; a model that stalls would otherwise fill them with one position
_WARMUP = 0.05
_SHORT = 26
_MUON_RATE = 10 / 3  # times Adam's


class _Example(NamedTuple):
    ids: list[int]
    taught: list[bool]  # for each id, whether it is in one of the expert's replies


def warm_start(
    source: Path,
    deals: Sequence[Deal],
    folder: Path,
    settings: WarmStart,
    *,
    seed: int = 0,
    quick: bool = False,
    on_step: Callable[[int, float], None] | None = None,
) -> Path:
    """Train the model in `source` on turns that the expert labels, and write it to `folder`.

    The expert plays the first quarter of the episodes alone. In the rest the model makes half of the moves, so that
    it also learns what to do after its own mistakes (DAgger, Ross et al. 2011). `on_step` is told each step and loss.
    `quick` learns words by their letters too, and trains the layers with Muon.
    """
    tokenizer = AutoTokenizer.from_pretrained(source)
    model = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    rng = random.Random(seed)
    lessons = _Lessons(model, tokenizer, rng, settings.bot)
    fresh = endless_deals(deals, seed, IMITATION_STEP)
    steps, rounds = settings.steps, min(_ROUNDS, settings.steps)

    def factor(step: int) -> float:
        return min((step + 1) / (_WARMUP * steps + 1), 1 - step / max(steps, 1))

    with ExitStack() as stack:
        letters = stack.enter_context(learning_letters(model, tokenizer)) if quick else []
        optimizers = _optimizers(model, letters, settings.learning_rate, muon=quick)
        schedules = [torch.optim.lr_scheduler.LambdaLR(optimizer, factor) for optimizer in optimizers]
        for number in range(rounds):
            count = -(-settings.episodes // rounds)
            asyncio.run(lessons.play(list(islice(fresh, count)), _EXPERT_SHARE if number else 1.0))
            if not lessons.examples:
                raise InputError(f"no prompt of these games fits the small model's {context_length(model)} tokens")
            for step in range(steps * number // rounds, steps * (number + 1) // rounds):
                loss = _loss(model, rng.choices(lessons.examples, k=settings.batch_size))
                loss.backward()
                torch.nn.utils.clip_grad_norm_([*model.parameters(), *letters], 1.0, foreach=True)
                for optimizer, schedule in zip(optimizers, schedules, strict=True):
                    optimizer.step()
                    optimizer.zero_grad()
                    schedule.step()
                if on_step:
                    on_step(step + 1, loss.item())
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def _optimizers(model: Any, more: list[Any], rate: float, muon: bool) -> list[torch.optim.Optimizer]:
    matrices = [weight for weight in model.model.layers.parameters() if weight.ndim == 2 and muon]
    rest = [weight for weight in [*model.parameters(), *more] if not any(weight is matrix for matrix in matrices)]
    adam = torch.optim.AdamW(rest, rate, betas=(0.9, 0.98), fused=True)
    return [adam, torch.optim.Muon(matrices, rate * _MUON_RATE, weight_decay=0.05)] if muon else [adam]


class _Lessons:
    """Plays games, and keeps the expert's reply to every prompt that comes up."""

    def __init__(self, model: Any, tokenizer: Any, rng: random.Random, bot: str) -> None:
        self.model, self.tokenizer, self.rng = model, tokenizer, rng
        self.renderer = Renderer(Template(tokenizer), {tokenizer.eos_token_id})
        self.expert = BotPolicy(bot)
        self.examples: list[_Example] = []
        self._latest: dict[tuple[int, int], int] = {}  # by deal and seat: the place of its last example

    async def play(self, deals: list[Deal], expert_share: float) -> None:
        policy = BatchPolicy("warm start", lambda requests: self._answer(requests, expert_share))
        for start in range(0, len(deals), _GAMES_AT_ONCE):
            games = [deal.make() for deal in deals[start : start + _GAMES_AT_ONCE]]
            if openings := [Request(first_prompt(game), game) for game in games if game.paid]:
                self._answer(openings, expert_share=1.0)  # no move is made, since it would cost money
            with seldom_collecting():
                await asyncio.gather(*(play(game, policy) for game in games if not game.paid))

    def _answer(self, requests: list[Request], expert_share: float) -> list[Reply | Exception]:
        prompts, labels = list(map(self.renderer.prompt, requests)), list(map(self._label, requests))
        context = context_length(self.model)
        replies = {index: label for index, label in enumerate(labels) if len(prompts[index].ids + label) <= context}
        for index, label in replies.items():
            self._keep(requests[index], prompts[index], label)
        own = [index for index in replies if self.rng.random() >= expert_share]
        sampling = Sampling(max_tokens=max(map(len, labels)) + 1)
        seeds = [self.rng.getrandbits(64) for _ in own]
        stop_ids = self.renderer.stop_ids
        sampled = sample(self.model, [prompts[index].ids for index in own], sampling, stop_ids, seeds=seeds)
        replies |= {index: tokens.reply for index, tokens in zip(own, sampled, strict=True)}
        return [
            self.renderer.parse(prompt, replies[index], [0.0] * len(replies[index]))
            if index in replies
            else ContextFull()
            for index, prompt in enumerate(prompts)
        ]

    def _label(self, request: Request) -> list[int]:
        text = spell_move(request.game, self.expert.move(request.game, request.turn))
        return [*self.tokenizer.backend_tokenizer.encode(text).ids, self.tokenizer.eos_token_id]

    def _keep(self, request: Request, prompt: Prompt, label: list[int]) -> None:
        """An example grows while the expert's replies are played. After any other, a new one has them as context."""
        seat = request.game.seed, request.game.seat
        if prompt.earlier and self.examples[self._latest[seat]].ids == prompt.ids[: prompt.earlier]:
            taught = self.examples[self._latest[seat]].taught
        else:
            self._latest[seat], taught = len(self.examples), []
            self.examples.append(_Example([], []))
        taught = taught + [False] * (len(prompt.ids) - len(taught)) + [True] * len(label)
        self.examples[self._latest[seat]] = _Example(prompt.ids + label, taught)


def _loss(model: Any, batch: list[_Example]) -> torch.Tensor:
    """The mean over reply tokens. Examples are read in bands of length, so that one long one does not pad the rest."""
    bands = defaultdict(list)
    for example in batch:
        bands[(len(example.ids) // _SHORT).bit_length()].append(example)
    return torch.cat([_token_losses(model, band) for band in bands.values()]).mean()


def _token_losses(model: Any, batch: list[_Example]) -> torch.Tensor:
    # Padding goes on the right, where a causal model never looks, so no mask is needed.
    width = max(len(example.ids) for example in batch)
    ids = torch.tensor([example.ids + [0] * (width - len(example.ids)) for example in batch])
    taught = torch.tensor([example.taught[1:] + [False] * (width - len(example.ids)) for example in batch])
    hidden = model.model(input_ids=ids[:, :-1], use_cache=False).last_hidden_state
    return torch.nn.functional.cross_entropy(model.lm_head(hidden[taught]), ids[:, 1:][taught], reduction="none")
