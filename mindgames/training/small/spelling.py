"""Learning words by their letters. In a large vocabulary most words are rare, and the letters at each place are not."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.nn.functional import embedding
from torch.nn.utils.rnn import pad_sequence


def letters_of(tokenizer: Any, index: int) -> list[tuple[int, str]]:
    """Each character of a word with its place. Markup and fixed phrases have none."""
    word = tokenizer.convert_ids_to_tokens(index).removeprefix("Ġ") if index < tokenizer.vocab_size else ""
    return list(enumerate(word))


@contextmanager
def learning_letters(model: Any, tokenizer: Any) -> Iterator[list[torch.nn.Parameter]]:
    """In the block a word also gets a vector for each of its letters. As it ends they are added into its embedding."""
    own, numbers = model.get_input_embeddings(), dict[tuple[int, str], int]()
    words = [letters_of(tokenizer, index) for index in range(own.num_embeddings)]
    numbered = [[numbers.setdefault(letter, len(numbers) + 1) for letter in word] for word in words]
    spelt = pad_sequence([torch.tensor(word, dtype=torch.long) for word in numbered], batch_first=True)
    scale = (spelt > 0).sum(1, keepdim=True).clamp(min=1) ** -0.5
    zeros = torch.zeros(len(numbers) + 1, own.embedding_dim)
    letters = torch.nn.EmbeddingBag.from_pretrained(zeros, freeze=False, mode="sum", padding_idx=0)

    def add_letters(module: Any, inputs: tuple[torch.Tensor], output: torch.Tensor) -> torch.Tensor:
        distinct, places = inputs[0].unique(return_inverse=True)
        return output + embedding(places, letters(spelt[distinct]) * scale[distinct])

    with own.register_forward_hook(add_letters):
        yield list(letters.parameters())
    own.weight.data += letters(spelt).detach() * scale
