"""A tokenizer fitted to a game's own text, as a chat template writes it."""

import asyncio
import random
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from mindgames.core import Deal, Policy, Reply, Request, play
from mindgames.core.calls import CLOSER, OPENER
from mindgames.core.scaffolds import first_prompt
from mindgames.environments.base import Environment
from mindgames.policies.bot import BotPolicy
from mindgames.policies.template import Template

_START, _END, _PAD = "<|im_start|>", "<|im_end|>", "<|endoftext|>"
_CHATML = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message['role'] + '\n' + message['content'] + '<|im_end|>\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)
_SPLITTER = pre_tokenizers.Sequence(
    [
        pre_tokenizers.Split(Regex(r" ?\S+|\s"), "isolated"),
        pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
    ]
)
_LONG_NUMBER = re.compile(r"[^a-zA-Z]*\d\d[^a-zA-Z]*")
# A call up to its first value, or from its last.
_CALL_FRAME = re.compile(rf'({OPENER}\{{"name": "[\w-]+", "arguments": \{{(?:"\w+": \[?"?)?|"?\]?\}}\}}{CLOSER})')
_BLANK = "\0"  # stands for a message's own text
_FITTING_TURNS, _TURNS_A_WORD = 12_000, 6  # at least. A word that is never met is spelt out, at many times the cost
_PLAYERS = {"expert": 3, "random": 1, "garbled": 2}  # shares of the turns
_MAX_PHRASES = 64
_MIN_COUNT = 2


def fit_tokenizer(deals: Iterable[Deal], seed: int, words: int, chat_template: str = _CHATML) -> Any:
    """Play some of `deals`. Their fixed phrases get a token each, and so do their commonest `words`."""
    corpus = _Corpus(seed, Template(_tokenizer([], [], chat_template)))
    asyncio.run(corpus.read(deals, max(_FITTING_TURNS, _TURNS_A_WORD * min(words, 10_000))))
    counts: Counter[str] = Counter()
    for text, count in corpus.texts.items():
        for word, _ in _SPLITTER.pre_tokenize_str(text):
            counts[word] += count
    # Long numbers stay digits: arithmetic cannot be learnt from a token for each.
    common = [word for word, count in counts.most_common() if count >= _MIN_COUNT and not _LONG_NUMBER.fullmatch(word)]
    phrases = [phrase for phrase, _ in corpus.phrases.most_common(_MAX_PHRASES) if phrase]
    return _tokenizer(common[:words], phrases, chat_template)


def _tokenizer(words: list[str], phrases: list[str], chat_template: str) -> Any:
    """Bytes, so that any text can be encoded, and whole words with no merges between, so that no id goes unused."""
    vocabulary = dict.fromkeys([*sorted(pre_tokenizers.ByteLevel.alphabet()), *words])
    backend = Tokenizer(models.BPE({word: index for index, word in enumerate(vocabulary)}, [], ignore_merges=True))
    backend.pre_tokenizer = _SPLITTER
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens([_PAD, _START, _END])
    backend.add_tokens([AddedToken(text, normalized=False) for text in [f"{_END}\n{_START}assistant\n", *phrases]])
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token=_END, pad_token=_PAD, chat_template=chat_template
    )


class _Corpus(Policy):
    """Plays well, badly and invalidly by turns, and counts the text that a learner would meet."""

    name = "corpus"

    def __init__(self, seed: int, template: Template) -> None:
        self.rng, self.template = random.Random(seed), template
        self.turns = 0
        self.phrases: Counter[str] = Counter()  # fixed text, each worth one token
        self.texts: Counter[str] = Counter()
        self.replies = [""]

    async def read(self, deals: Iterable[Deal], turns: int) -> None:
        for deal in deals:
            game = deal.make()
            await (self.reply(Request(first_prompt(game), game)) if game.paid else play(game, self))
            if self.turns >= turns // (100 if game.blocking else 10 if isinstance(game, Environment) else 1):
                break

    async def reply(self, request: Request) -> Reply:
        (player,) = self.rng.choices(list(_PLAYERS), list(_PLAYERS.values()))
        if request.game.seed % 2 and "expert" in request.game.bots:
            player = "expert"  # only a game with no mistakes reaches its late positions
        if player in request.game.bots or (player == "random" and request.game.legal_moves()):
            reply = await BotPolicy(player).reply(request)
            self.replies.append(reply.text)
            pieces = _CALL_FRAME.split(reply.text)
            self.texts.update(pieces[::2])
            self.phrases.update(pieces[1::2])
        else:
            reply = Reply(self._garble())
        (self._count_answers if request.earlier else self._count_opening)(request)
        self.turns += 1
        return reply

    def _count_opening(self, request: Request) -> None:
        *opening, last = request.messages
        frame = self.template.text([*opening, last | {"content": _BLANK}], request.tools).rpartition(_BLANK)[0]
        self.phrases.update([frame, last["content"].removeprefix(request.game.prompt()[-1]["content"])])
        self.texts[last["content"]] += 1

    def _count_answers(self, request: Request) -> None:
        """The token that ends a reply is in no phrase, so that the next prompt's ids can follow the sampled ones."""
        said, *new = request.messages[len(request.earlier[-1].messages) :]
        frames = self.template.after_reply(said, [each | {"content": _BLANK} for each in new], request.tools, ())
        self.phrases.update((frames or "").removeprefix(_END).split(_BLANK))
        self.texts.update(each["content"] for each in new)

    def _garble(self) -> str:
        """The start of one earlier reply and the end of another, as a half-taught model writes."""
        start, end = (self.rng.choice(self.replies).split() for _ in range(2))
        return " ".join(start[: self.rng.randint(0, 2)] + end[-1:])
