"""A tiny Llama and a tokenizer fitted to a game's own text, built with no download."""

import asyncio
import random
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

from mindgames.core import Deal, InputError, Policy, Reply, Request, play, training_seed
from mindgames.core.deal import BEFORE_TRAINING
from mindgames.core.scaffolds import first_prompt
from mindgames.policies.bot import BotPolicy
from mindgames.training.small.spelling import letters_of

HEAD_SIZE = 32  # the smallest that vLLM's CPU back end serves

_START, _END, _PAD = "<|im_start|>", "<|im_end|>", "<|endoftext|>"
_CHATML = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message['role'] + '\n' + message['content'] + '<|im_end|>\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)
_WORD = r" ?\S+|\s"
_LONG_NUMBER = re.compile(r"[^a-zA-Z]*\d\d[^a-zA-Z]*")
_FITTING_TURNS = 12_000
_PLAYERS = {"expert": 3, "random": 1, "garbled": 2}  # shares of the turns
_MAX_PHRASES = 64
_MIN_COUNT = 2
_CONTEXT = 4096


def build_small_model(
    deals: Sequence[Deal], folder: Path, *, seed: int = 0, width: int = 64, layers: int = 3, words: int = 1024
) -> Path:
    """Write an untrained model for these games into `folder`. It has a token for each of their commonest `words`."""
    if width < HEAD_SIZE or width % HEAD_SIZE or layers < 1 or words < 0:
        raise InputError(f"small_model needs a width that is a multiple of {HEAD_SIZE}, layers from 1, words from 0")
    tokenizer = _fit_tokenizer(asyncio.run(_read_games(deals, seed)), words)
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


class _Corpus(Policy):
    """Plays well, badly and invalidly by turns, and counts the text that a learner would meet."""

    name = "corpus"

    def __init__(self, seed: int) -> None:
        self.rng = random.Random(seed)
        self.turns = 0
        self.phrases: Counter[str] = Counter()  # fixed text, each worth one token
        self.texts: Counter[str] = Counter()
        self.replies = [""]

    async def reply(self, request: Request) -> Reply:
        *opening, last = request.messages
        view = request.game.prompt()[-1]["content"]
        frame = "".join(f"{_START}{message['role']}\n{message['content']}{_END}\n" for message in opening)
        self.phrases.update([f"{frame}{_START}{last['role']}\n", last["content"].removeprefix(view)])
        (player,) = self.rng.choices(list(_PLAYERS), list(_PLAYERS.values()))
        if request.game.seed % 2 and "expert" in request.game.bots:
            player = "expert"  # only a game with no mistakes reaches its late positions
        if player in request.game.bots or (player == "random" and request.game.legal_moves()):
            reply = await BotPolicy(player).reply(request)
            self.replies.append(reply.text)
            self.texts[reply.text] += 1
        else:
            reply = Reply(self._garble())
        self.texts[last["content"]] += 1
        self.turns += 1
        return reply

    def _garble(self) -> str:
        """The start of one earlier reply and the end of another, as a half-taught model writes."""
        start, end = (self.rng.choice(self.replies).split() for _ in range(2))
        return " ".join(start[: self.rng.randint(0, 2)] + end[-1:])


async def _read_games(deals: Sequence[Deal], seed: int) -> _Corpus:
    corpus = _Corpus(seed)
    for deal in endless_deals(deals, seed, BEFORE_TRAINING):
        game = deal.make()
        await (corpus.reply(Request(first_prompt(game), game)) if game.paid else play(game, corpus))
        if corpus.turns >= _FITTING_TURNS // (100 if game.blocking else 1):
            break
    return corpus


def _fit_tokenizer(corpus: _Corpus, words: int) -> Any:
    """Bytes, so that any text can be encoded, and whole words with no merges between, so that no id goes unused."""
    splitter = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(_WORD), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    counts: Counter[str] = Counter()
    for text, count in corpus.texts.items():
        for word, _ in splitter.pre_tokenize_str(text):
            counts[word] += count
    # Long numbers stay digits: arithmetic cannot be learnt from a token for each.
    common = [word for word, count in counts.most_common() if count >= _MIN_COUNT and not _LONG_NUMBER.fullmatch(word)]
    vocabulary = dict.fromkeys([*sorted(pre_tokenizers.ByteLevel.alphabet()), *common[:words]])
    backend = Tokenizer(models.BPE({word: index for index, word in enumerate(vocabulary)}, [], ignore_merges=True))
    backend.pre_tokenizer = splitter
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens([_PAD, _START, _END])
    phrases = [phrase for phrase, _ in corpus.phrases.most_common(_MAX_PHRASES) if phrase]
    backend.add_tokens([AddedToken(text, normalized=False) for text in [f"{_END}\n{_START}assistant\n", *phrases]])
    return PreTrainedTokenizerFast(tokenizer_object=backend, eos_token=_END, pad_token=_PAD, chat_template=_CHATML)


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
