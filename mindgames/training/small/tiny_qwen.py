"""A Qwen3 that a CPU can train: bfloat16, grouped heads, tied embeddings and the real chat template, at a tiny size."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from transformers import Qwen3Config, Qwen3ForCausalLM
from trl.chat_template_utils import qwen3_chat_template

from mindgames.core import Deal
from mindgames.core.deal import BEFORE_TRAINING
from mindgames.runs.sections import WarmStart
from mindgames.training.small.model import HEAD_SIZE, WORDS, endless_deals
from mindgames.training.small.tokenizer import fit_tokenizer
from mindgames.training.small.warm_start import warm_start

NAME = "Qwen3-0.6B"  # ms-swift picks a model's template by its folder's name
_SIZES: Any = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "max_position_embeddings": 4096}
_HEADS: Any = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": HEAD_SIZE}
_WITHOUT_THINKING = "{%- set enable_thinking = false %}"


def build_tiny_qwen(deals: Sequence[Deal], parent: Path) -> Path:
    """Write a model that half knows these games, so that a group's episodes differ, and return its folder."""
    with tempfile.TemporaryDirectory() as scratch:
        untrained = Path(scratch, "untrained")
        tokenizer = fit_tokenizer(endless_deals(deals, 0, BEFORE_TRAINING), 0, WORDS, qwen3_chat_template)
        tokenizer.add_tokens(["<think>", "</think>"])
        tokenizer.chat_template = _WITHOUT_THINKING + qwen3_chat_template
        tokenizer.save_pretrained(untrained)
        vocabulary = {"vocab_size": len(tokenizer), "eos_token_id": tokenizer.eos_token_id}
        config = Qwen3Config(**vocabulary, **_SIZES, **_HEADS, tie_word_embeddings=True)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            Qwen3ForCausalLM(config).save_pretrained(untrained)
        warm = Path(scratch, "warm")
        warm_start(untrained, deals, warm, WarmStart(episodes=100, steps=120, batch_size=32, learning_rate=5e-3))
        Qwen3ForCausalLM.from_pretrained(warm, dtype=torch.bfloat16).save_pretrained(parent / NAME)
    tokenizer.chat_template = qwen3_chat_template
    tokenizer.save_pretrained(parent / NAME)
    return parent / NAME
