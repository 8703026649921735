"""A tiny Llama and a tokenizer fitted to a game's own text, built with no download."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from transformers import LlamaConfig, LlamaForCausalLM

from mindgames.core import Deal, InputError, training_seed
from mindgames.core.deal import BEFORE_TRAINING
from mindgames.training.small.spelling import letters_of
from mindgames.training.small.tokenizer import fit_tokenizer

HEAD_SIZE = 32  # the smallest that vLLM's CPU back end serves
WORDS = 1024
_CONTEXT = 4096


def build_small_model(
    deals: Sequence[Deal], folder: Path, *, seed: int = 0, width: int = 64, layers: int = 3, words: int = WORDS
) -> Path:
    """Write an untrained model for these games into `folder`. It has a token for each of their commonest `words`."""
    if width < HEAD_SIZE or width % HEAD_SIZE or layers < 1 or words < 0:
        raise InputError(f"small_model needs a width that is a multiple of {HEAD_SIZE}, layers from 1, words from 0")
    tokenizer = fit_tokenizer(endless_deals(deals, seed, BEFORE_TRAINING), seed, words)
    config = LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=width,
        intermediate_size=3 * width,
        num_hidden_layers=layers,
        num_attention_heads=width // HEAD_SIZE,
        max_position_embeddings=_CONTEXT,
        initializer_range=0.4 / width**0.5,
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        model = LlamaForCausalLM(config)
        _embed_spelling(model.get_input_embeddings().weight.data, tokenizer)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def endless_deals(deals: Sequence[Deal], seed: int, step: int) -> Iterator[Deal]:
    """The games of `deals` in random order without end, each on a new seed that is never held out."""
    rng = random.Random(f"{seed}:{step}")
    number = 0
    while True:
        yield replace(rng.choice(deals), seed=training_seed(seed, step, number))
        number += 1


def _embed_spelling(embeddings: torch.Tensor, tokenizer: Any) -> None:
    """Start each word as the sum of a vector for each (place, character), so rows that look alike start alike."""
    vectors: dict[tuple[int, str], torch.Tensor] = {}
    deviation = embeddings.std()
    for index in range(tokenizer.vocab_size):
        letters = letters_of(tokenizer, index)
        for letter in letters:
            vectors.setdefault(letter, torch.randn(embeddings.shape[1]) * deviation)
        if letters:
            spelling = torch.stack([vectors[letter] for letter in letters]).sum(0) / len(letters) ** 0.5
            embeddings[index] = spelling + 0.2 * embeddings[index]
